"""Convert between Arrow columns and Python values, and normalise names."""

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
PART_MARK = "\ufdd0"  # between the texts of several columns. Unicode keeps this character out of real text
_NATIVE_TYPES: list[set[type]] = [{int}, {float}, {int, float}, {bool}, {list}]


def column_of(values: Iterable[Any]) -> Column:
    """Build an Arrow column. Numbers, booleans and lists keep their type. Anything else, or a mixture, becomes text."""
    if isinstance(values, Column):
        return values.cast(pa.large_string()) if values.type == pa.string() else values
    is_datetime = getattr(getattr(values, "dtype", None), "kind", "") == "M"
    if hasattr(values, "tolist") and not is_datetime:  # NumPy's dates would become integers
        values = values.tolist()  # plain numbers out of a tensor or an array
    listed = list(values)
    types = set(map(type, listed))
    if types - {type(None)} in _NATIVE_TYPES:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):  # such as a list of mixed types
            return pa.array(listed, from_pandas=True)
    return strings(listed if types == {str} else map(text, listed))


def strings(values: Iterable[str]) -> Column:
    """Build a text column.

    Arrow strings must be valid Unicode, so a column with, say, a file name in Latin-1 is stored as binary instead.
    """
    listed = list(values)
    try:
        return pa.array(listed, pa.large_string())
    except UnicodeEncodeError:
        return pa.array([value.encode(errors="surrogatepass") for value in listed], pa.large_binary())


def embedded_files(files: Iterable[Any]) -> Column:
    """Build a struct column of `bytes` and `path`, from each file's bytes or from Hugging Face's dict of those two."""
    dicts = [file if isinstance(file, dict) else {"bytes": file} for file in files]
    contents = pa.array([file.get("bytes") for file in dicts], pa.binary())
    return pa.StructArray.from_arrays([contents, strings(text(file.get("path")) for file in dicts)], ["bytes", "path"])


def repeated(value: str, count: int) -> Column:
    """Build a text column of `count` times the same value."""
    return pa.repeat(strings([value])[0], count)


def numbered(prefix: str, count: int) -> Column:
    """Build the text column `{prefix}1` to `{prefix}{count}`."""
    start, separator = strings([prefix, ""])  # in one column, so that both get the same Arrow type
    numbers = pa.array(np.arange(1, count + 1)).cast(pa.large_string()).cast(start.type)
    return pc.binary_join_element_wise(start, numbers, separator)


def cells(column: Column) -> list[Any]:
    """Convert a column to a Python list. Text that `strings` stored as binary comes back as the original `str`."""
    if column.type == pa.large_binary():
        return [value.decode(errors="surrogatepass") for value in as_text(column).to_pylist()]
    return list(column.to_pylist())


def as_text(column: Column) -> Column:
    """Convert a column of any type to text, with "" for missing values."""
    if is_text(column):
        return column.fill_null("") if column.null_count else column
    return strings(map(text, column.to_pylist()))


def is_text(column: Column) -> bool:
    return column.type in (pa.large_string(), pa.large_binary())


def is_blank(column: Column) -> Array:
    """Return a boolean mask `[N]` of the cells that are missing or empty."""
    return np.asarray(pc.equal(pc.binary_length(as_text(column)), 0))


def factorize(column: Column) -> tuple[list[str], Array]:
    """Encode a column as categories. Returns its sorted distinct texts, and each row's index `[N]` into them."""
    column = as_text(column)
    distinct = pc.unique(column).sort()
    return cells(distinct), np.asarray(pc.index_in(column, distinct), np.int64)


def map_text(column: Column, change: Callable[[str], str]) -> Column:
    """Apply `change` to the text of every cell, calling it once for each distinct value."""
    names, positions = factorize(column)
    return strings(map(change, names)).take(positions)


def filled(column: Column, other: Column) -> Column:
    """Fill the blank cells of `column` from the same rows of `other`."""
    blank = is_blank(column)
    return pc.if_else(blank, as_text(other), as_text(column)) if blank.any() else column


def end_to_end(columns: Sequence[Column]) -> Column:
    """Concatenate columns without copying. They become text if their types differ."""
    if len({column.type for column in columns}) > 1:
        columns = [as_text(column) for column in columns]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.large_binary()) for column in columns]
    return pa.chunked_array([chunk for column in columns for chunk in getattr(column, "chunks", [column])])


def text(cell: object) -> str:
    """Format a cell as a person would type it: "" for a missing value, and "7" for 7.0."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float | np.floating):
        if np.isnan(cell):
            return ""
        return str(int(cell)) if float(cell).is_integer() else str(cell)
    written = str(cell)
    return "" if cell is None or written in ("<NA>", "NaT") else written


def join_parts(texts: Sequence[str]) -> str:
    """Join the texts of several columns, with a mark between them that becomes a token. Empty if all are."""
    return f" {PART_MARK} ".join(texts) if "".join(texts).strip() else ""


def tidy(name: str) -> str:
    """Normalise a name to Unicode NFC, and strip outer whitespace."""
    return unicodedata.normalize("NFC", name).strip()


def legible(name: str) -> str:
    """Like `tidy`, and safe to write anywhere: a byte of a file name that is not UTF-8 is escaped, as in \\xe9."""
    return re.sub("[\ud800-\udfff]", lambda surrogate: f"\\x{ord(surrogate[0]) & 255:02x}", tidy(name))


def loose_key(name: str) -> str:
    """Normalise a name for loose matching: ignore case, spacing, character width, a final dot, and the .0 of 7.0."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$|(?<=\w)\.$", r"\1", plain)


def alike(names: Iterable[str], normalise: Callable[[str], str]) -> list[str]:
    """Return the names that collide with another name once `normalise` is applied to both."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(normalise(name), []).append(name)
    return [name for same in spellings.values() if len(same) > 1 for name in same]
