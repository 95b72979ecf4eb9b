"""95% confidence intervals for metrics, by a jackknife that treats groups, not rows, as independent.

A `metric` is a function of per-row statistics summed over rows. `sums` holds those statistics as `[N,...]`, and
`groups` each row's group as `[N]`.
"""

import numpy as np
from scipy import stats

from feedline.engine.core import Metric
from feedline.engine.digests import Array
from feedline.engine.targets.counts import ratio

MAX_JACKKNIFE_GROUPS = 1000  # with more groups than this, the jackknife leaves out several at a time
NO_VARIANCE = 1e-15  # less than this is rounding


def accuracy_interval(correct: Array, groups: Array) -> list[float]:
    """Wilson's interval for accuracy, with the groups' effective sample size (after Korn and Graubard, 1998).

    `correct` `[N]` says whether each row was predicted correctly.
    """
    accuracy, _, variance, sizes = _jackknife(fraction_correct, tries(correct), groups)
    rows = len(correct)
    # With no variance to measure, as at 100%, take the worst case: a group's rows are all correct or all wrong.
    worst_case_n = _kish_size(sizes)
    effective_n = min(rows, accuracy * (1 - accuracy) / variance) if variance > NO_VARIANCE else worst_case_n
    # A few mistakes say little about how they cluster, so lean towards that worst case until there are more.
    mistakes = rows * min(accuracy, 1 - accuracy)
    effective_n = 1 / (1 / effective_n + max(0, 1 / worst_case_n - 1 / effective_n) / (1 + mistakes))
    z = _t_quantile(sizes) if variance > NO_VARIANCE and worst_case_n < rows else stats.norm.ppf(0.975)
    return _span(_wilson(accuracy, effective_n, z), accuracy)


def _wilson(proportion: float, n: float, z: float) -> list[float]:
    """Wilson's score interval for a proportion of `n` trials."""
    half = z * np.sqrt(proportion * (1 - proportion) / n + z**2 / (4 * n**2))
    return [(proportion + z**2 / (2 * n) + sign * half) / (1 + z**2 / n) for sign in (-1, 1)]


def tries(correct: Array) -> Array:
    """The per-row statistics `[N,2]` for `fraction_correct`: whether the row is correct, and 1."""
    return np.stack([correct, np.ones_like(correct)], axis=1)


def fraction_correct(sums: Array) -> Array:
    """Accuracy from summed `tries`, `[...,2]`."""
    return ratio(sums[..., 0], sums[..., 1])


def difference(metric: Metric, before: Array, after: Array, groups: Array) -> tuple[float, list[float | None]]:
    """A paired comparison on the same rows: `metric` of `after` minus that of `before`, and its interval.

    For an error metric on fewer than two groups, the interval is `[None, None]`.
    """

    def change(sums: Array) -> Array:
        return np.asarray(metric(sums[..., 1]) - metric(sums[..., 0]))

    value, _, variance, sizes = _jackknife(change, np.stack([before, after], axis=-1), groups)
    if before.dtype.kind == "f":  # an error metric, which has no bounds
        half = _t_quantile(sizes) * float(np.sqrt(variance))
        return value, [value - half, value + half] if len(sizes) > 1 else [None, None]
    # Counts that seldom differ understate the variance. Add two pseudo-rows, or two pseudo-groups if none differs.
    changed = int((before != after).reshape(len(groups), -1).any(axis=1).sum())
    variance += 2 / (min(len(groups), len(sizes) * (1 + changed)) + 2) ** 2
    half = _t_quantile(sizes) * float(np.sqrt(variance)) if len(sizes) > 1 else 2
    return value, [max(-1.0, value - half), min(1.0, value + half)]


def _span(ends: list[float], value: float) -> list[float]:
    """The interval within 0 and 1 that covers all `ends` and the value."""
    return [float(np.clip(min(ends), 0, value)), float(np.clip(max(ends), value, 1))]


def _kish_size(sizes: Array) -> float:
    """The effective sample size of groups of these sizes, if each one's rows are perfectly correlated."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


def _t_quantile(sizes: Array) -> float:
    """The two-sided 95% quantile of Student's t, for as many groups as there are `sizes`."""
    return float(stats.t.ppf(0.975, max(len(sizes) - 1, 1)))


def proportion_interval(metric: Metric, sums: Array, groups: Array) -> list[float]:
    """Wilson's interval for a metric from 0 to 1, with the effective sample size that the jackknife implies."""
    value, bias, variance, sizes = _jackknife(metric, sums, groups)
    effective_n = value * (1 - value) / variance if variance > NO_VARIANCE and 0 < value < 1 else _kish_size(sizes)
    z = _t_quantile(sizes)
    # A mean over rare classes is biased on few rows, so the interval covers the corrected value as well.
    ends = _wilson(value, effective_n, z) + _wilson(min(max(value - bias, 0), 1), effective_n, z)
    return _span(ends, value)


def error_interval(metric: Metric, sums: Array, groups: Array) -> list[float | None]:
    """The interval of a non-negative metric, such as an error. It is on a log scale, as large errors are rare."""
    value, _, variance, sizes = _jackknife(metric, sums, groups)
    if len(sizes) < 2:
        return [0.0, None]
    factor = float(np.exp(_t_quantile(sizes) * np.sqrt(variance) / value)) if value else 1
    return [value / factor, value * factor]


def _jackknife(metric: Metric, sums: Array, groups: Array) -> tuple[float, float, float, Array]:
    """The leave-one-group-out jackknife. Returns the metric's value, bias and variance, and the groups' sizes."""
    group = np.unique(groups, return_inverse=True)[1] % MAX_JACKKNIFE_GROUPS
    sizes = np.bincount(group)
    order = np.argsort(group, kind="stable")
    group_sums = np.add.reduceat(sums[order], np.cumsum(sizes) - sizes, dtype=np.float64)
    total = group_sums.sum(axis=0)
    value = float(metric(total))
    others = len(sizes) - 1
    left_out = metric(total - group_sums)
    return value, others * (float(left_out.mean()) - value), others * float(left_out.var()), sizes
