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
        columns = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)
        }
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

    def __init__(
        self, model: LightningModule, checkpoint: dict[str, Any] | None, probabilities: bool = False
    ) -> None:
        super().__init__()
        self.model = model
        self._checkpoint = checkpoint
        self._probabilities = probabilities
        self._parts: list[Outcome] = []

    def score(self, trainer: Trainer, data: LightningDataModule, split: str) -> Outcome | None:
        """None if the split has no rows. No limit on batches applies: a score is of all rows."""
        if not has_rows(data, split):
            return None
        self._parts, keys = [], getattr(data, "batch_keys", None)
        trainer.limit_val_batches = trainer.limit_test_batches = 1.0
        if isinstance(data, DataModule):
            data.batch_keys = None
        try:
            (trainer.validate if split == "val" else trainer.test)(self, datamodule=data, verbose=False)
        finally:
            if isinstance(data, DataModule):
                data.batch_keys = keys
        everyones: list[Any] = [self._parts] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(everyones, self._parts)
        outcome = Outcome.joined([part for parts in everyones for part in parts])
        if not np.isfinite(outcome.confidence).all():
            raise DataError(
                "The model's output is not finite, so training diverged. Lower the learning rate."
            )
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
        parts = as_dict(batch)
        labels = parts["label"]
        if not len(labels):
            return
        logits = apply(self.model, parts["input"], parts.get("length")).float()
        probabilities = logits.softmax(dim=1)
        confidence, prediction = probabilities.max(dim=1)
        loss = functional.cross_entropy(logits, labels, reduction="none", ignore_index=-1)
        rows = parts.get("row", torch.zeros_like(labels))
        columns = (
            rows,
            rows,
            labels,
            prediction,
            confidence,
            loss,
            probabilities[:, : None if self._probabilities else 0],
        )
        self._parts.append(Outcome(*(column.cpu().numpy().copy() for column in columns)))

    validation_step = test_step


def has_rows(data: LightningDataModule, split: str) -> bool:
    if isinstance(data, DataModule):
        return len(data.rows(split)) > 0
    return getattr(type(data), f"{split}_dataloader") is not getattr(
        LightningDataModule, f"{split}_dataloader"
    )


def class_names(data: Any) -> list[str]:
    return [str(name) for name in getattr(data, "classes", None) or range(data.num_classes)]
