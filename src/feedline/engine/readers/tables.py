"""Read the wanted columns of a table file into Arrow, a block at a time to limit memory."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError
from feedline.engine.readers.cells import parquet_blocks, read_rows
from feedline.engine.readers.header import Header, Wanted, fit, locate, plain
from feedline.engine.readers.separated import HEAD, Row, is_empty
from feedline.engine.samples.columns import Column, cells, column_of, end_to_end, strings, text

BLOCK = 20_000  # rows held as Python objects at one time
BLOCK_CELLS = 100_000  # the same limit, in cells
MIN_BLOCK_ROWS = 500  # each column of a block has a fixed cost, which with fewer would grow as the width squared
UNUSED = "unused:"  # prefix for the name of a column that has no role
# Such columns are kept because they could be undeclared groups, within these limits.
MAX_UNUSED_COLUMNS = 24
MAX_UNUSED_CELL_LENGTH = 100
Part: TypeAlias = Column | list[Any]  # one block of a column: text, or cells whose type is not yet decided


@dataclass(frozen=True)
class TableFile:
    """A table file, and the columns to read from it.

    Args:
        path: The file.
        wanted: From each role, such as `label`, to its column.
        required: The roles that must have a column. Any other is left out if it has none.
        encoding: The encoding of a text file.
        expected: Roles that become required if the table has a column that no role claims.
        spaces: Whether spaces may be the separator.
    """

    path: Path
    wanted: Wanted
    required: Collection[str]
    encoding: str = "utf-8"
    expected: Collection[str] = ()
    spaces: bool = False

    def header(self) -> Header:
        return self._open()[0]

    def read(self, unused: Literal["none", "short", "all"] = "none") -> tuple[pa.Table, list[int]]:
        """Read the wanted columns.

        Args:
            unused: Which of the columns that have no role to read too, with `UNUSED` before their names.

        Returns:
            A table with a column named after each role, and for each spacer (empty row) the number of data rows above
                it.
        """
        header, head, rows = self._open()
        places = header.places | ({} if unused == "none" else _unused_columns(header, head, unused == "all"))
        spacers: list[int] = []
        parts = zip(*self._blocks(header, rows, list(places.values()), spacers), strict=True)
        return pa.table(dict(zip(places, map(_join_blocks, parts), strict=True))), spacers

    def in_blocks(self) -> tuple[Header, Iterator[list[Column]]]:
        """Return the header and an iterator over blocks of all columns, so that a caller need not hold all the text."""
        header, _, rows = self._open()
        blocks = self._blocks(header, rows, range(header.width), [])
        return header, ([_join_blocks([part]) for part in block] for block in blocks)

    def fit(self, head: list[Row]) -> float:
        """Score the first rows of one way of parsing the file. A subclass may override it."""
        return fit(head, self.wanted, self.required)

    def locate(self, head: list[Row]) -> Header:
        """Find the header among the first rows. A subclass may override it."""
        return locate(self.path, head, self.wanted, self.required, self.expected)

    def _open(self) -> tuple[Header, list[Row], Iterator[Row]]:
        """Return the header, the first rows of data, and an iterator over all rows below the header."""
        rows = read_rows(self.path, self.encoding, self.fit, self.spaces)
        seen, head = [], []
        for row in rows:
            seen.append(row)
            if row[1]:  # not a spacer
                head.append(row)
            if len(head) == HEAD:
                break
        header = self.locate(head)
        if self.path.suffix.lower() == ".parquet":  # the first rows tell which columns are short
            first = next(parquet_blocks(self.path, range(header.width)), [])
            head += enumerate(map(list, zip(*(column[:HEAD].to_pylist() for column in first), strict=True)), 1)
        head = [row for row in head if row[0] > header.line]
        seen = [row for row in seen if row[0] > header.line]
        return header, head, chain(seen, rows)

    def _blocks(
        self, header: Header, rows: Iterator[Row], places: Sequence[int], spacers: list[int]
    ) -> Iterator[list[Part]]:
        """Yield blocks of rows, as one `Part` for each column index in `places`. Appends to `spacers` as it goes."""
        if self.path.suffix.lower() == ".parquet":
            blocks = (list(map(_from_arrow, block)) for block in parquet_blocks(self.path, places))
            if (first := next(blocks, None)) is None:
                raise DataError(f"{self.path} has a header but no rows.")
            yield from chain([first], blocks)
            return
        values: list[Any] = []  # the block's cells, in row-major order
        count = 0
        width = header.width
        is_header = _repeated_header_test(header)
        for line, row in rows:
            if not row or (row == [""] and width > 1):
                spacers.append(count)
            elif not is_header(row):
                if len(values) >= max(BLOCK_CELLS, MIN_BLOCK_ROWS * len(places)):
                    yield [_pack_block(values[n :: len(places)]) for n in range(len(places))]
                    values = []
                row = row if len(row) == width else _pad_row(self.path, line, row, width)
                values += [row[place] for place in places]
                count += 1
        if not count:
            raise DataError(f"{self.path} has a header but no rows.")
        yield [_pack_block(values[n :: len(places)]) for n in range(len(places))]


def read_table(path: Path, wanted: Wanted, required: Collection[str], encoding: str = "utf-8") -> pa.Table:
    """Read a table file into one column for each role. See `TableFile` for the arguments."""
    return TableFile(path, wanted, required, encoding).read()[0]


def _repeated_header_test(header: Header) -> Callable[[list[Any]], bool]:
    """Build a test for rows that repeat the header, as in files that were concatenated."""
    names = list(map(plain, header.names))
    if len(names) < 2:
        return lambda row: False
    last = {names[-1], header.names[-1], names[-1].title(), names[-1].upper()}  # a cheap check to try first
    return lambda row: isinstance(row[-1], str) and row[-1] in last and list(map(plain, row)) == names


def _unused_columns(header: Header, head: list[Row], keep_all: bool) -> dict[str, int]:
    """Pick the columns that have no role, or a few with short cells. Returns their indices by prefixed name."""

    def is_short(cell: object) -> bool:
        return not isinstance(cell, bytes | dict | list) and len(text(cell)) <= MAX_UNUSED_CELL_LENGTH

    free = [place for place in range(header.width) if place not in header.places.values()]
    short = [place for place in free if all(is_short(row[place]) for _, row in head if len(row) > place)]
    kept = free if keep_all else short[:MAX_UNUSED_COLUMNS]
    names = {header.names[place].strip() if header.names else str(place): place for place in kept}
    return {UNUSED + name: place for name, place in names.items() if name}


def _pad_row(path: Path, line: int, row: list[Any], width: int) -> list[Any]:
    """Pad a short row with None. Raises if a long row has content beyond the last column."""
    if len(row) > width and not is_empty(row[width:]):
        raise DataError(
            f"{path}, row {line}: {len(row)} cells, where the table has {width} columns. Put a cell "
            "that holds the separator in quotes."
        )
    return row + [None] * (width - len(row))


def _from_arrow(column: pa.Array) -> Part:
    """Text and numbers stay in Arrow, in the types that other formats give. The rest goes by its Python values."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.large_string()).fill_null("")
    if pa.types.is_floating(column.type):
        return pa.array(np.asarray(column, np.float64), from_pandas=True)
    return column.cast(pa.int64()) if pa.types.is_signed_integer(column.type) else list(column.to_pylist())


def _pack_block(values: list[Any]) -> Part:
    """Move a block to Arrow if it is all text, which takes less memory."""
    return strings(values) if set(map(type, values)) <= {str} else values


def _join_blocks(parts: Sequence[Part]) -> Column:
    """Join a column's blocks. Text blocks stay as they are, and any others get one type for the whole column.

    A column of embedded files becomes a struct of `bytes` and `path`.
    """
    if all(isinstance(part, Column) for part in parts):
        return end_to_end(parts)
    values = [value for part in parts for value in (part if isinstance(part, list) else cells(part))]
    if not any(map(_is_file, values)):
        return column_of(values)
    files = [value if isinstance(value, dict) else {"bytes": value} for value in values]
    contents = pa.array([file.get("bytes") for file in files], pa.binary())
    return pa.StructArray.from_arrays([contents, strings(text(file.get("path")) for file in files)], ["bytes", "path"])


def _is_file(cell: object) -> bool:
    """Whether a cell holds a file's content: as bytes, or as Hugging Face's dict of `bytes` and `path`."""
    return isinstance(cell, bytes) or (isinstance(cell, dict) and cell.keys() >= {"bytes", "path"})
