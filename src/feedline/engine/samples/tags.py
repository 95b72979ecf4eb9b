"""Which rows are cases of what: of one class each, of several labels, or of a range of numbers."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.samples.columns import Column, factorize

FEW = 3  # rows, which cannot reach all splits


def joined(names: Iterable[str]) -> str:
    """Several names as one cell, which `parted` reads back."""
    names = list(names)
    return json.dumps(names, ensure_ascii=False) if any(";" in n or n[:1] == "[" for n in names) else ";".join(names)


def parted(cell: str) -> list[str]:
    return json.loads(cell) if cell[:1] == "[" else cell.split(";") if cell else []


@dataclass(frozen=True)
class Tags:
    """`rows[n]` has the tag `names[which[n]]`."""

    count: int  # of all rows, tagged or not
    names: Sequence[str]
    rows: Array
    which: Array

    @classmethod
    def one_each(cls, column: Column) -> Self:
        names, which = factorize(column)
        return cls(len(which), names, np.arange(len(which)), which)

    @classmethod
    def several(cls, column: Column, skipped: Array) -> Self:
        """From cells that `joined` wrote."""
        cells, cell = factorize(column)
        used = np.bincount(cell[~skipped], minlength=len(cells)) > 0
        lists = [parted(one) if needed else [] for one, needed in zip(cells, used, strict=True)]
        position = {name: n for n, name in enumerate(sorted({name for one in lists for name in one}))}
        flat = np.array([position[name] for one in lists for name in one], np.int64)
        sizes = np.array(list(map(len, lists)))
        rows = np.repeat(np.arange(len(cell)), sizes[cell] * ~skipped)
        within = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return cls(len(cell), list(position), rows, flat[(np.cumsum(sizes) - sizes)[cell[rows]] + within])

    def counts(self, rows: Array) -> Array:
        """How many of these rows have each tag."""
        chosen = np.zeros(self.count, bool)
        chosen[rows] = True
        return np.bincount(self.which[chosen[self.rows]], minlength=len(self.names))

    def strata(self) -> Array:
        """A number for each row: its rarest tag, but for one that is too rare to spread."""
        strata = np.full(self.count, len(self.names), np.int64)
        if np.any(np.diff(self.rows) == 0):
            uses = np.bincount(self.which)[self.which]
            order = np.lexsort((self.which, uses, uses < FEW, self.rows))
            first = order[np.flatnonzero(np.diff(self.rows[order], prepend=-1))]
            strata[self.rows[first]] = self.which[first]
        else:
            strata[self.rows] = self.which
        return strata

    def weights(self, names: Sequence[str], rows: Array) -> list[float]:
        """The inverse of each name's share of these rows, scaled to average 1 over its uses. 0 for one with none."""
        found = dict(zip(self.names, self.counts(rows).tolist(), strict=True))
        counts = [found.get(name, 0) for name in names]
        present = len(counts) - counts.count(0)
        return [sum(counts) / present / count if count else 0.0 for count in counts]

    def row_weights(self, rows: Array) -> Array:
        """How often to draw each of these rows, so that its rarest tag comes about as often as any other."""
        weights, each = np.array(self.weights(self.names, rows)), np.zeros(self.count)
        np.maximum.at(each, self.rows, weights[self.which])
        untagged = each[rows] == 0
        return np.where(untagged, weights[weights > 0].min(initial=1), each[rows])
