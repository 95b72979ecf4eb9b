"""Ask about a column that is plainly a time or the id of a series, and that no option has given that role.

Each test here only decides whether to stop and name the option that settles it.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError, some
from feedline.engine.samples.columns import factorize
from feedline.engine.split.groups import varies_by_key
from feedline.extras.windows.columns import Table, with_role
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import NEAR_ZERO, Order, changes
from feedline.extras.windows.timing import MAX_TIES, SAME_TIMES

MAX_COLUMNS = 200  # that are tested, besides those with a telling name
MAX_STEPS = 20_000  # on which interleaved series are recognised
MAX_FEATURES = 8  # whose smoothness is measured
MIN_STEPS = 4  # in a series, on average
MAX_VISITS = 3  # runs of steps that one series has in a table, on average
_TIME_WORDS = "t|ts|at|time|timestamp|date|datetime|year|month|week|day|hour|minute|seconds?|sec|ms|epoch|elapsed|cycle"
_SERIES_WORDS = (
    "id|subject|user|participant|patient|person|series|unit|device|station|room|sensor|machine|engine|site|store|item"
    "|session|trial|recording|pid|uid|subj"
)
_DATE = r"\d+[-/.]\d\d?[-/.]\d+|\d:\d\d|\d\d?[ -][^\W\d]{3,}\.?[ -]\d\d|[^\W\d]{3,}\.? \d\d?, \d{4}"
_PERIOD = r"^([12]\d{3}[-/ ]?[QWM]?\d\d?|[^\W\d]{3,}[- ][12]\d{3}|\d\d?/[12]\d{3})$"
MAX_DATE_LENGTH = 40  # characters. A longer cell is a remark that has a date in it


def _words(name: str) -> str:
    """Split a name into lower-case words: `createdAt` and `created_at` are both `created at`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def names_a_time(name: str) -> bool:
    return bool(re.search(rf"\b({_TIME_WORDS})\b", _words(name)))


def names_a_series(name: str) -> bool:
    return bool(re.fullmatch(rf"(.* )?({_SERIES_WORDS})( ?(id|no|nr|name|number))?", _words(name)))


def ask_about_columns(table: Table, order: Order, options: WindowOptions) -> None:
    """Raise a DataError if a column of the sorted table is an undeclared time, or tells series apart."""
    times, simultaneous, ids = [], [], []
    is_declared = options.series_column is not None or order.has_names
    for at, name in enumerate(with_role(table.columns, "number")):
        if at >= MAX_COLUMNS and not (names_a_time(name) or names_a_series(name)):
            continue
        column = _Candidate(name, table, order)
        if order.times is None and options.time_column is None and column.is_time():
            times.append(repr(name))
        elif options.series_column != [] and column.may_be_id():
            if column.has_simultaneous_values():
                simultaneous.append(repr(name))
            elif column.mixes_series() or (not is_declared and column.groups_steps()):
                ids.append(repr(name))
    if times:
        raise DataError(
            f"{options.root} has what looks like a time in {some(times)}. Set time_column to that column, or to a list "
            "if the time is in parts, so that the steps are sorted and split by it. To go by the order of the rows, "
            "set time_column to []."
        )
    if simultaneous:
        raise DataError(f"{options.root}: {SAME_TIMES.format(f' to {some(simultaneous)}')}")
    if ids:
        raise DataError(
            f"{options.root} has what looks like the id of a series in {some(ids)}. Set series_column or group_column "
            "to it, so that no window mixes two. With group_column, each stays in one split. series_column may be a "
            "list: set it to [] if no column tells series apart."
        )


