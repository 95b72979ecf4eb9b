"""One or more measurements for each row."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, Metric, Modality, Results, Statistics, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import Column, column_of, factorize, legible, strings, text
from feedline.engine.samples.tags import Tags
from feedline.engine.targets.interval import error_interval
from feedline.engine.targets.sheet import Sheet
from feedline.engine.targets.written import NO_LABEL, columns_of, parse_numbers

NO_NUMBER = Reason("a label that is no number, and counts as missing", skips=False, grave=True)
PARTLY = Reason("lacks one of its numbers, so only the others count", skips=False)
RANGES = 10  # of the first number, each of which is spread over the splits


@dataclass(frozen=True)
class Numbers(Target):
    """A label is the row's numbers, less `means` and over `deviations`. A missing one is NaN."""

    means: list[float] = field(default_factory=list)
    deviations: list[float] = field(default_factory=list)

    name = "numbers"
    noun = "number"
    headline = "mae", "mean absolute error", ".4g"
    better = -1

    @property
    def training_length(self) -> tuple[int, int, int]:
        return 1000, 4, 80

    def screen(self, samples: Samples, options: Options) -> Samples:
        columns = _columns(samples, options)
        read = [parse_numbers(column, name, options.decimal) for name, column in columns.items()]
        numbers, odd = (np.stack(part, axis=1) for part in zip(*read, strict=True))
        odd_rows = np.flatnonzero(odd.any(axis=1) & ~samples.skipped)
        if len(odd_rows) > 0.1 * len(samples.used):
            example = some(samples.texts("label", odd_rows[:3]), 3)
            raise DataError(
                f"{counted(len(odd_rows), 'label')}, such as {example}, are no numbers. Check label_column."
            )
        samples = samples.with_notes(NO_NUMBER.at(odd_rows, samples.texts("label", odd_rows)))
        samples = samples.with_notes(NO_LABEL.at(np.isnan(numbers).all(axis=1)))
        samples = samples.with_notes(PARTLY.at(np.isnan(numbers).any(axis=1) & ~samples.skipped))
        return samples.with_column("label", strings(map(_cell, numbers.tolist()))).with_classes(tuple(columns))

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        if options.balance == "loss":
            raise DataError("Numbers have no classes to weight. Set balance to none.")
        return replace(self, names=samples.classes)

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        if samples.classes and len(samples.classes) != len(self.names):
            raise DataError(f"The run learnt {some(self.names)}, and not {some(samples.classes)}. Check label_column.")
        return ((self._numbers(samples) - (self.means or 0)) / (self.deviations or 1)).astype(np.float32), []

    def tags(self, samples: Samples) -> Tags:
        first = self._numbers(samples)[:, 0]
        rows = np.flatnonzero(~np.isnan(first) & ~samples.skipped)
        shares = np.linspace(0, 1, min(RANGES, max(1, len(rows) // 30)) + 1)
        edges = np.quantile(first[rows], shares, method="lower") if len(rows) else shares
        starts = np.unique(edges[:-1])
        names = [f"{self.names[0]} from {start:.4g}" for start in starts]
        return Tags(len(samples), names, rows, np.searchsorted(starts, first[rows], "right") - 1)

    def fit(self, samples: Samples, rows: Array) -> tuple[Self, Statistics]:
        numbers = self._numbers(samples)[rows]
        if empty := [name for name, column in zip(self.names, numbers.T, strict=True) if np.isnan(column).all()]:
            raise DataError(f"No training row has a value for {some(empty)}. Check label_column.")
        means, deviations = np.nanmean(numbers, axis=0), np.nanstd(numbers, axis=0)
        deviations[deviations <= 1e-12 * np.abs(means)] = 1
        return replace(self, means=means.tolist(), deviations=deviations.tolist()), {}

    def loss_inputs(self, logits: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return self._outputs(logits), batch["label"].float()

    def metric_inputs(self, logits: torch.Tensor, batch: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """In the user's units, in which float32 could lose the differences. Apple's GPUs have no float64."""
        dtype = torch.float32 if logits.is_mps else torch.float64
        means, deviations = torch.tensor([self.means, self.deviations], dtype=dtype, device=logits.device)
        outputs, labels = self.loss_inputs(logits, batch)
        yield outputs * deviations + means, labels * deviations + means

    def predict(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        return torch.from_numpy(self._in_units(self._outputs(logits).detach().cpu().numpy()))

    def results(self, logits: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
        outputs, labels = self._outputs(logits), batch["label"].float()
        return {"scaled": labels, "outputs": outputs, "loss": (outputs - labels).square().nanmean(dim=1)}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        """In the user's units, so that folds with scales of their own can be pooled."""
        label, prediction = self._in_units(results["scaled"]), self._in_units(results["outputs"])
        return results | {"label": label, "prediction": prediction, "guess": self._in_units(0 * results["outputs"])}

    def metrics(self, results: Results, groups: Array) -> dict[str, Any]:
        labels, known = results["label"], ~np.isnan(results["label"])
        each, guessed = (
            {
                name: _figures(labels[at, n], results[key][at, n])
                for n, name in enumerate(self.names)
                if (at := known[:, n]).any()
            }
            for key in ("prediction", "guess")
        )
        mean, guess = (
            {key: float(np.mean([one[key] for one in all.values()])) for key in ("mae", "rmse", "r2")}
            for all in (each, guessed)
        )
        return {
            **mean,
            "mae_interval": error_interval(_mean_error, _errors(labels, results["prediction"]), groups),
            "training_mean": guess,
            "per_target": {name: each[name] | {"training_mean_mae": guessed[name]["mae"]} for name in each},
        }

    def remarks(self, metrics: dict[str, Any]) -> str:
        guess = self.guess(metrics)
        return (
            f"RMSE {metrics['rmse']:.4g}, R² {metrics['r2']:.3f}; always guessing the training mean errs by {guess:.4g}"
        )

    def guess(self, metrics: dict[str, Any]) -> float:
        return float(metrics["training_mean"]["mae"])

    def lines(self, results: Results) -> dict[str, list[Any]]:
        """The label is left to the table of samples, where it has not been through a float32."""
        return {"prediction": list(map(_cell, results["prediction"].tolist()))}

    def rescore(self, lines: dict[str, list[str]]) -> tuple[Metric, Array]:
        true, called = (np.array(list(map(_in_cell, lines[key]))) for key in ("label", "prediction"))
        return _mean_error, _errors(true, called)

    def mistakes(self, results: Results, count: int) -> dict[int, str]:
        said = {}
        for at in np.argsort(-results["loss"], kind="stable")[:count].tolist():
            true, called = (some(f"{value:.4g}" for value in results[name][at]) for name in ("label", "prediction"))
            said[at] = f"is {true}; called {called}"
        return said

    def columns(self, outputs: torch.Tensor, batch: Batch, sheet: Sheet) -> dict[str, list[Any]]:
        return dict(zip(self.names, outputs.T.tolist(), strict=True))

    def _numbers(self, samples: Samples) -> Array:
        cells, which = factorize(samples["label"])
        numbers = np.full((len(cells), len(self.names)), np.nan)
        for at in np.unique(which[samples.used]).tolist() if samples.classes else ():
            numbers[at] = _in_cell(cells[at])
        return np.asarray(numbers[which])

    def _outputs(self, logits: torch.Tensor) -> torch.Tensor:
        if logits.ndim not in (1, 2) or logits[0].numel() != len(self.names):
            raise DataError(
                f"The standardised outputs must have the shape [batch, {len(self.names)}], not {list(logits.shape)}."
            )
        return logits.float().reshape(len(logits), -1)

    def _in_units(self, scaled: Array) -> Array:
        return np.asarray(scaled.astype(np.float64) * self.deviations + self.means)


def _columns(samples: Samples, options: Options) -> dict[str, Column]:
    """By name, from several columns, from a list in each row, or from the one column."""
    column, name = samples["label"], options.label_column if isinstance(options.label_column, str) else "label"
    columns = columns_of(column) or {name: column}
    if pa.types.is_list(column.type):
        lists = [row or [] for row in column.to_pylist()]
        width = max(map(len, lists))
        columns = {f"{name}_{n}": column_of([row[n] if n < len(row) else None for row in lists]) for n in range(width)}
    elif len(samples.classes) > 1 and len(columns) == 1:  # as `screen` writes them
        cells = [cell.split(";") for cell in samples.texts("label")]
        columns = {
            one: strings(row[n] if n < len(row) else "" for row in cells) for n, one in enumerate(samples.classes)
        }
    names = samples.classes if len(samples.classes) == len(columns) else map(legible, columns)
    return dict(zip(names, columns.values(), strict=True))


def _cell(numbers: Iterable[float]) -> str:
    parts = list(map(text, numbers))
    return ";".join(parts) if any(parts) else ""


def _in_cell(cell: str) -> list[float]:
    return [float(part or "nan") for part in cell.split(";")]


def _errors(true: Array, called: Array) -> Array:
    """The sums of `_mean_error`."""
    return np.stack([np.nan_to_num(np.abs(called - true)), ~np.isnan(true)], axis=1)


def _figures(true: Array, called: Array) -> dict[str, float]:
    square, spread = np.mean((called - true) ** 2), true.var()
    r2 = 1 - square / spread if spread else float(not square)
    return {"mae": float(np.abs(called - true).mean()), "rmse": float(np.sqrt(square)), "r2": float(r2)}


def _mean_error(sums: Array) -> Array:
    errors, counts = sums[..., 0, :], sums[..., 1, :]
    return np.asarray((errors / np.maximum(counts, 1)).sum(axis=-1) / np.maximum((counts > 0).sum(axis=-1), 1))
