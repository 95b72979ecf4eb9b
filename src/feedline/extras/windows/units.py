"""Independent units for confidence intervals: blocks of time, or series. Neighbouring windows are correlated."""

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED
from feedline.extras.windows.steps import Steps

MIN_BLOCKS, MAX_BLOCKS = 3, 20  # in a split
DECORRELATED = 0.2  # labels count as independent once their agreement beyond chance (Cohen's kappa) falls to this


def units(steps: Steps, split: Array, axis: Array | None) -> Array:
    """Return a key `[N]` shared by the windows of each unit.

    Each split is cut into blocks along `axis` `[T]`, sized at twice the range over which windows are correlated, within
    limits on their number. With no `axis`, or with more series than blocks, the series are the units.
    """
    keys = np.zeros(len(split), np.uint64)
    spans = steps.spans
    reach = max(int(spans.last[0] - spans.first[0]) + 1 + spans.horizon, _decorrelation_lag(steps))
    for part in np.unique(split[split != SKIPPED]).tolist():
        rows = np.flatnonzero(split == part)
        unit = steps.order.series[spans.first[rows]]
        if axis is not None:
            moments, moment = np.unique(axis[spans.first[rows]], return_inverse=True)
            length = steps.within(rows).sum() * len(moments) / len(rows)  # series that run side by side count once
            count = int(np.clip(length // (2 * reach), MIN_BLOCKS, MAX_BLOCKS))
            if len(np.unique(unit)) <= count:
                unit = moment * count // len(moments)
        _, lead, member = np.unique(unit, return_index=True, return_inverse=True)
        keys[rows] = mix(steps.index["raw_digest"][rows[lead]], 0)[member]
    return keys


def _decorrelation_lag(steps: Steps) -> int:
    """Estimate the lag, in steps, at which labels are nearly independent.

    For a forecast, this is measured on the change over the horizon. Regression labels are binarised at their median.
    """
    labels = steps.answers[:, 0]
    horizon = steps.spans.horizon
    if steps.features.continued:
        labels = labels[horizon:] - labels[:-horizon]
    labels = labels[~np.isnan(labels)]
    if steps.features.numbers and len(labels):
        labels = labels > np.median(labels)
    chance = np.sum((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2)
    lag = 1
    while 2 * lag < len(labels) and np.mean(labels[lag:] == labels[:-lag]) - chance > DECORRELATED * (1 - chance):
        lag += (lag + 1) // 2
    return lag