@dataclass
class _Candidate:
    """A column with no role, and the tests for a time or an id. `values` `[T]` has its numbers, or codes for text."""

    name: str
    table: Table
    order: Order

    def __post_init__(self) -> None:
        numbers = self.table.columns[f"number:{self.name}"]
        self.is_text = 2 * numbers.null_count > len(numbers)
        self.has_dates = False
        self.values = np.asarray(numbers)
        if self.is_text:
            texts, self.values = factorize(self.table.columns[f"text:{self.name}"])
            pattern = r"\d" if names_a_time(self.name) else f"{_DATE}|{_PERIOD}"
            cells = filter(None, (text.strip() for text in texts[:: len(texts) // 100 + 1]))
            dates = [len(cell) <= MAX_DATE_LENGTH and bool(re.search(pattern, cell)) for cell in cells]
            self.has_dates = sum(dates) > 0.8 * len(dates)
        self.within = ~changes(self.order.series)[1:]  # [T-1] whether a step and the next are of one series

    def is_time(self) -> bool:
        """Whether it has dates, or numbers that tick like a clock and say more than the order of the rows does."""
        values = self.values
        deltas = np.diff(values)[self.within]
        moves = deltas[np.abs(deltas) > 0]
        if len(moves) < 2 or np.isnan(values).mean() > 0.5:
            return False
        if self.is_text:
            return self.has_dates
        if np.all(deltas == 1) and np.all(np.abs(values[self.order.starts]) <= NEAR_ZERO):
            return False
        distinct = np.unique(values[~np.isnan(values)])
        on_a_grid = len(distinct) >= 10 and _is_even(np.diff(distinct), 0.5, 0.8)
        one_way = max(np.mean(moves > 0), np.mean(moves < 0))
        if names_a_time(self.name):
            if one_way >= 0.9 or (on_a_grid and " " not in _words(self.name)):
                return True
        elif (
            names_a_series(self.name)
            or len(moves) < 0.05 * len(deltas)
            or (self.name in self.table.row_numbers and moves.min() > 0)
        ):  # an id seldom changes
            return False
        # Even if the rows are shuffled, a clock has a value for each row or is as large as a date in digits.
        shuffled_clock = (len(values) >= 100 and len(distinct) >= 0.95 * len(values)) or distinct[0] >= 1e7
        return bool(on_a_grid and (one_way >= 0.99 or shuffled_clock))

    @cached_property
    def codes(self) -> Array:
        """Each step's value numbered from 0, or -1 for none, `[T]`."""
        return pd.factorize(self.values)[0]

    @cached_property
    def borders(self) -> Array:
        """Mask `[T-1]` the steps after which the value changes within a series."""
        return np.asarray((np.diff(self.codes) != 0) & self.within)

    def may_be_id(self) -> bool:
        """Whether it has names or whole numbers, each on several steps."""
        if self.has_dates or (np.any(self.values % 1 > 0) and not names_a_series(self.name)):
            return False
        return bool(2 <= self.codes.max() + 1 <= len(self.codes) / MIN_STEPS and np.mean(self.codes < 0) <= 0.5)

    def has_simultaneous_values(self) -> bool:
        """Whether many times repeat, each with every value equally often. Under a coarse clock that would vary."""
        if np.mean((self.order.intervals[1:] == 0) & self.borders) <= MAX_TIES:
            return False
        steps = pd.DataFrame({"moment": np.cumsum(self.order.intervals != 0), "code": self.codes})[:MAX_STEPS]
        is_few = steps.code.nunique() <= 2 * steps.moment.value_counts().max()
        return is_few and _is_even(steps.value_counts().to_numpy(), 0)

    def mixes_series(self) -> bool:
        """Whether the values take turns in the sorted steps, as several series would.

        They do if the table has a block for each, or if each one's steps are evenly spaced or smooth by themselves.
        """
        if not self.borders.any():
            return False
        as_written = self.codes[np.lexsort((self.order.rows, self.order.files))]
        if self.borders.sum() > 4 * changes(as_written).sum():
            return True
        if self.borders[:MAX_STEPS].mean() < 0.3 or self._is_calendar_part():
            return False
        keys = mix(self.order.series, self.codes)[:MAX_STEPS]
        by_value = np.argsort(keys, kind="stable")
        shuffled = np.lexsort((np.random.default_rng(0).random(len(keys)), keys))
        same = ~changes(keys[by_value])[1:]
        times = np.nan_to_num(self.order.clock[:MAX_STEPS])
        if _is_even(np.diff(times[by_value])[same]) and (self.is_text or not _is_even(np.diff(times))):
            return True
        features = self._features(MAX_STEPS)
        apart, at_random = (np.abs(np.diff(features[:, steps]))[:, same].sum(axis=1) for steps in (by_value, shuffled))
        together = np.abs(np.diff(features)).mean(axis=1) * same.sum()
        return _most(apart < 0.6 * np.minimum(at_random, together))

    def groups_steps(self) -> bool:
        """Whether it has the name of an id, or each value has one run of steps, or a few between which features jump.

        Numbers with no such jumps need a break in time, or they may be a setting or a year.
        """
        count = self.codes.max() + 1
        runs = self.borders.sum() + len(self.order.starts)
        if names_a_series(self.name):
            return bool(runs > count or self.borders.any())
        if not self.borders.any():
            return False
        if count >= 4 and runs <= MAX_VISITS * count:
            moves = np.abs(np.diff(self._features(None)))
            if _most(np.median(moves[:, self.borders], axis=1) > 3 * moves[:, ~self.borders].mean(axis=1)):
                return True
        if runs > count or not (self.is_text or runs >= 3):
            return False
        after_a_gap = _most(self.order.intervals[1:][self.borders] > 1.5 * self.order.median_interval)
        return self.order.times is None or after_a_gap or (self.is_text and not self._is_calendar_part())

    def _features(self, steps: int | None) -> Array:
        """The first `steps` values of a few other numeric columns, `[C,steps]`."""
        columns = with_role(self.table.columns, "number")
        names = [name for name in columns if name != self.name and columns[name].null_count < len(self.values) / 10]
        features = [np.asarray(columns[name][:steps]) for name in names[:MAX_FEATURES]]
        return np.nan_to_num(np.reshape(features, (-1, len(self.values[:steps]))))

    def _is_calendar_part(self) -> bool:
        """Whether the value follows from the hour, the weekday or the month."""
        times = np.nan_to_num(self.order.clock)
        if not 1e8 < np.abs(times).max() < 9e9:
            return False
        stride = len(times) // MAX_STEPS + 1
        dates = pd.to_datetime(times[::stride], unit="s")
        parts = dates.hour, dates.day_of_week, dates.month
        return any(varies_by_key(self.codes[::stride], part.to_numpy()).mean() < 0.1 for part in parts)


def _is_even(values: Array, tolerance: float = 0.02, share: float = 0.9) -> bool:
    """Whether at least `share` of the values are within a relative `tolerance` of their median."""
    return len(values) > 0 and bool(np.isclose(values, np.median(values), tolerance, 0).mean() >= share)


def _most(mask: Array) -> bool:
    return bool(2 * mask.sum() >= len(mask) > 0)
