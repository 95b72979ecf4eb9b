"""Any number of labels for each row, none included."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, Metric, Modality, Results, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import factorize, is_blank, legible, strings
from feedline.engine.samples.tags import Tags, joined
from feedline.engine.targets import counts
from feedline.engine.targets.auroc import macro_auroc
from feedline.engine.targets.interval import proportion_interval
from feedline.engine.targets.sheet import Sheet, rounded
from feedline.engine.targets.written import NO_LABEL, columns_of, marks_of, respellings, split_labels

UNKNOWN = Reason("has a label that the run does not know, which is not scored", skips=False)
THRESHOLDS = np.arange(1, 50) / 50
ENOUGH = 20  # validation rows with a label, for it to get a threshold of its own
MOST_CELLS = 1 << 30  # rows times labels


@dataclass(frozen=True)
class Labels(Target):
    """A label is 1 for each name that the row has, and 0 for the others."""

    name = "labels"
    calibrated = True
    noun = "label"
    headline = "macro_f1", "macro-F1", ".1%"

    @property
    def training_length(self) -> tuple[int, int, int]:
        return 1500, 4, 80

    def screen(self, samples: Samples, options: Options) -> Samples:
        column = samples["label"]
        if columns := columns_of(column):
            marks, which = np.unique(marks_of(columns), axis=0, return_inverse=True)
            lists = [[legible(name) for name, mark in zip(columns, row, strict=True) if mark] for row in marks]
            missing = np.all([is_blank(one) for one in columns.values()], axis=0)
            missing &= any("0" in factorize(one)[0] for one in columns.values())  # else an empty cell says no
        else:
            cells, which = factorize(column)
            lists = [split_labels(cell, options.label_separator) for cell in cells]
            missing = np.asarray(column.is_null()) & pa.types.is_list(column.type)  # a null, beside empty lists
        samples = samples.with_notes(NO_LABEL.at(missing))
        uses: Counter[str] = Counter()
        for names, count in zip(lists, np.bincount(which[samples.used], minlength=len(lists)).tolist(), strict=True):
            uses.update(dict.fromkeys(names, count))
        usual = respellings(+uses, options)
        cells = [joined(sorted({usual.get(name, name) for name in names})) for names in lists]
        samples = samples.with_column("label", strings(cells).take(which))
        return samples.with_classes(samples.classes or tuple(map(legible, columns)))

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        names = samples.classes or tuple(self.tags(samples).names)
        if not 0 < len(names) * len(samples) <= MOST_CELLS:
            raise DataError(
                f"{options.root} has {len(names):,} labels for {len(samples):,} rows. There must be one at least, and "
                f"the product must be under {MOST_CELLS:,}. Check label_column and label_separator."
            )
        return replace(self, names=names)

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        tags, position = self.tags(samples), {name: n for n, name in enumerate(self.names)}
        which = np.array([position.get(name, -1) for name in tags.names], np.int64)[tags.which]
        labels = np.zeros((len(samples), len(self.names)), np.float32)
        labels[tags.rows[which >= 0], which[which >= 0]] = 1
        return labels, [UNKNOWN.at(np.unique(tags.rows[which < 0]))]

    def tags(self, samples: Samples) -> Tags:
        return Tags.several(samples["label"], samples.skipped)

    def loss_inputs(self, logits: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return self._checked(logits), batch["label"].float()

    def metric_inputs(self, logits: torch.Tensor, batch: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        yield self.predict(logits, batch), batch["label"].long()

    def predict(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self._checked(logits).sigmoid()

    def _checked(self, logits: torch.Tensor) -> torch.Tensor:
        if logits.shape[1:] != (len(self.names),):
            raise DataError(f"The logits must have the shape [batch, {len(self.names)}], not {list(logits.shape)}.")
        return logits.float()

    def results(self, logits: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
        probabilities, labels = self.predict(logits, batch), batch["label"].float()
        loss = functional.binary_cross_entropy_with_logits(logits.float(), labels, reduction="none").mean(dim=1)
        return {"label": labels > 0, "probabilities": probabilities, "loss": loss}

    def calibrate(self, results: Results) -> Calibration:
        """The thresholds with the best F1. A rare label takes the one that is best for all."""
        sums = np.stack(
            [_counts(results["label"], results["probabilities"] >= value).sum(axis=0) for value in THRESHOLDS]
        )
        # Averaged with its neighbours, a threshold depends less on single rows. Of equals, the middle one wins.
        scores = np.pad(counts.f1(sums), ((2, 2), (0, 0)), "edge")
        scores = np.lib.stride_tricks.sliding_window_view(scores, 5, axis=0).mean(axis=2)
        scores -= 1e-6 * np.abs(THRESHOLDS - 0.5)[:, None]
        best = np.where(sums[0, 1] >= ENOUGH, scores.argmax(axis=0), scores.mean(axis=1).argmax())
        return {"thresholds": THRESHOLDS[best].tolist()}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        return results | {"prediction": results["probabilities"] >= np.array(calibration.get("thresholds", 0.5))}

    def metrics(self, results: Results, groups: Array) -> dict[str, Any]:
        each = _counts(results["label"], results["prediction"])
        sums = each.sum(axis=0)
        return {
            "macro_f1": float(counts.macro_f1(sums)),
            "macro_f1_interval": proportion_interval(counts.macro_f1, each, groups),
            "micro_f1": float(counts.f1(sums.sum(axis=1, keepdims=True))[0]),
            "auroc": macro_auroc(results["probabilities"], lambda column: results["label"][:, column]),
            "per_class": counts.per_class(self.names, sums),
        }

    def remarks(self, metrics: dict[str, Any]) -> str:
        guess = self.guess(metrics)
        return f"micro-F1 {metrics['micro_f1']:.1%}; always guessing every label has a macro-F1 of {guess:.1%}"

    def guess(self, metrics: dict[str, Any]) -> float:
        support = np.array([figures["support"] for figures in metrics["per_class"].values()])
        return float(np.mean(2 * support / (support + metrics["rows"])))

    def lines(self, results: Results) -> dict[str, list[Any]]:
        """The confidence is that of the least sure of the row's decisions."""
        named = {
            key: [joined(self._named(row)) for row in results[key]] for key in ("label", "prediction") if key in results
        }
        sure = np.where(results["prediction"], results["probabilities"], 1 - results["probabilities"]).min(axis=1)
        return named | {"confidence": rounded(sure)}

    def rescore(self, lines: dict[str, list[str]]) -> tuple[Metric, Array]:
        cells = strings([*lines["label"], *lines["prediction"]])
        tags = Tags.several(cells, np.zeros(len(cells), bool))
        marks = np.zeros((len(cells), len(tags.names)), bool)
        marks[tags.rows, tags.which] = True
        return counts.macro_f1, _counts(*np.split(marks, 2))

    def mistakes(self, results: Results, count: int) -> dict[int, str]:
        wrong = np.flatnonzero((results["label"] != results["prediction"]).any(axis=1))
        said = {}
        for at in wrong[np.argsort(-results["loss"][wrong], kind="stable")][:count].tolist():
            true, called = (some(self._named(results[name][at])) or "nothing" for name in ("label", "prediction"))
            said[at] = f"is {true}; called {called}"
        return said

    def columns(self, outputs: torch.Tensor, batch: Batch, sheet: Sheet) -> dict[str, list[Any]]:
        probabilities = outputs.cpu().numpy()
        return self.lines(self.finish({"probabilities": probabilities}, sheet.calibration)) | sheet.each_name(
            self.names, probabilities
        )

    def _named(self, marks: Array) -> list[str]:
        return [self.names[n] for n in np.flatnonzero(marks)]


def _counts(labels: Array, called: Array) -> Array:
    return np.stack([labels & called, labels, called], axis=1)
