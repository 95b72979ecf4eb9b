"""Read the wanted columns of a table file into Arrow, a block at a time to limit memory."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError
from feedline.engine.readers.cells import is_parquet, parquet_blocks, read_rows
from feedline.engine.readers.header import Header, Wanted, fit, locate, plain
from feedline.engine.readers.separated import Row, head_of, is_empty
from feedline.engine.samples.columns import Column, cells, column_of, embedded_files, end_to_end, strings, text

BLOCK = 20_000  # rows held as Python objects at one time
BLOCK_CELLS = 100_000  # the same limit, in cells
MIN_BLOCK_ROWS = 500  # each column of a block has a fixed cost, which with fewer would grow as the width squared
UNUSED = "unused:"  # prefix for the name of a column that has no role
# Such columns are kept because they could be undeclared groups, within these limits.
MAX_UNUSED_COLUMNS = 24
MAX_UNUSED_CELL_LENGTH = 100
Unused = Literal["none", "short", "all"]
Part: TypeAlias = Column | list[Any]  # one block of a column: in Arrow, or as cells whose type is not yet decided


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

    def read(self, unused: Unused = "none") -> tuple[dict[str, Column], list[int]]:
        """Read the wanted columns.

        Args:
            unused: Which of the columns that have no role to read too, with `UNUSED` before their names.

        Returns:
            The column of each role, and for each spacer (empty row) the number of data rows above it.
        """
        header, head, rows = self._open()
        places = header.places | _unused_columns(header, head, unused)
        if not places:
            return {}, []
        spacers: list[int] = []
        parts = zip(*self._blocks(header, rows, places.values(), spacers), strict=True)
        return dict(zip(places, map(_join_blocks, parts), strict=True)), spacers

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
        rows, ahead = tee(read_rows(self.path, self.encoding, self.fit, self.spaces))
        head = head_of(ahead)
        header = self.locate(head)
        return header, [row for row in head if row[0] > header.line], (row for row in rows if row[0] > header.line)

    def _blocks(
        self, header: Header, rows: Iterator[Row], places: Collection[int], spacers: list[int]
    ) -> Iterator[list[Part]]:
        """Yield blocks of rows, as one `Part` for each column index in `places`. Appends to `spacers` as it goes."""
        blocks = _pack_blocks(self._data_rows(header, rows, spacers), places)
        if is_parquet(self.path):
            blocks = (list(map(_from_arrow, block)) for block in parquet_blocks(self.path, places))
        block = None
        for block in blocks:
            yield block
        if block is None:
            raise DataError(f"{self.path} has a header but no rows.")

    def _data_rows(self, header: Header, rows: Iterator[Row], spacers: list[int]) -> Iterator[list[Any]]:
        """Yield rows padded to the header's width. Leaves out spacers, and the header where joined files repeat it."""
        width = header.width
        names = list(map(plain, header.names))
        spellings = {names[-1], header.names[-1], names[-1].title(), names[-1].upper()} if len(names) > 1 else ()
        count = 0
        for line, row in rows:
            if not row or (row == [""] and width > 1):
                spacers.append(count)
                continue
            if isinstance(row[-1], str) and row[-1] in spellings and list(map(plain, row)) == names:  # cheapest first
                continue
            if len(row) > width and not is_empty(row[width:]):
                raise DataError(
                    f"{self.path}, row {line}: {len(row)} cells, where the table has {width} columns. Put a cell that "
                    "holds the separator in quotes."
                )
            count += 1
            yield row if len(row) >= width else row + [None] * (width - len(row))


def read_table(path: Path, wanted: Wanted, required: Collection[str], encoding: str = "utf-8") -> pa.Table:
    """Read a table file into one column for each role. See `TableFile` for the arguments."""
    return pa.table(TableFile(path, wanted, required, encoding).read()[0])


def _unused_columns(header: Header, head: list[Row], unused: Unused) -> dict[str, int]:
    """Pick the columns that have no role, or a few with short cells. Returns their indices by prefixed name."""
    free = [place for place in range(header.width) if place not in header.places.values() and unused != "none"]
    if unused == "short":
        long = {place for _, row in head for place, cell in enumerate(row) if _is_long(cell)}
        free = [place for place in free if place not in long][:MAX_UNUSED_COLUMNS]
    names = {header.names[place].strip() if header.names else str(place): place for place in free}
    return {UNUSED + name: place for name, place in names.items() if name}


def _is_long(cell: object) -> bool:
    return isinstance(cell, bytes | dict | list) or len(text(cell)) > MAX_UNUSED_CELL_LENGTH


def _pack_blocks(rows: Iterator[list[Any]], places: Collection[int]) -> Iterator[list[Part]]:
    """Gather rows into blocks of columns. One that is all text moves to Arrow, which takes less memory."""
    width = len(places)
    size = max(BLOCK_CELLS // width, MIN_BLOCK_ROWS)
    while values := [row[place] for row in islice(rows, size) for place in places]:
        columns = (values[start::width] for start in range(width))
        yield [strings(column) if set(map(type, column)) == {str} else column for column in columns]


def _from_arrow(column: pa.Array) -> Part:
    """Text and numbers stay in Arrow, in the types that other formats give. The rest goes by its Python values."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.large_string()).fill_null("")
    if pa.types.is_floating(column.type):
        return pa.array(np.asarray(column, np.float64), from_pandas=True)
    return column.cast(pa.int64()) if pa.types.is_signed_integer(column.type) else column.to_pylist()


def _join_blocks(parts: Sequence[Part]) -> Column:
    """Join a column's blocks. Arrow blocks stay as they are, and any others get one type for the whole column."""
    if all(isinstance(part, Column) for part in parts):
        return end_to_end(parts)
    values = [value for part in parts for value in (part if isinstance(part, list) else cells(part))]
    return embedded_files(values) if any(map(_is_file, values)) else column_of(values)


def _is_file(cell: object) -> bool:
    return isinstance(cell, bytes) or (isinstance(cell, dict) and cell.keys() >= {"bytes", "path"})
