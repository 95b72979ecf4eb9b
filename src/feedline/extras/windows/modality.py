"""The modality of time-series windows. All steps are standardised once, so making a batch is a single copy."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from feedline.engine.cache import Sample, Store
from feedline.engine.core import Metadata, Modality, Statistics, Target
from feedline.engine.digests import Array
from feedline.engine.features import NEW_CATEGORY, fit_categories
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.samples import TEST, VAL, Note, Samples
from feedline.engine.samples.columns import factorize
from feedline.engine.samples.usual import note_unusual, usual_ranges
from feedline.engine.sequences.draw import draw
from feedline.engine.sequences.pad import end_to_end, pad
from feedline.engine.sequences.profile import sequence_features
from feedline.engine.spikes import clipped_moments, is_spike, note_spikes, spike_bounds
from feedline.engine.targets.numbers import Numbers
from feedline.extras.windows.features import forward_fill
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.timing import interval_range

LOOKBACK = 8  # steps that are searched for target leakage, as from a centred moving average


@dataclass(frozen=True)
class Windows(Modality):
    steps: Steps
    whole: bool  # each series goes into one split, rather than being split by time

    has_measurements = True

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        if not statistics:
            return []
        rows = samples.used
        notes = [note_unusual(rows, self._last_step_extremes(rows, statistics), statistics)]
        for name, codes in self.steps.category_codes(statistics).items():
            has_new = rows[self.steps.spans.sums(codes < 0)[rows] > 0]
            notes.append(NEW_CATEGORY.at(has_new, [name] * len(has_new)))
        return notes

    def profile(self, store: Store, rows: Array) -> Array | None:
        return np.nan_to_num(sequence_features(store, rows, False)) if self.whole else None

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        """The features at the last step or, for a forecast of numbers, at the last few."""
        steps, spans = self.steps, self.steps.spans
        back = np.arange(LOOKBACK if steps.features.continued and len(statistics["mean"]) <= 32 else 1)
        at = np.maximum(spans.last[rows, None] - back, spans.first[rows, None])
        scaled = steps.scaled(statistics)[at]
        names = list(steps.features.values)
        columns = {name: scaled[..., n] for n, name in enumerate(names)}
        start = len(names)
        for name, categories in statistics["categories"].items():
            columns[name] = scaled[:, 0, start : start + len(categories)]
            start += len(categories)
        columns["the length"] = spans.lengths[rows]
        classes = np.nan_to_num(steps.label_values[spans.last[rows], 0], nan=-1).astype(int)
        return Metadata(columns, steps.features.own_past, classes if "target" in store.parts else None)

    def note_spikes(self, store: Store, rows: Array, statistics: Statistics) -> list[Note]:
        notes = []
        bounds = np.transpose(statistics["bounds"])
        for (name, column), own_bounds in zip(self.steps.features.values.items(), bounds, strict=True):
            if (spikes := is_spike(column, own_bounds)).any():
                notes.append(note_spikes(rows[self.steps.spans.sums(spikes)[rows] > 0], int(spikes.sum()), name))
        return notes

    def step_statistics(self, rows: Array, clip_spikes: bool) -> Statistics:
        """Fit each feature's scale, and the sampling interval. A step counts once, however many windows contain it."""
        trained = self.steps.within(rows, labels=False)
        features = self.steps.features
        moments = []
        for at, column in enumerate(features.values.values()):
            known = column[trained & ~np.isnan(column)]
            known = known if len(known) else np.zeros(1)
            # What is forecast may outgrow any bounds, so it has them only if training has a spike.
            may_grow = at in features.continued and not is_spike(known, spike_bounds(known)).any()
            moments.append(clipped_moments(known, clip_spikes and not may_grow))
        mean, std, bounds = map(list, zip(*moments, strict=True))
        statistics: Statistics = {
            "mean": mean,
            "std": std,
            "bounds": np.transpose(bounds).tolist(),
            "step": interval_range(self.steps.order, trained),
            "features": list(features.values),
            "fills": features.fills,
            "continued": features.continued,
            "categories": {
                name: fit_categories(name, factorize(column.filter(trained))[0])
                for name, column in features.categories.items()
            },
        }
        return statistics | usual_ranges(self._last_step_extremes(rows, statistics))

    def with_other_rows_changed(self, store: Store, rows: Array) -> Store:
        inside = self.steps.within(rows, labels=False)
        features = self.steps.features
        values = {name: np.where(inside, column, 2 * column + 1) for name, column in features.values.items()}
        return replace(self.steps, features=replace(features, values=values))

    def _last_step_extremes(self, rows: Array, statistics: Statistics) -> dict[str, Array]:
        """The highest and lowest standardised feature at each window's last step, to flag unusual inputs by."""
        scaled = self.steps.scaled(statistics)[:, : len(statistics["mean"])]
        last = self.steps.spans.last[rows]
        return {"highest last value": scaled.max(axis=1)[last], "lowest last value": scaled.min(axis=1)[last]}

    def for_scoring(self, store: Store, split: Array) -> Store:
        """With a label at each step, the first held-out window that has a step scores it."""
        if "target" not in store.parts:
            return store
        spans = self.steps.spans
        rows = np.flatnonzero(np.isin(split, (VAL, TEST)))
        scored = copy(self.steps)
        scored.scored_before = np.zeros(len(split), np.int64)
        scored.scored_before[rows[1:]] = (spans.last[rows[:-1]] + 1 - spans.first[rows[1:]]).clip(0)
        return scored

    def lengths(self, store: Store, rows: Array) -> Array | None:
        lengths = self.extents(store, rows)[:, 0]
        return lengths if np.ptp(lengths) else None

    def extents(self, store: Store, rows: Array) -> Array:
        return np.asarray(store.index["input"]["shape"][rows, :1], np.int64)

    def baseline(self, target: Target, rows: Array) -> Array | None:
        """The persistence forecast: each window's latest known label. None if there is no horizon."""
        steps = self.steps
        if not steps.spans.horizon:
            return None
        filled = [forward_fill(column, steps.order.begins) for column in steps.label_values.T]
        latest = np.transpose(filled)[steps.spans.last[rows]]
        if isinstance(target, Numbers):
            return np.where(np.isnan(latest), target.means, latest)
        class_ids = pd.Index(target.names).get_indexer(pd.Index(factorize(steps.labels)[0]))
        class_ids[class_ids < 0] = len(target.names)
        return np.asarray(class_ids[np.nan_to_num(latest[:, 0]).astype(int)])

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Any:
        return draw(fed["input"][0].numpy())

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        return {} if (lengths := self.lengths(store, rows)) is None else {"Steps": lengths}


@dataclass
class Slices(Collate):
    """A collate that slices windows from the standardised steps, into `input` `[B,T,F]` and `length` `[B]`."""

    steps: Steps
    statistics: Statistics

    parts: ClassVar[tuple[str, ...]] = ()
    most_workers: ClassVar[int] = 0  # passing a batch from a worker takes longer than making it

    def __post_init__(self) -> None:
        lengths = self.steps.spans.lengths
        self.scaled = self.steps.scaled(self.statistics)
        self.length = 0 if np.ptp(lengths) else int(lengths[0])  # 0 if the windows differ in length

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        scaled, spans = self.scaled, self.steps.spans
        first = spans.first[job.rows]
        if not self.length:
            arrays = [scaled[start : end + 1] for start, end in zip(first, spans.last[job.rows], strict=True)]
            return pad(*end_to_end(arrays), np.float32)
        # A strided view of every possible window, so that one indexing copies out the batch.
        shape = len(scaled) - self.length + 1, self.length, scaled.shape[1]
        windows = np.ndarray(shape, np.float32, scaled, 0, (scaled.strides[0], *scaled.strides))
        lengths = np.full(len(first), self.length, np.int64)
        return {"input": torch.from_numpy(windows[first]), "length": torch.from_numpy(lengths)}
