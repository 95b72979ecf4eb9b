"""Measure what ties the steps together: labels that belong to their series, and series that move as one."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from feedline.engine.digests import Array
from feedline.engine.samples.association import explained_share
from feedline.engine.targets.numbers import MAX_BINS
from feedline.extras.windows.order import Order, changes
from feedline.extras.windows.steps import Steps

MIN_CORRELATION = 0.25  # of the labels' second differences in two series, for the series to move together
MIN_SIGNS = 30
ALL_BUT_CONSTANT = 0.9  # a share of the labels' variation that lies between the series
SERIES_PER_BIN = 6  # of numbers, so that each bin can reach all three splits


def label_share_of_series(steps: Steps) -> float:
    """How much of the labels' variation lies between the series, from 0 to 1. Blank labels do not count.

    Numbers go by their ranks, so that an odd one counts no more than any other.
    """
    series = steps.order.spread(np.arange(len(steps.order.starts)))
    if not series[-1]:
        return 0.0
    if not steps.features.numbers:
        return _share_of_classes(_telling_classes(steps, series), series)
    known = ~np.isnan(steps.answers.T)
    ranks = (rankdata(labels[has]).astype(float) for labels, has in zip(steps.answers.T, known, strict=True))
    return max(explained_share(one, series[has]) for one, has in zip(ranks, known, strict=True))


def _share_of_classes(classes: Array, series: Array) -> float:
    known = ~np.isnan(classes)
    return explained_share(classes[known].astype(np.int64), series[known])


def _telling_classes(steps: Steps, series: Array) -> Array:
    """The classes `[T]`, less one that most series have, such as `unknown`, if each series has only one other."""
    classes = steps.answers[:, 0]
    spread = pd.Series(series).groupby(classes).nunique()
    if len(spread) < 3:
        return classes
    others = np.where(classes == spread.idxmax(), np.nan, classes)
    return others if _share_of_classes(others, series) >= ALL_BUT_CONSTANT else classes


def series_strata(steps: Steps) -> Array:
    """For each series, its commonest class or the quantile bin of its median number. No odd label changes either."""
    series = steps.order.spread(np.arange(len(steps.order.starts)))
    if steps.features.numbers:
        bins = np.clip(len(steps.order.starts) // SERIES_PER_BIN, 1, MAX_BINS)
        strata = np.ceil(pd.Series(steps.answers[:, 0]).groupby(series).median().rank(pct=True) * bins)
    else:
        counts = pd.DataFrame({"series": series, "label": _telling_classes(steps, series)}).value_counts().reset_index()
        strata = counts.groupby("series").label.first().reindex(range(series[-1] + 1))
    return np.asarray(np.unique(strata.fillna(-1), return_inverse=True)[1])


def are_one_log(order: Order) -> bool:
    """Whether each series starts at the step after another's end, as a log's monthly files do."""
    intervals = order.intervals()
    if order.times is None or intervals is None or not order.calendar or not np.any(intervals > 0):
        return False
    firsts, lasts = (np.sort(extreme.reduceat(order.times, order.starts)) for extreme in (np.fmin, np.fmax))
    if len(firsts) < 2:
        return False
    return bool(0 <= np.median(firsts[1:] - lasts[:-1]) <= 1.5 * np.median(intervals[intervals > 0]))


def move_together(steps: Steps, clock: Array) -> bool:
    """Whether the labels of several series rise and fall at the same moments of `clock` `[T]`.

    This is the correlation of the signs of their second differences, which a common trend, as from wear, leaves alone.
    """
    series = steps.order.series
    signs = np.sign(np.diff(steps.answers[:, 0], n=2))
    usable = ~np.isnan(signs) & (series[2:] == series[:-2]) & changes(clock)[2:]
    if len(steps.order.starts) < 2 or np.count_nonzero(signs[usable]) < MIN_SIGNS:
        return False
    signs = signs[usable] - signs[usable].mean()
    moment = np.unique(clock[2:][usable], return_inverse=True)[1]
    counts, sums, squares = (np.bincount(moment, weights) for weights in (None, signs, signs**2))
    if np.count_nonzero(counts > 1) < MIN_SIGNS:
        return False
    return bool(np.sum(sums**2 - squares) > MIN_CORRELATION * np.sum((counts - 1) * squares) > 0)
