"""Tags for stratifying and balancing: a row's class, its several labels, or the bin of its number."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.samples.columns import Column, as_text, factorize

MIN_ROWS_TO_STRATIFY = 3  # a tag with fewer rows cannot reach all three splits


def joined(names: Iterable[str]) -> str:
    """Encode several names as one cell: `a;b`, or JSON if that would be ambiguous. `parted` decodes it."""
    names = list(names)
    ambiguous = any(";" in name or name[:1] == "[" for name in names)
    return json.dumps(names, ensure_ascii=False) if ambiguous else ";".join(names)


def parted(cell: str) -> list[str]:
    """Decode a cell that `joined` wrote into its names."""
    if cell.startswith("["):
        return list(json.loads(cell))
    return cell.split(";") if cell else []


@dataclass(frozen=True)
class Tags:
    """A sparse row-by-tag matrix in coordinate (COO) form: row `rows[n]` has the tag `names[which[n]]`.

    Args:
        count: The number of rows, tagged or not.
        names: The tag names.
        rows: The row index of each (row, tag) pair, `[P]`, in ascending order.
        which: The tag index of each pair, `[P]`.
    """

    count: int
    names: Sequence[str]
    rows: Array
    which: Array

    @classmethod
    def one_each(cls, column: Column) -> Self:
        """Tag each row with its value in a column, as for single-label classes."""
        names, which = factorize(column)
        return cls(len(which), names, np.arange(len(which)), which)

    @classmethod
    def several(cls, column: Column, skipped: Array) -> Self:
        """Read multi-label cells that `joined` wrote. Rows in the boolean mask `skipped` get no tags."""
        cells, cell_of_row = factorize(pc.if_else(skipped, "", as_text(column)))  # to parse each distinct cell once
        lists = pa.array(map(parted, cells), pa.large_list(pa.large_string())).take(cell_of_row)
        names, which = factorize(lists.flatten())
        return cls(len(column), names, np.array(lists.value_parent_indices()), which)

    def counts(self, rows: Array) -> Array:
        """Count how many of these rows have each tag. Returns `[len(names)]`."""
        selected = np.zeros(self.count, bool)
        selected[rows] = True
        return np.bincount(self.which[selected[self.rows]], minlength=len(self.names))

    def strata(self) -> Array:
        """Return each row's stratum `[count]` for a stratified split: the index of its rarest tag.

        A tag that is too rare to reach every split is picked last. Untagged rows get the stratum `len(names)`.
        """
        untagged = len(self.names)
        frequency = np.bincount(self.which, minlength=untagged)
        preferred = np.lexsort((frequency, frequency < MIN_ROWS_TO_STRATIFY))
        best_rank = np.full(self.count, untagged)
        np.minimum.at(best_rank, self.rows, np.argsort(preferred)[self.which])
        return np.asarray(np.append(preferred, untagged)[best_rank])

    def weights(self, names: Sequence[str], rows: Array) -> list[float]:
        """Compute an inverse-frequency class weight for each of `names`, from these rows.

        The weights average 1 over all occurrences. A name that does not occur gets 0.
        """
        found = dict(zip(self.names, self.counts(rows).tolist(), strict=True))
        counts = [found.get(name, 0) for name in names]
        present = len(counts) - counts.count(0)
        return [sum(counts) / present / count if count else 0.0 for count in counts]

    def row_weights(self, rows: Array) -> Array:
        """Compute sampling weights `[len(rows)]` that balance the tags. Each row gets the weight of its rarest tag."""
        weights = np.array(self.weights(self.names, rows))
        per_row = np.zeros(self.count)
        np.maximum.at(per_row, self.rows, weights[self.which])
        per_row[per_row == 0] = weights[weights > 0].min(initial=1)  # for the rows with no tag
        return np.asarray(per_row[rows])
