"""The classification task: loss, optimiser and metrics around a network that sizes itself from the data."""

import math
from collections import defaultdict
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.nn import functional
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from feedline.core.errors import DataError
from feedline.models.batches import apply, as_dict
from feedline.models.cnn import SmallCNN
from feedline.models.sequence import SequenceNet

WARM_UP = 0.15  # of all steps
MOST_CLASSES_LOGGED = 30  # one curve each; metrics.json has them all


class Classifier(LightningModule):
    """One class for each row.

    Args:
        net: Any network from inputs to logits. By default the small CNN or the sequence model, to suit the batches.
        lr: The highest learning rate. It rises to this, then falls to nothing along a cosine.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the training loss alone.
        mix: Swap a strip of each training image, and as much of its label, for another's. Good for photos.
        width: Of the default network: 24 for images and 128 for sequences, unless given.
        dropout: Of the default network.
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
    ) -> None:
        super().__init__()
        if lr <= 0 or weight_decay < 0 or not 0 <= label_smoothing < 1 or not 0 <= dropout < 0.5 or (width or 1) < 1:
            raise DataError(
                "The model needs lr above 0, weight_decay of 0 or more, label_smoothing from 0 to below 1, dropout "
                "from 0 to below 0.5, and a width of 1 or more."
            )
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.net = net
        self.lr, self.weight_decay, self.label_smoothing = lr, weight_decay, label_smoothing
        self.mix, self.width, self.dropout = mix, width, dropout
        self.sizes: dict[str, Any] = {}
        self.class_weights: torch.Tensor | None
        self.register_buffer("class_weights", None, persistent=False)

    def setup(self, stage: str) -> None:
        data = self._data
        if stage == "fit" and getattr(data, "balance", None) == "loss":
            self.class_weights = data.class_weights
        if stage == "fit" and not self.sizes:  # otherwise the sizes come with the checkpoint
            self.build(self.measure(data))

    def build(self, sizes: dict[str, Any]) -> None:
        self.sizes, classes = sizes, sizes["num_classes"]
        if self.net is None:
            self.net = self.default_net(sizes)
        metrics = MetricCollection(
            {
                "accuracy": MulticlassAccuracy(classes, average="micro", validate_args=False),
                "macro_f1": MulticlassF1Score(classes, average="macro", validate_args=False),
                "f1": MulticlassF1Score(classes, average="none", validate_args=False),
            },
            compute_groups=False,
        )
        self.metrics = nn.ModuleDict({split: metrics.clone() for split in ("val", "test")})
        self.losses = nn.ModuleDict({split: MeanMetric(nan_strategy="disable") for split in ("val", "test")})

    def default_net(self, sizes: dict[str, Any]) -> nn.Module:
        shape, classes = sizes["shape"], sizes["num_classes"]
        if len(shape) == 3:
            return SmallCNN(shape[0], min(shape[1:]), classes, self.width or 24, self.dropout)
        if len(shape) not in (1, 2):
            raise DataError(f"The default networks take [C,H,W], [T] or [T,F], not {shape}. Give a model of your own.")
        features = shape[1] if len(shape) == 2 else 1
        return SequenceNet(classes, features, sizes["vocab_size"], self.width or 128, self.dropout)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["sizes"] = self.sizes

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.sizes:
            self.build(checkpoint["sizes"])

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        if not self.sizes and self.net is None:
            self.build(self.measure(self._data))
            self.to(input.device).train(self.training)
        assert self.net is not None
        return apply(self.net, input, length)

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        parts = as_dict(batch, getattr(self._data, "batch_keys", None))
        input, labels, cut = parts["input"], parts["label"], 0
        if self.mix and input.ndim == 4:  # so that no one place in the image can decide the label
            cut = int(torch.randint(input.shape[3] // 2 + 1, ()))
            input = torch.cat([input[..., :cut].roll(1, 0), input[..., cut:]], dim=3)
        logits = self(input, parts.get("length"))
        loss = self._loss_of(logits, labels)
        if cut:
            loss = torch.lerp(loss, self._loss_of(logits, labels.roll(1, 0)), cut / input.shape[3])
        self.log(
            "train/loss",
            loss,
            on_step=False,
            on_epoch=True,
            prog_bar=True,
            batch_size=len(labels),
            sync_dist=True,
        )
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._count("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._count("test", batch)

    def predict_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        return self._step(batch)[0].softmax(dim=1)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def learning_rates(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.parameters(), self.lr)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        together: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for weight, lr in self.learning_rates().items():
            if weight.requires_grad:
                together[lr, self.weight_decay * (weight.ndim > 1)].append(weight)
        groups = [{"params": weights, "lr": lr, "weight_decay": decay} for (lr, decay), weights in together.items()]
        optimizer = torch.optim.AdamW(groups, self.lr)
        steps = self.trainer.estimated_stepping_batches

        def share(step: int) -> float:
            if not 0 < steps < math.inf:
                return 1
            return min((step + 1) / (WARM_UP * steps), 0.5 + 0.5 * math.cos(math.pi * min(step / steps, 1)))

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    @property
    def _data(self) -> Any:
        return getattr(self._trainer, "datamodule", None)

    def measure(self, data: Any) -> dict[str, Any]:
        if not getattr(data, "num_classes", None):
            raise DataError("The model sizes itself from the data. Pass the Trainer a datamodule that has num_classes.")
        batch = data.example_batch() if hasattr(data, "example_batch") else next(iter(data.train_dataloader()))
        input = as_dict(batch)["input"]
        vocab_size = getattr(data, "vocab_size", None)
        if self.net is None and not input.is_floating_point() and input.ndim < 4 and not vocab_size:
            raise DataError(
                f"The inputs are {input.dtype}. Give floats or, for token ids, give the datamodule a vocab_size."
            )
        return {
            "shape": list(input.shape[1:]),
            "num_classes": int(data.num_classes),
            "vocab_size": vocab_size,
        }

    def _step(self, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        parts = as_dict(batch, getattr(self._data, "batch_keys", None))
        return self(parts["input"], parts.get("length")), parts["label"]

    def _loss_of(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.label_smoothing)
        return (losses if self.class_weights is None else losses * self.class_weights[labels]).mean()

    def _count(self, split: str, batch: Any) -> None:
        logits, labels = self._step(batch)
        if len(labels):
            self._metrics(split).update(logits.argmax(dim=1), labels)
            self._loss(split).update(functional.cross_entropy(logits.float(), labels, reduction="none"))

    def _report(self, split: str) -> None:
        # torchmetrics sums its counts over the processes, so these are exact however the rows were shared out.
        values = self._metrics(split).compute() | {"loss": self._loss(split).compute()}
        self._metrics(split).reset()
        self._loss(split).reset()
        per_class = values.pop("f1")
        self.log_dict(
            {f"{split}/{name}": value for name, value in values.items()},
            prog_bar=True,
            sync_dist=True,
            reduce_fx="max",
        )
        if len(per_class) <= MOST_CLASSES_LOGGED:
            names = getattr(self._data, "classes", None) or range(len(per_class))
            self.log_dict(
                {f"{split}_f1/{name}": f1 for name, f1 in zip(names, per_class, strict=False)},
                sync_dist=True,
                reduce_fx="max",
            )

    def _metrics(self, split: str) -> MetricCollection:
        return cast(MetricCollection, self.metrics[split])

    def _loss(self, split: str) -> MeanMetric:
        return cast(MeanMetric, self.losses[split])
