"""The times of the steps: parse them, measure how long a step is, and hold new data to that length."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import Column, cells, is_blank
from feedline.extras.windows.columns import Columns
from feedline.extras.windows.options import WindowOptions

DAY = 86_400
STEP_TOLERANCE = 1.25  # the factor by which new steps may be longer or shorter than the run's
NEAR_ZERO = 10  # steps. A counter begins within so many of 0
_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_DATE = _MONTH + r"(0[1-9]|[12]\d|3[01])"
_HOUR = _DATE + r"([01]\d|2[0-3])"
# Dates with no separators. As numbers they would sort rightly, but jump at the end of each month or year.
_COMPACT_DATES = {
    "%Y%m": _MONTH,
    "%Y%m%d": _DATE,
    "%Y%m%d%H": _HOUR,
    "%Y%m%d%H%M": _HOUR + r"[0-5]\d",
    "%Y%m%d%H%M%S": _HOUR + r"([0-5]\d){2}",
}


def step_times(
    roles: pa.Table, paths: list[str], columns: Columns, options: WindowOptions, compact_dates: bool
) -> Array | None:
    """Join the time columns, such as a date and a clock, and parse them into numbers `[T]`. None if there are none.

    With `compact_dates`, 20240131 is a date and not a number.
    """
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

    time_format = options.time_format
    if compact_dates and not time_format:
        time_format = next((name for name, regex in _COMPACT_DATES.items() if _all_match(written, regex)), None)

    def place(row: int) -> str:
        file, number = columns.place(row - 1)
        return f"{paths[file]}, data row {number}"

    try:
        return read_times(written, time_format, place)
    except DataError as error:
        in_parts = " Parts are joined by spaces, so their format is like '%Y %m %d %H'." * (len(parts) > 1)
        advice = f"{in_parts} To go by the order of the rows, set time_column to []."
        raise DataError(f"{options.root}: {error}{advice}") from None


def _all_match(column: Column, regex: str) -> bool:
    """Whether every cell is empty or fully matches the regex."""
    return bool(pc.all(pc.match_substring_regex(column, f"^({regex})?$")).as_py())


def counts_from_zero(times: Array, intervals: Array, series: Array) -> bool:
    """Whether the time is a counter that starts again in each series, such as a cycle, rather than a calendar."""
    if not np.any(intervals > 0):
        return False
    first_times = pd.Series(times).groupby(series).min()
    return bool(first_times.abs().median() <= NEAR_ZERO * np.median(intervals[intervals > 0]))


def step_range(intervals: Array, series: Array) -> list[float] | None:
    """The shortest and the longest usual step of any series, by the quartiles of its intervals. None with no steps."""
    by_series = pd.Series(intervals[intervals > 0]).groupby(series[intervals > 0])
    if not by_series.ngroups:
        return None
    return [float(by_series.quantile(0.25, "lower").min()), float(by_series.quantile(0.75, "higher").max())]


def refuse_other_steps(intervals: Array | None, series: Array, run_steps: list[float], options: WindowOptions) -> None:
    """Raise a DataError if a series is sampled at another rate than the run's, whose `step_range` is given."""
    shortest, longest = run_steps
    learnt = f"{shortest:.6g}" if shortest == longest else f"{shortest:.6g} to {longest:.6g}"
    learnt = f"The run learnt from steps that are {learnt} apart, in seconds or the time's own numbers"
    if intervals is None:
        if options.time_column == []:
            return
        raise DataError(
            f"{options.root} has no times. {learnt}. Set time_column, to [] if they are in order and as far apart."
        )
    usual = pd.Series(intervals[intervals > 0]).groupby(series[intervals > 0]).quantile(0.5, "lower")
    others = usual[(usual * STEP_TOLERANCE < shortest) | (usual > longest * STEP_TOLERANCE)]
    if len(others):
        raise DataError(
            f"{options.root} has steps that are {others.iloc[0]:.6g} apart. {learnt}, so a window would span another "
            "time. Resample the table, or train on it."
        )
