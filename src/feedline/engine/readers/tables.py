"""Take the wanted columns out of a table file."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from feedline.engine.errors import DataError
from feedline.engine.readers.cells import read_rows
from feedline.engine.readers.header import Header, Wanted, fit, locate, plain
from feedline.engine.readers.separated import HEAD, Row, is_empty
from feedline.engine.samples.columns import Column, cells, column_of, end_to_end, strings, text

BLOCK, BLOCK_CELLS = 20_000, 100_000  # rows, and cells, that are Python objects at one time
UNUSED = "unused:"  # goes before the name of a column that has no role
MOST_UNUSED, LONGEST_UNUSED = 24, 100  # columns, and characters in a cell: these could be groups that nobody named
Part: TypeAlias = Column | list[Any]  # of a column: text, or cells whose type is yet to be settled


@dataclass(frozen=True)
class TableFile:
    """A role that is not `required` is left out if it has no column. `locate` explains `expected`."""

    path: Path
    wanted: Wanted
    required: Collection[str]
    encoding: str = "utf-8"
    expected: Collection[str] = ()
    spaces: bool = False  # may part the cells

    def header(self) -> Header:
        return self._open()[0]

    def read(self, unused: bool = False) -> tuple[pa.Table, list[int]]:
        """The cells under each role's column, and for each spacer the number of rows above it."""
        header, head, rows = self._open()
        places = header.places | (_unused(header, head) if unused else {})
        spacers: list[int] = []
        parts = zip(*self._blocks(header, rows, list(places.values()), spacers), strict=True)
        return pa.table(dict(zip(places, map(_joined, parts), strict=True))), spacers

    def in_blocks(self) -> tuple[Header, Iterator[list[Column]]]:
        """All columns, some rows at a time, for a caller that keeps less than their text."""
        header, _, rows = self._open()
        blocks = self._blocks(header, rows, range(header.width), [])
        return header, ([_joined([part]) for part in block] for block in blocks)

    def fit(self, head: list[Row]) -> float:
        return fit(head, self.wanted, self.required)

    def locate(self, head: list[Row]) -> Header:
        return locate(self.path, head, self.wanted, self.required, self.expected)

    def _open(self) -> tuple[Header, list[Row], Iterator[Row]]:
        """Also returns the first rows of data, and all rows below the header."""
        rows = read_rows(self.path, self.encoding, self.fit, self.spaces)
        seen, head = [], []
        for row in rows:
            seen.append(row)
            head += [row] if row[1] else []
            if len(head) == HEAD:
                break
        header = self.locate(head)
        head, seen = ([row for row in some if row[0] > header.line] for some in (head, seen))
        return header, head, chain(seen, rows)

    def _blocks(
        self, header: Header, rows: Iterator[Row], places: Sequence[int], spacers: list[int]
    ) -> Iterator[list[Part]]:
        """The cells in these places. It adds to `spacers` as it goes."""
        values: list[Any] = []  # row after row
        count, width, repeated = 0, header.width, _repeats(header)
        for line, row in rows:
            if not row or (row == [""] and width > 1):
                spacers.append(count)
            elif not repeated(row):
                if len(values) >= BLOCK_CELLS:
                    yield [_packed(values[n :: len(places)]) for n in range(len(places))]
                    values = []
                row = row if len(row) == width else _of_width(self.path, line, row, width)
                values += [row[place] for place in places]
                count += 1
        if not count:
            raise DataError(f"{self.path} has a header but no rows.")
        yield [_packed(values[n :: len(places)]) for n in range(len(places))]


def read_table(path: Path, wanted: Wanted, required: Collection[str], encoding: str = "utf-8") -> pa.Table:
    return TableFile(path, wanted, required, encoding).read()[0]


def _repeats(header: Header) -> Callable[[list[Any]], bool]:
    """Tells the header where it comes again, as in tables that were joined end to end."""
    names = list(map(plain, header.names))
    if len(names) < 2:
        return lambda row: False
    last = {names[-1], header.names[-1], names[-1].title(), names[-1].upper()}  # a quick first look
    return lambda row: isinstance(row[-1], str) and row[-1] in last and list(map(plain, row)) == names


def _unused(header: Header, head: list[Row]) -> dict[str, int]:
    def is_short(cell: object) -> bool:
        return not isinstance(cell, bytes | dict | list) and len(text(cell)) <= LONGEST_UNUSED

    free = [place for place in range(header.width) if place not in header.places.values()]
    short = [place for place in free if all(is_short(row[place]) for _, row in head if len(row) > place)]
    names = {header.names[place].strip() if header.names else str(place): place for place in short[:MOST_UNUSED]}
    return {UNUSED + name: place for name, place in names.items() if name}


def _of_width(path: Path, line: int, row: list[Any], width: int) -> list[Any]:
    if len(row) > width and not is_empty(row[width:]):
        raise DataError(
            f"{path}, row {line}: {len(row)} cells, where the table has {width} columns. Put a cell "
            "that holds the separator in quotes."
        )
    return row + [None] * (width - len(row))


def _packed(values: list[Any]) -> Part:
    return strings(values) if set(map(type, values)) <= {str} else values


def _joined(parts: Sequence[Part]) -> Column:
    """Blocks of text stay as they are. Any others need the whole column to settle on one type."""
    if all(isinstance(part, Column) for part in parts):
        return end_to_end(parts)
    values = [value for part in parts for value in (part if isinstance(part, list) else cells(part))]
    if not any(map(_is_file, values)):
        return column_of(values)
    files = [value if isinstance(value, dict) else {"bytes": value} for value in values]
    contents = pa.array([file.get("bytes") for file in files], pa.binary())
    return pa.StructArray.from_arrays([contents, strings(text(file.get("path")) for file in files)], ["bytes", "path"])


def _is_file(cell: object) -> bool:
    """A cell may hold a file's bytes, alone or, as Hugging Face has it, beside its path."""
    return isinstance(cell, bytes) or (isinstance(cell, dict) and cell.keys() >= {"bytes", "path"})
