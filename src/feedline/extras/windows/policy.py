"""Decide how the series are split: whole or cut in time, and each by itself or all on one clock."""

from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array
from feedline.extras.windows.dependence import are_one_log, label_share_of_series, move_together, series_strata
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.steps import Steps

# Shares of the labels' variation that lie between the series. From these on, the labels belong to the series.
CLASSES_BELONG = 0.5
NUMBERS_BELONG = 0.9  # higher, as any slow drift sets the files of a log apart
FORECASTS_BELONG = 0.999  # the model is fed the label's past, so it gains nothing by recognising a series
UNCLEAR = 0.25  # from here up to those, the run asks


@dataclass(frozen=True)
class Policy:
    whole: bool  # each series stays in one split
    shared_clock: bool  # no held-out time is trained on, in any series
    axis: Array  # [T] the values along which steps are cut
    cuts_each: bool = False  # the axis is the relative position in a series, so that each is in all splits
    in_order: bool = False  # whole series go by their starting times
    question: str = ""  # why a new run cannot go on, unless it has groups


def choose_policy(steps: Steps, options: WindowOptions, test_is_given: bool) -> Policy:
    order, features = steps.order, steps.features
    clock = order.places() if order.times is None else order.times
    shared_clock = options.shared_clock
    if shared_clock is None:
        # A forecast on a calendar needs no proof. With only one of the two, the series must be seen to move together.
        signs = bool(options.horizon) + order.calendar
        shared_clock = signs == 2 or (signs == 1 and move_together(steps, clock))

    share = label_share_of_series(steps)
    one_log = are_one_log(order)
    threshold = FORECASTS_BELONG if features.continued else NUMBERS_BELONG if features.numbers else CLASSES_BELONG
    belongs = share >= threshold
    splits = 1 + bool(options.val_fraction) + bool(options.test_fraction)
    enough = share >= UNCLEAR and float(np.median(np.bincount(series_strata(steps)))) >= splits
    whole = options.window is None or (belongs and enough if options.whole_series is None else options.whole_series)

    question = ""
    if options.whole_series is None and not whole and splits > 1:
        if belongs and not test_is_given:
            question = (
                f"the labels belong to whole series, and most classes have under {splits}, so there is no fair split. "
                "Add series, or set whole_series to false to cut each in time, for a score that says little of others."
            )
        elif enough and not (belongs or one_log or features.continued):
            question = (
                f"{share:.0%} of the labels' variation lies between the series, so a model may just recognise them. "
                "Set whole_series to true for a score on new series, or to false for one on the later steps of these."
            )

    trend = one_log and bool(features.numbers)
    cuts_each = belongs and not (shared_clock or trend)
    if cuts_each:
        axis = order.places() / order.spread(np.diff(order.starts, append=len(order.rows)))
    else:
        axis = clock if shared_clock or order.natural_rows is None else order.natural_rows
    in_order = order.times is not None and (bool(options.time_column) or trend)
    return Policy(whole, shared_clock, axis, cuts_each, in_order, question)
