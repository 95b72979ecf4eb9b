"""Run any model over a split, row by row, and turn the outcome into metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule, Trainer
from sklearn.metrics import precision_recall_fscore_support
from torch.nn import functional

from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError, cause
from feedline.core.nodes import from_all
from feedline.models.batches import apply, as_dict
from feedline.models.classifier import Classifier
from feedline.runs.interval import accuracy_interval


@dataclass(frozen=True)
class Outcome:
    """What a model made of each row, in the order of the rows."""

    row: Array
    group: Array
    label: Array
    prediction: Array
    confidence: Array
    loss: Array
    probabilities: Array  # with no columns, unless they were asked for

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        columns = {field.name: np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)}
        order = np.argsort(columns["row"], kind="stable")
        return cls(**{name: column[order] for name, column in columns.items()})

    @property
    def right(self) -> Array:
        return np.asarray(self.prediction == self.label)

    def metrics(self, classes: Sequence[str]) -> dict[str, Any]:
        precision, recall, f1, support = precision_recall_fscore_support(
            self.label, self.prediction, labels=range(len(classes)), zero_division=0
        )
        return {
            "rows": len(self.row),
            "groups": len(np.unique(self.group)),
            "loss": float(self.loss.mean(dtype=np.float64)),
            "accuracy": float(self.right.mean()),
            "accuracy_interval": list(accuracy_interval(self.right, self.group)),
            "largest_class_accuracy": float(support.max() / support.sum()),
            "macro_f1": float(f1[np.union1d(self.label, self.prediction)].mean()),
            "per_class": {
                name: {
                    "precision": float(precision[i]),
                    "recall": float(recall[i]),
                    "f1": float(f1[i]),
                    "support": int(support[i]),
                }
                for i, name in enumerate(classes)
            },
        }


class Scorer(LightningModule):
    """Wraps a model so that a Trainer runs it on its devices and every process ends up with every row."""

    def __init__(self, model: LightningModule, checkpoint: dict[str, Any] | None, probabilities: bool = False) -> None:
        super().__init__()
        self.model = model
        self._checkpoint = checkpoint
        self._probabilities = probabilities
        self._parts: list[Outcome] = []
        self._keys: Sequence[str] | None = None
        self._planned: list[Array] | None = None  # the rows of each batch, for batches that do not carry them

    def score(self, trainer: Trainer, data: LightningDataModule, split: str) -> Outcome | None:
        """None if the split has no rows. No limit on batches applies: a score is of all rows."""
        if not gives_logits(self.model):
            raise DataError(
                f"{type(self.model).__name__} needs a forward from inputs to logits, to be scored or to predict."
            )
        if not has_rows(data, split):
            return None
        self._parts, self._keys = [], getattr(data, "batch_keys", None)
        self._planned = (
            data.plan(split, trainer.world_size).batches(0, trainer.global_rank)
            if isinstance(data, DataModule)
            else None
        )
        trainer.limit_val_batches = trainer.limit_test_batches = 1.0
        (trainer.validate if split == "val" else trainer.test)(self, datamodule=data, verbose=False)
        everyones = from_all(self._parts) if trainer.world_size > 1 else [self._parts]
        outcome = Outcome.joined([part for parts in everyones for part in parts])
        if not np.isfinite(outcome.confidence).all():
            raise DataError("The model's output is not finite, so training diverged. Lower the learning rate.")
        groups = data.groups[outcome.row] if isinstance(data, DataModule) else np.arange(len(outcome.row))
        return replace(outcome, group=groups)

    def setup(self, stage: str) -> None:
        if self._checkpoint is None:
            return
        if not isinstance(self.model, Classifier):  # a user's module may make its layers in these hooks
            self.model.setup("fit")
            self.model.configure_model()
        self.model.on_load_checkpoint(self._checkpoint)
        try:
            self.model.load_state_dict(self._checkpoint["state_dict"])
        except RuntimeError as error:
            raise DataError(
                f"The checkpoint's weights do not fit {type(self.model).__name__}: {cause(error)[:400]}"
            ) from None
        self._checkpoint = None

    def test_step(self, batch: Any, batch_idx: int) -> None:
        parts = as_dict(batch, self._keys)
        labels = parts["label"]
        if not len(labels):
            return
        logits = apply(self.model, parts["input"], parts.get("length"))
        if not torch.is_tensor(logits) or logits.ndim != 2 or logits.shape[1] <= max(int(labels.max()), 1):
            raise DataError(
                f"To be scored, {type(self.model).__name__}.forward must return logits of shape [batch, classes]."
            )
        probabilities = logits.float().softmax(dim=1)
        confidence, prediction = probabilities.max(dim=1)
        loss = functional.cross_entropy(logits.float(), labels, reduction="none", ignore_index=-1)
        kept = probabilities[:, : None if self._probabilities else 0]
        rows = np.zeros(len(labels), np.int64) if self._planned is None else self._planned[batch_idx]
        rows = parts["row"].cpu().numpy().copy() if "row" in parts else rows
        self._parts.append(
            Outcome(
                rows,
                rows,
                *(column.cpu().numpy().copy() for column in (labels, prediction, confidence, loss, kept)),
            )
        )

    validation_step = test_step


def gives_logits(model: LightningModule) -> bool:
    return type(model).forward is not LightningModule.forward


def has_rows(data: LightningDataModule, split: str) -> bool:
    if isinstance(data, DataModule):
        return len(data.rows_in(split)) > 0
    return getattr(type(data), f"{split}_dataloader") is not getattr(LightningDataModule, f"{split}_dataloader")


def class_names(data: Any) -> list[str]:
    names = getattr(data, "classes", None)
    if names is None and not getattr(data, "num_classes", None):
        raise DataError(f"{type(data).__name__} needs a num_classes attribute.")
    return [str(name) for name in (range(data.num_classes) if names is None else names)]
