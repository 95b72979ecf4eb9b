"""Ask about a column that is plainly a time or the id of a series, and that no option has given that role."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.samples.columns import end_to_end, factorize
from feedline.engine.split.groups import varies_by_key
from feedline.extras.windows.clock import NEAR_ZERO
from feedline.extras.windows.columns import Columns, is_row_number
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.repeats import MAX_TIES

MAX_COLUMNS = 200  # that are looked at, besides those with a telling name
MAX_STEPS = 20_000  # on which interleaved series are recognised
MAX_FEATURES = 8  # likewise
MIN_STEPS = 4  # in a series, on average
SELDOM = 0.05  # a share of the steps
MAX_VISITS = 3  # runs of steps that one series has in a table, on average
SAME_TIMES = (
    "many steps have the same time. If they are of several series, set series_column or group_column{}. If a column "
    "holds the rest of the time, set time_column to a list, such as [date, hour]. To go by the order of the rows, set "
    "it to []."
)
_TIME_WORDS = "t|ts|at|time|timestamp|date|datetime|year|month|week|day|hour|minute|seconds?|sec|ms|epoch|elapsed|cycle"
_SERIES_WORDS = (
    "id|subject|user|participant|patient|person|series|unit|device|station|room|sensor|machine|engine|site|store|item"
    "|session|trial|recording|pid|uid|subj"
)
_DATE = re.compile(r".*(\d+[-/.]\d\d?[-/.]\d+|\d:\d\d|\d\d?[ -][^\W\d]{3,}\.?[ -]\d\d|[^\W\d]{3,}\.? \d\d?, \d{4}).*")
_PERIOD = re.compile(r"[12]\d{3}[-/ ]?[QWM]?\d\d?|[^\W\d]{3,}[- ][12]\d{3}|\d\d?/[12]\d{3}")
MAX_DATE_LENGTH = 40  # characters. A longer cell is a remark that has a date in it


@dataclass(frozen=True)
class _Unassigned:
    """A column with no role."""

    name: str
    values: Array  # [T] in the tables' order: its numbers or, for text, a code for each value. NaN where it is blank
    is_text: bool = False
    has_dates: bool = False


def _words(name: str) -> str:
    """In lower case and parted by spaces: `createdAt` and `created_at` are both `created at`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def names_a_time(name: str) -> bool:
    return bool(re.search(rf"\b({_TIME_WORDS})\b", _words(name)))


def names_a_series(name: str) -> bool:
    return bool(re.fullmatch(rf"(.* )?({_SERIES_WORDS})( ?(id|no|nr|name|number))?", _words(name)))


