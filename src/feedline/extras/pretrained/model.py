"""What pretrained models share: a new head on a backbone that is fine-tuned, or frozen and runs once for each row."""

import copy
import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from feedline.engine.cache import Store
from feedline.engine.contract import Sizes
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import FEATURES
from feedline.engine.evaluation.data_info import datamodule_of, ours
from feedline.engine.evaluation.hooks import own_hooks
from feedline.engine.evaluation.routes import defining_class
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.loading.job import Job
from feedline.engine.loading.loader import JobSampler, Loader
from feedline.engine.sequences.arrays import LONG
from feedline.extras.pretrained.backbone import Backbone
from feedline.extras.pretrained.features import Features, stacked
from feedline.models.classifier import Classifier
from feedline.models.metrics import MetricOptions

log = logging.getLogger("feedline")
SLOW_TRAINING = 0, 5, 5  # steps, fewest and most epochs, where each epoch runs the backbone
QUICK_TRAINING = 500, 10, 30  # and where none does
STEPS = "forward", "training_step", "validation_step", "test_step"


class Transfer(Classifier):
    """`Pretrained`, `PretrainedText` and `PretrainedAudio` are presets of this, and explain its options."""

    def __init__(
        self,
        pretrained: Backbone,
        lr: float,
        weight_decay: float,
        label_smoothing: float,
        loss: nn.Module | None,
        metrics: MetricOptions | None,
    ) -> None:
        super().__init__(None, lr, weight_decay, label_smoothing, loss=loss, metrics=metrics)
        if pretrained.body_lr < 0:
            raise DataError("The model needs a body_lr of 0 or more.")
        self.pretrained = pretrained
        self.hparams.clear()  # each preset saves its own

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The options that the DataModule needs for these weights."""
        return self.required_data_options()

    def required_data_options(self) -> dict[str, Any]:
        return self.pretrained.required_data_options()

    def measure(self) -> Sizes:
        sizes = super().measure()
        self.pretrained.check(ours(datamodule_of(self)), sizes)
        return sizes

    def make_network(self, sizes: Sizes) -> nn.Module:
        return self.pretrained.build(sizes)

    def learning_rates(self) -> dict[nn.Parameter, float]:
        assert self.net is not None
        return dict.fromkeys(self.pretrained.pretrained_weights(self.net), self.pretrained.body_lr)

    def training_length(self, data: Any) -> tuple[int, int, int]:
        module = ours(data)
        if module is None:
            return SLOW_TRAINING
        target = module.for_training().target
        if target.geometry == "paired":
            return target.training_length
        return SLOW_TRAINING if self.pretrained.body_lr or self.pretrained.is_augmented(module) else QUICK_TRAINING

    def configure_callbacks(self) -> list[Callback]:
        return [*super().configure_callbacks(), ServeFeatures(self)]

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """A frozen backbone stays in evaluation mode, so that batch normalisation keeps its statistics too."""
        assert self.net is not None
        if not self.pretrained.body_lr and self.net.training:
            self.net.eval()
            for layer in self.pretrained.new_layers(self.net):
                layer.train()

    def compute_logits(self, batch: Batch) -> torch.Tensor:
        return self.head_logits(batch) if FEATURES in batch else super().compute_logits(batch)

    def head_logits(self, batch: Batch) -> torch.Tensor:
        """Compute logits `[B,K]` from a batch of cached backbone features."""
        return self.with_features(self.pretrained.head_logits(self.net, batch), batch.get("features"))

    def features(self, data: ManagedData, batches: BatchDataset) -> Features:
        assert self.net is not None
        recipe = f"{self.pretrained.recipe(self.net, self.sizes)} {self.device.type} {self.trainer.precision}"
        return Features(self._run_backbone, recipe, batches, data.decode_samples(), data, self.trainer)

    def needs_inputs(self, data: ManagedData) -> bool:
        """A backbone that is trained does, which a callback may begin at any epoch. So do a user's steps and hooks."""
        own_steps = any(defining_class(self, step) is not Classifier for step in STEPS)
        if own_steps or own_hooks(self, data) or self.net is None or not self.sizes.get("separable"):
            return True
        if data.collate_fn or (self.fusion and LONG in data.for_training().samples.reasons):  # it joins each window
            return True
        return any(weight.requires_grad for weight in self.pretrained.pretrained_weights(self.net))

    @torch.no_grad()
    def _run_backbone(self, batch: Batch) -> list[torch.Tensor]:
        assert self.net is not None
        plugin = self.trainer.precision_plugin
        modes = {layer: layer.training for layer in self.net.modules()}
        batch = plugin.convert_input(
            {name: values.to(self.device, non_blocking=True) for name, values in batch.items()}
        )
        with plugin.forward_context(), OneDnnLinear():
            made = self.pretrained.features(self.net.eval(), batch)
        for layer, mode in modes.items():
            layer.training = mode
        flat = torch.cat([one.flatten() for one in made]).float().cpu()  # one wait for the device, not one a row
        return [part.view(one.shape) for part, one in zip(flat.split([one.numel() for one in made]), made, strict=True)]


