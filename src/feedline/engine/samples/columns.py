"""Arrow columns, to and from Python values."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array

Column: TypeAlias = pa.Array | pa.ChunkedArray
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_TYPES_KEPT: list[set[type]] = [{int}, {float}, {int, float}, {bool}, {list}]


def column_of(values: Iterable[Any]) -> Column:
    """Numbers, truth values and lists keep their type. Anything else, or a mixture, becomes text."""
    if isinstance(values, Column):
        return values.cast(pa.large_string()) if values.type == pa.string() else values
    if hasattr(values, "tolist") and getattr(getattr(values, "dtype", None), "kind", "") != "M":
        values = values.tolist()  # plain numbers out of a tensor; NumPy's dates would become integers
    listed = list(values)
    types = set(map(type, listed))
    if types - {type(None)} in _TYPES_KEPT:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):  # such as a list of unlike things
            return pa.array(listed, from_pandas=True)
    return strings(listed if types == {str} else map(text, listed))


def strings(values: Iterable[str]) -> Column:
    """A column of text. Arrow takes only valid Unicode, so one with a file name in Latin-1 is held as bytes."""
    listed = list(values)
    try:
        return pa.array(listed, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([value.encode(errors="surrogatepass") for value in listed], pa.large_binary())


def repeated(value: str, count: int) -> Column:
    return pa.repeat(strings([value])[0], count)


def numbered(prefix: str, count: int) -> Column:
    """The prefix with each number from 1."""
    start, nothing = strings([prefix, ""])
    return pc.binary_join_element_wise(
        start, pa.array(np.arange(1, count + 1)).cast(pa.large_string()).cast(start.type), nothing
    )


def cells(column: Column) -> list[Any]:
    """The values of a column, with text as `strings` was given it."""
    if column.type == pa.large_binary():
        return [value.decode(errors="surrogatepass") for value in as_text(column).to_pylist()]
    return list(column.to_pylist())


def as_text(column: Column) -> Column:
    if is_text(column):
        return column.fill_null("") if column.null_count else column
    return strings(map(text, column.to_pylist()))


def is_text(column: Column) -> bool:
    return column.type in (pa.large_string(), pa.large_binary())


def is_blank(column: Column) -> Array:
    return np.asarray(pc.equal(pc.binary_length(as_text(column)), 0))


def factorize(column: Column) -> tuple[list[str], Array]:
    """The distinct texts in order, and each row's position among them."""
    column = as_text(column)
    distinct = pc.unique(column).sort()
    return cells(distinct), np.asarray(pc.index_in(column, distinct), np.int64)


def respell(column: Column, change: Callable[[str], str]) -> Column:
    names, positions = factorize(column)
    return strings(map(change, names)).take(positions)


def end_to_end(columns: Sequence[Column]) -> Column:
    """One column after another, without copying. They become text if their types differ."""
    if len({column.type for column in columns}) > 1:
        columns = [as_text(column) for column in columns]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.large_binary()) for column in columns]
    return pa.chunked_array([chunk for column in columns for chunk in getattr(column, "chunks", [column])])


def text(cell: object) -> str:
    """A cell as a person would type it: nothing for a missing value, and 7 for 7.0."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(int(cell)) if float(cell).is_integer() else str(cell)
    written = str(cell)
    return "" if cell is None or written in ("<NA>", "NaT") else written


def tidy(name: str) -> str:
    """A name without outer spaces, in one Unicode form."""
    return unicodedata.normalize("NFC", name).strip()


def legible(name: str) -> str:
    """A tidy name that can be written anywhere: a byte of a file name that is not UTF-8 becomes, say, \\xe9."""
    return re.sub("[\ud800-\udfff]", lambda odd: f"\\x{ord(odd[0]) & 255:02x}", tidy(name))


def loosely(name: str) -> str:
    """A name without what people vary when they type it: case, spacing, width, a full stop, and the .0 of 7.0."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$|(?<=\w)\.$", r"\1", plain)


def alike(names: Iterable[str], plainly: Callable[[str], str]) -> list[str]:
    """The names that are the same as another once written plainly."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(plainly(name), []).append(name)
    return [name for same in spellings.values() if len(same) > 1 for name in same]
