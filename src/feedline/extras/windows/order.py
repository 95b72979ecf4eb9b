"""Sort the steps by series and time, and find the boundaries that no window may span."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.errors import DataError, counted, some
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import Column, cells, end_to_end, factorize, is_blank, loose_key
from feedline.extras.windows.columns import Columns
from feedline.extras.windows.options import WindowOptions

DAY = 86_400
MAX_TIES = 0.1  # if a larger share of the steps repeat the previous time, check for series that are mixed up


@dataclass(frozen=True)
class Order:
    """All T steps in sorted order: each series is contiguous, and runs forward in time."""

    rows: Array  # [T] the step's row in the concatenated tables
    series: Array  # [T] a digest of its file and series name
    times: Array | None  # [T] NaN for a step with no time
    begins: Array  # [T] whether a series starts here, or a part of one with another group or given split
    pauses: Array  # [T] whether the step follows a gap in time

    @cached_property
    def starts(self) -> Array:
        """The index of each series' first step."""
        return np.flatnonzero(changes(self.series))

    @cached_property
    def timeless(self) -> Array:
        return np.zeros(len(self.rows), bool) if self.times is None else np.isnan(self.times)

    def spread(self, values: Array) -> Array:
        """Repeat one value per series into one per step, `[T]`."""
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def places(self) -> Array:
        """Each step's position in its series, from 0, `[T]`."""
        return np.arange(len(self.rows)) - self.spread(self.starts)


def changes(values: Array) -> Array:
    """Mask the first element, and each one that differs from the one before."""
    return np.append(True, values[1:] != values[:-1])


def sort_steps(paths: list[str], columns: Columns, roles: pa.Table, options: WindowOptions) -> tuple[Order, list[str]]:
    """Sort the steps by series, in order of first appearance, and then by time if there is one.

    Args:
        paths: The id of each table.
        columns: The parsed tables.
        roles: The series, group, split and time columns of all steps, as text.
        options: The options of the DataModule.

    Returns:
        The order, and messages for the user about sorting, equal times and gaps.
    """
    names, codes = factorize(roles["series" if "series" in roles.column_names else "group"])
    series = mix(np.repeat(digest_each(paths), columns.counts), digest_each(map(loose_key, names))[codes])
    series_number = pd.factorize(series)[0]
    times = _times(roles, paths, columns, options)
    rows = np.argsort(series_number, kind="stable")
    pauses = np.zeros(len(series), bool)
    messages = []
    if times is not None:
        intervals = np.diff(times[rows])[~changes(series_number[rows])[1:]]
        backward, forward = int(np.sum(intervals < 0)), int(np.sum(intervals > 0))
        if options.time_column is None and np.nanmax(times) < 1e8 and min(backward, forward) > len(intervals) / 5:
            raise DataError(
                f"{options.root}: its time goes back and forth. Set time_column to it, or to [] if it is none."
            )
        # Equal times keep the table's order, reversed if the table has the newest rows first.
        as_written = np.arange(len(times)) * (-1 if backward > forward else 1)
        rows = np.lexsort((as_written, times, series_number))
        times = times[rows]
        within = ~changes(series_number[rows])
        intervals = np.where(within, np.diff(times, prepend=np.nan), np.nan)
        ties = int(np.sum(intervals == 0))
        if ties > MAX_TIES * len(rows):
            _refuse_mixed_series(columns, rows, np.cumsum(intervals != 0), bool(backward and forward), options)
        max_gap = options.max_gap or 1.5 * _usual_intervals(intervals, series_number[rows])
        pauses = (intervals > max_gap) & (options.window is not None)
        if backward:
            messages.append("The rows were not in order of time, and are sorted.")
        if ties:
            messages.append(f"{counted(ties, 'step')} with the time of the step before, kept in the table's order.")
        if count := int(pauses.sum()):
            messages.append(
                f"{counted(count, 'gap')} in time, which no window spans. To bridge short ones, set max_gap."
            )
    begins = changes(series[rows])
    if times is not None:
        begins |= changes(np.isnan(times))
    begins |= changes(factorize(roles["split"])[1][rows])
    names, codes = factorize(roles["group"])
    begins |= changes(digest_each(map(loose_key, names))[codes[rows]])
    return Order(rows, series[rows], times, begins, pauses), messages


