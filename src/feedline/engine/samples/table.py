"""The table of samples in which every source ends, and what steps have to say about its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import Column, as_text, cells, column_of, is_text, legible, repeated, respell, tidy

SPLITS = ("train", "val", "test", "skipped")
TRAIN, VAL, TEST, SKIPPED = range(4)
_STATE = ("table", "classes", "unused", "notes", "skipped")


@dataclass(frozen=True)
class Reason:
    """Code compares reasons. Their words are for people alone."""

    text: str
    skips: bool = True  # otherwise the rows are used, and only remarked on
    grave: bool = False  # a person should hear of it first
    copies: bool = False  # the report shows these rows beside their copies

    def at(self, rows: Array, details: Iterable[str] | None = None) -> "Note":
        """This reason for some rows, given as positions or a mask, perhaps with a detail for each."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        texts = [self.text] * len(rows) if details is None else [f"{self.text}: {detail}" for detail in details]
        return Note(self, rows, texts)


@dataclass(frozen=True, eq=False)
class Note:
    reason: Reason
    rows: Array
    texts: list[str]  # what split.csv says of each row

    def only(self, kept: Array) -> "Note":
        return Note(self.reason, self.rows[kept], list(compress(self.texts, kept)))


UNREADABLE = Reason("unreadable", grave=True)


class Samples:
    """One row per input. Each column is a list, an array or a pandas Series of the same length.

    It never changes, and no row is ever removed: `noting` gives a new table in which some rows are skipped.

    Args:
        id: What `read` is called with, as text.
        label: Each row's class, list of labels, or numbers. For other targets it is optional, and only stratifies.
        group: Rows with the same group stay on one side of every split.
        time: Numbers or dates. With a time, the split is one by time.
        split: A given split: `train`, `val` or `test`.
        inline: The samples themselves, where a table holds them rather than their paths.
        file: The path of each row's file, where that is not its id.
        target_file: That of its mask.
        embedded: The bytes of its file, where a table holds them.
        unused: The other columns of the user's table, by the name or number to give for each.
        classes: All class names, where the source has already given them an order.
    """

    def __init__(
        self,
        id: Iterable[Any],
        label: Iterable[Any] | None = None,
        group: Iterable[Any] | None = None,
        time: Iterable[Any] | None = None,
        split: Iterable[Any] | None = None,
        *,
        inline: Iterable[Any] | None = None,
        file: Iterable[str] | None = None,
        target_file: Iterable[str] | None = None,
        embedded: Column | None = None,
        unused: dict[str, Column] | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        ids = pa.chunked_array(as_text(column_of(id))).combine_chunks()
        columns = {"id": ids} | dict.fromkeys(["label", "group", "split"], repeated("", len(ids)))
        for name, values in {"label": label, "group": group, "time": time, "split": split}.items():
            if values is not None:
                column = column_of(values)
                columns[name] = respell(column, legible if name == "label" else tidy) if is_text(column) else column
        for name, values in {"inline": inline, "file": file, "target_file": target_file}.items():
            if values is not None:
                columns[name] = as_text(column_of(values))
        if embedded is not None:
            columns["embedded"] = embedded
        for name, column in columns.items():
            if len(column) != len(ids):
                raise DataError(f"Samples has {len(ids)} ids but {len(column)} values of {name}. Give one per id.")
        self.table = pa.table(columns)
        self.classes = tuple(map(legible, classes))
        self.unused = unused or {}
        self.notes: tuple[Note, ...] = ()
        self.skipped = np.zeros(len(ids), bool)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    def texts(self, name: str, rows: Array | None = None) -> list[str]:
        """A column as text, for all rows or for these positions."""
        if rows is None or not len(rows):
            return cells(as_text(self[name])) if rows is None else []
        stretch = self[name][rows.min() : rows.max() + 1]  # or Arrow would first join all blocks of a large column
        return cells(as_text(stretch.take(rows - rows.min())))

    def cell(self, name: str, row: int) -> Any:
        return cells(self[name].slice(row, 1))[0]

    @property
    def path_column(self) -> str:
        """The column that has each row's path: its id, unless that is a table's entry for another file."""
        return "file" if "file" in self else "id"

    @property
    def used(self) -> Array:
        """The positions of the rows that are not skipped."""
        return np.flatnonzero(~self.skipped)

    def noting(self, *notes: Note) -> "Samples":
        """This table with more notes. A row keeps the first reason for which it is skipped."""
        kept, skipped = list(self.notes), self.skipped.copy()
        for note in notes:
            if note.reason.skips:
                note = note.only(~skipped[note.rows])
                skipped[note.rows] = True
            if len(note.rows):
                kept.append(note)
        return self._changed(notes=tuple(kept), skipped=skipped)

    def with_column(self, name: str, column: Column) -> "Samples":
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        return self._changed(table=pa.table(columns | {name: column}))

    def unlabelled(self) -> "Samples":
        return self.with_column("label", repeated("", len(self))).with_classes(())

    def with_classes(self, classes: tuple[str, ...]) -> "Samples":
        return self._changed(classes=classes)

    @cached_property
    def reasons(self) -> dict[Reason, Array]:
        """The rows that each reason was given for."""
        rows: dict[Reason, Array] = {}
        for note in self.notes:
            rows[note.reason] = np.union1d(rows.get(note.reason, note.rows), note.rows)
        return rows

    @cached_property
    def said(self) -> dict[int, str]:
        """All that is noted of each row that has a note."""
        said: dict[int, str] = {}
        for note in self.notes:
            for row, text in zip(note.rows.tolist(), note.texts, strict=True):
                said[row] = f"{said[row]}; {text}" if row in said else text
        return said

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self.texts("id"))}

    def _changed(self, **changes: Any) -> "Samples":
        changed = object.__new__(Samples)
        vars(changed).update({name: vars(self)[name] for name in _STATE} | changes)
        return changed
