"""The store for windows. Each step is held once, and a window is a slice of the steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feedline.engine.cache import Sample, Store
from feedline.engine.cache.index import FIELDS, PART
from feedline.engine.core import Statistics, Target
from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError
from feedline.engine.features import category_codes
from feedline.engine.samples.columns import Column, cells, factorize, is_blank
from feedline.engine.spikes import z_bounds
from feedline.extras.windows.columns import MAX_VALUES
from feedline.extras.windows.cut import Spans, covered
from feedline.extras.windows.features import Features
from feedline.extras.windows.order import Order

_INDEX = [*(one for one in FIELDS if one[0] in ("raw_digest", "decoded_digest", "size", "readable")), ("input", PART)]


@dataclass(eq=False)
class Steps(Store):
    """An in-memory `Store` over T steps, whose rows are windows."""

    order: Order
    features: Features
    labels: Column  # [T] in the form that the target parses
    target: Target
    spans: Spans
    rows: int  # N, the length of the table of samples
    scored_before: Array | None = field(default=None, init=False)  # [N] a window's steps that another one scores
    _scaled_cache: tuple[object, Array] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        """Build the store's index: the size, shape and digests of each window."""
        spans, order = self.spans, self.order
        stored = self.target.stored
        fields = [*_INDEX, ("target_digest", "u8")] if stored else _INDEX
        super().__init__(np.zeros(self.rows, fields), ("input", "target") if stored else ("input",))
        index = self.index[: len(spans)]
        width = len(self.features.values)
        index["readable"] = True
        index["size"] = spans.lengths * np.int64(4 * width)
        index["input"]["shape"][:, 0] = spans.lengths
        index["input"]["shape"][:, 1] = width
        # Equal values do not make duplicates, as any idle sensor gives them. So hash the series and the times too.
        times = order.positions if order.times is None else np.nan_to_num(order.times).view(np.uint64)
        index["raw_digest"] = index["decoded_digest"] = mix(spans.sums(mix(self.digests, times)), self.window_series)
        if stored:
            index["target_digest"] = spans.sums(mix(self.label_values[:, 0].view(np.uint32).astype(np.uint64), times))

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        """Read unscaled windows. The collate asks for no input here, as it slices its batches from `scaled`."""
        return [self._sample(row, parts) for row in rows.tolist()] if parts else []

    def _sample(self, row: int, parts: Sequence[str]) -> Sample:
        steps = slice(self.spans.first[row], self.spans.last[row] + 1)
        sample = {}
        if "input" in parts:
            sample["input"] = np.stack([column[steps] for column in self.features.values.values()], axis=1)
        if "target" in parts:
            labels = cells(self.labels[steps])
            if self.scored_before is not None:
                labels[: self.scored_before[row]] = [""] * self.scored_before[row]
            sample["target"] = self.target.decode(labels)
        return sample

    def scaled(self, statistics: Statistics) -> Array:
        """Return all steps standardised and clipped, float32 `[T,F]`, with NaN as 0. One-hot categories come last."""
        mean, std, categories = key = statistics["mean"], statistics["std"], statistics["categories"]
        if self._scaled_cache is None or self._scaled_cache[0] != key:
            self._scaled_cache = None
            starts = np.cumsum([len(mean), *map(len, categories.values())])
            if len(self.labels) * starts[-1] > MAX_VALUES:
                raise DataError(
                    f"One-hot, the tables are past the limit of {MAX_VALUES:,} values. Use fewer categories."
                )
            scaled = np.zeros((len(self.labels), starts[-1]), np.float32)
            for start, codes in zip(starts, self.category_codes(statistics).values(), strict=False):
                scaled[np.arange(len(codes)), start + codes.clip(0)] = codes >= 0
            bounds = z_bounds(statistics).T
            for at, column in enumerate(self.features.values.values()):
                scaled[:, at] = np.nan_to_num((column - np.float64(mean[at])) / std[at]).clip(*bounds[at])
            self._scaled_cache = key, scaled
        return self._scaled_cache[1]

    def category_codes(self, statistics: Statistics) -> dict[str, Array]:
        """For each categorical feature, each step's index `[T]` among the training categories, or -1."""
        fitted = statistics["categories"]
        return {name: category_codes(self.features.categories[name], known) for name, known in fitted.items()}

    def within(self, rows: Array, labels: bool = True) -> Array:
        """Mask the steps `[T]` of the windows `rows`. With `labels`, include the steps up to each window's label."""
        return covered(
            len(self.labels), self.spans.first[rows], (self.spans.label if labels else self.spans.last)[rows]
        )

    def holding(self, chosen: Array) -> Array:
        """Mask the rows `[N]` whose window has a step of the mask `chosen` `[T]`, up to and including its label."""
        return self.padded(self.spans.sums(chosen, labels=True) > 0)

    def padded(self, values: Array) -> Array:
        """Pad a value for each window `[W]` with zeros, to one for each row of the table of samples `[N]`."""
        return np.pad(values, (0, self.rows - len(values)))

    @property
    def window_series(self) -> Array:
        """The digest of each window's series, `[W]`."""
        return np.asarray(self.order.series[self.spans.first])

    @cached_property
    def digests(self) -> Array:
        """A digest of each step's feature values, `[T]`, which is the same in any file and format."""
        digests = np.zeros(len(self.labels), np.uint64)
        for column in self.features.values.values():
            digests = mix(digests, (np.nan_to_num(column).astype(np.float32) + 0).view(np.uint32))
        return digests

    @cached_property
    def label_values(self) -> Array:
        """The labels as numbers `[T,labels]`: regression values, or the index among the sorted classes. NaN if none."""
        if self.features.numbers:
            return np.stack(list(self.features.numbers.values()), axis=1)
        return np.where(is_blank(self.labels), np.nan, factorize(self.labels)[1]).astype(np.float32)[:, None]
