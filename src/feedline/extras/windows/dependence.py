"""Measure how the steps depend on each other: through labels that are constant in a series, or series that covary."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from feedline.engine.digests import Array
from feedline.engine.targets.numbers import MAX_BINS
from feedline.extras.windows.association import explained_share
from feedline.extras.windows.order import Order
from feedline.extras.windows.steps import Steps

MIN_CORRELATION = 0.25  # of the labels' second differences in two series, for the series to move together
MIN_SIGNS = 30
NEARLY_CONSTANT = 0.9  # a share of the labels' variance that lies between the series
SERIES_PER_BIN = 6  # of numbers, so that each bin can reach all three splits


def between_series_share(steps: Steps) -> float:
    """The share of the labels' variance that lies between the series, from 0 to 1. Blank labels do not count.

    Numbers are ranked first, so that an outlier counts no more than any other.
    """
    series = steps.order.series_numbers
    if not series[-1]:
        return 0.0
    if steps.features.numbers:
        return max(_share(rankdata(labels, nan_policy="omit"), series, float) for labels in steps.label_values.T)
    return _share(_classes_without_filler(steps), series, int)


def _share(labels: Array, series: Array, dtype: type) -> float:
    known = ~np.isnan(labels)
    return explained_share(labels[known].astype(dtype), series[known])


def _classes_without_filler(steps: Steps) -> Array:
    """The classes `[T]`, with NaN for one that most series have, such as `unknown`, if each has only one other."""
    classes, series = steps.label_values[:, 0], steps.order.series_numbers
    spread = pd.Series(series).groupby(classes).nunique()
    if len(spread) < 3:
        return classes
    others = np.where(classes == spread.idxmax(), np.nan, classes)
    return others if _share(others, series, int) >= NEARLY_CONSTANT else classes


def series_strata(steps: Steps) -> Array:
    """For each series, its commonest class or the quantile bin of its median number. No odd label changes either."""
    series = steps.order.series_numbers
    if steps.features.numbers:
        bins = np.clip(len(steps.order.starts) // SERIES_PER_BIN, 1, MAX_BINS)
        strata = np.ceil(pd.Series(steps.label_values[:, 0]).groupby(series).median().rank(pct=True) * bins)
    else:
        counts = pd.DataFrame({"series": series, "label": _classes_without_filler(steps)}).value_counts().reset_index()
        strata = counts.groupby("series").label.first().reindex(range(series[-1] + 1))
    return np.asarray(np.unique(strata.fillna(-1), return_inverse=True)[1])


def are_consecutive(order: Order) -> bool:
    """Whether each series starts at the step after another's end, as the monthly files of one log do."""
    if not order.is_calendar or len(order.starts) < 2:
        return False
    firsts, lasts = (np.sort(extreme.reduceat(order.clock, order.starts)) for extreme in (np.fmin, np.fmax))
    return bool(0 <= np.median(firsts[1:] - lasts[:-1]) <= 1.5 * order.median_interval)


def move_together(steps: Steps) -> bool:
    """Whether the labels of several series rise and fall at the same times.

    This is the correlation of the signs of their second differences, which a common trend, as from wear, leaves alone.
    """
    order = steps.order
    signs = np.sign(np.diff(steps.label_values[:, 0], n=2))
    usable = ~np.isnan(signs) & (order.positions[2:] >= 2) & (order.intervals[2:] != 0)
    if len(order.starts) < 2 or np.count_nonzero(signs[usable]) < MIN_SIGNS:
        return False
    signs = signs[usable] - signs[usable].mean()
    moment = np.unique(order.clock[2:][usable], return_inverse=True)[1]
    counts, sums, squares = (np.bincount(moment, weights) for weights in (None, signs, signs**2))
    if np.count_nonzero(counts > 1) < MIN_SIGNS:
        return False
    return bool(np.sum(sums**2 - squares) > MIN_CORRELATION * np.sum((counts - 1) * squares) > 0)
