"""Read tables into numeric columns, a block at a time, so that their text is never all in memory."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.readers.header import plain
from feedline.engine.samples.columns import Column, as_text, is_blank, is_text
from feedline.engine.samples.numbers import MAX_STRAY, decimal_signs, parse_numbers, row_of_totals, table_sign
from feedline.extras.windows.header import CLOCK_OF, StepFile

TELLING_ROWS = 200  # of a table, from which its decimal signs are told
ABSENT = "not in every table"
MAX_UNREAD = 20  # columns of a table that are kept though they are no features
MAX_VALUES = 1 << 29  # in all tables together


@dataclass
class Columns:
    """Accumulates the columns of several tables, concatenated by name."""

    decimal: str | None  # the decimal sign, if the user gave it
    spellings: dict[str, str]  # from a normalised column name to its first spelling
    # For each column that may hold categories, its blocks as text. They are dictionary-encoded, to take little memory.
    categories: dict[str, list[Column]]
    roles: list[dict[str, Column]] = field(default_factory=list)  # each table's label, time and so on, as text
    counts: list[int] = field(default_factory=list)  # each table's number of rows
    numbers: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))  # each column's blocks
    texts: dict[str, list[Column]] = field(default_factory=lambda: defaultdict(list))  # its mostly non-numeric blocks
    # The columns that are not wanted as features, as dictionary-encoded text, in case one is a time or a series' id.
    unread: dict[str, list[Column]] = field(default_factory=lambda: defaultdict(list))
    non_numeric: Counter[str] = field(default_factory=Counter)  # its count of cells that are neither numbers nor empty
    usual_sign: str | None = None  # the decimal sign of the latest table that showed one
    signs: dict[str, str] = field(default_factory=dict)  # each column's, by the first rows of the latest table
    totals: list[str] = field(default_factory=list)  # the tables whose last row was one of totals

    def name(self, written: str) -> str:
        """Return the first spelling of this column name, ignoring case and spacing."""
        return self.spellings.setdefault(plain(written), written.strip())

    def add(self, file: StepFile, only: list[str] | None) -> None:
        """Append a table. Columns with no role are read as numbers: all of them, or those in `only`."""
        header, blocks = file.in_blocks()
        names = header.names or list(map(str, range(header.width)))
        names = list(map(self.name, names))
        places = dict(header.places)
        # A space-separated table splits "date clock" into two columns. Give the second a role too.
        for role in [role for role in places if role.startswith("time:") and CLOCK_OF + names[places[role]] in names]:
            places[f"{role} clock"] = places[role] + 1
        wanted = set(only or names)
        unassigned = [at for at, name in enumerate(names) if name and at not in places.values() and name in wanted]
        uses = Counter(names)
        unread = [at for at, name in enumerate(names) if name and uses[name] == 1 and name not in wanted]
        unread = [at for at in unread if at not in places.values()][:MAX_UNREAD]
        if duplicated := {names[at] for at in unassigned if uses[names[at]] > 1}:
            raise DataError(
                f"{file.path}: several columns are named {some(map(repr, duplicated))}. Rename all but one."
            )
        roles: dict[str, list[Column]] = {role: [] for role in places}
        self.counts.append(0)
        self.signs = {}
        block_count = 0
        for block in blocks:
            block_count += 1
            if not self.counts[-1] and not self.decimal:
                self.usual_sign = table_sign(column[:TELLING_ROWS] for column in block) or self.usual_sign
            self.counts[-1] += len(block[0])
            if sum(self.counts) * len(unassigned) > MAX_VALUES:
                raise DataError(f"{file.path} takes the tables past the limit of {MAX_VALUES:,} values. Use fewer.")
            for role, at in places.items():
                roles[role].append(pc.utf8_trim_whitespace(as_text(block[at])))
            for at in unassigned:
                values, non_numeric = self.read(block[at], names[at])
                self.numbers[names[at]].append(values)
                self.non_numeric[names[at]] += non_numeric
                if names[at] in self.categories:
                    self.categories[names[at]].append(as_text(block[at]).dictionary_encode())
                if 2 * non_numeric > len(values):
                    self.texts[names[at]].append(as_text(block[at]))
            for at in unread:
                self.unread[names[at]].append(as_text(block[at]).dictionary_encode())
        self.roles.append({role: pa.chunked_array(parts) for role, parts in roles.items()})
        self._drop_totals(file, [names[at] for at in unassigned], [names[at] for at in unread], block_count)

    def _drop_totals(self, file: StepFile, names: list[str], unread: list[str], block_count: int) -> None:
        """Remove the last row of the table that was just read, if it is one of totals."""
        if row_of_totals(np.concatenate(self.numbers[name][-block_count:]) for name in names) != -1:
            return
        self.totals.append(file.path.name)
        self.counts[-1] -= 1
        self.roles[-1] = {role: column[:-1] for role, column in self.roles[-1].items()}
        for name in names:
            self.numbers[name][-1] = self.numbers[name][-1][:-1]
            if name in self.categories:
                self.categories[name][-1] = self.categories[name][-1][:-1]
            if sum(map(len, self.texts.get(name, []))) > sum(self.counts):
                self.texts[name][-1] = self.texts[name][-1][:-1]
        for name in unread:
            self.unread[name][-1] = self.unread[name][-1][:-1]

    def read(self, column: Column, name: str) -> tuple[Array, int]:
        """Parse a block as `read_float64` does, but narrow it to float32 where that loses little."""
        values, non_numeric = self.read_float64(column, name)
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        known = values[~np.isnan(values)]
        # float32 is enough, unless the values are close together and far from 0, as latitudes are.
        enough = np.all(np.abs(narrow[~np.isnan(values)] - known) <= 1e-5 * np.ptp(known if len(known) else 0))
        return narrow if enough else values, non_numeric

    def read_float64(self, column: Column, name: str) -> tuple[Array, int]:
        """Parse cells into float64 values or NaN, and count the cells that are neither a number nor empty."""
        cells = column
        if not self.decimal and name not in self.signs:
            self.signs |= decimal_signs({name: column[:TELLING_ROWS]}, (), self.usual_sign)
        sign = self.decimal or self.signs[name]
        if is_text(column):
            cells = pc.if_else(is_blank(column), None, column)
            if sign == ",":  # make any point fail the fast cast, so that `parse_numbers` looks at it
                cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        for dtype in (pa.float64(), pa.bool_()):
            with suppress(pa.ArrowException):
                values = np.asarray(cells.cast(dtype).cast(pa.float64()))
                return np.where(np.abs(values) < 1e100, values, np.nan), 0
        sign = self.decimal or decimal_signs({name: column}, (), self.usual_sign)[name]
        parsed = parse_numbers(column, sign, trusts_thousands=bool(self.decimal))
        return parsed.values, int(parsed.stray.sum())

    def place(self, row: int) -> tuple[int, int]:
        """For a row of the concatenated tables, the index of its table and its number there, from 1."""
        table = int(np.searchsorted(np.cumsum(self.counts), row, "right"))
        return table, row - sum(self.counts[:table]) + 1

    def count_numbers(self, name: str) -> int:
        return sum(int(np.count_nonzero(~np.isnan(block))) for block in self.numbers[name])

    def why_unusable(self, name: str) -> str:
        """Return why a column cannot be a feature, or "" if it can."""
        known = self.count_numbers(name)
        if sum(map(len, self.numbers[name])) < sum(self.counts):
            return ABSENT
        if self.non_numeric[name] > MAX_STRAY * (known + self.non_numeric[name]):
            return "not numbers"
        return "" if known else "empty"


def is_row_number(values: Array) -> bool:
    """Whether the values count up or down by one, perhaps with rows removed. Unlike hours, they seldom start again."""
    deltas = np.diff(values)
    return len(deltas) > 1 and any(
        np.mean(deltas == direction) > 0.8 and np.mean(deltas * direction > 0) > 0.99 for direction in (1, -1)
    )
