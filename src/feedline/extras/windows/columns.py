"""Parse tables into numeric columns, a block at a time, so that their text is never all in memory."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.readers.header import Header, plain
from feedline.engine.readers.tables import TableFile
from feedline.engine.samples.columns import Column, as_text, is_blank, is_text
from feedline.engine.samples.numbers import decimal_signs, parse_numbers, table_sign

SAMPLED_ROWS = 200  # from which a decimal sign is inferred
MAX_OTHER_COLUMNS = 20  # that are read besides the requested features, in case one is a time or a series' id
MAX_VALUES = 1 << 29  # in all tables together


@dataclass(frozen=True)
class Table:
    """The T steps of all tables, concatenated by column name.

    Args:
        columns: `file` is an index into `paths`, and `row` counts that file's data rows from 0. `group`, `split`,
            `label:NAME`, `time:NAME` and `series:NAME` are text. A column with no role is `number:NAME`, with NaN for a
            missing value and null for other text. It is `text:NAME` too where it is mostly text, or may be categorical.
        paths: The id of each table.
        absent: The columns that were dropped because some table lacks them.
        row_numbers: The columns that count the rows in the order in which they were written.
        decimal: The decimal sign that the tables show, if they do.
        messages: For the user. Each stage appends to them.
    """

    columns: pa.Table
    paths: list[str]
    absent: list[str]
    row_numbers: list[str]
    decimal: str | None
    messages: list[str]

    def __getitem__(self, name: str) -> Array:
        """Copy a column to NumPy. A view would keep Arrow from releasing the table's memory."""
        return np.asarray(self.columns[name]).copy()

    def take(self, rows: Array) -> "Table":
        return replace(self, columns=self.columns.take(rows))

    def place(self, step: int) -> str:
        """Name a step's file and row, for a message."""
        return f"{self.paths[self['file'][step]]}, data row {self['row'][step] + 1}"


def with_role(columns: pa.Table, role: str) -> dict[str, Column]:
    """Select the columns `ROLE:NAME`, by name."""
    return {name.partition(":")[2]: columns[name] for name in columns.column_names if name.startswith(f"{role}:")}


@dataclass
class TableReader:
    """Reads one table after another into the columns that `Table` describes.

    Args:
        decimal: The decimal sign, if the user gave it.
        features: The columns that were requested. If there are none, all are.
        categories: Those of them that may be categorical.
    """

    decimal: str | None
    features: list[str]
    categories: list[str]
    shown_decimal: str | None = None  # the decimal sign of the latest table that showed one
    values: int = 0  # read so far
    spellings: dict[str, str] = field(default_factory=dict)

    def read(self, file: TableFile) -> pa.Table:
        header, blocks = file.in_blocks()
        requested, others = self._free_columns(file, header)
        parts: list[pa.Table] = []
        for block in blocks:
            if not parts:
                self.shown_decimal = table_sign(column[:SAMPLED_ROWS] for column in block) or self.shown_decimal
            self.values += len(block[0]) * len(requested)
            if self.values > MAX_VALUES:
                raise DataError(f"{file.path} takes the tables past the limit of {MAX_VALUES:,} values. Use fewer.")
            columns = {role: pc.utf8_trim_whitespace(as_text(block[at])) for role, at in header.places.items()}
            for name, at in (requested | others).items():
                # A column that nobody requested must not raise a question about its decimal sign.
                decimal = self.decimal or (None if name in requested else self.shown_decimal or ".")
                values, stray = parse_column(name, block[at], decimal, self.shown_decimal)
                columns[f"number:{name}"] = pa.array(_narrowed(values), mask=stray)
                if name in self.categories or stray.mean() > 0.5:
                    columns[f"text:{name}"] = as_text(block[at])
            parts.append(pa.table(columns))
        return pa.concat_tables(parts, promote_options="permissive")

    def _free_columns(self, file: TableFile, header: Header) -> tuple[dict[str, int], dict[str, int]]:
        """Index the columns that have no role, by name: the requested ones, and a few others.

        Names that differ only in case or spacing are one, spelt as it was requested or first seen.
        """
        written = header.names or map(str, range(header.width))
        self.spellings |= {plain(name): name for name in self.features}
        names = [self.spellings.setdefault(plain(name), name.strip()) for name in written]
        free = {name: at for at, name in enumerate(names) if name and at not in header.places.values()}
        others = [name for name in free if self.features and name not in self.features]
        kept = {name: free.pop(name) for name in others}
        if duplicated := [repr(name) for name, uses in Counter(names).items() if uses > 1 and name in free]:
            raise DataError(f"{file.path}: several columns are named {some(duplicated)}. Rename all but one.")
        return free, {name: kept[name] for name in others[:MAX_OTHER_COLUMNS]}


def parse_column(name: str, column: Column, decimal: str | None, shown: str | None) -> tuple[Array, Array]:
    """Parse numbers or booleans: by an Arrow cast if all cells are plain, and else by the engine's reader of numbers.

    Args:
        name: The column's name, for a message.
        column: `[N]` cells.
        decimal: The decimal sign, if it is fixed.
        shown: The decimal sign that the table as a whole shows, if it does.

    Returns:
        The values `[N]` as float64 or NaN, and a mask `[N]` of the cells that are neither a number nor missing.
    """
    sign = decimal or shown or decimal_signs({name: column[:SAMPLED_ROWS]}, (), None)[name]
    cells = column
    if is_text(column):
        cells = pc.if_else(is_blank(column), None, column)
        if sign == ",":  # make any point fail the cast
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    for dtype in (pa.float64(), pa.bool_()):
        with suppress(pa.ArrowException):
            values = np.asarray(cells.cast(dtype).cast(pa.float64()))
            return np.where(np.abs(values) < 1e100, values, np.nan), np.zeros(len(values), bool)
    sign = decimal or decimal_signs({name: column}, (), shown)[name]
    parsed = parse_numbers(column, sign, trusts_thousands=bool(decimal))
    return parsed.values, parsed.stray


def _narrowed(values: Array) -> Array:
    """Cast to float32, unless the values are close together and far from 0, as latitudes are."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    return values if np.any(np.abs(narrow - values) > 1e-5 * spread) else narrow


def is_row_number(values: Array) -> bool:
    """Whether the values count up or down by one, perhaps with rows removed. Unlike hours, they seldom start again."""
    deltas = np.diff(values)
    return len(deltas) > 1 and any(
        np.mean(deltas == direction) > 0.8 and np.mean(deltas * direction > 0) > 0.99 for direction in (1, -1)
    )