def _unassigned(columns: Columns) -> Iterator[_Unassigned]:
    total = sum(columns.counts)
    for at, name in enumerate([*columns.numbers, *columns.unread]):
        if at >= MAX_COLUMNS and not (names_a_time(name) or names_a_series(name)):
            continue
        blocks = columns.unread.get(name) or columns.texts.get(name, [])
        if sum(map(len, blocks)) == total:
            texts, codes = factorize(end_to_end([block.cast(pa.large_string()) for block in blocks]))
            filled = [text.strip() for text in texts[:: len(texts) // 100 + 1] if text.strip()]
            if 2 * pd.to_numeric(pd.Series(filled), errors="coerce").count() > len(filled):
                yield _Unassigned(name, pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(float)[codes])
            else:
                short = [text for text in filled if len(text) <= MAX_DATE_LENGTH]
                dates = sum(bool(_DATE.fullmatch(text) or _PERIOD.fullmatch(text)) for text in short)
                if names_a_time(name):  # then any digits will do, but not the names of days
                    dates = sum(bool(re.search(r"\d", text)) for text in short)
                blank = (codes == 0) & (texts[0] == "")
                yield _Unassigned(name, np.where(blank, np.nan, codes), True, dates > 0.8 * len(filled))
        elif sum(map(len, columns.numbers.get(name, []))) == total:
            yield _Unassigned(name, np.concatenate(columns.numbers[name]))


def ask_for_time(columns: Columns, rows: Array, series: Array, options: WindowOptions) -> None:
    """For tables with no time column: raise a DataError if one has dates, or numbers that tick like a clock.

    `series` `[T]` numbers the series of each row of the tables, and `rows` sorts the rows by it.
    """
    names = [column.name for column in _unassigned(columns) if _is_a_time(column, rows, series)]
    if names:
        raise DataError(
            f"{options.root} has what looks like a time in {some(map(repr, names))}. Set time_column to that column, "
            "or to a list if the time is in parts, so that the steps are sorted and split by it. To go by the order "
            "of the rows, set time_column to []."
        )


def _is_a_time(column: _Unassigned, rows: Array, series: Array) -> bool:
    values = column.values[rows]
    within = np.diff(series[rows]) == 0
    deltas = np.diff(values)[within]
    moves = deltas[np.abs(deltas) > 0]
    if len(moves) < 2 or np.isnan(values).mean() > 0.5:
        return False
    if column.is_text:
        return column.has_dates
    named = names_a_time(column.name)
    if not named and (names_a_series(column.name) or len(moves) < SELDOM * len(deltas)):
        return False  # it seldom changes, as the id of a series does
    # A plain count of the rows says nothing that their order does not.
    counts_steps = np.all(deltas == 1) and np.all(np.abs(values[np.append(True, ~within)]) <= NEAR_ZERO)
    numbers_rows = is_row_number(column.values) and np.all(np.diff(column.values) >= 0)
    if counts_steps or (numbers_rows and not named):
        return False
    distinct = np.unique(values[~np.isnan(values)])
    on_a_grid = len(distinct) >= 10 and _evenness(np.diff(distinct), 0.5) >= 0.8
    one_way = max(np.mean(moves > 0), np.mean(moves < 0))
    if named and (one_way >= 0.9 or (on_a_grid and " " not in _words(column.name))):
        return True
    # Even if the rows are shuffled, a clock has a value for each row or is as large as a date in digits.
    shuffled_clock = (len(values) >= 100 and len(distinct) >= 0.95 * len(values)) or distinct[0] >= 1e7
    return bool(on_a_grid and (one_way >= 0.99 or shuffled_clock))


def _evenness(intervals: Array, tolerance: float) -> float:
    """The share of the intervals that are within this share of their median."""
    if not len(intervals):
        return 0.0
    median = np.median(intervals)
    return float(np.mean(np.abs(intervals - median) <= tolerance * median))


def ask_for_series(
    columns: Columns, rows: Array, series: Array, times: Array | None, is_declared: bool, options: WindowOptions
) -> None:
    """Raise a DataError if a column tells apart series that would be mixed, or put on two sides of the split.

    Args:
        columns: The parsed tables.
        rows: `[T]` their rows, sorted by series and time.
        series: `[T]` in the tables' order, the number of each row's series as it is known so far.
        times: `[T]` likewise, if there are times.
        is_declared: Series or groups are declared, so only a column that disorders them is asked about.
        options: The options of the DataModule.
    """
    steps = _SortedSteps(columns, rows, series[rows], None if times is None else times[rows])
    simultaneous, others = [], []
    for column in _unassigned(columns):
        head = column.values[:MAX_STEPS]
        if column.has_dates or (np.any(head % 1 > 0) and not names_a_series(column.name)):
            continue
        written = pd.factorize(column.values)[0]
        codes = written[rows]
        count = codes.max() + 1
        if not 2 <= count <= len(codes) / MIN_STEPS or np.mean(codes < 0) > 0.5:
            continue
        named = names_a_series(column.name) and not is_declared
        if not steps.changes_within_series(codes).any():
            if named and count <= series.max():  # several files have one value
                others.append(column.name)
        elif steps.are_simultaneous(codes):
            simultaneous.append(column.name)
        elif (
            named
            or steps.are_stacked(codes, written)
            or steps.are_interleaved(codes, column)
            or (not is_declared and steps.follow_each_other(codes, column))
        ):
            others.append(column.name)
    if simultaneous:
        raise DataError(f"{options.root}: {SAME_TIMES.format(f' to {some(map(repr, simultaneous))}')}")
    if others:
        raise DataError(
            f"{options.root} has what looks like the id of a series in {some(map(repr, others))}. Set series_column "
            "or group_column to it, so that no window mixes two. With group_column, each stays in one split. "
            "series_column may be a list: set it to [] if no column tells series apart."
        )


@dataclass(frozen=True)
class _SortedSteps:
    """The signs that `codes` `[T]`, a column's values in the order of these steps, are those of several series."""

    columns: Columns
    rows: Array
    series: Array
    times: Array | None

    def changes_within_series(self, codes: Array) -> Array:
        """Mask `[T-1]` the steps after which the code changes."""
        return np.asarray((np.diff(codes) != 0) & (np.diff(self.series) == 0))

    def are_simultaneous(self, codes: Array) -> bool:
        """Many times repeat, and each time has the codes equally often. Under a coarse clock that would vary."""
        if self.times is None:
            return False
        ties = np.diff(self.times[:MAX_STEPS]) == 0
        if np.mean(ties & self.changes_within_series(codes)[: len(ties)]) <= MAX_TIES:
            return False
        moments = np.cumsum(np.append(0, ~ties))
        codes = codes[: len(moments)]
        counts = np.unique(moments * (codes.max() + 2) + codes, return_counts=True)[1]
        few = len(np.unique(codes)) <= 2 * np.bincount(moments).max()
        return few and _evenness(counts, 0) >= 0.9

    def are_stacked(self, codes: Array, written: Array) -> bool:
        """The table has a block for each code, and sorting by time would shuffle the blocks together."""
        return bool(self.changes_within_series(codes).sum() > 4 * (np.count_nonzero(np.diff(written)) + 1))

    def are_interleaved(self, codes: Array, column: _Unassigned) -> bool:
        """The codes take turns, and each one's steps are evenly spaced or smooth where the whole is not."""
        turns = self.changes_within_series(codes)[: MAX_STEPS - 1]
        if turns.mean() < 0.3 or self._is_calendar_part(codes):
            return False
        keys = (self.series * (codes.max() + 2) + codes)[:MAX_STEPS]
        by_code = np.argsort(keys, kind="stable")
        same = np.diff(keys[by_code]) == 0
        times = np.arange(len(keys)) if self.times is None else np.nan_to_num(self.times[:MAX_STEPS])
        is_even = _evenness(np.diff(times[by_code])[same], 0.02) >= 0.9
        if is_even and (column.is_text or _evenness(np.diff(times), 0.02) < 0.9):
            return True
        shuffled = np.lexsort((np.random.default_rng(0).random(len(keys)), keys))
        smoother = []
        for values in self._features(column, MAX_STEPS):
            apart, at_random = (np.abs(np.diff(values[order]))[same].sum() for order in (by_code, shuffled))
            smoother.append(apart < 0.6 * min(at_random, np.abs(np.diff(values)).mean() * same.sum()))
        return 2 * sum(smoother) >= len(smoother) > 0

    def follow_each_other(self, codes: Array, column: _Unassigned) -> bool:
        """Each code has one run of steps, or a few at whose borders the features jump.

        Numbers with no such jumps need a break in time, or they may be a setting or a year.
        """
        borders = self.changes_within_series(codes)
        count, is_text = codes.max() + 1, column.is_text
        runs = borders.sum() + self.series[-1] + 1
        if count >= 4 and runs <= MAX_VISITS * count:
            moves = (np.abs(np.diff(values)) for values in self._features(column, len(codes)))
            jumps = [np.median(one[borders]) > 3 * one[~borders].mean() for one in moves]
            if 2 * sum(jumps) >= len(jumps) > 0:
                return True
        if runs > count or not (is_text or runs >= 3):
            return False
        if self.times is None:
            return True
        intervals = np.diff(self.times)
        after_a_gap = np.mean(intervals[borders] > 1.5 * np.nanmedian(intervals)) > 0.5
        return bool(after_a_gap or (is_text and not self._is_calendar_part(codes)))

    def _features(self, besides: _Unassigned, steps: int) -> Iterator[Array]:
        """The first so many steps of a few other numeric columns."""
        names = (name for name in self.columns.numbers if name != besides.name and not self.columns.why_unusable(name))
        for name in islice(names, MAX_FEATURES):
            yield np.nan_to_num(np.concatenate(self.columns.numbers[name])[self.rows[:steps]])

    def _is_calendar_part(self, codes: Array) -> bool:
        """Whether the code follows from the hour, the weekday or the month."""
        if self.times is None or not 1e8 < np.nanmax(np.abs(self.times)) < 9e9:
            return False
        stride = len(codes) // MAX_STEPS + 1
        dates = pd.to_datetime(np.nan_to_num(self.times[::stride]), unit="s")
        parts = dates.hour, dates.day_of_week, dates.month
        return any(varies_by_key(codes[::stride], part.to_numpy()).mean() < 0.1 for part in parts)
