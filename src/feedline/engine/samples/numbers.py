"""Parse numbers, for targets, features and windows: decimal signs, missing values and rows of totals."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import Column, as_text, factorize, is_text, map_text
from feedline.engine.samples.table import Reason

STAND_IN = Reason("has a value that stands for a missing one, and counts as missing", skips=False, grave=True)
MISSING_WORDS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", ".", "--"}
MAX_STRAY = 0.1  # the share of a column's cells that may be text among numbers, or numbers among categories
MAX_VALUE = 1e100  # a larger number is stray, as its square could overflow
MIN_SUMMANDS = 5  # fewer numbers may add up to the next one by chance
_NINES = [float("9" * whole + "." + "9" * part) for whole in range(3, 11) for part in range(4)]
# Sentinels that instruments and file formats write for a missing reading.
FILLS = [*_NINES, *np.negative(_NINES), -99, -99.9, -99.99, -200, -888, -7777, -8888]
FILLS += [-(10.0**power) for power in range(3, 11)]
FILLS += [sign * value for sign in (1, -1) for value in (32767, 32768, 65535, 2**31 - 1, 2**31, 2**32 - 1, 1e20, 1e30)]
FILLS += [9.969209968386869e36, float(np.finfo(np.float32).max), float(np.finfo(np.float32).min)]
Fills = dict[str, list[float]]  # each column's sentinel values, such as -9999, which mean "missing"

# A number with the decimal sign {0}, whose thousands may be parted by {1}, a space or an apostrophe.
_FORM = r"[+\-−]?(?:[1-9]\d{{0,2}}(?:[{1}\s'’]\d{{3}})+(?:[{0}]\d*)?|\d+(?:[{0}]\d*)?|[{0}]\d+)(?:[eE][+\-−]?\d+)?"
_ONES = str.maketrans("23456789", "1" * 8)  # so that numbers of one shape are looked at once
_NARROW = str.maketrans("＋，－．０１２３４５６７８９", "+,-.0123456789")  # full-width forms, as typed in East Asia
_OTHER = {".": ",", ",": "."}
_NUMBER_WITH = {sign: re.compile(_FORM.format(sign, other)) for sign, other in _OTHER.items()}


@dataclass(frozen=True)
class ParsedColumn:
    """A column that was parsed as numbers."""

    values: Array  # [N] float64, with NaN for a cell that is missing or no number
    stray: Array  # [N] whether a cell is neither a number nor a mark for a missing one
    decimal: str
    has_thousands: bool = False  # some of its numbers have the other sign between their thousands


def read_numbers(
    columns: Mapping[str, Column], decimal: str | None, others: Iterable[Column] = ()
) -> dict[str, ParsedColumn]:
    """Parse a table's columns as numbers.

    Args:
        columns: By name.
        decimal: The decimal sign, if the user gave it.
        others: The table's other columns. Those of numbers help to tell the sign.
    """
    signs = dict.fromkeys(columns, decimal) if decimal else decimal_signs(columns, others, None)
    return {name: parse_numbers(column, signs[name], bool(decimal)) for name, column in columns.items()}


def decimal_signs(columns: Mapping[str, Column], others: Iterable[Column], usual: str | None) -> dict[str, str]:
    """Each column's decimal sign: as many of its own cells show, else as the whole table does. One cell never decides.

    Args:
        usual: The sign to take if the table does not tell, such as that of a run's training rows.

    Raises:
        DataError: If a column has cells such as 1,234 or 1.234, and the table does not show what they mean.
    """
    table = cache(lambda: table_sign([*columns.values(), *(column[:1000] for column in others)]))
    signs = {}
    for name, column in columns.items():
        counts = _count_forms(column)
        sign = _shown_sign(counts)
        if sign is None and not counts["either ."] + counts["either ,"]:  # so no cell can be misread
            sign = "," if counts[","] > counts["."] else "."
        sign = sign or table() or usual
        # Three decimals are common. But beside whole numbers of three digits, they look like thousands.
        against = counts[","] + counts["either ,"] + counts["small"] * bool(counts["either ."])
        if sign is None and against <= counts["."] + (counts["either ."] > 1):
            sign = "."
        if sign is None:
            example = next(cell for cell in factorize(column)[0] if _form(cell).startswith("either"))
            raise DataError(
                f"In {name}, the sign in {example!r} could mark decimals or thousands. Set decimal to the decimal "
                "sign: ',' or '.'."
            )
        signs[name] = sign
    return signs


def table_sign(columns: Iterable[Column]) -> str | None:
    """The decimal sign that the columns of numbers show together, if they do."""
    forms = map(_count_forms, columns)
    return _shown_sign(sum((counts for counts in forms if counts["text"] <= MAX_STRAY * counts.total()), Counter()))


def _form(cell: str) -> str:
    """Classify a cell by what it shows of the decimal sign.

    Returns:
        The sign that it needs, `.` or `,`; `either .` or `either ,` if its sign could mark decimals or thousands;
            `small` for a whole number of up to three digits, and `whole` for any other; `missing`; or `text`.
    """
    return _form_of_shape(cell.strip().translate(_ONES))


@lru_cache(maxsize=4096)
def _form_of_shape(cell: str) -> str:
    cell = cell.translate(_NARROW)
    fits = [sign for sign, number in _NUMBER_WITH.items() if number.fullmatch(cell)]
    if len(fits) < 2:
        return fits[0] if fits else "missing" if cell.casefold() in MISSING_WORDS else "text"
    if "." in cell or "," in cell:
        return "either ." if "." in cell else "either ,"
    return "small" if 0 < len(cell.lstrip("+-−0")) <= 3 else "whole"


def _count_forms(column: Column) -> Counter[str]:
    counts: Counter[str] = Counter()
    if is_text(column):
        cells, codes = factorize(column)
        for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
            counts[_form(cell)] += count
    return counts


def _shown_sign(counts: Counter[str]) -> str | None:
    """The sign that nine in ten of the telling cells need, if they are enough beside the doubtful ones."""
    doubtful = counts["either ."] + counts["either ,"]
    shown = [sign for sign, other in _OTHER.items() if counts[sign] >= max(2, 9 * counts[other], doubtful / 4)]
    return shown[0] if shown else None


def parse_numbers(column: Column, decimal: str, trusts_thousands: bool = True) -> ParsedColumn:
    """Parse a column whose decimal sign is known. A cell in another form is stray, and becomes NaN.

    Args:
        trusts_thousands: Otherwise a cell such as 2,611 among decimal points is stray, unless the column groups others.
    """
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        typed = np.asarray(column.cast(pa.float64(), safe=False))
        too_large = np.abs(typed) >= MAX_VALUE
        return ParsedColumn(np.where(too_large, np.nan, typed), too_large, decimal)
    other = _OTHER[decimal]
    cells, codes = factorize(column)
    cells = [cell if cell.isascii() else cell.translate(_NARROW) for cell in cells]
    forms = np.array(list(map(_form, cells)), str)
    fits = ~np.isin(forms, [other, "text", "missing"])
    grouped = np.array([other in cell for cell in cells], bool)
    if not trusts_thousands and np.sum((grouped & fits)[codes]) <= max(
        1, np.sum((forms == f"either {decimal}")[codes])
    ):
        fits &= forms != f"either {other}"
    to_plain = str.maketrans(f"{decimal}−", ".-", f"{other}'’")
    values = np.full(len(cells), np.nan)
    values[fits] = [float("".join(cell.translate(to_plain).split())) for cell in compress(cells, fits)]
    values[np.abs(values) >= MAX_VALUE] = np.nan
    stray = np.isnan(values) & (forms != "missing")
    return ParsedColumn(values[codes], stray[codes], decimal, bool(np.any(grouped & fits)))


def as_exact_text(column: Column) -> Column:
    """A column as text. A typed 1.228 gets a fourth decimal, so that it cannot pass for thousands."""
    if not pa.types.is_floating(column.type):
        return as_text(column)
    return map_text(column, lambda cell: f"{cell}0" if _form(cell) == "either ." else cell)


def row_of_totals(columns: Iterable[Array]) -> int | None:
    """The position of a first or last row that sums up the rest of some column, or None.

    A sum that is no larger than the other values may be chance, as among labels of 1 and -1, so it does not count.
    """
    for values in map(np.nan_to_num, columns):
        for end, rest in ((-1, values[:-1]), (0, values[1:])):
            stands_out = np.count_nonzero(rest) >= MIN_SUMMANDS and abs(values[end]) > 2 * np.abs(rest).max()
            if stands_out and np.isclose(values[end], rest.sum(dtype=np.float64), rtol=2e-4):
                return end
    return None


def without_sentinels(values: Array, sentinels: list[float]) -> Array:
    """Replace the sentinel values with NaN, in place."""
    with np.errstate(over="ignore"):
        values[np.isin(values.astype(np.float32), np.array(sentinels, np.float32))] = np.nan
    return values


def find_sentinels(values: dict[str, Array], given: list[float] | None, known: Fills) -> Fills:
    """Find each column's sentinel values, such as -9999.

    A customary sentinel counts once it is far from all other values of some column, or its only negative one. It then
    means "missing" in every column where it is outside the range of the others. Values `given` by the user replace the
    customary ones, and count wherever they occur. Those `known` from a restored run are kept.
    """
    sought = np.array(FILLS if given is None else given, float)
    outside: Fills = defaultdict(list)  # those that occur in each column, outside the range of its other values
    confirmed = set(given or ()).union(*known.values())
    for name, column in values.items():
        column = column[~np.isnan(column)].astype(np.float32)
        hits = np.isin(column, sought.astype(np.float32))
        others = [0] if hits.all() else column[~hits]
        low, high = float(np.min(others)), float(np.max(others))
        for value in sought[np.isin(sought.astype(np.float32), column[hits])].tolist():
            distance = max(low - value, value - high)
            if given or distance > 0:
                outside[name].append(value)
            if distance > high - low > 0 or value < 0 <= low < high:
                confirmed.add(value)
    fills = {name: sorted(confirmed.intersection(outside[name]).union(known.get(name, ()))) for name in values}
    return {name: one for name, one in fills.items() if one}
