"""Multi-label classification: any number of labels for each row, including none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor
from torch.nn import functional

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, Metric, Modality, Results, Target
from feedline.engine.core.target import Columns, Headline, Metrics, shape_error
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import strings
from feedline.engine.samples.numbers import MISSING_WORDS
from feedline.engine.samples.tags import Tags, joined
from feedline.engine.targets import counts
from feedline.engine.targets.auroc import macro_auroc
from feedline.engine.targets.interval import proportion_interval
from feedline.engine.targets.label_checks import refuse_placeholders
from feedline.engine.targets.label_lists import with_label_lists
from feedline.engine.targets.sheet import Sheet, rounded
from feedline.engine.unlabelled import IGNORE

UNKNOWN = Reason("has a label that the run does not know, which is not scored", skips=False)
SURE_NO = -50.0  # a logit
THRESHOLDS = np.arange(1, 50) / 50  # the candidates that `calibrate` tries
MIN_SUPPORT = 20  # positive validation rows that a label needs to get a threshold of its own
MAX_CELLS = 1 << 28  # rows times labels


@dataclass(frozen=True)
class Labels(Target):
    """A batch's `label` is multi-hot, `[B,K]`: 1 for each of `names` that the row has, and NaN if that is unknown."""

    name = "labels"
    calibrated = True
    noun = "label"
    headline = Headline("macro_f1", "macro-F1")
    baseline = "always guessing every label"

    @property
    def training_length(self) -> tuple[int, int, int]:
        return 1500, 4, 80

    def screen(self, samples: Samples, options: Options) -> Samples:
        return with_label_lists(samples, options)

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        names = samples.classes or tuple(self.tags(samples).names)
        if not 0 < len(names) * len(samples) <= MAX_CELLS:
            raise DataError(
                f"{options.root} has {len(names):,} labels for {len(samples):,} rows. There must be one at least, and "
                f"the product must be under {MAX_CELLS:,}. Check label_column and label_separator."
            )
        if not samples.classes:
            refuse_placeholders(names, options, MISSING_WORDS, for_none=True)
        return replace(self, names=names)

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        present = self._multi_hot(self.tags(samples))
        labels = present[:, :-1].astype(np.float32)
        if "unknown" in samples:
            unknown = self._multi_hot(Tags.several(samples["unknown"], samples.skipped))
            labels[(unknown & ~present)[:, :-1]] = np.nan
        return labels, [UNKNOWN.at(present[:, -1])]

    def _multi_hot(self, tags: Tags) -> Array:
        """Which rows have which of `names`, `[N,K+1]`. The last column stands for all other names."""
        matrix = np.zeros((tags.count, len(self.names) + 1), bool)
        matrix[tags.rows, self.indices(tags.names)[tags.which]] = True
        return matrix

    def tags(self, samples: Samples) -> Tags:
        return Tags.several(samples["label"], samples.skipped)

    def loss_inputs(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """An unknown label becomes a confident and correct 0, which adds nothing to any loss, and has no gradient."""
        labels = batch["label"].float()
        return self._check_shape(logits).masked_fill(labels.isnan(), SURE_NO), labels.nan_to_num()

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        labels = batch["label"].float()
        yield self.predict(logits, batch).masked_fill(labels.isnan(), 0), labels.nan_to_num(IGNORE).long()

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        return self._check_shape(logits).sigmoid()

    def _check_shape(self, logits: Tensor) -> Tensor:
        if logits.shape[1:] != (len(self.names),):
            raise shape_error(logits, len(self.names))
        return logits.float()

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        """Where a label is unknown its probability is NaN, which reaches no threshold, and so is in no count."""
        labels = batch["label"].float()
        probabilities = self.predict(logits, batch).masked_fill(labels.isnan(), torch.nan)
        loss = functional.binary_cross_entropy_with_logits(*self.loss_inputs(logits, batch), reduction="none").mean(1)
        return {"label": labels > 0, "probabilities": probabilities, "loss": loss}

    def calibrate(self, results: Results) -> Calibration:
        """Choose each label's threshold for the best F1. A rare label takes the one that is best on average."""
        sums = np.stack(
            [
                counts.from_multi_hot(results["label"], results["probabilities"] >= value).sum(axis=0)
                for value in THRESHOLDS
            ]
        )
        # A moving average over the thresholds makes the choice depend less on single rows. Ties go towards 0.5.
        scores = uniform_filter1d(counts.f1(sums), 5, axis=0, mode="nearest")
        scores -= 1e-6 * np.abs(THRESHOLDS - 0.5)[:, None]
        best = np.where(sums[0, 1] >= MIN_SUPPORT, scores.argmax(axis=0), scores.mean(axis=1).argmax())
        return {"thresholds": THRESHOLDS[best].tolist()}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        return results | {"prediction": results["probabilities"] >= np.array(calibration.get("thresholds", 0.5))}

    def metrics(self, results: Results, groups: Array) -> Metrics:
        row_counts = counts.from_multi_hot(results["label"], results["prediction"])
        sums = row_counts.sum(axis=0)
        return {
            **counts.classification_report(self.names, sums),
            "macro_f1_interval": proportion_interval(counts.macro_f1, row_counts, groups),
            "micro_f1": float(counts.f1(sums.sum(axis=1, keepdims=True))[0]),
            "auroc": macro_auroc(results["probabilities"], lambda column: results["label"][:, column]),
        }

    def guess(self, metrics: Metrics) -> float:
        """The macro-F1 of always predicting every label."""
        support = np.array([scores["support"] for scores in metrics["per_class"].values()])
        return float(np.mean(2 * support / (support + metrics["rows"])))

    def lines(self, results: Results) -> Columns:
        """A row's confidence is the lowest among its K yes-or-no decisions."""
        named = {
            key: [joined(self._label_names(row)) for row in results[key]]
            for key in ("label", "prediction")
            if key in results
        }
        confidence = np.where(results["prediction"], results["probabilities"], 1 - results["probabilities"])
        confidence = np.nan_to_num(confidence, nan=1).min(axis=1)
        return named | {"confidence": rounded(confidence)}

    def rescore(self, lines: Columns) -> tuple[Metric, Array]:
        cells = strings([*lines["label"], *lines["prediction"]])
        tags = Tags.several(cells, np.zeros(len(cells), bool))
        multi_hot = replace(self, names=tuple(tags.names))._multi_hot(tags)
        return counts.macro_f1, counts.from_multi_hot(*np.split(multi_hot, 2))

    def severity(self, results: Results) -> Array:
        return np.where((results["label"] == results["prediction"]).all(axis=1), 0, results["loss"])

    def describe(self, label: Array) -> str:
        return some(self._label_names(label)) or "nothing"

    def columns(self, outputs: Tensor, batch: Batch, sheet: Sheet) -> Columns:
        probabilities = outputs.cpu().numpy()
        results = self.finish({"probabilities": probabilities}, sheet.calibration)
        return self.lines(results) | sheet.probability_columns(self.names, probabilities)

    def _label_names(self, multi_hot: Array) -> list[str]:
        return [self.names[n] for n in np.flatnonzero(multi_hot)]
