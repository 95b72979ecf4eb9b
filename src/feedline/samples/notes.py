"""What a step has to say about some rows. Code compares reasons; their words are for people alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from feedline.digests import Array


@dataclass(frozen=True)
class Reason:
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
