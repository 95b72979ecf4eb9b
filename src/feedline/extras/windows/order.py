"""Sort the steps by series and time, and find the boundaries that no window may span."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.errors import DataError, counted
from feedline.engine.samples.columns import Column, factorize, loose_key
from feedline.extras.windows.clock import counts_from_zero, step_times
from feedline.extras.windows.columns import Columns
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.repeats import MAX_TIES, logged_again
from feedline.extras.windows.undeclared import SAME_TIMES, ask_for_series, ask_for_time


@dataclass(frozen=True)
class Order:
    """All T steps in sorted order: each series is contiguous, and runs forward in time."""

    rows: Array  # [T] the step's row in the concatenated tables
    series: Array  # [T] a digest of its file and series name
    names: Array  # [T] a digest of its series name alone
    times: Array | None  # [T] NaN for a step with no time
    calendar: bool  # there are times, and they are no counter that starts again in each series
    natural_rows: Array | None  # [T] for want of times: the row, with the files in natural order (part2 before part10)
    begins: Array  # [T] whether a series starts here, or a part of one with another group or given split
    pauses: Array  # [T] whether the step follows a gap in time

    @cached_property
    def starts(self) -> Array:
        """The index of each series' first step."""
        return np.flatnonzero(changes(self.series))

    @cached_property
    def timeless(self) -> Array:
        return np.zeros(len(self.rows), bool) if self.times is None else np.isnan(self.times)

    def intervals(self) -> Array | None:
        """The time `[T]` since the step before, or NaN at the start of a series."""
        return None if self.times is None else _intervals(self.times, self.series)

    def spread(self, values: Array) -> Array:
        """Repeat one value per series into one per step, `[T]`."""
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def places(self) -> Array:
        """Each step's position in its series, from 0, `[T]`."""
        return np.arange(len(self.rows)) - self.spread(self.starts)


def changes(values: Array) -> Array:
    """Mask the first element, and each one that differs from the one before."""
    return np.append(True, values[1:] != values[:-1])


def sort_steps(
    paths: list[str], columns: Columns, roles: pa.Table, options: WindowOptions, strict: bool
) -> tuple[Order, list[str]]:
    """Sort the steps by series, in order of first appearance, and then by time if there is one.

    Args:
        paths: The id of each table.
        columns: The parsed tables.
        roles: The series, group, split, label and time columns of all steps, as text.
        options: The options of the DataModule.
        strict: Ask about undeclared times and series, merge repeated rows, and read 20240131 as a date. False for a
            run of 0.2.0, whose windows must stay what they were.

    Returns:
        The order, and messages for the user about sorting, repeated rows, equal times and gaps.
    """
    name_roles = [role for role in roles.column_names if role.startswith("series:")] or ["group"]
    names = _name_digests(roles[name_roles[0]])
    for role in name_roles[1:]:
        names = mix(names, _name_digests(roles[role]))
    series = mix(np.repeat(digest_each(paths), columns.counts), names)
    series_number = pd.factorize(series)[0]
    times = step_times(roles, paths, columns, options, compact_dates=strict)
    rows = np.argsort(series_number, kind="stable")
    if strict and times is None and options.time_column is None:
        ask_for_time(columns, rows, series_number, options)
    backward = forward = 0
    if times is not None:
        intervals = _intervals(times[rows], series_number[rows])
        backward, forward = int(np.sum(intervals < 0)), int(np.sum(intervals > 0))
        pairs = len(rows) - series_number.max() - 1
        if options.time_column is None and np.nanmax(times) < 1e8 and min(backward, forward) > pairs / 5:
            raise DataError(
                f"{options.root}: its time goes back and forth. Set time_column to it, or to [] if it is none."
            )
        # Equal times keep the table's order, reversed if the table has the newest rows first.
        as_written = np.arange(len(times)) * (-1 if backward > forward else 1)
        rows = np.lexsort((as_written, times, series_number))
    if strict and options.series_column != []:
        is_declared = options.series_column is not None or len(np.unique(names)) > 1
        ask_for_series(columns, rows, series_number, times, is_declared, options)

    messages = ["The rows were not in order of time, and are sorted."] if backward else []
    pauses = np.zeros(len(rows), bool)
    calendar = False
    if times is not None:
        calendar = not counts_from_zero(times[rows], _intervals(times[rows], series[rows]), series_number[rows])
        if strict and (again := logged_again(columns, roles, rows, series, names if calendar else series, times)).any():
            file, row = columns.place(int(rows[again].min()))
            messages.append(
                f"{counted(int(again.sum()), 'row')} logged again, such as data row {row} of {paths[file]}. "
                "Each step counts once."
            )
            rows = rows[~again]
        times = times[rows]
        intervals = _intervals(times, series[rows])
        if ties := int(np.sum(intervals == 0)):
            if ties > MAX_TIES * len(rows) and backward and forward:
                raise DataError(f"{options.root}: {SAME_TIMES.format('')}")
            messages.append(f"{counted(ties, 'step')} with the time of the step before, kept in the table's order.")
        max_gap = options.max_gap or 1.5 * _usual_intervals(intervals, pd.factorize(series[rows])[0])
        pauses = (intervals > max_gap) & (options.window is not None)
        if count := int(pauses.sum()):
            messages.append(
                f"{counted(count, 'gap')} in time, which no window spans. To bridge short ones, set max_gap."
            )
    begins = changes(series[rows])
    if times is not None:
        begins |= changes(np.isnan(times))
    begins |= changes(factorize(roles["split"])[1][rows])
    begins |= changes(_name_digests(roles["group"])[rows])
    natural_rows = _natural_rows(paths, columns.counts)[rows] if times is None else None
    return Order(rows, series[rows], names[rows], times, calendar, natural_rows, begins, pauses), messages


def _name_digests(column: Column) -> Array:
    names, codes = factorize(column)
    return np.asarray(digest_each(map(loose_key, names))[codes])


def _intervals(times: Array, series: Array) -> Array:
    return np.where(changes(series), np.nan, np.diff(times, prepend=np.nan))


def _natural_rows(paths: list[str], counts: list[int]) -> Array:
    """Number the rows of the concatenated tables as if the files were sorted with their digits read as numbers."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.casefold()) for path in paths]
    rank = np.argsort(np.argsort(keys, kind="stable"))
    return np.argsort(np.argsort(np.repeat(rank, counts), kind="stable"))


def _usual_intervals(intervals: Array, series: Array) -> Array:
    """Return, for each step, the usual interval of its series: the 90th percentile, capped at 3 times the median.

    So a long interval is usual if it is common, as a weekend is among working days.
    """
    by_series = pd.Series(np.where(intervals > 0, intervals, np.nan)).groupby(series)
    median, long = (by_series.quantile(share, interpolation="lower").to_numpy() for share in (0.5, 0.9))
    return np.asarray(np.minimum(long, 3 * median)[series])
