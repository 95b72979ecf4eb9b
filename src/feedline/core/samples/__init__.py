"""The table of samples in which every source ends."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.core.digests import Array
from feedline.core.errors import DataError

SPLITS = ("train", "val", "test", "skipped")
TRAIN, VAL, TEST, SKIPPED = range(4)
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}

Column = Iterable[Any]


class Samples:
    """One row per input. Each column is a list, an array or a pandas Series of the same length.

    Args:
        id: What `read` is called with, as text.
        label: The name of each row's class.
        group: Rows with the same group stay on one side of every split.
        time: Numbers or dates. With a time, the split is one by time.
        split: A given split: `train`, `val` or `test`.
        inline: The samples themselves, where a table holds them rather than their paths.
    """

    def __init__(
        self,
        id: Column,
        label: Column | None = None,
        group: Column | None = None,
        time: Column | None = None,
        split: Column | None = None,
        *,
        inline: Column | None = None,
    ) -> None:
        self.id = texts(id)
        self.label = each(tidy, self._column("label", label))
        self.group = each(tidy, self._column("group", group))
        self.time = None if time is None else each(tidy, self._column("time", time))
        self.split = each(tidy, self._column("split", split))
        self.inline = None if inline is None else self._column("inline", inline)
        self.note = self._column("note", None)
        self.skipped = np.zeros(len(self), bool)
        self.topics: dict[str, Array] = {}  # the rows that each kind of note is about

    def __len__(self) -> int:
        return len(self.id)

    def remark(self, rows: Array, topic: str, details: Column | None = None) -> None:
        """Add to the note of some rows (positions or a mask): a topic, and perhaps a detail for each."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        if len(positions):
            before = self.note[positions]
            ending = "" if details is None else ": " + texts(details)
            self.note[positions] = np.where(before == "", before, before + "; ") + topic + ending
            self.topics[topic] = np.union1d(self.topics.get(topic, positions), positions)

    def skip(self, rows: Array, reason: str, details: Column | None = None) -> None:
        """Leave rows out, and say why. A row keeps the first reason that it is given."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        fresh = ~self.skipped[positions]
        self.remark(positions[fresh], reason, None if details is None else texts(details)[fresh])
        self.skipped[positions] = True

    def copy(self) -> "Samples":
        """A table whose notes can change without changing these."""
        twin = copy.copy(self)
        twin.note, twin.skipped, twin.topics = self.note.copy(), self.skipped.copy(), dict(self.topics)
        return twin

    def _column(self, name: str, values: Column | None) -> Array:
        column = np.full(len(self), "", object) if values is None else texts(values)
        if len(column) != len(self):
            raise DataError(f"Samples has {len(self)} ids but {len(column)} values of {name}. Give one per id.")
        return column


def text(cell: object) -> str:
    """A cell as a person would type it: nothing for a missing value, and 7 for 7.0."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(int(cell)) if float(cell).is_integer() else str(cell)
    written = str(cell)
    return "" if cell is None or written in ("<NA>", "NaT") else written


def texts(values: Column) -> Array:
    if hasattr(values, "tolist") and getattr(getattr(values, "dtype", None), "kind", "") != "M":
        values = values.tolist()  # plain numbers out of a tensor; NumPy's dates would become integers
    return np.fromiter((cell if type(cell) is str else text(cell) for cell in values), object)


def tidy(name: str) -> str:
    """A name without outer spaces, in one Unicode form."""
    return unicodedata.normalize("NFC", name).strip()


def loosely(name: str) -> str:
    """A name without what people vary when they type it: case, spacing, width, a full stop, and the .0 of 7.0."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$|(?<=\w)\.$", r"\1", plain)


def number(column: Array) -> tuple[list[Any], Array]:
    """The distinct values in order, and each row's position among them."""
    cells = column.tolist()
    names = sorted(set(cells))
    position = {name: index for index, name in enumerate(names)}
    return names, np.fromiter(map(position.__getitem__, cells), np.int64, len(cells))


def each(change: Callable[[Any], Any], column: Array, dtype: Any = object) -> Array:
    """A column with a function applied, called once per distinct value."""
    cells = column.tolist()
    changed = {cell: change(cell) for cell in set(cells)}
    return np.fromiter(map(changed.__getitem__, cells), dtype, len(cells))
