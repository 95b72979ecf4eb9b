"""Neighbouring windows are not independent. What an interval counts in their place: blocks of time, or series."""

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED
from feedline.extras.windows.steps import Steps

FEWEST_BLOCKS, MOST_BLOCKS = 3, 20  # in a split
FADED = 0.2  # of the agreement beyond chance


def units(steps: Steps, split: Array, clock: Array | None) -> Array:
    """A key for each row. With no `clock`, or where they are more than the blocks, the series are the units."""
    keys, spans = np.zeros(len(split), np.uint64), steps.spans
    reach = max(int(spans.last[0] - spans.first[0]) + 1 + spans.horizon, _memory(steps))
    for part in np.unique(split[split != SKIPPED]).tolist():
        rows = np.flatnonzero(split == part)
        unit = steps.order.series[spans.first[rows]]
        if clock is not None:
            moments, moment = np.unique(clock[spans.first[rows]], return_inverse=True)
            length = steps.within(rows).sum() * len(moments) / len(rows)  # series that run side by side count once
            count = int(np.clip(length // (2 * reach), FEWEST_BLOCKS, MOST_BLOCKS))
            unit = unit if len(np.unique(unit)) > count else moment * count // len(moments)
        _, lead, member = np.unique(unit, return_index=True, return_inverse=True)
        keys[rows] = mix(steps.index["raw_digest"][rows[lead]], 0)[member]
    return keys


def _memory(steps: Steps) -> int:
    """After so many steps, a label has little to do with what it was. Of a forecast, it is the change that counts."""
    labels, horizon = steps.answers[:, 0], steps.spans.horizon
    labels = labels[horizon:] - labels[:-horizon] if steps.features.continued else labels
    labels = labels[~np.isnan(labels)]
    labels = labels > np.median(labels) if steps.features.numbers and len(labels) else labels
    chance, lag = np.sum((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2), 1
    while 2 * lag < len(labels) and np.mean(labels[lag:] == labels[:-lag]) - chance > FADED * (1 - chance):
        lag += (lag + 1) // 2
    return lag
