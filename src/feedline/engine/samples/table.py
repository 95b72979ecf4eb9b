"""`Samples`, the table that every data source produces, and the notes that skip or flag its rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import (
    Column,
    as_text,
    cells,
    column_of,
    is_text,
    legible,
    map_text,
    repeated,
    tidy,
)

SPLITS = ("train", "val", "test", "skipped")
TRAIN, VAL, TEST, SKIPPED = range(4)
FURTHER = ("features", "weight", "unknown")  # columns that only some tables have, which shards keep
DESCRIBING = ("id", "label", "group", "split", "time", *FURTHER)  # a checkpoint hashes them in this order
_STATE = ("table", "classes", "unused", "notes", "skipped")  # what a modified copy inherits: no cached property


@dataclass(frozen=True)
class Reason:
    """Why a row is skipped or flagged. Code compares `Reason` objects, and never parses their text.

    Args:
        text: The explanation that the user reads.
        skips: Whether the rows are left out. If not, they are used, and only flagged.
        grave: Whether it is serious, and so is reported first.
        copies: Whether the report shows these rows beside their duplicates.
    """

    text: str
    skips: bool = True
    grave: bool = False
    copies: bool = False

    def at(self, rows: Array, details: Iterable[str] | None = None) -> "Note":
        """Make a note that gives this reason for some rows.

        Args:
            rows: Row indices, or a boolean mask over all rows.
            details: One text for each of those rows, appended to the reason's.
        """
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        texts = [self.text] * len(rows) if details is None else [f"{self.text}: {detail}" for detail in details]
        return Note(self, rows, texts)


@dataclass(frozen=True, eq=False)
class Note:
    """A reason, applied to some rows. `Reason.at` makes one, and `Samples.with_notes` records it."""

    reason: Reason
    rows: Array
    texts: list[str]  # what split.csv says of each row

    def only(self, kept: Array) -> "Note":
        """Filter the note by `kept`, a boolean mask over its own rows."""
        return Note(self.reason, self.rows[kept], list(compress(self.texts, kept)))


UNREADABLE = Reason("unreadable", grave=True)


class Samples:
    """The table of samples, with one row per input. Columns are lists, arrays or pandas Series of one length.

    It is immutable, and rows are never removed, so a row index always means the same sample. `with_notes` returns a new
    table in which some rows are marked as skipped.

    Args:
        id: Each sample's id. It is converted to text, and passed to `read`.
        label: Each row's class, list of labels, or numbers. For other targets it is optional, and only stratifies.
        group: Rows with the same group always land in the same split.
        time: Numbers or dates. If given, the split is chronological.
        split: A predefined split: `train`, `val` or `test`.
        inline: The samples themselves, where a table holds them rather than their paths.
        file: The path of each row's file, where that is not its id.
        target_file: The path of each row's mask.
        embedded: The content of each row's file, where a table holds it as bytes.
        columns: Further columns by name, for `feature_columns`, `weight_column` and `train_sampler`.
        classes: All class names, where the source has already given them an order.

    Example:
        `Samples(id=["a.jpg", "b.jpg"], label=["cat", "dog"], group=["ann", "bo"])`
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
        columns: Mapping[str, Iterable[Any]] | None = None,
        classes: Sequence[str] = (),
    ) -> None:
        ids = pa.chunked_array(as_text(column_of(id))).combine_chunks()
        further = {str(name): column_of(values) for name, values in (columns or {}).items()}
        known = {"id": ids} | dict.fromkeys(["label", "group", "split"], repeated("", len(ids)))
        for name, values in {"label": label, "group": group, "time": time, "split": split}.items():
            if values is not None:
                column = column_of(values)
                normalise = legible if name == "label" else tidy
                known[name] = map_text(column, normalise) if is_text(column) else column
        for name, values in {"inline": inline, "file": file, "target_file": target_file}.items():
            if values is not None:
                known[name] = as_text(column_of(values))
        if embedded is not None:
            known["embedded"] = embedded
        for name, column in [*known.items(), *further.items()]:
            if len(column) != len(ids):
                raise DataError(f"Samples has {len(ids)} ids but {len(column)} values of {name}. Give one per id.")
        self.table = pa.table(known)
        self.classes = tuple(map(legible, classes))
        self.unused = further  # the columns that have no role such as label or group
        self.notes: tuple[Note, ...] = ()
        self.skipped = np.zeros(len(ids), bool)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    def __getitem__(self, name: str) -> Column:
        return self.table[name]

    def texts(self, name: str, rows: Array | None = None) -> list[str]:
        """Return a column as text, for all rows or for these row indices."""
        if rows is None:
            return cells(as_text(self[name]))
        if not len(rows):
            return []
        span = self[name][rows.min() : rows.max() + 1]  # or `take` would first join all chunks of a large column
        return cells(as_text(span.take(rows - rows.min())))

    def cell(self, name: str, row: int) -> Any:
        """Return one row's value in the column `name`, as a Python object."""
        return cells(self[name].slice(row, 1))[0]

    @property
    def path_column(self) -> str:
        """The name of the column that holds each row's path: `file` if there is one, or else `id`."""
        return "file" if "file" in self else "id"

    @property
    def used(self) -> Array:
        """The indices of the rows that are not skipped."""
        return np.flatnonzero(~self.skipped)

    def with_notes(self, *notes: Note) -> "Samples":
        """Return a copy with these notes added. A row keeps the first reason for which it is skipped."""
        all_notes = list(self.notes)
        skipped = self.skipped.copy()
        for note in notes:
            if note.reason.skips:
                note = note.only(~skipped[note.rows])
                skipped[note.rows] = True
            if len(note.rows):
                all_notes.append(note)
        return self._replace(notes=tuple(all_notes), skipped=skipped)

    def with_column(self, name: str, column: Column) -> "Samples":
        """Return a copy with this column added or replaced."""
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        return self._replace(table=pa.table(columns | {name: column}))

    def with_groups(self, groups: Iterable[Any]) -> "Samples":
        """Return a copy with a group for each row, such as a patient from each file's header."""
        return self.with_column("group", Samples(self["id"], group=groups)["group"])

    def unlabelled(self) -> "Samples":
        """Return a copy with blank labels and no classes."""
        return self.with_column("label", repeated("", len(self))).with_classes(())

    def with_classes(self, classes: tuple[str, ...]) -> "Samples":
        return self._replace(classes=classes)

    @cached_property
    def reasons(self) -> dict[Reason, Array]:
        """For each reason, the sorted indices of the rows that it was given for."""
        rows: dict[Reason, Array] = {}
        for note in self.notes:
            rows[note.reason] = np.union1d(rows.get(note.reason, note.rows), note.rows)
        return rows

    @cached_property
    def said(self) -> dict[int, str]:
        """For each row that has notes, their texts joined by semicolons."""
        said: dict[int, str] = {}
        for note in self.notes:
            for row, text in zip(note.rows.tolist(), note.texts, strict=True):
                said[row] = f"{said[row]}; {text}" if row in said else text
        return said

    @cached_property
    def row_of(self) -> dict[str, int]:
        """The row index of each id."""
        return {id: row for row, id in enumerate(self.texts("id"))}

    def _replace(self, **changes: Any) -> "Samples":
        """Return a shallow copy with some attributes replaced, without running `__init__` again."""
        changed = object.__new__(Samples)
        vars(changed).update({name: vars(self)[name] for name in _STATE} | changes)
        return changed