def _times(roles: pa.Table, paths: list[str], columns: Columns, options: WindowOptions) -> Array | None:
    """Join the time columns, such as a date and a clock, and parse them into numbers `[T]`. None if there are none."""
    parts = [roles[name] for name in roles.column_names if name.startswith("time:")]
    parts = [part for part in parts if not is_blank(part).all()]
    if not parts:
        return None
    if options.time_column is None and len(parts) > 1 and not _all_match(parts[1], r"\d\d?[:.]\d\d\b.*"):
        parts = parts[:1]  # the second column is not a time of day to go with a date
    written = parts[0]
    if len(parts) > 1:
        date = pc.replace_substring_regex(written, " 00:00:00$", "")  # a spreadsheet adds midnight to each date
        written = pc.binary_join_element_wise(date, *parts[1:], pa.scalar(" ", pa.large_string()))
        written = pc.if_else(np.any(list(map(is_blank, parts)), axis=0), "", written)
    if not options.time_format and _all_match(written, r"\d+:\d\d:\d\d(\.\d+)?"):
        # A time of day with no date. A jump back by more than an hour starts the next day.
        seconds = pd.to_timedelta(cells(written)).total_seconds().to_numpy()
        return np.asarray(seconds + DAY * np.cumsum(np.diff(seconds, prepend=0) < -DAY / 24))
    if (columns.decimal or columns.usual_sign) == "," and _all_match(written, r"-?[\d,]+"):
        written = pc.replace_substring(written, ",", ".")

    def place(row: int) -> str:
        file = int(np.searchsorted(np.cumsum(columns.counts), row))
        return f"{paths[file]}, data row {row - sum(columns.counts[:file])}"

    try:
        return read_times(written, options.time_format, place)
    except DataError as error:
        raise DataError(f"{options.root}: {error} To go by the order of the rows, set time_column to [].") from None


def _all_match(column: Column, regex: str) -> bool:
    """Whether every cell is empty or fully matches the regex."""
    return bool(pc.all(pc.match_substring_regex(column, f"^({regex})?$")).as_py())


def _usual_intervals(intervals: Array, series: Array) -> Array:
    """Return, for each step, the usual interval of its series: the 90th percentile, capped at 3 times the median.

    So a long interval is usual if it is common, as a weekend is among working days.
    """
    by_series = pd.Series(np.where(intervals > 0, intervals, np.nan)).groupby(series)
    median, long = (by_series.quantile(share, interpolation="lower").to_numpy() for share in (0.5, 0.9))
    return np.asarray(np.minimum(long, 3 * median)[series])


def _refuse_mixed_series(columns: Columns, rows: Array, moment: Array, unsorted: bool, options: WindowOptions) -> None:
    """Raise a DataError if many equal times come from undeclared series rather than from a coarse clock.

    The signs are that the times are `unsorted`, or that a column with few values tells the simultaneous steps apart.
    `moment` numbers the distinct times of the sorted `rows`.
    """
    rows, moment = rows[:20_000], moment[:20_000]
    series_columns = []
    for name, blocks in columns.numbers.items():
        column = end_to_end(columns.texts[name] or list(map(pa.array, blocks)))
        if len(column) == sum(columns.counts):
            value = factorize(column.take(rows))[1]
            few = value.max() < 2 * np.bincount(moment).max()
            if few and len(np.unique(value * len(rows) + moment)) > 0.99 * len(rows):
                series_columns.append(name)
    if series_columns or unsorted:
        suggestion = f" to {some(map(repr, series_columns))}" if series_columns else ""
        raise DataError(
            f"{options.root}: many steps have the same time. If they are of several series, set series_column or "
            f"group_column{suggestion}. If a column holds the rest of the time, "
            "set time_column to a list, such as [date, hour]. To go by the order of the rows, set it to []."
        )
