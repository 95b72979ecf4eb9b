"""Read a column of times as people write them, and refuse to guess."""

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
_ADVICE = "Set time_format, such as '%d/%m/%Y' or '%m/%d/%Y', or write the dates as 2024-01-31."

_YEAR, _SHORT_YEAR = r"(?P<Y>(19|20)\d\d)", r"(?P<y>\d\d)"
_MONTH, _DAY = r"(?P<m>0[1-9]|1[0-2])", r"(?P<d>0[1-9]|[12]\d|3[01])"
_ANY_MONTH, _ANY_DAY = _MONTH.replace("0[1-9]", "0?[1-9]"), _DAY.replace("0[1-9]", "0?[1-9]")
_LIKE_NUMBERS = {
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
    """Numbers as they are, dates as seconds since 1970, and NaN for an empty cell. `place` names a row, from 1."""
    if time_format in (None, "number") and (plain := _as_machines_write(column, time_format)) is not None:
        return plain
    values, codes = factorize(column)
    empty = [np.nan] if values[:1] == [""] else []
    values = values[len(empty) :]
    odd = [value for value in values if not NUMBER.fullmatch(value)]

    def about(value: str) -> str:
        return f"{place(int(np.argmax(codes == len(empty) + values.index(value))) + 1)}: the time {value!r}"

    if time_format == "number" and odd:
        raise DataError(f"The time {odd[0]!r} is not a number. Leave time_format out.")
    if time_format in (None, "number") and not odd:
        if time_format is None:
            _refuse_dates(values)
        return np.asarray(np.array([*empty, *map(float, values)])[codes])
    if time_format and re.fullmatch("(%[dmyYHMS])+", time_format):  # a spreadsheet drops the leading zero
        values = [value.zfill(len(time_format) + 2 * time_format.count("%Y")) for value in values]
    elif time_format == "%m.%Y":  # and the trailing one
        values = [value.ljust(value.find(".") + 5, "0") for value in values]

    import pandas as pd

    try:
        with warnings.catch_warnings(action="ignore"):
            written = values if time_format else _year_first(values)
            dates = pd.to_datetime(pd.Series(written), format=time_format or "mixed", utc=True, errors="coerce")
    except ValueError as error:
        raise DataError(f"The times cannot be read: {error}. {_ADVICE}") from None
    for value, unread in zip(values, dates.isna(), strict=True):
        if unread or not (time_format or _HAS_YEAR.search(value) or _YEAR_LAST.match(value)):
            if not time_format and NUMBER.fullmatch(value) and 2 * len(odd) <= len(values) + 1:
                raise DataError(f"{about(odd[0])} is not a number, as the others are.")
            raise DataError(f"{about(value)} is not a date that can be read. {_ADVICE}")
    return np.asarray(np.concatenate([empty, dates.dt.as_unit("us").astype(np.int64) / 1e6])[codes])


def _as_machines_write(column: Column, time_format: str | None) -> Array | None:
    """Plain numbers or ISO dates, with no Python object for each time. None if they need a closer look."""
    column = pc.if_else(is_blank(column), None, as_text(column))
    some = cells(column.drop_null()[:1000])
    with suppress(pa.ArrowException):
        if all(map(NUMBER.fullmatch, some)):
            numbers = column.cast(pa.float64())
            like_dates = any(all(map(re.compile(form).fullmatch, some)) for form in _LIKE_NUMBERS.values())
            if pc.all(pc.is_finite(numbers)).as_py() and (time_format or not like_dates):
                return np.asarray(numbers)
        elif not time_format:
            moments = column.cast(pa.timestamp("us", "UTC" if re.search(r":.*[Z+-]", some[0]) else None))
            return np.asarray(np.divide(moments.cast(pa.int64()), 1e6))
    return None


def _refuse_dates(values: list[str]) -> None:
    """31012024 and 2024.10 are numbers, but as such they do not grow with time."""
    values = sorted(values, key=float)
    if all(re.fullmatch(_YEAR + _MONTH, value) for value in values):
        return
    rivals = []
    for name, form in _LIKE_NUMBERS.items():
        matches = list(takewhile(bool, map(re.compile(form).fullmatch, values)))
        if len(matches) == len(values):
            dates = [_date_of(match.groupdict()) for match in matches if match]
            if dates != sorted(dates):
                rivals.append(repr(name))
    if rivals:
        raise DataError(
            f"Times such as {values[-1]} could be numbers or dates, and the orders differ. Set time_format to "
            f"{' or '.join(rivals)} if they are dates, or else to number."
        )


def _date_of(parts: dict[str, str]) -> tuple[int, ...]:
    year = int(parts["Y"].ljust(4, "0")) if "Y" in parts else (int(parts.get("y", 0)) + 31) % 100  # 69 is 1969
    return year, int(parts.get("m", 0)), int(parts.get("d", 0))


def _year_first(values: list[str]) -> list[str]:
    """Rewrite dates such as 31/01/2024 as 2024-01-31. The whole column tells day from month."""
    matches = [_YEAR_LAST.fullmatch(value) for value in values]
    dated = [match for match in matches if match]
    day_first = next((match for match in dated if int(match[2]) > 12), None)
    month_first = next((match for match in dated if int(match[3]) > 12), None)
    if day_first and month_first:
        raise DataError(
            f"The times mix day first ({day_first[0]}) with month first ({month_first[0]}). Write them one way."
        )
    unclear = next((match for match in dated if int(match[2]) != int(match[3])), None)
    if unclear and not day_first and not month_first:
        raise DataError(
            f"In the time {unclear[0]!r}, either number could be the day and the other the month. {_ADVICE}"
        )
    short = [match for match in dated if len(match[4]) == 2]
    if day_first and len({match[4] for match in short}) > len({match[2] for match in short}):
        raise DataError(f"In the time {short[0][0]!r}, the year could be first or last. {_ADVICE}")

    def rewrite(value: str, match: re.Match[str] | None) -> str:
        if match:
            day, month = (match[2], match[3]) if day_first else (match[3], match[2])
            century = "" if len(match[4]) == 4 else "19" if match[4] >= "69" else "20"
            value = f"{century}{match[4]}-{month:0>2}-{day:0>2}{match[5]}"
        elif match := _YEAR_FIRST.fullmatch(value):
            value = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}{match[4]}"
        # File names cannot hold colons, and pandas would take 10-30 for an hour and a time zone.
        value = re.sub(r"(?<=\d\d)[ _T](\d\d)[-._](\d\d)[-._](\d\d)$", r" \1:\2:\3", value)
        return value.replace("_", " ")

    return list(map(rewrite, values, matches))
