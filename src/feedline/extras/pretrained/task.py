"""What pretrained models share: new layers on a body that is fine-tuned, or is frozen and runs once for each row."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import nn
from torch.overrides import TorchFunctionMode

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.core import Prepared
from feedline.engine.digests import digest, digest_code
from feedline.engine.errors import DataError
from feedline.engine.evaluation.hooks import own_hooks
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.loading.job import Job
from feedline.engine.loading.loader import Loader
from feedline.extras.pretrained.features import Features, stacked
from feedline.models.task import FEATURES, Body, Sizes, Task

log = logging.getLogger("feedline")
CODE = digest_code(*map(str, sorted(Path(__file__).parent.rglob("*.py"))))
SLOW_EPOCHS, QUICK_EPOCHS = (0, 5, 5), (500, 10, 30)  # where each runs the body, and where none does
STEPS = "forward", "training_step", "validation_step", "test_step"


@dataclass(frozen=True)
class Encoder(Body):
    """A network in two halves: pretrained weights give features, and new ones give logits from those."""

    source: str
    body_lr: float

    library: ClassVar[str]

    def new_layers(self, net: Any) -> list[nn.Module]:
        return [net.head]

    def features(self, net: Any, batch: Batch) -> list[torch.Tensor]:
        """For each row."""
        raise NotImplementedError

    def finish(self, net: Any, batch: Batch) -> torch.Tensor:
        """The logits of a batch that has its features."""
        raise NotImplementedError

    def is_augmented(self, prepared: Prepared) -> bool:
        """Whether the user has asked for training rows to vary."""
        return False

    def pretrained_weights(self, net: nn.Module) -> set[nn.Parameter]:
        return set(net.parameters()) - {weight for layer in self.new_layers(net) for weight in layer.parameters()}

    def freeze(self, net: nn.Module) -> nn.Module:
        for weight in self.pretrained_weights(net):
            weight.requires_grad_(self.body_lr > 0)
        return net.train()

    def before_step(self, net: nn.Module) -> None:
        if not self.body_lr and net.training:  # so that batch normalisation keeps its statistics too
            net.eval()
            for layer in self.new_layers(net):
                layer.train()

    def learning_rates(self, net: nn.Module) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.pretrained_weights(net), self.body_lr)

    def recipe(self, net: nn.Module, sizes: Sizes) -> str:
        """All that the features depend on, but for the input. The new layers are not among it."""
        new = {id(one) for layer in self.new_layers(net) for one in layer.state_dict(keep_vars=True).values()}
        weights = [one.detach().cpu() for one in net.state_dict(keep_vars=True).values() if id(one) not in new]
        digests = [digest(weight.flatten().view(torch.uint8).numpy()) for weight in weights]
        design = {name: sizes[name] for name in sorted(sizes.keys() - {"shape", "num_classes", "vocab_size", "target"})}
        return repr([digests, design, CODE, torch.__version__, version(self.library)])


class Transfer(Task):
    """`Pretrained`, `PretrainedText` and `PretrainedAudio` are presets of this, and explain its options."""

    body: Encoder

    def __init__(self, body: Encoder, lr: float, weight_decay: float, label_smoothing: float) -> None:
        super().__init__(None, body, lr, weight_decay, label_smoothing)
        if body.body_lr < 0:
            raise DataError("The model needs a body_lr of 0 or more.")
        self._stores: dict[Loader, Store | None] = {}  # of this fit

    @property
    def runs_once(self) -> bool:
        """Whether this fit trains on stored features."""
        return any(
            store is not None and loader.sampler.batch_sampler.training for loader, store in self._stores.items()
        )

    def epochs(self, data: Any) -> tuple[int, int, int]:
        if not isinstance(data, DataModule):
            return SLOW_EPOCHS
        prepared = data.for_training()
        target, slow = prepared.target, self.body.body_lr or self.body.is_augmented(prepared)
        return target.epochs if target.geometry == "paired" else SLOW_EPOCHS if slow else QUICK_EPOCHS

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._stores = {}

    def teardown(self, stage: str) -> None:
        self._stores = {}

    def stored_batches(self, loader: Loader) -> Iterator[Batch] | None:
        data: Any = loader.sampler.module
        if self.trainer.predicting or self._needs_inputs(data):
            self._stores = {}
            return None
        scored: Any = data.for_training().batches("val") if loader.sampler.batch_sampler.training else loader.dataset
        if loader not in self._stores or self.trainer.state.fn != "fit":
            self._stores[loader] = self._store(data, scored, loader.sampler.batch_sampler)
        if (store := self._stores[loader]) is None:
            return None
        schedule, dense = copy.copy(loader.sampler), self.sizes["dense"]
        schedule.store = schedule.store if dense else store  # so that a stream is not read for nothing
        return map(partial(_batch, scored, store, dense), schedule)

    def finish(self, batch: Batch) -> torch.Tensor:
        return self.body.finish(self.net, batch)

    def features(self, data: DataModule, scored: BatchDataset) -> Features:
        assert self.net is not None
        recipe = f"{self.body.recipe(self.net, self.sizes)} {self.device.type} {self.trainer.precision}"
        return Features(self._run_body, recipe, scored, data.decode_samples(), data, self.trainer)

    def _needs_inputs(self, data: DataModule) -> bool:
        """A body that is trained does, which a callback may begin at any epoch. So do a user's own steps and hooks."""
        own = own_hooks(self, data) or any(is_overridden(step, self, Task) for step in STEPS)
        if own or self.net is None or not self.sizes.get("separable"):
            return True
        return any(weight.requires_grad for weight in self.body.pretrained_weights(self.net))

    def _store(self, data: DataModule, scored: BatchDataset, batch_sampler: BatchSampler) -> Store | None:
        if not len(batch_sampler.rows):
            return None
        if batch_sampler.training and self.body.is_augmented(data.for_training()):
            if self.trainer.is_global_zero:
                log.warning("The training rows are augmented, so the frozen body runs on them in every epoch.")
            return None
        features = self.features(data, scored)
        # Rows are scored as `predict` would see them, in full precision.
        return features.of(batch_sampler.rows, batch_sampler.training and features.suit_bfloat16(batch_sampler.rows))

    @torch.no_grad()
    def _run_body(self, batch: Batch) -> list[torch.Tensor]:
        assert self.net is not None
        plugin, modes = self.trainer.precision_plugin, {layer: layer.training for layer in self.net.modules()}
        batch = plugin.convert_input({name: values.to(self.device) for name, values in batch.items()})
        with plugin.forward_context(), _OneDnn():
            made = self.body.features(self.net.eval(), batch)
        for layer, mode in modes.items():
            layer.training = mode
        return [one.float().cpu() for one in made]


class _OneDnn(TorchFunctionMode):
    """Linear layers by oneDNN. For float32, torch would choose MKL, which is far slower on AMD's processors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        suits = func is nn.functional.linear and args[0].is_cpu and args[0].dtype == torch.float32
        if suits and torch.backends.mkldnn.is_available() and not torch.is_autocast_enabled("cpu"):
            return func(args[0].to_mkldnn(), *args[1:], **kwargs or {}).to_dense()
        return func(*args, **kwargs or {})


def _batch(scored: BatchDataset, store: Store, dense: bool, job: Job) -> Batch:
    """A label for each pixel or step is made along with the input. Any other needs no more than its row."""
    if dense:
        made: Batch = scored.make(job)
    else:
        made = {name: torch.as_tensor(column[job.rows]) for name, column in scored.columns.items()}
    return made | {FEATURES: stacked(store, job.rows)}
