"""Read tables into columns of numbers, a block at a time, so that their text is never held whole."""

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
from feedline.engine.targets.written import numbers_in
from feedline.extras.windows.header import CLOCK_OF, StepFile

MOST_ODD = 0.1  # of a column's cells may be no numbers
MOST_VALUES = 1 << 29  # in all tables
# Numbers in which this sign can only mark the decimals.
_DECIMALS = r"^\s*[+\-−]?(\d*[{0}](\d{{1,2}}|\d{{4,}})|(0|\d{{4,}})[{0}]\d+|[\d{1}]+[{1}]\d{{3}}[{0}]\d+)([eE].*)?\s*$"


@dataclass
class Columns:
    """The rows of some tables, end to end. A name stands as it was first spelt."""

    decimal: str | None
    spelt: dict[str, str]
    roles: list[dict[str, Column]] = field(default_factory=list)  # of each table: the label, the time and so on
    counts: list[int] = field(default_factory=list)  # of each table's rows
    numbers: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    texts: dict[str, list[Column]] = field(default_factory=lambda: defaultdict(list))  # blocks that are no numbers
    odd: Counter[str] = field(default_factory=Counter)  # cells that hold something else than a number
    sign: str | None = None  # the decimal sign, as far as the tables have shown it

    def name(self, written: str) -> str:
        return self.spelt.setdefault(plain(written), written.strip())

    def add(self, file: StepFile, only: list[str] | None) -> None:
        """Of the columns that have no role, `only` these are read."""
        header, blocks = file.in_blocks()
        names = header.names or list(map(str, range(header.width)))
        names = list(map(self.name, names))
        places = dict(header.places)
        for role in [role for role in places if role.startswith("time:") and CLOCK_OF + names[places[role]] in names]:
            places[f"{role} clock"] = places[role] + 1
        free = [at for at, name in enumerate(names) if name and at not in places.values() and name in (only or names)]
        if twice := {names[at] for at in free if names.count(names[at]) > 1}:
            raise DataError(f"{file.path}: several columns are named {some(map(repr, twice))}. Rename all but one.")
        roles: dict[str, list[Column]] = {role: [] for role in places}
        self.counts.append(0)
        for block in blocks:
            if not self.counts[-1]:
                self.sign = self.decimal or _decimal_sign(block) or self.sign
            self.counts[-1] += len(block[0])
            if sum(self.counts) * len(free) > MOST_VALUES:
                raise DataError(f"{file.path} takes the tables past the limit of {MOST_VALUES:,} values. Use fewer.")
            for role, at in places.items():
                roles[role].append(pc.utf8_trim_whitespace(as_text(block[at])))
            for at in free:
                values, odd = self.read(block[at], names[at])
                self.numbers[names[at]].append(values)
                self.odd[names[at]] += odd
                if 2 * odd > len(values):
                    self.texts[names[at]].append(as_text(block[at]))
        self.roles.append({role: pa.chunked_array(parts) for role, parts in roles.items()})

    def read(self, column: Column, name: str) -> tuple[Array, int]:
        """Numbers or NaN, and how many cells are neither a number nor empty."""
        values, odd = self.exactly(column, name)
        with np.errstate(over="ignore"):
            short = values.astype(np.float32)
        known = values[~np.isnan(values)]
        # Half the memory is enough, unless the values are close together and far from 0, as latitudes are.
        enough = np.all(np.abs(short[~np.isnan(values)] - known) <= 1e-5 * np.ptp(known if len(known) else 0))
        return short if enough else values, odd

    def exactly(self, column: Column, name: str) -> tuple[Array, int]:
        cells = column
        if is_text(column):
            cells = pc.if_else(is_blank(column), None, column)
            if self.sign == ",":  # a point needs a closer look
                cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        for kind in (pa.float64(), pa.bool_()):
            with suppress(pa.ArrowException):
                values = np.asarray(cells.cast(kind).cast(pa.float64()))
                return np.where(np.abs(values) < 1e100, values, np.nan), 0
        values, odd = numbers_in(column, name, self.decimal or _decimal_sign([column]) or self.sign)
        return values, int(odd.sum())

    def fault(self, name: str) -> str:
        """Why a column cannot be a feature, if it cannot."""
        known = sum(np.count_nonzero(~np.isnan(block)) for block in self.numbers[name])
        if sum(map(len, self.numbers[name])) < sum(self.counts):
            return "not in every table"
        return "not numbers" if self.odd[name] > MOST_ODD * (known + self.odd[name]) else "" if known else "empty"


def _decimal_sign(columns: list[Column]) -> str | None:
    texts = pa.chunked_array(
        [column[:200] for column in columns if column.type == pa.large_string()], pa.large_string()
    )
    points, commas = (
        np.sum(pc.match_substring_regex(texts, _DECIMALS.format(*signs)).to_numpy()) for signs in (".,", ",.")
    )
    return "," if commas > points else "." if points else None
