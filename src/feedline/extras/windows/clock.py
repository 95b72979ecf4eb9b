"""Parse the time columns of the steps."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import Column, as_text, cells, is_blank
from feedline.extras.windows.columns import Table, with_role
from feedline.extras.windows.options import WindowOptions

DAY = 86_400
_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_DATE = _MONTH + r"(0[1-9]|[12]\d|3[01])"
_HOUR = _DATE + r"([01]\d|2[0-3])"
# Dates with no separators. As numbers they would sort rightly, but jump at the end of each month or year.
COMPACT_DATES = {
    "%Y%m": _MONTH,
    "%Y%m%d": _DATE,
    "%Y%m%d%H": _HOUR,
    "%Y%m%d%H%M": _HOUR + r"[0-5]\d",
    "%Y%m%d%H%M%S": _HOUR + r"([0-5]\d){2}",
}


def step_times(table: Table, options: WindowOptions, date_formats: dict[str, str] = COMPACT_DATES) -> Array | None:
    """Join the time columns, such as a date and a clock, and parse them into numbers `[T]`. None if there are none.

    `date_formats` maps each format that is detected in a column of numbers to a regex that recognises it.
    """
    parts = [as_text(part) for part in with_role(table.columns, "time").values() if not is_blank(part).all()]
    if not parts:
        return None
    written = parts[0]
    # Unless the user listed the parts, a second one counts only if it is a time of day.
    is_joined = len(parts) > 1 and (options.time_column is not None or _all_match(parts[1], r"\d\d?[:.]\d\d\b.*"))
    if is_joined:
        date = pc.replace_substring_regex(written, " 00:00:00$", "")  # a spreadsheet adds midnight to each date
        written = pc.binary_join_element_wise(date, *parts[1:], pa.scalar(" ", pa.large_string()))
        written = pc.if_else(np.any(list(map(is_blank, parts)), axis=0), "", written)
    if not options.time_format and _all_match(written, r"\d+:\d\d:\d\d(\.\d+)?"):
        # A time of day with no date. A jump back by more than an hour starts the next day.
        seconds = pd.to_timedelta(cells(written)).total_seconds().to_numpy()
        return np.asarray(seconds + DAY * np.cumsum(np.diff(seconds, prepend=0) < -DAY / 24))
    if (options.decimal or table.decimal) == "," and _all_match(written, r"-?[\d,]+"):
        written = pc.replace_substring(written, ",", ".")

    detected = (name for name, regex in date_formats.items() if _all_match(written, regex))
    try:
        return read_times(written, options.time_format or next(detected, None), lambda row: table.place(row - 1))
    except DataError as error:
        in_parts = " Parts are joined by spaces, so their format is like '%Y %m %d %H'." if is_joined else ""
        raise DataError(
            f"{options.root}: {error}{in_parts} To go by the order of the rows, set time_column to []."
        ) from None


def _all_match(column: Column, regex: str) -> bool:
    """Whether every cell is empty or fully matches the regex."""
    return bool(pc.all(pc.match_substring_regex(column, f"^({regex})?$")).as_py())
