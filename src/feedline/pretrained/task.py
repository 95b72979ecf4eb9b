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
from torch import nn

from feedline.core import Batch, Batches, DataModule, Prepared
from feedline.delivery.job import Job
from feedline.delivery.loader import Loader
from feedline.digests import digest, digest_code
from feedline.errors import DataError
from feedline.models.task import FEATURES, Body, Sizes, Task
from feedline.pretrained.features import Features, stacked
from feedline.store import Store

log = logging.getLogger("feedline")
CODE = digest_code(*map(str, sorted(Path(__file__).parent.rglob("*.py"))))
SLOW_EPOCHS, QUICK_EPOCHS = (0, 5, 5), (500, 10, 30)  # where each runs the body, and where none does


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
        return any(store is not None and loader.sampler.plan.training for loader, store in self._stores.items())

    def epochs(self, data: Any) -> tuple[int, int, int]:
        if not isinstance(data, DataModule):
            return SLOW_EPOCHS
        target, slow = data.for_training().target, self.body.body_lr or self.body.is_augmented(data.for_training())
        return target.epochs if target.geometry == "paired" else SLOW_EPOCHS if slow else QUICK_EPOCHS

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._stores = {}

    def teardown(self, stage: str) -> None:
        self._stores = {}

    def stored_batches(self, loader: Loader) -> Iterator[Batch] | None:
        if self.trainer.predicting or not self._is_frozen():
            self._stores = {}
            return None
        data: Any = loader.sampler.module
        prepared = data.for_test() if self.trainer.testing else data.for_training()
        if loader not in self._stores or self.trainer.state.fn != "fit":
            self._stores[loader] = self._store(data, prepared, loader)
        if (store := self._stores[loader]) is None:
            return None
        schedule, dense = copy.copy(loader.sampler), self.sizes["dense"]
        schedule.store = schedule.store if dense else store  # so that a stream is not read for nothing
        return map(partial(_batch, prepared.batches("val"), store, dense), schedule)

    def finish(self, batch: Batch) -> torch.Tensor:
        return self.body.finish(self.net, batch)

    def features(self, data: DataModule, prepared: Prepared) -> Features:
        assert self.net is not None
        recipe = f"{self.body.recipe(self.net, self.sizes)} {self.device.type} {self.trainer.precision}"
        return Features(self._run_body, recipe, prepared.batches("val"), prepared.corpus, data, self.trainer)

    def _is_frozen(self) -> bool:
        """A callback may thaw it. A subclass with steps of its own needs the inputs, and so does an odd last layer."""
        steps = ("forward", "training_step", "validation_step", "test_step")
        if not self.sizes.get("separable") or any(getattr(type(self), one) is not getattr(Task, one) for one in steps):
            return False
        assert self.net is not None
        return not any(weight.requires_grad for weight in self.body.pretrained_weights(self.net))

    def _store(self, data: DataModule, prepared: Prepared, loader: Loader) -> Store | None:
        plan = loader.sampler.plan
        if not len(plan.rows):
            return None
        if plan.training and self.body.is_augmented(prepared):
            if self.trainer.is_global_zero:
                log.warning("The training rows are augmented, so the frozen body runs on them in every epoch.")
            return None
        features = self.features(data, prepared)
        # Rows are scored as `predict` would see them, in full precision.
        return features.of(plan.rows, plan.training and features.suit_bfloat16(plan.rows))

    @torch.no_grad()
    def _run_body(self, batch: Batch) -> list[torch.Tensor]:
        assert self.net is not None
        plugin, modes = self.trainer.precision_plugin, {layer: layer.training for layer in self.net.modules()}
        batch = plugin.convert_input({name: values.to(self.device) for name, values in batch.items()})
        with plugin.forward_context():
            made = self.body.features(self.net.eval(), batch)
        for layer, mode in modes.items():
            layer.training = mode
        return [one.float().cpu() for one in made]


def _batch(scored: Batches, store: Store, dense: bool, job: Job) -> Batch:
    """A label for each pixel or step is made along with the input. Any other needs no more than its row."""
    if dense:
        made: Batch = scored.make(job)
    else:
        made = {name: torch.as_tensor(column[job.rows]) for name, column in scored.columns.items()}
    return made | {FEATURES: stacked(store, job.rows)}
