"""Parse a column of times in the formats that people write, and raise where the format is ambiguous."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import NUMBER, Column, as_text, cells, factorize, is_blank

_YEAR_LAST = re.compile(r"(\w+,? )?(\d{1,2})[./_ -] ?(\d{1,2})[./_ -] ?(\d{4}|\d{2})(?!\d)(.*)")
_YEAR_FIRST = re.compile(r"(\d{4})[._年] ?(\d{1,2})[._月] ?(\d{1,2})日?(.*)")
_HAS_YEAR = re.compile(r"\d{4}|\d{1,2}[ -][^\W\d]{3,}\.?[ -]\d{2}|[^\W\d]{3,}\.? \d{1,2},? \d{2}")
_ZONE = re.compile(r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) \(?(?![AP]M\b)([A-Z]{3,5})\b\)?(?! ?[+-]\d)")
# Hours ahead of UTC, for the zones whose abbreviation changes in summer.
_ZONE_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "BST": 1,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "MEZ": 1,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
}
_ADVICE = "Set time_format, such as '%d/%m/%Y' or '%m/%d/%Y', or write the dates as 2024-01-31."

_YEAR, _SHORT_YEAR = r"(?P<Y>(19|20)\d\d)", r"(?P<y>\d\d)"
_MONTH, _DAY = r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>0[1-9]|[12]\d|3[01])"
_ANY_MONTH, _ANY_DAY = _MONTH.replace("0[1-9]", "0?[1-9]"), _DAY.replace("0[1-9]", "0?[1-9]")
# Date formats whose values also parse as numbers, each with a regex that recognises it.
_NUMERIC_DATE_FORMATS = {
    "%d%m%Y": _ANY_DAY + _MONTH + _YEAR,
    "%m%d%Y": _ANY_MONTH + _DAY + _YEAR,
    "%d%m%y": _ANY_DAY + _MONTH + _SHORT_YEAR,
    "%m%d%y": _ANY_MONTH + _DAY + _SHORT_YEAR,
    "%d%m%Y%H%M": _ANY_DAY + _MONTH + _YEAR + r"[0-2]\d[0-5]\d",
    "%d%m%Y%H%M%S": _ANY_DAY + _MONTH + _YEAR + r"[0-2]\d([0-5]\d){2}",
    "%m%Y": _ANY_MONTH + _YEAR,
    "%m%y": _MONTH + _SHORT_YEAR,
    "%Y%m": _YEAR + _ANY_MONTH,
    "%m.%Y": _ANY_MONTH + r"\.(?P<Y>19\d\d?|20\d\d?)",
    "%m.%y": _ANY_MONTH + r"\." + _SHORT_YEAR,
    "%Y.%m": _YEAR + r"\." + _ANY_MONTH,
    "%y.%m": _SHORT_YEAR + r"\." + _ANY_MONTH,
    "%d.%m": _ANY_DAY + r"\." + _MONTH,
}


def read_times(
    column: Column, time_format: str | None = None, place: Callable[[int], str] = "Data row {}".format
) -> Array:
    """Parse a column of numbers or dates.

    Args:
        column: The cells, of any type.
        time_format: A `strptime` format, `number`, or None to detect it.
        place: Names a row in an error message, given its number from 1.

    Returns:
        Floats `[N]`: numbers as they are, dates as seconds since 1970, and NaN for an empty cell.
    """
    if time_format in (None, "number"):
        parsed = _parse_with_arrow(column, time_format)
        if parsed is not None:
            return parsed
    values, codes = factorize(column)  # so that each distinct value is parsed once
    empty = [np.nan] if values[:1] == [""] else []
    values = values[len(empty) :]
    non_numbers = [value for value in values if not NUMBER.fullmatch(value)]

    def about(value: str) -> str:
        row = int(np.argmax(codes == len(empty) + values.index(value)))
        return f"{place(row + 1)}: the time {value!r}"

    if time_format == "number" and non_numbers:
        raise DataError(f"The time {non_numbers[0]!r} is not a number. Leave time_format out.")
    if time_format in (None, "number") and not non_numbers:
        if time_format is None:
            _refuse_numeric_dates(values)
        return np.asarray(np.array([*empty, *map(float, values)])[codes])
    if time_format and re.fullmatch("(%[dmyYHMS])+", time_format):  # a spreadsheet drops the leading zero
        values = [value.zfill(len(time_format) + 2 * time_format.count("%Y")) for value in values]
    elif time_format == "%m.%Y":  # and the trailing one
        values = [value.ljust(value.find(".") + 5, "0") for value in values]

    import pandas as pd

    written, shifts = _without_zones_and_hour_24(values, time_format or "")
    try:
        with warnings.catch_warnings(action="ignore"):
            written = written if time_format else _to_iso_order(written)
            dates = pd.to_datetime(pd.Series(written), format=time_format or "mixed", utc=True, errors="coerce")
    except ValueError as error:
        raise DataError(f"The times cannot be read: {error}. {_ADVICE}") from None
    for value, unparsed in zip(values, dates.isna(), strict=True):
        if unparsed or not (time_format or _HAS_YEAR.search(value) or _YEAR_LAST.match(value)):
            if not time_format and NUMBER.fullmatch(value) and 2 * len(non_numbers) <= len(values) + 1:
                raise DataError(f"{about(non_numbers[0])} is not a number, as the others are.")
            raise DataError(f"{about(value)} is not a date that can be read. {_ADVICE}")
    seconds = dates.dt.as_unit("us").astype(np.int64) / 1e6 + shifts
    return np.asarray(np.concatenate([empty, seconds])[codes])


def _without_zones_and_hour_24(values: list[str], time_format: str) -> tuple[list[str], Array]:
    """Take out what pandas cannot read: a zone's abbreviation, and 24:00. Also return the seconds to add for them.

    One zone throughout changes neither the order nor the intervals, so it need not be known.
    """
    zones = [match[2] if "%Z" not in time_format and (match := _ZONE.search(value)) else "" for value in values]
    named = sorted(set(zones))
    if len(named) > 1 and not set(named) <= _ZONE_HOURS.keys():
        raise DataError(
            f"The times are in several zones ({', '.join(zone or 'none' for zone in named)}), and not all of their "
            "offsets are known. Write each as an offset, such as +01:00."
        )
    shifts = np.array([-3600.0 * _ZONE_HOURS.get(zone, 0) for zone in zones])
    hour_24 = re.compile(r"(?<=[ T_])24$" if time_format.endswith("%H") else r"(?<=[ T_])24(?=:00(:00)?(?![:\d]))")
    written = []
    for at, (value, zone) in enumerate(zip(values, zones, strict=True)):
        value, at_midnight = hour_24.subn("00", _ZONE.sub(r"\1", value) if zone else value)
        shifts[at] += 24 * 3600 * at_midnight
        written.append(value)
    return written, shifts


def _parse_with_arrow(column: Column, time_format: str | None) -> Array | None:
    """Fast path for plain numbers and ISO dates, with no Python object per row. Returns None for anything else."""
    column = pc.if_else(is_blank(column), None, as_text(column))
    head = cells(column.drop_null()[:1000])
    with suppress(pa.ArrowException):
        if all(map(NUMBER.fullmatch, head)):
            numbers = column.cast(pa.float64())
            like_dates = any(all(map(re.compile(regex).fullmatch, head)) for regex in _NUMERIC_DATE_FORMATS.values())
            if pc.all(pc.is_finite(numbers)).as_py() and (time_format or not like_dates):
                return np.asarray(numbers)
        elif not time_format:
            zone = "UTC" if re.search(r":.*[Z+-]", head[0]) else None
            timestamps = column.cast(pa.timestamp("us", zone))
            return np.asarray(np.divide(timestamps.cast(pa.int64()), 1e6))
    return None


def _refuse_numeric_dates(values: list[str]) -> None:
    """Raise if these numbers could be dates that sort in another order, as 31012024 and 2024.10 could."""
    values = sorted(values, key=float)
    if all(re.fullmatch(_YEAR + _MONTH, value) for value in values):
        return
    formats = []
    for name, regex in _NUMERIC_DATE_FORMATS.items():
        matches = list(takewhile(bool, map(re.compile(regex).fullmatch, values)))
        if len(matches) == len(values):
            dates = [_date_sort_key(match.groupdict()) for match in matches if match]
            if dates != sorted(dates):
                formats.append(repr(name))
    if formats:
        raise DataError(
            f"Times such as {values[-1]} could be numbers or dates, and the orders differ. Set time_format to "
            f"{' or '.join(formats)} if they are dates, or else to number."
        )


def _date_sort_key(parts: dict[str, str]) -> tuple[int, ...]:
    """Turn the named groups of a date regex into a sortable (year, month, day)."""
    if "Y" in parts:  # noqa: SIM108
        year = int(parts["Y"].ljust(4, "0"))
    else:
        year = (int(parts.get("y", 0)) + 31) % 100  # 69 is 1969, and so sorts first
    return year, int(parts.get("m", 0)), int(parts.get("d", 0))


def _to_iso_order(values: list[str]) -> list[str]:
    """Rewrite dates such as 31/01/2024 as 2024-01-31.

    Whether the day or the month comes first is inferred from the whole column. Raises if that is mixed or ambiguous.
    """
    # Groups 2 and 3 are the day and month in either order, 4 is the year, and 5 is the rest.
    matches = [_YEAR_LAST.fullmatch(value) for value in values]
    dated = [match for match in matches if match]
    day_first = next((match for match in dated if int(match[2]) > 12), None)
    month_first = next((match for match in dated if int(match[3]) > 12), None)
    if day_first and month_first:
        raise DataError(
            f"The times mix day first ({day_first[0]}) with month first ({month_first[0]}). Write them one way."
        )
    ambiguous = next((match for match in dated if int(match[2]) != int(match[3])), None)
    if ambiguous and not day_first and not month_first:
        raise DataError(
            f"In the time {ambiguous[0]!r}, either number could be the day and the other the month. {_ADVICE}"
        )
    short_years = [match for match in dated if len(match[4]) == 2]
    if day_first and len({match[4] for match in short_years}) > len({match[2] for match in short_years}):
        raise DataError(f"In the time {short_years[0][0]!r}, the year could be first or last. {_ADVICE}")

    def rewrite(value: str, match: re.Match[str] | None) -> str:
        if match:
            day, month = (match[2], match[3]) if day_first else (match[3], match[2])
            year = match[4]
            if len(year) != 4:
                year = ("19" if year >= "69" else "20") + year
            value = f"{year}-{month:0>2}-{day:0>2}{match[5]}"
        elif match := _YEAR_FIRST.fullmatch(value):
            value = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}{match[4]}"
        # File names cannot hold colons, and pandas would take 10-30 for an hour and a time zone.
        value = re.sub(r"(?<=\d\d)[ _T](\d\d)[-._](\d\d)[-._](\d\d)$", r" \1:\2:\3", value)
        return value.replace("_", " ")

    return list(map(rewrite, values, matches))
