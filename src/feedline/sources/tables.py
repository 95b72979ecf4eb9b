"""Find the header of a table by its column names, and take out the wanted columns."""

from collections.abc import Collection, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from feedline.errors import DataError, counted, some
from feedline.samples.columns import Column, cells, column_of, end_to_end, strings, text, tidy
from feedline.sources.cells import HEAD, Row, is_empty, read_rows

Wanted = Mapping[str, str | int]  # a role, such as "label", to the name or number of its column
BLOCK = 20_000  # rows that are Python objects at one time


def read_table(
    path: Path, wanted: Wanted, required: Collection[str], encoding: str = "utf-8", expected: Collection[str] = ()
) -> pa.Table:
    """The cells under each role's column. A role that is not required is left out if it has no column.

    An `expected` role is required if the table has a column that no role claims.
    """
    rows = read_rows(path, encoding, lambda head: _fit(_as_text(head), wanted, required))
    head = list(islice(rows, HEAD))
    if not any(row for _, row in head):
        raise DataError(f"{path} is empty.")
    start, header, places = _locate(path, _as_text(head), wanted, required, expected)
    width = len(header) if header else _usual_width(head)
    blocks: dict[str, list[Column | list[Any]]] = {role: [] for role in places}
    values: dict[str, list[Any]] = {role: [] for role in places}
    for count, (line, row) in enumerate(chain(head[start:], rows), 1):
        if row != header or width == 1:  # tables that were joined end to end repeat their header
            row = row if len(row) == width else _of_width(path, line, row, width)
            for role, place in places.items():
                values[role].append(row[place])
        if count % BLOCK == 0:
            for role in places:
                blocks[role].append(_packed(values[role]))
                values[role] = []
    table = pa.table({role: _joined([*parts, _packed(values[role])]) for role, parts in blocks.items()})
    if places and not len(table):
        raise DataError(f"{path} has a header but no rows.")
    return table


def _of_width(path: Path, line: int, row: list[Any], width: int) -> list[Any]:
    if len(row) > width and not is_empty(row[width:]):
        raise DataError(
            f"{path}, row {line}: {len(row)} cells, where the table has {width} columns. Put a cell "
            "that holds the separator in quotes."
        )
    return row + [None] * (width - len(row))


def _packed(values: list[Any]) -> Column | list[Any]:
    return strings(values) if set(map(type, values)) <= {str} else values


def _joined(parts: list[Column | list[Any]]) -> Column:
    """Blocks of text stay as they are. Any others need the whole column to settle on one type."""
    if all(isinstance(part, Column) for part in parts):
        return end_to_end(parts)
    return column_of(value for part in parts for value in (part if isinstance(part, list) else cells(part)))


def _as_text(rows: list[Row]) -> list[Row]:
    return [(line, [text(cell) for cell in row]) for line, row in rows]


def _plain(name: str | int) -> str:
    return " ".join(tidy(str(name)).casefold().split())


def _numbers(wanted: Wanted) -> dict[str, int]:
    return {role: column for role, column in wanted.items() if isinstance(column, int)}


def _usual_width(head: list[Row]) -> int:
    widths = [len(row) for _, row in head]
    return max(sorted(set(widths), reverse=True), key=widths.count, default=0)


def _matches(row: list[str], wanted: Wanted, required: Collection[str]) -> float:
    names = {_plain(cell) for cell in row}
    return sum(1 if role in required else 0.1 for role, name in wanted.items() if _plain(name) in names)


def _fit(head: list[Row], wanted: Wanted, required: Collection[str]) -> float:
    """Above 0 if these rows hold wanted columns. Otherwise higher the more they look like a table."""
    width = _usual_width(head)
    regular = sum(len(row) == width for _, row in head) / len(head) if width > 1 else 0
    if numbers := _numbers(wanted):
        return regular if width > max(numbers.values()) else -1
    return max((_matches(row, wanted, required) for _, row in head), default=0) or regular - 2


def _locate(
    path: Path, head: list[Row], wanted: Wanted, required: Collection[str], expected: Collection[str]
) -> tuple[int, list[str], dict[str, int]]:
    """Where the data starts, the header if there is one, and the position of each role."""
    width = _usual_width(head)
    if numbers := _numbers(wanted):
        if unnumbered := [f"{role}_column" for role in required if role not in numbers]:
            raise DataError(f"{path}: a column number means there is no header, so number {some(unnumbered)} too.")
        if beyond := [f"{role}_column {number}" for role, number in numbers.items() if not 0 <= number < width]:
            raise DataError(f"{path} has {counted(width, 'column')}, numbered from 0, so change {some(beyond)}.")
        return int(head[0][0] == 0), [], numbers  # Parquet and JSON Lines give their names as row 0

    at = max(range(len(head)), key=lambda index: _matches(head[index][1], wanted, required))
    if not _matches(head[at][1], wanted, required):  # the first of the fullest rows is the likely header
        at = max(range(len(head)), key=lambda index: min(width, sum(map(bool, head[index][1]))))
    line, header = head[at]
    names = [_plain(cell) for cell in header]
    if set(filter(None, names)) - set(map(_plain, wanted.values())):
        required = [*required, *(role for role in expected if role not in required)]
    if missing := [role for role in required if _plain(wanted[role]) not in names]:
        raise DataError(
            f"{path} has no column named {' or '.join(repr(wanted[role]) for role in missing)}. Its columns are "
            f"{some((repr(cell.strip()[:40]) for cell in header), 20)}. Set "
            f"{' and '.join(f'{role}_column' for role in missing)} to the right name or, if the table has no "
            "header, to a number from 0."
        )
    for name in map(_plain, wanted.values()):
        if names.count(name) > 1:
            raise DataError(f"{path}, row {line}: {names.count(name)} columns are named {name!r}. Rename all but one.")
    return (at + 1, header, {role: names.index(_plain(name)) for role, name in wanted.items() if _plain(name) in names})
