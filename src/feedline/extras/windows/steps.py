"""All steps of a root, each stored once. A window is a view of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feedline.engine.cache import Sample, Store
from feedline.engine.cache.index import FIELDS, PART
from feedline.engine.core import Statistics, Target
from feedline.engine.digests import Array, mix
from feedline.engine.samples.columns import Column, cells, factorize, is_blank
from feedline.engine.sequences.pad import FARTHEST
from feedline.extras.windows.cut import Spans, covered
from feedline.extras.windows.features import Features
from feedline.extras.windows.order import Order

BLOCK = 4096  # steps that are scaled at a time
_INDEX = [*(one for one in FIELDS if one[0] in ("raw_digest", "decoded_digest", "size", "readable")), ("input", PART)]


@dataclass(eq=False)
class Steps(Store):
    order: Order
    features: Features
    labels: Column  # of each step, as the target writes them
    target: Target
    spans: Spans
    rows: int  # in the table of samples
    scaled_by: tuple[object, Array] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        spans, order, stored = self.spans, self.order, self.target.stored
        fields = _INDEX + [("target_digest", "u8")] * stored
        super().__init__(np.zeros(self.rows, fields), ("input", "target") if stored else ("input",))
        index, first = self.index[: spans.windows], spans.first[: spans.windows]
        lengths, width = spans.last[: spans.windows] - first + 1, len(self.features.values)
        index["readable"], index["size"] = True, lengths * np.int64(4 * width)
        index["input"]["shape"][:, 0], index["input"]["shape"][:, 1] = lengths, width
        # Windows with equal values are no copies, as any idle sensor gives them. So series and time count too.
        times = order.places() if order.times is None else np.nan_to_num(order.times).view(np.uint64)
        index["raw_digest"] = index["decoded_digest"] = mix(spans.sums(mix(self.digests, times)), order.series[first])
        if stored:
            index["target_digest"] = spans.sums(mix(self.answers[:, 0].view(np.uint32).astype(np.uint64), times))

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        """Batches are cut from `scaled`, and ask for no input."""
        return [self._sample(row, parts) for row in rows.tolist()] if parts else []

    def _sample(self, row: int, parts: Sequence[str]) -> Sample:
        steps, sample = slice(self.spans.first[row], self.spans.last[row] + 1), {}
        if "input" in parts:
            sample["input"] = self._values(steps)
        if "target" in parts:
            sample["target"] = self.target.decode(cells(self.labels[steps]))
        return sample

    def _values(self, steps: slice) -> Array:
        return np.stack([column[steps] for column in self.features.values.values()], axis=1)

    def scaled(self, statistics: Statistics) -> Array:
        """[step, feature], worked out once for as long as the statistics stay the same."""
        mean, std = key = statistics["mean"], statistics["std"]
        if self.scaled_by is None or self.scaled_by[0] != key:
            scaled, self.scaled_by = np.empty((len(self.labels), len(mean)), np.float32), None
            for steps in (slice(start, start + BLOCK) for start in range(0, len(scaled), BLOCK)):
                scaled[steps] = np.nan_to_num((self._values(steps) - np.array(mean)) / std).clip(-FARTHEST, FARTHEST)
            self.scaled_by = key, scaled
        return self.scaled_by[1]

    def within(self, rows: Array, labels: bool = True) -> Array:
        """Which steps are in these windows or, with `labels`, up to their labels."""
        return covered(len(self.labels), self.spans.first[rows], self.spans.last[rows] + self.spans.horizon * labels)

    def holding(self, chosen: Array) -> Array:
        """Which rows are windows with one of the chosen steps, be it only for their label."""
        return np.pad(self.spans.sums(chosen, labels=True) > 0, (0, self.rows - self.spans.windows))

    @cached_property
    def digests(self) -> Array:
        """Of each step's features, so alike in any file and format."""
        digests = np.zeros(len(self.labels), np.uint64)
        for column in self.features.values.values():
            digests = mix(digests, (np.nan_to_num(column).astype(np.float32) + 0).view(np.uint32))
        return digests

    @cached_property
    def answers(self) -> Array:
        """[step, label]: the numbers, or the place of the class among the sorted labels. NaN where there is none."""
        if self.features.numbers:
            return np.stack(list(self.features.numbers.values()), axis=1)
        return np.where(is_blank(self.labels), np.nan, factorize(self.labels)[1]).astype(np.float32)[:, None]
