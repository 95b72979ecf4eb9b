"""Recognise a run's steps after their values were rounded or rescaled, or columns were added, dropped or reordered.

None of those turns a rise into a fall. So a checkpoint keeps the direction in which some features moved at each step.
New steps are aligned with those by seed and extend: a seed is an equal time, or an equal run of directions in one
feature, and it is extended for as long as no feature moves the other way.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, digest_each, find, mix
from feedline.engine.readers.header import plain
from feedline.extras.windows.order import changes
from feedline.extras.windows.steps import Steps

MAX_FEATURES = 8
SEED_STEPS = 32
MIN_TURNS = 48  # from rising to falling or back, in a match. A steady rise proves nothing


@dataclass(frozen=True)
class History:
    """All S steps of a run, in order."""

    split: Array  # [S]
    features: Array  # [C] digests of their names
    directions: Array  # [S,C] int8: 1 for a rise, -1 for a fall, 0 for neither
    times: Array  # [S], or empty
    names: Array  # [S] digests of the series' names, or empty if all are one
    shared_clock: Array  # a boolean

    @classmethod
    def of(cls, steps: Steps, split: Array, shared_clock: bool) -> "History":
        order = steps.order
        features = list(steps.features.values)[:MAX_FEATURES]
        times = np.zeros(0) if order.times is None else order.times
        names = order.names if order.has_names and len(times) else np.zeros(0, np.uint64)
        directions = _directions(steps, features)
        return cls(split, digest_each(map(plain, features)), directions, times, names, np.array(shared_clock))

    def at_times(self, chosen: Array, steps: Steps) -> Array:
        """Mask the new steps `[T]` that fall on or between neighbouring steps of the mask `chosen` `[S]`."""
        times = steps.order.times
        known = np.unique(self.times[chosen]) if len(self.times) else self.times
        if times is None or len(known) < 2:
            return np.zeros(len(steps.labels), bool)
        after = np.searchsorted(known, times).clip(1, len(known) - 1)
        close = known[after] - known[after - 1] <= 4 * np.median(np.diff(known))
        return np.asarray(close & (known[after - 1] <= times) & (times <= known[after]))

    def recurring(self, chosen: Array, steps: Steps) -> Array:
        """Mask the new steps `[T]` that are steps of the mask `chosen` `[S]`."""
        names = list(steps.features.values)
        at = find(self.features, digest_each(map(plain, names)))
        found = np.zeros(len(steps.labels), bool)
        if np.all(at < 0):
            return found
        old = self.directions[:, at >= 0]
        new = _directions(steps, [names[n] for n in at[at >= 0]])
        turns = pd.DataFrame(new).mask(new == 0).ffill().diff().abs().to_numpy() > 0  # moves that reverse the last one
        for offsets in self._alignments(old, new, steps):
            matches = np.arange(len(new)) + offsets
            inside = (matches >= 0) & (matches < len(old))
            matches = matches.clip(0, len(old) - 1)
            agreement = new * old[matches]
            fits = inside & (agreement >= 0).all(axis=1)
            passage = np.cumsum(changes(offsets) | changes(fits))
            evidence = np.bincount(passage, fits * np.sum(turns & (agreement > 0), axis=1))
            found |= (evidence[passage] >= MIN_TURNS) & chosen[matches]
        return found

    def _alignments(self, old: Array, new: Array, steps: Steps) -> Iterator[Array]:
        """Yield offsets `[T]` from each new step to an old one: those of the nearest seed before it, or after it."""
        keys = list(zip(map(_shingles, old.T), map(_shingles, new.T), strict=True))
        if steps.order.times is not None and len(self.times):
            old_names, new_names = (self.names, steps.order.names) if len(self.names) else (0, 0)
            keys.append((mix(self.times.view(np.uint64), old_names), mix(steps.order.times.view(np.uint64), new_names)))
        for old_keys, new_keys in keys:
            distinct, first, counts = np.unique(old_keys, return_index=True, return_counts=True)
            at = find(new_keys, distinct)
            seeds = np.flatnonzero((at >= 0) & (counts[at] == 1))
            if len(seeds):
                offsets = first[at[seeds]] - seeds
                following = np.searchsorted(seeds, np.arange(len(new)))
                yield offsets[following.clip(max=len(seeds) - 1)]
                yield offsets[(following - 1).clip(0)]


def _directions(steps: Steps, features: list[str]) -> Array:
    starts = changes(steps.order.series) | steps.order.after_gap
    moves = (np.nan_to_num(np.diff(steps.features.values[name], prepend=np.nan)) for name in features)
    return np.stack([(np.sign(move) * ~starts).astype(np.int8) for move in moves], axis=1)


def _shingles(directions: Array) -> Array:
    """For each step `[T]`, whether it and the next ones rise, as `SEED_STEPS` bits."""
    return np.convolve(directions > 0, 2 ** np.arange(SEED_STEPS))[SEED_STEPS - 1 :]
