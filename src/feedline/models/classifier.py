"""The default model: a plain LightningModule. This file is yours to edit."""

from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from feedline.engine.contract import Sizes
from feedline.engine.core import Calibration
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import as_dict, call_forward, forward_keywords
from feedline.engine.evaluation.data_info import data_callbacks, loss_weights, target_of
from feedline.engine.evaluation.pooling import pooled_logits
from feedline.engine.evaluation.scorer import Calibrate, calibrated_outputs
from feedline.engine.evaluation.sizing import (
    building_late,
    keep_sizes_in_state_dict,
    load_sizes,
    measure_data,
    save_sizes,
)
from feedline.engine.loading.collate import Batch
from feedline.engine.runs.thawing import thawing_callbacks
from feedline.models.cutmix import cutmix_loss
from feedline.models.fusion import FeatureFusion
from feedline.models.losses import CrossEntropy, loss_for, refuse_unweighted
from feedline.models.metrics import F1, EpochMetrics, MetricOptions, metrics_for, named_metrics
from feedline.models.networks import default_network
from feedline.models.optim import adam_eps, parameter_groups, remember_shapes, warmup_cosine


class Classifier(LightningModule):
    """The default model, for classification, multi-label, regression, segmentation and sequence tagging.

    Args:
        net: Any network from inputs to logits. By default a small CNN, U-Net or sequence model, to suit the batches.
        lr: The highest learning rate. It rises to this, then falls to nothing along a cosine.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the default loss for classes, in training alone.
        mix: CutMix with a vertical strip. Good for classes of photos.
        width: Of the default network: 24 for images, 16 for masks, 32 for windows and 128 for sequences, unless given.
        dropout: Of the default network.
        loss: A module that is called as loss(logits, labels), in training and for val/loss.
        metrics: More torchmetrics classes by name, such as {top3: mine.Top3}. Each is logged as val/NAME and test/NAME.
    """

    def __init__(
        self,
        net: nn.Module | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.1,
        mix: bool = False,
        width: int | None = None,
        dropout: float = 0.1,
        loss: nn.Module | None = None,
        metrics: MetricOptions | None = None,
    ) -> None:
        super().__init__()
        if lr <= 0 or weight_decay < 0 or not 0 <= label_smoothing < 1:
            raise DataError("The model needs lr above 0, weight_decay of 0 or more, and label_smoothing in [0, 1).")
        if not 0 <= dropout < 0.5 or (width is not None and width < 1):
            raise DataError("The model needs dropout from 0 to below 0.5, and a width of 1 or more.")
        self.save_hyperparameters(ignore=["net", "loss", "metrics"], logger=False)
        self.net = net
        self.fusion: FeatureFusion | None = None  # for `feature_columns`
        self.loss = loss
        self.lr = lr
        self.weight_decay = weight_decay
        self.label_smoothing = label_smoothing
        self.mix = mix
        self.width = width
        self.dropout = dropout
        self.extra_metrics = metrics or {}
        self.epoch_metrics = EpochMetrics()
        self.sizes: Sizes = {}  # of the data, such as its number of classes
        self.calibration: Calibration = {}  # a temperature or thresholds, chosen on the validation rows
        keep_sizes_in_state_dict(self)

    # The network, the loss, the metrics and the optimiser.

    def make_network(self, sizes: Sizes) -> nn.Module:
        return default_network(sizes, self.width, self.dropout)

    def make_loss(self) -> nn.Module:
        target = target_of(self)
        class_weights = loss_weights(self)  # None, unless balance=loss
        if target.name == "classes":
            return CrossEntropy(class_weights, self.label_smoothing)
        return loss_for(target, class_weights)

    def make_metrics(self) -> MetricCollection:
        target = target_of(self)
        num_classes = len(target.names)
        metrics: dict[str, Metric | MetricCollection]
        if target.name in ("classes", "steps"):
            metrics = {
                "accuracy": MulticlassAccuracy(num_classes, average="micro", validate_args=False),
                "macro_f1": F1(num_classes, average="macro"),
                "f1": F1(num_classes, average=None),  # a curve for each class
            }
        else:
            metrics = metrics_for(target, lambda: self.calibration)
        return MetricCollection(metrics | named_metrics(self.extra_metrics, target), compute_groups=False)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        groups = parameter_groups(self, self.lr, self.weight_decay)
        optimizer = torch.optim.AdamW(groups, self.lr, eps=adam_eps(self))
        scheduler = warmup_cosine(optimizer, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        """Add a `ModelCheckpoint(monitor=…)` here, and that value chooses best.ckpt."""
        return [
            Calibrate(),  # after each validation, sets `self.calibration`
            *thawing_callbacks(self),  # so that weights which a callback thaws are trained
            *data_callbacks(self),  # only windows of a table have any
        ]

    # The steps. A batch is a dict of `input`, `label` and perhaps `length` and `features`.

    def forward(
        self, input: Tensor, length: Tensor | None = None, features: Tensor | None = None, **other_keys: Tensor
    ) -> Tensor:
        if self.net is None:  # evaluated with no training and no checkpoint
            with building_late(self):
                self.build(self.measure())
        assert self.net is not None
        logits = call_forward(self.net, {"input": input, "length": length, "features": features, **other_keys})
        return self.with_features(logits, features)

    def with_features(self, logits: Tensor, features: Tensor | None) -> Tensor:
        if self.fusion is None:
            return logits
        if features is None:
            raise DataError("With feature_columns, a batch must keep `features`. Check batch_keys or your collate_fn.")
        fused: Tensor = self.fusion(logits, features)
        return fused

    def compute_logits(self, batch: Batch) -> Tensor:
        """A sequence that is longer than `max_length` goes through `forward` window by window."""
        return pooled_logits(self, lambda windows: call_forward(self, windows), batch)

    def compute_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        assert self.loss is not None
        loss: Tensor = self.loss(*target_of(self).loss_inputs(logits, batch))
        return loss

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        assert self.loss is not None
        self.loss.train()  # which turns on its class weights and smoothing, even if the network is in evaluation mode
        batch = as_dict(batch, self)
        if self.mix and batch["input"].ndim == 4 and target_of(self).name == "classes":
            loss = cutmix_loss(batch, self.compute_logits, self.compute_loss)
        else:
            loss = self.compute_loss(self.compute_logits(batch), batch)
        rows = len(batch["label"])
        self.log("train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=rows, sync_dist=True)
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        batch = as_dict(batch, self)
        metrics = self.epoch_metrics.of_loader(dataloader_idx, self.make_metrics, self.device)
        rows = len(batch["label"])
        if not rows:  # with fewer rows than processes, some get an empty batch
            return {}
        logits = self.compute_logits(batch)
        metrics.loss.update(self.compute_loss(logits, batch).expand(rows))
        for predictions, labels in target_of(self).metric_inputs(logits, batch):
            metrics.scores.update(predictions, labels)
        return {"logits": logits}  # the engine's intervals, predictions and report come from these

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Calibrated probabilities, or numbers in their own units."""
        batch = as_dict(batch, self)
        target = target_of(self)
        if not len(batch["label"]):
            return torch.zeros(0, len(target.names), device=self.device)
        return calibrated_outputs(target, self.compute_logits(batch), batch, self.calibration)

    def on_validation_epoch_start(self) -> None:
        self.epoch_metrics.reset()

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self.epoch_metrics.log(self, "val")

    def on_test_epoch_end(self) -> None:
        self.epoch_metrics.log(self, "test")

    # The network is built once the data's sizes are known, or from those in a checkpoint.

    def setup(self, stage: str) -> None:
        if stage == "fit" and not self.sizes:
            self.build(self.measure())
        if self.loss is None:
            self.loss = self.make_loss()
        refuse_unweighted(self.loss, loss_weights(self))

    def configure_model(self) -> None:
        """`WeightAveraging` copies the model before `setup`, and calls this first."""
        if self._trainer and self.trainer.state.fn == "fit":
            Classifier.setup(self, "fit")
            remember_shapes(self)

    def measure(self) -> Sizes:
        return measure_data(self)

    def build(self, sizes: Sizes) -> None:
        self.sizes = sizes
        if self.net is None:
            self.net = self.make_network(sizes)
        if sizes.get("num_features") and not forward_keywords(self.net, {"features": True}):
            self.fusion = FeatureFusion(sizes["num_features"], sizes["num_classes"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        save_sizes(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        load_sizes(self, checkpoint)
