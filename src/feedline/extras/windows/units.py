"""Independent units for confidence intervals: blocks of time, or series. Neighbouring windows are correlated."""

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED
from feedline.extras.windows.policy import Policy
from feedline.extras.windows.steps import Steps

MIN_BLOCKS, MAX_BLOCKS = 3, 20  # in a split
DECORRELATED = 0.2  # labels count as independent once their agreement beyond chance (Cohen's kappa) falls to this


def resampling_units(steps: Steps, split: Array, policy: Policy, groups: Array | None) -> Array:
    """Return a key `[N]` shared by the windows of each unit.

    Each split is cut into blocks of time, sized at twice the range over which windows are correlated, within limits on
    their number. Independent series are the units instead if they outnumber the blocks, or if each was cut by itself.
    So are several `groups` `[N]` that follow each other in time.
    """
    keys = np.zeros(len(split), np.uint64)
    spans = steps.spans
    reach = max(spans.lengths[0] + spans.horizon, _decorrelation_lag(steps))
    for part in np.unique(split[split != SKIPPED]).tolist():
        rows = np.flatnonzero(split == part)
        unit = (steps.window_series if groups is None else groups)[rows]
        starts = policy.axis[spans.first[rows]]
        moments, moment = np.unique(starts, return_inverse=True)
        overlap = _concurrency(starts, unit)
        length = steps.within(rows).sum() / overlap
        count = int(np.clip(length // (2 * reach), MIN_BLOCKS, MAX_BLOCKS))
        if groups is not None:
            by_time = len(np.unique(unit)) < MIN_BLOCKS or overlap >= 1.5
        else:
            by_time = policy.shared_clock or (not policy.per_series and len(np.unique(unit)) <= count)
        if by_time:
            unit = moment * count // len(moments)
        _, lead, member = np.unique(unit, return_index=True, return_inverse=True)
        keys[rows] = mix(steps.index["raw_digest"][rows[lead]], 0)[member]
    return keys


def _concurrency(times: Array, series: Array) -> float:
    """How many series run at once, on average, and at least 1."""
    by_series = pd.Series(times).groupby(series)
    summed = float((by_series.max() - by_series.min()).sum())
    return max(1.0, summed / np.ptp(times) if summed else len(times) / len(np.unique(times)))


def _decorrelation_lag(steps: Steps) -> int:
    """Estimate the lag, in steps, at which labels are nearly independent.

    For a forecast, this is measured on the change over the horizon. Regression labels are binarised at their median.
    """
    labels = steps.label_values[:, 0]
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
