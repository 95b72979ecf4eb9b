"""The base of the dense targets, which have a class for each pixel or step.

To save memory, predictions are not kept. Each row is reduced to counts `[3,K]`: the true positives, the support and the
number predicted, for each of K classes.
"""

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
from feedline.engine.samples.columns import repeated, strings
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
    """What segmentation (`Masks`) and sequence labelling (`Steps`) share."""

    stored = True
    geometry = "paired"
    axes: ClassVar[int]  # of one row's label: 2 for [H,W], 1 for [T]

    def tags(self, samples: Samples) -> Tags:
        """Stratify by the user's row labels if there are any, or else by the classes present in each row."""
        given = given_tags(samples)
        return given if len(given.names) > 1 or "holds" not in samples else self.class_tags(samples)

    def class_tags(self, samples: Samples) -> Tags:
        holds = samples["holds"] if "holds" in samples else repeated("", len(samples))  # shards do not keep it
        return Tags.several(holds, samples.skipped)

    def fit(self, samples: Samples, rows: Array) -> Any:
        return self, {"class_weights": self.class_tags(samples).weights(self.names, rows)}

    def extents(self, store: Store, modality: Modality, rows: Array) -> dict[int, list[int]]:
        """Each row's input size, `[H,W]` or `[T]`. Raises `DataError` if the data does not suit this target."""
        extents = modality.extents(store, rows)
        if "target" not in store.parts or extents.shape[1] != self.axes:
            what = "images, and masks or read_target" if self.axes == 2 else "sequences, and a read_target"
            raise DataError(f"This target needs {what} to give each row's. See docs/targets.md and examples/.")
        return dict(zip(rows.tolist(), extents.tolist(), strict=True))

    def with_present_classes(
        self, samples: Samples, present: dict[int, Array], problems: dict[Reason, dict[int, str]]
    ) -> Samples:
        """Add the columns `holds` and `main`, each row's classes and its largest, and note the rows with problems.

        Args:
            samples: The table of samples.
            present: For each usable row, how many pixels or steps each class has, `[K]`. A row with none is skipped.
            problems: For each reason, the rows that it applies to, each with a detail for the user.
        """
        notes = [reason.at(np.array(list(rows), np.int64), rows.values()) for reason, rows in problems.items()]
        empty = np.array([row for row, sizes in present.items() if not sizes.any()], np.int64)
        cells = (joined(self.names[n] for n in np.flatnonzero(present.get(row, ()))) for row in range(len(samples)))
        main = (self.names[present[row].argmax()] if row in present else "" for row in range(len(samples)))
        samples = samples.with_column("main", strings(main))
        noted = samples.with_notes(*notes, UNLABELLED.at(empty)).with_column("holds", strings(cells))
        if not len(noted.used):
            raise broken_rows_error(noted, samples.used, "No row has a target that suits it")
        return noted

    def loss_inputs(self, logits: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        labels = batch.get("whole_label", batch["label"])
        return self.classes_first(logits, labels.shape[1:]), labels

    def classes_first(self, logits: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """Convert a model's output to float logits `[B,K,*shape]`, where `shape` is that of one row's label."""
        raise NotImplementedError

    def row_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Each row's mean cross-entropy over its labelled pixels or steps, as `[B]`."""
        losses = functional.cross_entropy(self.classes_first(logits, labels.shape[1:]), labels, reduction="none")
        return losses.flatten(1).sum(dim=1) / (labels != IGNORE).flatten(1).sum(dim=1).clamp(min=1)

    def counts(self, true: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        """One row's true positives, support and number predicted for each class, as `[3,K]`.

        `true` and `predicted` are class indices of the same shape. In `true`, K or more means unlabelled.
        """
        num_classes = len(self.names)
        labelled = true < num_classes
        parts = (
            torch.where(true == predicted, true, num_classes),
            true.clamp(max=num_classes),
            torch.where(labelled, predicted, num_classes),
        )
        return torch.stack([counts.count_classes(part, num_classes) for part in parts])

    @property
    def metric(self) -> Metric:
        """The function in `counts.py` that computes the main metric."""
        function: Metric = getattr(counts, self.headline[0])
        return function

    def guess(self, metrics: dict[str, Any]) -> float:
        """The main metric of always predicting the largest class."""
        support = np.array([scores["support"] for scores in metrics["per_class"].values()])
        largest = np.arange(len(support)) == support.argmax()
        return float(self.metric(np.stack([support * largest, support, support.sum() * largest])))

    def lines(self, results: Results) -> dict[str, list[Any]]:
        """The classes in each row's label and prediction, and as JSON each class's three `counts`, for `rescore`."""
        rows = [
            {name: triple for name, triple in zip(self.names, row_counts.T.tolist(), strict=True) if any(triple)}
            for row_counts in results["counts"]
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
        """The positions of the `count` lowest of the per-row `scores`, with captions. Perfect rows are left out."""
        order = np.argsort(scores, kind="stable")[:count].tolist()
        return {at: f"{self.headline[1]} {scores[at]:.1%}" for at in order if scores[at] < 1}