class ServeFeatures(Callback):
    """While the backbone is frozen, has each loader give its rows' cached features in place of their inputs."""

    def __init__(self, model: Transfer) -> None:
        self.model = model
        self.loaders: set[Loader] = set()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._serve([trainer.train_dataloader, trainer.val_dataloaders])

    on_train_epoch_start = on_train_start

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._serve(trainer.val_dataloaders)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._serve(trainer.test_dataloaders)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for loader in self.loaders:
            loader.substitute = None
        self.loaders = set()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def _serve(self, loaders: Any) -> None:
        for loader in tree_leaves(loaders):
            data = ours(loader.sampler.module) if isinstance(loader, Loader) else None
            if data is None:
                continue
            if self.model.needs_inputs(data):
                loader.substitute = None
                self.loaders.discard(loader)
            elif loader not in self.loaders:
                self.loaders.add(loader)
                self._substitute(loader, data)

    def _substitute(self, loader: Loader, data: ManagedData) -> None:
        model = self.model
        rows = loader.sampler.batch_sampler.rows
        training = loader.sampler.batch_sampler.shuffle
        if training and model.pretrained.is_augmented(data):
            if model.trainer.is_global_zero:
                log.warning("The training rows are augmented, so the frozen backbone runs on them in every epoch.")
            return
        unaugmented: Any = data.for_training().batches("val") if training else loader.dataset
        dense = model.sizes["dense"]

        @cache
        def store() -> Store:
            return model.features(data, unaugmented).of(rows)

        def batches(sampler: JobSampler) -> Iterator[Batch]:
            sampler = copy.copy(sampler)
            if not dense:  # so that a stream is not read for nothing
                sampler.store = store()
            return map(partial(_batch, unaugmented, store(), dense), sampler)

        loader.substitute = batches if len(rows) else None


class OneDnnLinear(TorchFunctionMode):
    """Run float32 linear layers with oneDNN on a processor with AVX-512.

    torch chooses MKL, which takes 1.7 times as long on AMD's processors. Without AVX-512, MKL is the faster.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear and args[0].is_cpu and args[0].dtype == torch.float32:
            faster = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
            if faster and not torch.is_autocast_enabled("cpu"):
                return func(args[0].to_mkldnn(), *args[1:], **kwargs).to_dense()
        return func(*args, **kwargs)


def _batch(inputs: BatchDataset, store: Store, dense: bool, job: Job) -> Batch:
    """A label for each pixel or step is made along with the input. Any other needs no more than its row."""
    if dense:
        made: Batch = inputs.make(job)
    else:
        made = {name: torch.as_tensor(column[job.rows]) for name, column in inputs.columns.items()}
    return made | {FEATURES: stacked(store, job.rows)}
