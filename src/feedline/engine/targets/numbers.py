"""Regression: one or more numbers for each row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, Metric, Modality, Results, Statistics, Target
from feedline.engine.core.target import Columns, Headline, Metrics, shape_error
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.readers.header import plain
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import Column, column_of, factorize, legible, strings, text
from feedline.engine.samples.numbers import STAND_IN, find_sentinels, read_numbers, without_sentinels
from feedline.engine.samples.tags import Tags
from feedline.engine.spikes import clipped_moments, is_spike
from feedline.engine.targets.counts import ratio
from feedline.engine.targets.interval import error_interval
from feedline.engine.targets.sheet import Sheet
from feedline.engine.targets.written import NO_LABEL, columns_of, relabelled

NO_NUMBER = Reason("a label that is no number, and counts as missing", skips=False, grave=True)
PARTLY = Reason("lacks one of its numbers, so only the others count", skips=False)
SPIKE = Reason(
    "a label far outside the training values, which is clipped for training but not for scoring. If such are real, "
    "set clip_spikes to false",
    skips=False,
    grave=True,
)
MAX_BINS = 10  # quantile bins of the first number, by which the split is stratified


@dataclass(frozen=True)
class Numbers(Target):
    """A batch's `label` is `[B,K]`: the row's standardised numbers, with NaN for a missing one.

    `means` and `deviations` (standard deviations) are those of the training rows. The model's outputs are standardised
    too.
    """

    means: list[float] = field(default_factory=list)
    deviations: list[float] = field(default_factory=list)
    clip_spikes: bool = False  # in training alone: a held-out label is scored as it is
    bounds: list[list[float]] = field(default_factory=list)  # for each number, its lowest and highest that is no spike

    name = "numbers"
    noun = "number"
    headline = Headline("mae", "mean absolute error", ".4g")
    baseline = "always guessing the training mean"
    better = -1

    @property
    def training_length(self) -> tuple[int, int, int]:
        return 1000, 4, 80

    def screen(self, samples: Samples, options: Options) -> Samples:
        columns = _label_columns(samples, options)
        parsed = read_numbers(relabelled(columns, options), options.decimal, samples.unused.values())
        numbers = np.stack([column.values for column in parsed.values()], axis=1)
        invalid = np.stack([column.stray for column in parsed.values()], axis=1)
        invalid_rows = np.flatnonzero(invalid.any(axis=1) & ~samples.skipped)
        if len(invalid_rows) > 0.1 * len(samples.used):
            example = some(samples.texts("label", invalid_rows[:3]), 3)
            raise DataError(
                f"{counted(len(invalid_rows), 'label')}, such as {example}, are no numbers. Check label_column, "
                "and write the cells with no unit, and with one decimal sign."
            )
        samples = samples.with_notes(NO_NUMBER.at(invalid_rows, samples.texts("label", invalid_rows)))
        known = ~np.isnan(numbers)
        fills = find_sentinels(dict(zip(columns, numbers[samples.used].T, strict=True)), options.fill_values, {})
        for name, values in zip(columns, numbers.T, strict=True):
            without_sentinels(values, fills.get(name, []))
        filled_rows = np.flatnonzero((known & np.isnan(numbers)).any(axis=1))
        samples = samples.with_notes(STAND_IN.at(filled_rows, samples.texts("label", filled_rows)))
        samples = samples.with_notes(NO_LABEL.at(np.isnan(numbers).all(axis=1)))
        samples = samples.with_notes(PARTLY.at(np.isnan(numbers).any(axis=1) & ~samples.skipped))
        return _with_numbers(samples, tuple(columns), numbers)

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        if options.balance == "loss":
            raise DataError("Numbers have no classes to weight. Set balance to none.")
        return replace(self, names=samples.classes, clip_spikes=options.clip_spikes)

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Put the numbers in the run's order. A single column, or ones with no header, have no names to go by."""
        found = list(map(plain, samples.classes))
        wanted = list(map(plain, self.names))
        unnamed = len(found) == len(wanted) and (len(found) == 1 or all(map(str.isdecimal, found + wanted)))
        if found == wanted or (unnamed and set(found) != set(wanted)):
            return samples
        if sorted(found) != sorted(wanted):
            raise DataError(f"The run learnt {some(self.names)}, and not {some(samples.classes)}. Check label_column.")
        return _with_numbers(samples, self.names, self._numbers(samples)[:, list(map(found.index, wanted))])

    def class_tags(self, samples: Samples) -> None:
        """The bins of `tags` are no classes."""

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        numbers = self._numbers(samples)
        spikes = is_spike(numbers, np.transpose(self.bounds)) if self.bounds else np.zeros(numbers.shape, bool)
        scaled = (numbers - (self.means or 0)) / (self.deviations or 1)
        return scaled.astype(np.float32), [SPIKE.at(np.flatnonzero(spikes.any(axis=1)))]

    def training_labels(self, labels: Array) -> Array:
        if not self.bounds:
            return labels
        low, high = (np.transpose(self.bounds) - self.means) / self.deviations
        return np.asarray(labels.clip(low, high), np.float32)

    def tags(self, samples: Samples) -> Tags:
        """Stratify by quantile bins of the first number, with about 30 rows or more in each."""
        first = self._numbers(samples)[:, 0]
        rows = np.flatnonzero(~np.isnan(first) & ~samples.skipped)
        quantiles = np.linspace(0, 1, min(MAX_BINS, max(1, len(rows) // 30)) + 1)
        edges = np.quantile(first[rows], quantiles, method="lower") if len(rows) else quantiles
        starts = np.unique(edges[:-1])
        names = [f"{self.names[0]} from {start:.4g}" for start in starts]
        return Tags(len(samples), names, rows, np.searchsorted(starts, first[rows], "right") - 1)

    def fit(self, samples: Samples, rows: Array) -> tuple[Self, Statistics]:
        numbers = self._numbers(samples)[rows]
        if empty := [name for name, column in zip(self.names, numbers.T, strict=True) if np.isnan(column).all()]:
            raise DataError(f"No training row has a value for {some(empty)}. Check label_column.")
        moments = [clipped_moments(column[~np.isnan(column)], self.clip_spikes) for column in numbers.T]
        means, deviations, bounds = map(list, zip(*moments, strict=True))
        return replace(self, means=means, deviations=deviations, bounds=bounds), {}

    def loss_inputs(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._outputs(logits), batch["label"].float()

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """In the original units, where float32 could lose the differences. So float64, which Apple's GPUs lack."""
        dtype = torch.float32 if logits.is_mps else torch.float64
        means, deviations = torch.tensor([self.means, self.deviations], dtype=dtype, device=logits.device)
        outputs, labels = self.loss_inputs(logits, batch)
        yield outputs * deviations + means, labels * deviations + means

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        return torch.from_numpy(self._unstandardise(self._outputs(logits).detach().cpu().numpy()))

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        outputs = self._outputs(logits)
        labels = batch["label"].float()
        return {"scaled": labels, "outputs": outputs, "loss": (outputs - labels).square().nanmean(dim=1)}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        """Convert to the original units, so that folds that were standardised differently can be pooled.

        `guess` is the baseline: the training mean, which is 0 when standardised.
        """
        scaled = {"label": results["scaled"], "prediction": results["outputs"], "guess": 0 * results["outputs"]}
        return results | {key: self._unstandardise(values) for key, values in scaled.items()}

    def metrics(self, results: Results, groups: Array) -> Metrics:
        labels = pd.DataFrame(results["label"], columns=self.names)
        scores = _regression_scores(labels, results["prediction"])
        baseline = _regression_scores(labels, results["guess"])
        errors = _absolute_errors(results["label"], results["prediction"])
        averages: Any = scores.mean(skipna=False).to_dict()
        return {
            **averages,
            "mae_interval": error_interval(_mean_absolute_error, errors, groups),
            "training_mean": baseline.mean().to_dict(),
            "per_target": scores.assign(training_mean_mae=baseline.mae).to_dict("index"),
        }

    def guess(self, metrics: Metrics) -> float:
        return float(metrics["training_mean"]["mae"])

    def lines(self, results: Results) -> Columns:
        """No `label`: the one in the table of samples is used, as it has not been rounded to float32."""
        return {"prediction": list(map(_format_cell, results["prediction"].tolist()))}

    def rescore(self, lines: Columns) -> tuple[Metric, Array]:
        true, predicted = (np.array(list(map(_parse_cell, lines[key]))) for key in ("label", "prediction"))
        return _mean_absolute_error, _absolute_errors(true, predicted)

    def describe(self, label: Array) -> str:
        return some(f"{value:.4g}" for value in label)

    def columns(self, outputs: Tensor, batch: Batch, sheet: Sheet) -> Columns:
        return dict(zip(self.names, outputs.T.tolist(), strict=True))

    def _numbers(self, samples: Samples) -> Array:
        """All rows' labels in the original units, `[N,K]`, with NaN for a missing one."""
        cells, codes = factorize(samples["label"])
        numbers = np.full((len(cells), len(self.names)), np.nan)
        for at in np.unique(codes[samples.used]).tolist() if samples.classes else ():
            numbers[at] = _parse_cell(cells[at])
        return np.asarray(numbers[codes])

    def _outputs(self, logits: Tensor) -> Tensor:
        """Check the model's outputs, and return them as floats `[B,K]`. With one number, `[B]` is accepted too."""
        if logits.ndim not in (1, 2) or logits[0].numel() != len(self.names):
            raise shape_error(logits, len(self.names), " They are the standardised numbers.")
        return logits.float().reshape(len(logits), -1)

    def _unstandardise(self, scaled: Array) -> Array:
        return np.asarray(scaled.astype(np.float64) * self.deviations + self.means)


def _label_columns(samples: Samples, options: Options) -> dict[str, Column]:
    """One column for each number, by name. The labels may be several columns, a list in each row, or one column."""
    column = samples["label"]
    name = options.label_column if isinstance(options.label_column, str) else "label"
    columns = columns_of(column) or {name: column}
    lists = None
    if pa.types.is_list(column.type):
        lists = [row or [] for row in column.to_pylist()]
    elif len(samples.classes) > 1 and len(columns) == 1:  # as `screen` writes them
        lists = list(map(_parse_cell, samples.texts("label")))
    if lists:
        columns = {f"{name}_{n}": column_of(values) for n, values in enumerate(zip_longest(*lists))}
    names = samples.classes if len(samples.classes) == len(columns) else map(legible, columns)
    return dict(zip(names, columns.values(), strict=True))


def _with_numbers(samples: Samples, names: tuple[str, ...], numbers: Array) -> Samples:
    return samples.with_column("label", strings(map(_format_cell, numbers.tolist()))).with_classes(names)


def _format_cell(numbers: Iterable[float]) -> str:
    """One row's numbers as text, such as `1.5;;3`, where the second is missing. Empty if all are."""
    parts = list(map(text, numbers))
    return ";".join(parts) if any(parts) else ""


def _parse_cell(cell: str) -> list[float]:
    return [float(part or "nan") for part in cell.split(";")]


def _absolute_errors(true: Array, predicted: Array) -> Array:
    """Per-row statistics `[N,2,K]` for `_mean_absolute_error`: the absolute error, and whether the label is known."""
    return np.stack([np.nan_to_num(np.abs(predicted - true)), ~np.isnan(true)], axis=1)


def _regression_scores(true: pd.DataFrame, predicted: Array) -> pd.DataFrame:
    """MAE, RMSE and R² of each column that has labels, over the rows that have it.

    For constant labels, R² is 1 if the fit is exact, and otherwise 0.
    """
    errors = true - predicted
    mse = (errors**2).mean()
    variance = true.var(ddof=0)
    r2 = (1 - mse / variance).where(variance > 0, 1.0 * (mse == 0))
    return pd.DataFrame({"mae": errors.abs().mean(), "rmse": mse**0.5, "r2": r2})[true.count() > 0]


def _mean_absolute_error(sums: Array) -> Array:
    """The MAE, averaged over the numbers that have labels, from summed `_absolute_errors`, `[...,2,K]`."""
    errors, known = np.moveaxis(sums, -2, 0)
    return ratio(ratio(errors, known).sum(axis=-1), np.count_nonzero(known, axis=-1))
