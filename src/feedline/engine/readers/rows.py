"""`Rows`, the table that the readers pass along until it becomes `Samples`."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import (
    Column,
    as_text,
    cells,
    end_to_end,
    factorize,
    filled,
    is_blank,
    is_text,
    strings,
)


class Rows(dict[str, Column]):
    """Arrow columns of one length, by name.

    The names are the arguments of `Samples`, of which `id` is always there, and `skip`: the reason to leave a row out,
    or "". A table's further columns are named `PREFIX:NAME`.
    """

    @classmethod
    def of(cls, reasons: Mapping[str, str]) -> Self:
        """Make a row for each id in `reasons`, which maps it to the reason to skip it, or to ""."""
        return cls(id=strings(reasons), skip=strings(reasons.values()))

    @property
    def count(self) -> int:
        return len(self["id"])

    @property
    def ids(self) -> list[str]:
        return cells(self["id"])

    @property
    def paths(self) -> list[str]:
        """Each row's `file`, or else its id."""
        return cells(self.get("file", self["id"]))

    @property
    def used(self) -> Array:
        """A boolean mask `[N]` of the rows that are not skipped."""
        return is_blank(self["skip"])

    @property
    def used_ids(self) -> list[str]:
        return cells(self["id"].filter(self.used))

    def texts(self, name: str) -> list[str]:
        """Return a column as text. One that is absent is blank."""
        return cells(as_text(self[name])) if name in self else [""] * self.count

    def skip(self, reasons: Iterable[str]) -> None:
        """Give each row a reason to skip it, or "". A row that is already skipped keeps its first reason."""
        self["skip"] = filled(self["skip"], strings(reasons))

    def take(self, indices: Array) -> "Rows":
        return Rows({name: column.take(indices) for name, column in self.items()})

    def without(self, paths: set[str]) -> "Rows":
        """Return the rows whose path is not one of these."""
        return self.take(np.flatnonzero([path not in paths for path in self.paths]))

    def to_samples(self) -> Samples:
        """Convert to `Samples`, with a note for each skipped row."""
        roles = {name: column for name, column in self.items() if ":" not in name}
        further = {name.partition(":")[2]: self[name] for name in self if ":" in name}
        reasons, reason_of_row = factorize(roles.pop("skip"))
        notes = (Reason(text).at(reason_of_row == n) for n, text in enumerate(reasons) if text)
        return Samples(**roles, columns=further).with_notes(*notes)


def stack(*parts: Rows) -> Rows:
    """Concatenate tables by rows. A column that one of them lacks is blank or null in its rows."""
    examples = {name: part[name] for part in parts for name in part}
    stacked = Rows()
    for name, example in examples.items():
        blank = pa.scalar("" if is_text(example) else None, example.type)
        stacked[name] = end_to_end([part[name] if name in part else pa.repeat(blank, part.count) for part in parts])
    return stacked
