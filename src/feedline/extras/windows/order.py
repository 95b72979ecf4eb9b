"""Sort the steps by series and time, and find the boundaries that no window may span."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import Column, factorize, loose_key
from feedline.extras.windows.columns import Table, with_role
from feedline.extras.windows.options import WindowOptions

NEAR_ZERO = 10  # a counter starts within so many steps of 0


@dataclass(frozen=True)
class Order:
    """The series and times of all T steps. Each series is contiguous, and runs forward in time."""

    files: Array  # [T] the step's row in the table of files
    rows: Array  # [T] its data row in that file, from 0
    series: Array  # [T] a digest of its file and series name
    names: Array  # [T] a digest of its series name alone
    times: Array | None  # [T] NaN for a step with no time
    new_part: Array  # [T] whether its group or given split differs from that of the step before
    file_ranks: Array  # each file's position in natural order, where part2 comes before part10
    max_gap: float | None  # None to take it from each series' intervals

    @classmethod
    def of(cls, table: Table, options: WindowOptions) -> "Order":
        """Describe a table that `sort_steps` has sorted."""
        times = table["time"] if "time" in table.columns.column_names else None
        new_part = changes(factorize(table.columns["split"])[1]) | changes(_name_digests(table.columns["group"]))
        keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.casefold()) for path in table.paths]
        ranks = np.argsort(np.argsort(keys, kind="stable"))
        max_gap = options.max_gap if options.window else np.inf
        return cls(table["file"], table["row"], table["series"], table["name"], times, new_part, ranks, max_gap)

    @cached_property
    def starts(self) -> Array:
        """The index of each series' first step."""
        return np.flatnonzero(changes(self.series))

    @cached_property
    def series_numbers(self) -> Array:
        """Each step's series, numbered from 0, `[T]`."""
        return np.cumsum(changes(self.series), dtype=np.int32) - 1

    @property
    def has_names(self) -> bool:
        """Whether a column tells series apart."""
        return bool(np.any(self.names != self.names[0]))

    @property
    def positions(self) -> Array:
        """Each step's position in its series, from 0, `[T]`."""
        return np.asarray(np.arange(len(self.rows)) - self.starts[self.series_numbers])

    @property
    def clock(self) -> Array:
        """The times `[T]` or, for want of them, the positions."""
        return self.positions if self.times is None else self.times

    @cached_property
    def timeless(self) -> Array:
        """Mask the steps `[T]` whose time is blank."""
        return np.asarray(np.isnan(self.clock))

    @cached_property
    def intervals(self) -> Array:
        """The time `[T]` since the step before. NaN at the start of a series, or if there are no times."""
        return np.where(changes(self.series) | (self.times is None), np.nan, np.diff(self.clock, prepend=np.nan))

    @cached_property
    def median_interval(self) -> float:
        """Over all series. NaN if time never moves."""
        return float(pd.Series(self.intervals[self.intervals > 0]).median())

    def interval_quantiles(self, share: float, rounding: Any = "lower", among: Array | bool = True) -> Array:
        """For each series, a quantile of its positive intervals at the steps of the mask `among`, or NaN."""
        intervals = pd.Series(self.intervals).where((self.intervals > 0) & among)
        return intervals.groupby(self.series_numbers).quantile(share, rounding).to_numpy()

    @cached_property
    def begins(self) -> Array:
        """Mask the steps `[T]` that start a series, or a part of one with another group, given split or no time."""
        return np.asarray(changes(self.series) | changes(self.timeless) | self.new_part)

    @cached_property
    def after_gap(self) -> Array:
        """Mask the steps `[T]` that follow a gap in time.

        By default a gap is over 1.5 times the series' 90th-percentile interval, or 4.5 times its median. So a long
        interval is no gap if it is common, as a weekend is among working days.
        """
        usual = np.minimum(self.interval_quantiles(0.9), 3 * self.interval_quantiles(0.5))
        return np.asarray(self.intervals > (self.max_gap or 1.5 * usual[self.series_numbers]))

    @cached_property
    def is_calendar(self) -> bool:
        """Whether there are times, and they are no counter that starts again in each series, such as a cycle."""
        first_time = pd.Series(self.clock[self.starts]).abs().median()
        return self.times is not None and not first_time <= NEAR_ZERO * self.median_interval


def changes(values: Array) -> Array:
    """Mask the first element, and each one that differs from the one before."""
    return np.append(True, values[1:] != values[:-1])


def sort_steps(table: Table, times: Array | None, options: WindowOptions) -> Table:
    """Sort the steps by series, in order of first appearance, and then by their `times` `[T]`.

    The result has the columns `series`, `name` and `time` that `Order` takes, and no longer the times' text.
    """
    columns = table.columns
    names = reduce(mix, map(_name_digests, with_role(columns, "series").values() or [columns["group"]]))
    series = mix(digest_each(table.paths)[table["file"]], names)
    columns = columns.drop_columns([f"time:{name}" for name in with_role(columns, "time")])
    columns = columns.append_column("series", [series]).append_column("name", [names])
    keys = [pd.factorize(series)[0]]
    if times is not None:
        columns = columns.append_column("time", [times])
        intervals = pd.Series(times).groupby(series).diff()
        backward, forward = np.sum(intervals < 0), np.sum(intervals > 0)
        if options.time_column is None and np.nanmax(times) < 1e8 and min(backward, forward) > intervals.count() / 5:
            raise DataError(
                f"{options.root}: its time goes back and forth. Set time_column to it, or to [] if it is none."
            )
        # Equal times keep the table's order, reversed if the table has the newest rows first.
        keys = [np.arange(len(times)) * (-1 if backward > forward else 1), times, *keys]
    return replace(table, columns=columns.take(np.lexsort(keys)))


def _name_digests(column: Column) -> Array:
    names, codes = factorize(column)
    return np.asarray(digest_each(map(loose_key, names))[codes])
