"""The base of the dense targets, which have a class for each pixel or step.

To save memory, predictions are not kept. Each row is reduced to counts `[3,K]`: the true positives, the support and the
number predicted, for each of K classes.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feedline.engine.cache import Store
from feedline.engine.core import Metric, Modality, Results, Target
from feedline.engine.core.target import Columns, Metrics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import repeated, strings
from feedline.engine.samples.screen import broken_rows_error
from feedline.engine.samples.tags import Tags, joined
from feedline.engine.targets import counts
from feedline.engine.targets.interval import proportion_interval
from feedline.engine.targets.stored import given_tags, stored_targets
from feedline.engine.unlabelled import IGNORE

OTHER_SIZE = Reason("its target has another size", grave=True)
UNKNOWN = Reason("its target has a class that the run does not know")
UNLABELLED = Reason("all of its target is unlabelled")


@dataclass(frozen=True)
class Check:
    """What was found in one row's target."""

    problem: Reason | None = None
    detail: str = ""
    sizes: Array | None = None  # the pixels or steps of each class, `[K]`. None if the row cannot be used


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

    def stored_targets(self, store: Store, modality: Modality, rows: Array) -> Iterator[Any]:
        """Each row's cached target. Raises `DataError` if the data does not suit this target."""
        if "target" not in store.parts or modality.extents(store, rows).shape[1] != self.axes:
            what = "images, and masks or read_target" if self.axes == 2 else "sequences, and a read_target"
            raise DataError(f"This target needs {what} to give each row's. See docs/targets.md and examples/.")
        return stored_targets(store, rows)

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Note the rows with problems, and add the columns `holds` and `main`: each row's classes and its largest."""
        rows = samples.used
        targets = self.stored_targets(store, modality, rows)
        holds = [""] * len(samples)
        main = [""] * len(samples)
        empty = np.zeros(len(samples), bool)
        problems: dict[Reason, dict[int, str]] = defaultdict(dict)
        for row, target, extent in zip(rows.tolist(), targets, modality.extents(store, rows).tolist(), strict=True):
            check = self.check(target, extent)
            if check.problem:
                problems[check.problem][row] = check.detail
            if check.sizes is not None:
                holds[row] = joined(self.names[n] for n in np.flatnonzero(check.sizes))
                main[row] = self.names[check.sizes.argmax()]
                empty[row] = not check.sizes.any()
        notes = [reason.at(np.array(list(details)), details.values()) for reason, details in problems.items()]
        samples = samples.with_notes(*notes, UNLABELLED.at(empty))
        if not len(samples.used):
            raise broken_rows_error(samples, rows, "No row has a target that suits it")
        return samples.with_column("holds", strings(holds)).with_column("main", strings(main))

    def check(self, target: Any, extent: list[int]) -> Check:
        """Check one row's cached target against the size of its input, `[H,W]` or `[T]`, and the run's classes."""
        raise NotImplementedError

    def loss_inputs(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        labels = batch.get("whole_label", batch["label"])
        return self.classes_first(logits, labels.shape[1:]), labels

    def classes_first(self, logits: Tensor, shape: torch.Size) -> Tensor:
        """Convert a model's output to float logits `[B,K,*shape]`, where `shape` is that of one row's label."""
        raise NotImplementedError

    def true_and_predicted(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Each row's true and predicted class indices, of one shape. A true class of K or more is unlabelled."""
        raise NotImplementedError

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        """Each row's `counts`, and its mean cross-entropy over its labelled pixels or steps."""
        sums = [counts.from_classes(*pair, len(self.names)) for pair in self.true_and_predicted(logits, batch)]
        logits, labels = self.loss_inputs(logits, batch)
        losses = functional.cross_entropy(logits, labels, reduction="none").flatten(1)
        labelled = (labels != IGNORE).flatten(1).sum(dim=1)
        return {"counts": torch.stack(sums), "loss": losses.sum(dim=1) / labelled.clamp(min=1)}

    @property
    def metric(self) -> Metric:
        """The function in `counts.py` that computes the main metric."""
        function: Metric = getattr(counts, self.headline.key)
        return function

    def metrics(self, results: Results, groups: Array) -> Metrics:
        key = self.headline.key
        sums = results["counts"].sum(axis=0)
        interval = proportion_interval(self.metric, results["counts"], groups)
        return {key: float(self.metric(sums)), f"{key}_interval": interval, **self.further_metrics(sums)}

    def further_metrics(self, sums: Array) -> Metrics:
        """The metrics after the main one, from the counts `[3,K]` of all rows."""
        raise NotImplementedError

    def guess(self, metrics: Metrics) -> float:
        """The main metric of always predicting the largest class."""
        support = np.array([scores["support"] for scores in metrics["per_class"].values()])
        largest = np.arange(len(support)) == support.argmax()
        return float(self.metric(np.stack([support * largest, support, support.sum() * largest])))

    def lines(self, results: Results) -> Columns:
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

    def rescore(self, lines: Columns) -> tuple[Metric, Array]:
        rows = list(map(json.loads, lines["counts"]))
        names = sorted({name for row in rows for name in row})
        return self.metric, np.array([[row.get(name, [0, 0, 0]) for name in names] for row in rows]).swapaxes(1, 2)

    def severity(self, results: Results) -> Array:
        return 1 - self.metric(results["counts"])

    def caption(self, results: Results, at: int) -> str:
        return f"{self.headline.name} {self.metric(results['counts'][at]):.1%}"
