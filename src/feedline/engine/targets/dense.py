"""A class for each pixel or step. A batch is scored into three counts for each row and class, and then let go."""

import json
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from feedline.engine.cache import Store
from feedline.engine.core import Metric, Modality, Results, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import strings
from feedline.engine.samples.screen import broken_rows_error
from feedline.engine.samples.tags import Tags, joined
from feedline.engine.targets import counts
from feedline.engine.targets.stored import given_tags
from feedline.engine.unlabelled import IGNORE

OTHER_SIZE = Reason("its target has another size", grave=True)
UNKNOWN = Reason("its target has a class that the run does not know")
UNLABELLED = Reason("all of its target is unlabelled")


@dataclass(frozen=True)
class Dense(Target):
    stored = True
    geometry = "paired"
    axes: ClassVar[int]

    def tags(self, samples: Samples) -> Tags:
        """The user's labels if there are any, or else the classes that each row holds."""
        given = given_tags(samples)
        return given if len(given.names) > 1 or "holds" not in samples else self.held(samples)

    def held(self, samples: Samples) -> Tags:
        return Tags.several(samples["holds"], samples.skipped)

    def fit(self, samples: Samples, rows: Array) -> Any:
        return self, {"class_weights": self.held(samples).weights(self.names, rows)}

    def extents(self, store: Store, modality: Modality, rows: Array) -> dict[int, list[int]]:
        extents = modality.extents(store, rows)
        if "target" not in store.parts or extents.shape[1] != self.axes:
            what = "images, and masks or read_target" if self.axes == 2 else "sequences, and a read_target"
            raise DataError(f"This target needs {what} to give each row's. See docs/targets.md.")
        return dict(zip(rows.tolist(), extents.tolist(), strict=True))

    def holding(self, samples: Samples, held: dict[int, list[int]], odd: dict[Reason, dict[int, str]]) -> Samples:
        """With the classes that each row holds, and with the odd rows noted."""
        notes = [reason.at(np.array(list(rows), np.int64), rows.values()) for reason, rows in odd.items()]
        empty = np.array([row for row, classes in held.items() if not classes], np.int64)
        cells = (joined(self.names[n] for n in held.get(row, ())) for row in range(len(samples)))
        left = samples.with_notes(*notes, UNLABELLED.at(empty)).with_column("holds", strings(cells))
        if not len(left.used):
            raise broken_rows_error(left, samples.used, "No row has a target that suits it")
        return left

    def loss_inputs(self, logits: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        labels = batch.get("whole_label", batch["label"])
        return self.classes_first(logits, labels.shape[1:]), labels

    def classes_first(self, logits: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """A model's output as floats of shape [batch, classes, *shape]."""
        raise NotImplementedError

    def row_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = functional.cross_entropy(self.classes_first(logits, labels.shape[1:]), labels, reduction="none")
        return losses.flatten(1).sum(dim=1) / (labels != IGNORE).flatten(1).sum(dim=1).clamp(min=1)

    def counts(self, true: torch.Tensor, called: torch.Tensor) -> torch.Tensor:
        """[hits, true, called] for each class, of one row. What is unlabelled is past the last class in `true`."""
        count = len(self.names)
        known = true < count
        parts = (torch.where(true == called, true, count), true.clamp(max=count), torch.where(known, called, count))
        return torch.stack([part.flatten().bincount(minlength=count + 1)[:count] for part in parts])

    @property
    def metric(self) -> Metric:
        first: Metric = getattr(counts, self.headline[0])
        return first

    def guess(self, metrics: dict[str, Any]) -> float:
        true = np.array([figures["support"] for figures in metrics["per_class"].values()])
        largest = np.arange(len(true)) == true.argmax()
        return float(self.metric(np.stack([true * largest, true, true.sum() * largest])))

    def lines(self, results: Results) -> dict[str, list[Any]]:
        """The classes that a row holds and is given, and a last column with its hits, true and called of each."""
        rows = [
            {name: three for name, three in zip(self.names, one.T.tolist(), strict=True) if any(three)}
            for one in results["counts"]
        ]
        return {
            "label": [joined(name for name in row if row[name][1]) for row in rows],
            "prediction": [joined(name for name in row if row[name][2]) for row in rows],
            "counts": [json.dumps(row, ensure_ascii=False) for row in rows],
        }

    def rescore(self, lines: dict[str, list[str]]) -> tuple[Metric, Array]:
        rows = list(map(json.loads, lines["counts"]))
        names = sorted({name for row in rows for name in row})
        return self.metric, np.array([[row.get(name, [0, 0, 0]) for name in names] for row in rows]).swapaxes(1, 2)

    def worst(self, results: Results, scores: Array, count: int) -> dict[int, str]:
        order = np.argsort(scores, kind="stable")[:count].tolist()
        return {at: f"{self.headline[1]} {scores[at]:.1%}" for at in order if scores[at] < 1}
