"""Join the rows that come from one original into families, unless their likeness is only the nature of the set."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from feedline.digests import Array
from feedline.options import Options
from feedline.samples import Reason, Samples
from feedline.samples.columns import factorize
from feedline.split.likeness import Likeness
from feedline.split.nearby import close_pairs, equal_pairs
from feedline.split.search import find_links
from feedline.store import Store

__all__ = ["close_pairs", "components", "find_copies"]

LARGE = 10  # rows. A smaller family is never put down to the set's nature.
MUCH, MOST = 0.2, 0.4  # shares of the set
ALL_ALIKE = Reason(
    "too alike as a whole to be searched for altered copies. If they are frames or windows of a few recordings, "
    "declare groups or a time. If they are separate samples, set copies to exact",
    skips=False,
    grave=True,
)


def find_copies(samples: Samples, store: Store, likeness: Likeness, options: Options) -> tuple[Samples, Array]:
    """The samples, with a note on those that are all alike, and a number that each row shares with its family."""
    used, searches = samples.used, likeness.searches() if options.copies == "near" else []
    # Each content is searched once, and in an order that neither names nor the kind's options affect.
    _, first, content = np.unique(store.index["raw_digest"][used], return_index=True, return_inverse=True)
    rows = used[first]
    links = find_links(store, rows, likeness) if searches and len(rows) > 1 else []

    alike = np.zeros(len(rows), bool)
    for number in reversed(range(len(links))):  # the loosest search gives way first
        family = components(len(rows), *np.concatenate(links[: number + 1]).T)
        large = np.bincount(family) >= LARGE
        if not (large.any() or alike.any()):
            break
        families = _Families(samples, family[content], large)
        swallows = families.swallowing(options, searches[number].proves)[family]
        # Among rows that are all alike, a stricter search is believed only if nothing that it joins there is odd.
        odd = large | (families.others > 0)
        dropped = swallows | (alike & odd[family[alike]].any() & (not searches[number].proves))
        links[number] = links[number][~dropped[links[number][:, 0]]]
        alike |= swallows

    exact = equal_pairs(store.index["decoded_digest"][rows])
    copies = len(rows) + np.arange(len(samples))
    copies[used] = components(len(rows), *np.concatenate([exact, *links]).T)[content]
    return samples.noting(ALL_ALIKE.at(used[alike[content]])), copies


class _Families:
    """`family` has a number for each used row, and the other arrays a value for each family."""

    def __init__(self, samples: Samples, family: Array, large: Array) -> None:
        self.samples, self.family, self.large = samples, family, large
        self.sizes = np.bincount(family)
        labels = self._counts("label")
        self.others = self.sizes - labels.max(axis=1).toarray().ravel()  # rows that are not of its commonest label
        self.fills = (labels / np.maximum(labels.sum(axis=0), 1)).max(axis=1).toarray().ravel()  # share of a label

    def swallowing(self, options: Options, proved: bool) -> Array:
        """Those that would leave no fair split, alone or together."""
        shares = self.sizes / len(self.family) * self.large
        if proved:
            return np.asarray(shares > MOST)
        mixed, whole_class = self.others >= np.maximum(2, 0.02 * self.sizes), self.fills > 0.75
        # Many mixed families can each go to a side, unless the sides are fixed: then their rows would be skipped.
        crosses = (self._counts("split").max(axis=1).toarray().ravel() < self.sizes) & (not options.resplit)
        costly = self.large & (whole_class | (mixed & (crosses | ("time" in self.samples))))
        return np.asarray((mixed & (shares > MUCH)) | (costly & (shares[costly].sum() > MUCH)))

    def _counts(self, column: str) -> sparse.csr_array:
        """[family, value of this column]"""
        values = factorize(self.samples[column])[1][self.samples.used]
        return sparse.csr_array((np.ones(len(values)), (self.family, values)))


def components(count: int, one: Array, other: Array) -> Array:
    """A number for each of `count` things, shared by those that the pairs link."""
    links = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)
