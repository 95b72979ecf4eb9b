"""Check the times of the sorted steps: for rows that were logged twice, equal times, gaps and the sampling rate."""

from functools import reduce

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError, counted
from feedline.engine.samples.columns import factorize
from feedline.extras.windows.columns import Table, with_role
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order

MAX_TIES = 0.1  # if a larger share of the steps have the previous step's time, the clock is coarse or series are mixed
RATE_TOLERANCE = 1.25  # the factor by which new intervals may be longer or shorter than the run's
SAME_TIMES = (
    "many steps have the same time. If they are of several series, set series_column or group_column{}. If a column "
    "holds the rest of the time, set time_column to a list, such as [date, hour]. To go by the order of the rows, set "
    "it to []."
)


def without_repeats(table: Table, order: Order) -> Table:
    """Drop the rows with the time and values of an earlier one, in one series or where the files of a log overlap."""
    # Series with one name may be one log, if their times are comparable.
    moments = mix(order.names if order.is_calendar else order.series, np.nan_to_num(order.clock).view(np.uint64))
    moment_recurs = pd.Index(moments).duplicated() & ~order.timeless
    if not moment_recurs.any():
        return table
    contents = reduce(mix, _contents(table), moments)
    within = pd.Index(mix(contents, order.series)).duplicated() & moment_recurs
    ties = order.intervals == 0
    if np.sum(ties & ~within) > MAX_TIES * np.sum(~within):  # under a coarse clock, equal rows are idle steps
        return table
    # Two sensors may agree now and then. Two exports of one log agree wherever they overlap.
    shared = moment_recurs & ~ties
    equal = pd.Index(contents).duplicated() & shared
    repeats = within | (equal & ~np.isin(order.series, order.series[shared & ~equal]))
    if not repeats.any():
        return table
    example = table.place(repeats.argmax())
    table.messages.append(f"{counted(repeats.sum(), 'row')} logged again, such as {example}. Each step counts once.")
    return table.take(np.flatnonzero(~repeats))


def _contents(table: Table) -> list[Array]:
    """The numbers, labels and given split, each as integers `[T]`. Row numbers differ even in a repeat."""
    numbers = [column for name, column in with_role(table.columns, "number").items() if name not in table.row_numbers]
    texts = [table.columns["split"], *with_role(table.columns, "label").values()]
    contents = [np.nan_to_num(np.asarray(column, np.float32)).view(np.uint32) for column in numbers]
    return contents + [factorize(column)[1] for column in texts]


def describe_times(order: Order, options: WindowOptions) -> list[str]:
    """Return messages on unsorted rows, equal times and gaps. Raises a DataError if series seem to be mixed."""
    messages = []
    moves = np.diff(order.rows, prepend=0)[order.intervals >= 0]
    if np.any(moves < 0):
        messages.append("The rows were not in order of time, and are sorted.")
    if ties := int(np.sum(order.intervals == 0)):
        if ties > MAX_TIES * len(order.rows) and moves.min() < 0 < moves.max():
            raise DataError(f"{options.root}: {SAME_TIMES.format('')}")
        messages.append(f"{counted(ties, 'step')} with the time of the step before, kept in the table's order.")
    if gaps := order.after_gap.sum():
        messages.append(f"{counted(gaps, 'gap')} in time, which no window spans. To bridge short ones, set max_gap.")
    return messages


def interval_range(order: Order, among: Array) -> list[float] | None:
    """The lowest first and highest third quartile of any series' intervals, at the steps of the mask `among` `[T]`."""
    if not np.any(order.intervals[among] > 0):
        return None
    shortest = np.nanmin(order.interval_quantiles(0.25, "lower", among))
    longest = np.nanmax(order.interval_quantiles(0.75, "higher", among))
    return [float(shortest), float(longest)]


def refuse_other_rates(order: Order, run_intervals: list[float], options: WindowOptions) -> None:
    """Raise a DataError if a series is sampled at another rate than the run's, whose `interval_range` is given."""
    shortest, longest = run_intervals
    learnt = f"{shortest:.6g}" if shortest == longest else f"{shortest:.6g} to {longest:.6g}"
    learnt = f"The run learnt from steps that are {learnt} apart, in seconds or the time's own numbers"
    if order.times is None and options.time_column != []:
        raise DataError(
            f"{options.root} has no times. {learnt}. Set time_column, to [] if they are in order and as far apart."
        )
    for interval in order.interval_quantiles(0.5):
        if interval * RATE_TOLERANCE < shortest or interval > longest * RATE_TOLERANCE:
            raise DataError(
                f"{options.root} has steps that are {interval:.6g} apart. {learnt}, so a window would span another "
                "time. Resample the table, or train on it."
            )
