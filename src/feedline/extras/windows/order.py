"""Put the steps in order, series by series, and find where a window must stop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.errors import DataError, counted, some
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import Column, cells, end_to_end, factorize, is_blank, loosely
from feedline.extras.windows.columns import Columns
from feedline.extras.windows.options import WindowOptions

DAY = 86_400
MOST_TIES = 0.1  # of the steps may have the time of the one before, unless it is plain that the clock is coarse


@dataclass(frozen=True)
class Order:
    """Each array has a value for every step. A series is in one piece, and runs forward."""

    rows: Array  # among those of all tables
    series: Array  # a digest of its file and name
    times: Array | None  # NaN for a step that has none
    begins: Array  # a series or a part of it that has another group or given split
    pauses: Array  # it comes after a gap

    @cached_property
    def starts(self) -> Array:
        """Of each series."""
        return np.flatnonzero(changes(self.series))

    @cached_property
    def timeless(self) -> Array:
        return np.zeros(len(self.rows), bool) if self.times is None else np.isnan(self.times)

    def spread(self, values: Array) -> Array:
        """From a value for each series to one for each step."""
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def places(self) -> Array:
        """Of each step in its series, from 0."""
        return np.arange(len(self.rows)) - self.spread(self.starts)


def changes(values: Array) -> Array:
    return np.append(True, values[1:] != values[:-1])


def put_in_order(
    paths: list[str], columns: Columns, roles: pa.Table, options: WindowOptions
) -> tuple[Order, list[str]]:
    """Also returns what a person should know of it."""
    names, name = factorize(roles["series" if "series" in roles.column_names else "group"])
    series = mix(np.repeat(digest_each(paths), columns.counts), digest_each(map(loosely, names))[name])
    number, times = pd.factorize(series)[0], _times(roles, paths, columns, options)
    rows, said, pauses = np.argsort(number, kind="stable"), [], np.zeros(len(series), bool)
    if times is not None:
        leaps = np.diff(times[rows])[~changes(number[rows])[1:]]
        back, forth = int(np.sum(leaps < 0)), int(np.sum(leaps > 0))
        if options.time_column is None and np.nanmax(times) < 1e8 and min(back, forth) > len(leaps) / 5:
            raise DataError(
                f"{options.root}: its time goes back and forth. Set time_column to it, or to [] if it is none."
            )
        as_written = np.arange(len(times)) * (-1 if back > forth else 1)  # the newest may come first
        rows = np.lexsort((as_written, times, number))
        times, within = times[rows], ~changes(number[rows])
        leaps = np.where(within, np.diff(times, prepend=np.nan), np.nan)
        if (ties := int(np.sum(leaps == 0))) > MOST_TIES * len(rows):
            _refuse_mixed_series(columns, rows, np.cumsum(leaps != 0), bool(back and forth), options)
        longest = options.max_gap or 1.5 * _usual_leaps(leaps, number[rows])
        pauses = (leaps > longest) & (options.window is not None)
        said += ["The rows were not in order of time, and are sorted."] * bool(back)
        said += [f"{counted(ties, 'step')} with the time of the step before, kept in the table's order."] * bool(ties)
        if count := int(pauses.sum()):
            said.append(f"{counted(count, 'gap')} in time, which no window spans. To bridge short ones, set max_gap.")
    begins = changes(series[rows]) | (changes(np.isnan(times)) if times is not None else False)
    begins |= changes(factorize(roles["split"])[1][rows])
    names, name = factorize(roles["group"])
    begins |= changes(digest_each(map(loosely, names))[name[rows]])
    return Order(rows, series[rows], times, begins, pauses), said


def _times(roles: pa.Table, paths: list[str], columns: Columns, options: WindowOptions) -> Array | None:
    parts = [roles[name] for name in roles.column_names if name.startswith("time:")]
    parts = [part for part in parts if not is_blank(part).all()]
    if not parts:
        return None
    if options.time_column is None and len(parts) > 1 and not _all(parts[1], r"\d\d?[:.]\d\d\b.*"):
        parts = parts[:1]  # the other is no clock to go with a date
    written = parts[0]
    if len(parts) > 1:
        date = pc.replace_substring_regex(written, " 00:00:00$", "")  # a workbook gives each the clock of midnight
        written = pc.binary_join_element_wise(date, *parts[1:], pa.scalar(" ", pa.large_string()))
        written = pc.if_else(np.any(list(map(is_blank, parts)), axis=0), "", written)
    if not options.time_format and _all(
        written, r"\d+:\d\d:\d\d(\.\d+)?"
    ):  # a clock alone, which starts again each day
        seconds = pd.to_timedelta(cells(written)).total_seconds().to_numpy()
        return np.asarray(seconds + DAY * np.cumsum(np.diff(seconds, prepend=0) < -DAY / 24))
    if columns.sign == "," and _all(written, r"-?[\d,]+"):
        written = pc.replace_substring(written, ",", ".")

    def place(row: int) -> str:
        file = int(np.searchsorted(np.cumsum(columns.counts), row))
        return f"{paths[file]}, data row {row - sum(columns.counts[:file])}"

    try:
        return read_times(written, options.time_format, place)
    except DataError as error:
        raise DataError(f"{options.root}: {error} To go by the order of the rows, set time_column to [].") from None


def _all(column: Column, shape: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, f"^({shape})?$")).as_py())


def _usual_leaps(leaps: Array, series: Array) -> Array:
    """For each step, that of its series. A long one is usual if it is common, as a weekend is among working days."""
    each = pd.Series(np.where(leaps > 0, leaps, np.nan)).groupby(series)
    middle, long = (each.quantile(share, interpolation="lower").to_numpy() for share in (0.5, 0.9))
    return np.asarray(np.minimum(long, 3 * middle)[series])


def _refuse_mixed_series(columns: Columns, rows: Array, moment: Array, unsorted: bool, options: WindowOptions) -> None:
    """Many equal times come from a coarse clock, or from several series that nobody has told apart."""
    rows, moment, apart = rows[:20_000], moment[:20_000], []
    for name, blocks in columns.numbers.items():
        column = end_to_end(columns.texts[name] or list(map(pa.array, blocks)))
        if len(column) == sum(columns.counts):
            value = factorize(column.take(rows))[1]
            few = value.max() < 2 * np.bincount(moment).max()
            apart += [name] * bool(few and len(np.unique(value * len(rows) + moment)) > 0.99 * len(rows))
    if apart or unsorted:
        raise DataError(
            f"{options.root}: many steps have the same time. If they are of several series, set series_column or "
            f"group_column{f' to {some(map(repr, apart))}' * bool(apart)}. If a column holds the rest of the time, "
            "set time_column to a list, such as [date, hour]. To go by the order of the rows, set it to []."
        )
