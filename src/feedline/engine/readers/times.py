"""Parse a column of times in the formats that people write, and raise where the format is ambiguous."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import compress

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

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_ANY_MONTH, _ANY_DAY = "(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
# Date formats whose values also parse as numbers, each with a regex that recognises it.
_NUMERIC_DATE_FORMATS = {
    "%d%m%Y": _ANY_DAY + _MONTH + _YEAR,
    "%m%d%Y": _ANY_MONTH + _DAY + _YEAR,
    "%d%m%y": _ANY_DAY + _MONTH + r"\d\d",
    "%m%d%y": _ANY_MONTH + _DAY + r"\d\d",
    "%d%m%Y%H%M": _ANY_DAY + _MONTH + _YEAR + r"[0-2]\d[0-5]\d",
    "%d%m%Y%H%M%S": _ANY_DAY + _MONTH + _YEAR + r"[0-2]\d([0-5]\d){2}",
    "%m%Y": _ANY_MONTH + _YEAR,
    "%m%y": _MONTH + r"\d\d",
    "%Y%m": _YEAR + _ANY_MONTH,
    "%m.%Y": _ANY_MONTH + r"\.(19|20)\d\d?",
    "%m.%y": _ANY_MONTH + r"\.\d\d",
    "%Y.%m": _YEAR + r"\." + _ANY_MONTH,
    "%y.%m": r"\d\d\." + _ANY_MONTH,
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
    written = pc.if_else(is_blank(column), None, as_text(column))
    is_number = pc.match_substring_regex(written, f"^{NUMBER.pattern}$")
    non_numbers = written.filter(pc.invert(is_number))

    def error(value: str, fault: str) -> DataError:
        return DataError(f"{place(cells(written).index(value) + 1)}: the time {value!r} {fault}")

    if time_format == "number" and len(non_numbers):
        raise error(str(non_numbers[0]), "is not a number. Leave time_format out.")
    if time_format in (None, "number") and not len(non_numbers):
        if not time_format:
            _refuse_numeric_dates(written.drop_null())
        return np.asarray(pc.utf8_ltrim(written, "+").cast(pa.float64()))
    if not time_format:
        with suppress(pa.ArrowException):
            return _parse_iso_dates(written, str(non_numbers[0]))
    values, codes = factorize(column)  # so that each distinct value is parsed once
    seconds = _parse_dates(values, time_format or "")
    for value in filter(None, compress(values, np.isnan(seconds))):
        if not time_format and NUMBER.fullmatch(value) and 2 * len(non_numbers) <= len(column):
            raise error(str(non_numbers[0]), "is not a number, as the others are.")
        raise error(value, f"is not a date that can be read. {_ADVICE}")
    return np.asarray(seconds[codes])


def _parse_iso_dates(written: Column, example: str) -> Array:
    """A fast path with no Python object per row. Arrow raises unless all are ISO dates, all with a zone or none."""
    timestamp = pa.timestamp("us", "UTC" if re.search(r":.*[Z+-]", example) else None)
    pa.scalar(example).cast(timestamp)  # to fail early
    return np.asarray(np.divide(written.cast(timestamp).cast(pa.int64()), 1e6))


def _parse_dates(values: list[str], time_format: str) -> Array:
    """Return seconds since 1970, or NaN for a value that is no date. With no format, a date must have a year."""
    import pandas as pd

    if re.fullmatch("%[dmy](%[dmyYHMS])*", time_format):  # a spreadsheet drops the leading zero
        values = [value.zfill(len(time_format) + 2 * time_format.count("%Y")) for value in values]
    elif time_format == "%m.%Y":  # and the trailing one
        values = [value.ljust(value.find(".") + 5, "0") for value in values]
    values, shifts = _without_zones_and_hour_24(values, time_format)
    if not time_format:
        values = _to_iso_order(
            [value if _HAS_YEAR.search(value) or _YEAR_LAST.match(value) else "" for value in values]
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(values, format=time_format or "mixed", utc=True, errors="coerce")
    except ValueError as error:
        raise DataError(f"The times cannot be read: {error}. {_ADVICE}") from None
    return np.where(dates.isna(), np.nan, dates.as_unit("us").astype(np.int64) / 1e6 + shifts)


def _without_zones_and_hour_24(values: list[str], time_format: str) -> tuple[list[str], Array]:
    """Take out what pandas cannot read: a zone's abbreviation, and 24:00. Also return the seconds to add for them.

    One zone throughout changes neither the order nor the intervals, so it need not be known.
    """
    zones = [match[2] if "%Z" not in time_format and (match := _ZONE.search(value)) else "" for value in values]
    named = sorted(set(compress(zones, values)))
    if len(named) > 1 and not set(named) <= _ZONE_HOURS.keys():
        raise DataError(
            f"The times are in several zones ({', '.join(zone or 'none' for zone in named)}), and not all of their "
            "offsets are known. Write each as an offset, such as +01:00."
        )
    if any(zones):
        values = [_ZONE.sub(r"\1", value) for value in values]
    hour_24 = re.compile(r"(?<=[ T_])24$" if time_format.endswith("%H") else r"(?<=[ T_])24(?=:00(:00)?(?![:\d]))")
    hours = [
        24 * bool(hour_24.search(value)) - _ZONE_HOURS.get(zone, 0) for value, zone in zip(values, zones, strict=True)
    ]
    return [hour_24.sub("00", value) for value in values], 3600 * np.array(hours)


def _refuse_numeric_dates(numbers: Column) -> None:
    """Raise if these numbers could be dates that sort in another order, as 31012024 and 2024.10 could."""

    def all_match(regex: str) -> bool:
        parts = numbers[:1000], numbers  # the first rows rule out most formats
        return all(pc.all(pc.match_substring_regex(part, f"^{regex}$")).as_py() for part in parts)

    formats = [name for name, regex in _NUMERIC_DATE_FORMATS.items() if all_match(regex)]
    if not formats or all_match(_YEAR + _MONTH):
        return
    values = sorted(factorize(numbers)[0], key=float)
    if reordering := [repr(name) for name in formats if not np.all(np.diff(_parse_dates(values, name)) >= 0)]:
        raise DataError(
            f"Times such as {values[-1]} could be numbers or dates, and the orders differ. Set time_format to "
            f"{' or '.join(reordering)} if they are dates, or else to number."
        )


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
