"""Decide how the series are split: whole or by time, and each by itself or all on one clock."""

from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array
from feedline.extras.windows.dependence import are_consecutive, between_series_share, move_together, series_strata
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.steps import Steps

# The share of the labels' variance that lies between series, from which they count as labels of whole series.
MIN_SHARE_OF_CLASSES = 0.5
MIN_SHARE_OF_NUMBERS = 0.9  # higher, as any slow drift sets the files of a log apart
MIN_SHARE_OF_FORECASTS = 0.999  # the model is fed the label's past, so it gains nothing by recognising a series
UNCLEAR_SHARE = 0.25  # from here up to those, the run asks


@dataclass(frozen=True)
class Policy:
    whole: bool  # each series stays in one split
    shared_clock: bool  # no held-out time is trained on, in any series
    axis: Array  # [T] the values by which steps are split
    per_series: bool  # the axis is the relative position in a series, so that each series is in all splits
    by_start_time: bool  # whole series are split chronologically
    question: str  # why a new run cannot go on unless it has groups, or ""


def choose_policy(steps: Steps, options: WindowOptions, test_is_given: bool) -> Policy:
    """Take `whole_series` and `shared_clock` from the options or else from the data, and derive the rest."""
    order, features = steps.order, steps.features
    shared_clock = options.shared_clock
    if shared_clock is None:
        # A forecast on a calendar needs no proof. With only one of the two, the series must be seen to move together.
        signs = bool(options.horizon) + order.is_calendar
        shared_clock = signs == 2 or (signs == 1 and move_together(steps))

    share = between_series_share(steps)
    consecutive = are_consecutive(order)
    min_share = MIN_SHARE_OF_NUMBERS if features.numbers else MIN_SHARE_OF_CLASSES
    series_labels = share >= (MIN_SHARE_OF_FORECASTS if features.continued else min_share)
    splits = 1 + bool(options.val_fraction) + bool(options.test_fraction)
    enough_series = share >= UNCLEAR_SHARE and float(np.median(np.bincount(series_strata(steps)))) >= splits
    whole = series_labels and enough_series if options.whole_series is None else options.whole_series
    whole |= options.window is None

    question = ""
    if options.whole_series is None and not whole and splits > 1:
        if series_labels and not test_is_given:
            question = (
                f"the labels belong to whole series, and most classes have under {splits}, so there is no fair split. "
                "Add series, or set whole_series to false to cut each in time, for a score that says little of others."
            )
        elif enough_series and not (consecutive or features.continued):
            question = (
                f"{share:.0%} of the labels' variation lies between the series, so a model may just recognise them. "
                "Set whole_series to true for a score on new series, or to false for one on the later steps of these."
            )

    trend = consecutive and bool(features.numbers)
    per_series = series_labels and not (shared_clock or trend)
    if per_series:
        axis: Array = order.positions / np.bincount(order.series_numbers)[order.series_numbers]
    elif shared_clock or order.times is not None:
        axis = order.clock
    else:  # by file, then by row
        axis = np.argsort(np.lexsort((order.rows, order.file_ranks[order.files])))
    starts_differ = 2 * len(np.unique(order.clock[order.starts])) > len(order.starts)
    by_start_time = order.times is not None and starts_differ and (bool(options.time_column) or trend)
    return Policy(whole, shared_clock, axis, per_series, by_start_time, question)
