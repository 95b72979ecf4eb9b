"""95% intervals that take groups, not rows, to be independent."""

import numpy as np
from scipy import stats

from feedline.engine.core import Metric
from feedline.engine.digests import Array

MOST_LEFT_OUT = 1000  # beyond so many, groups are left out several at a time


def accuracy_interval(right: Array, groups: Array) -> tuple[float, float]:
    """Wilson's interval, for as many rows as the groups are worth (after Korn and Graubard, 1998)."""
    accuracy, _, variance, sizes = _jackknife(share_right, tries(right), groups)
    rows = len(right)
    # With no spread to measure, as at 100%, take the worst case: the rows of a group all fare alike.
    worst = rows**2 / float(np.sum(sizes**2))
    worth = min(rows, accuracy * (1 - accuracy) / variance) if variance > 1e-15 else worst
    # A few mistakes say little about how they cluster, so lean towards that worst case until there are more.
    mistakes = rows * min(accuracy, 1 - accuracy)
    worth = 1 / (1 / worth + max(0, 1 / worst - 1 / worth) / (1 + mistakes))
    z = _quantile(sizes) if variance > 1e-15 and worst < rows else float(stats.norm.ppf(0.975))
    low, high = np.clip(_wilson(accuracy, worth, z), 0, 1)
    return min(float(low), accuracy), max(float(high), accuracy)


def _wilson(share: float, rows: float, z: float) -> list[float]:
    half = z * np.sqrt(share * (1 - share) / rows + z**2 / (4 * rows**2))
    return [(share + z**2 / (2 * rows) + side * half) / (1 + z**2 / rows) for side in (-1, 1)]


def tries(right: Array) -> Array:
    """The sums of `share_right`."""
    return np.stack([right, np.ones_like(right)], axis=1)


def share_right(sums: Array) -> Array:
    return np.asarray(sums[..., 0] / np.maximum(sums[..., 1], 1))


def difference(metric: Metric, before: Array, after: Array, groups: Array) -> tuple[float, list[float | None]]:
    """The change in a metric between two sets of sums of the same rows, and its interval."""

    def change(sums: Array) -> Array:
        return np.asarray(metric(sums[..., 1]) - metric(sums[..., 0]))

    value, _, variance, sizes = _jackknife(change, np.stack([before, after], axis=-1), groups)
    if before.dtype.kind == "f":  # an error, which has no bounds
        half = _quantile(sizes) * float(np.sqrt(variance))
        return value, [value - half, value + half] if len(sizes) > 1 else [None, None]
    # Counts that seldom differ show too little spread. Two made-up rows widen it, or groups where none differs.
    changed = int((before != after).reshape(len(groups), -1).any(axis=1).sum())
    variance += 2 / (min(len(groups), len(sizes) * (1 + changed)) + 2) ** 2
    half = _quantile(sizes) * float(np.sqrt(variance)) if len(sizes) > 1 else 2
    return value, [max(-1.0, value - half), min(1.0, value + half)]


def _quantile(sizes: Array) -> float:
    return float(stats.t.ppf(0.975, max(len(sizes) - 1, 1)))


def share_interval(metric: Metric, sums: Array, groups: Array) -> list[float]:
    """For a metric from 0 to 1 of the rows' sums: Wilson's interval, as wide as the groups' spread asks."""
    value, bias, variance, sizes = _jackknife(metric, sums, groups)
    worst = len(groups) ** 2 / float(np.sum(sizes**2))
    worth = value * (1 - value) / variance if variance > 1e-15 and 0 < value < 1 else worst
    z = _quantile(sizes)
    # A mean over rare classes is biased on few rows, so the interval covers the corrected value as well.
    ends = _wilson(value, worth, z) + _wilson(min(max(value - bias, 0), 1), worth, z)
    return [float(np.clip(min(ends), 0, value)), float(np.clip(max(ends), value, 1))]


def size_interval(metric: Metric, sums: Array, groups: Array) -> list[float | None]:
    """For a metric of 0 or more, such as an error. It is taken on the logarithm, as large errors are few."""
    value, _, variance, sizes = _jackknife(metric, sums, groups)
    if len(sizes) < 2:
        return [0.0, None]
    factor = float(np.exp(_quantile(sizes) * np.sqrt(variance) / value)) if value else 1
    return [value / factor, value * factor]


def _jackknife(metric: Metric, sums: Array, groups: Array) -> tuple[float, float, float, Array]:
    """The value, its bias and its variance, by leaving each group out in turn, and the groups' sizes."""
    group = np.unique(groups, return_inverse=True)[1] % MOST_LEFT_OUT
    sizes, order = np.bincount(group), np.argsort(group, kind="stable")
    each = np.add.reduceat(sums[order], np.cumsum(sizes) - sizes, dtype=np.float64)
    value, others = float(metric(each.sum(axis=0))), len(sizes) - 1
    without = metric(each.sum(axis=0) - each)
    return value, others * (float(without.mean()) - value), others * float(without.var()), sizes
