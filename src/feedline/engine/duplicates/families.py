"""Join the rows that come from one original into families, unless their likeness is only the nature of the set."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.duplicates.nearby import equal_pairs
from feedline.engine.duplicates.search import Marked, find_links
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import factorize

LARGE = 10  # rows. Fewer are never put down to the nature of the set.
MUCH, MOST = 0.2, 0.4  # shares of the set
STRAY = 0.05  # the share of a family that may simply be labelled wrongly
ALL_ALIKE = Reason(
    "too alike as a whole to be searched for altered copies. If they are frames or windows of a few recordings, "
    "declare groups or a time. If they are separate samples, set copies to exact",
    skips=False,
    grave=True,
)


def find_copies(
    samples: Samples, store: Store, similarity: Similarity, options: Options, marked: Marked | None = None
) -> tuple[Samples, Array]:
    """The samples, with a note on those that are all alike, and a number that each row shares with its family."""
    used, searches = samples.used, similarity.searches() if options.copies == "near" else []
    # Each content is searched once, and in an order that neither names nor the kind's options affect.
    _, first, content = np.unique(store.index["raw_digest"][used], return_index=True, return_inverse=True)
    rows = used[first]
    links = find_links(store, rows, similarity, marked or {}) if searches and len(rows) > 1 else []

    alike = np.zeros(len(rows), bool)
    for number in reversed(range(len(links))):  # the loosest search gives way first
        if 2 * sum(map(len, links[: number + 1])) <= MUCH * len(rows) and not alike.any():
            break  # so few links cannot swallow much
        family = components(len(rows), *np.concatenate(links[: number + 1]).T)
        swallows, odd = (each[family] for each in _judged(samples, family, content, options, searches[number].proves))
        # Among rows that are all alike, a stricter search is believed only if nothing that it joins there is odd.
        dropped = swallows | (alike & odd[alike].any())
        links[number] = links[number][~dropped[links[number][:, 0]]]
        alike |= swallows

    exact = equal_pairs(store.index["decoded_digest"][rows])
    copies = len(rows) + np.arange(len(samples))
    copies[used] = components(len(rows), *np.concatenate([exact, *links]).T)[content]
    return samples.noting(ALL_ALIKE.at(used[alike[content]])), copies


def _judged(samples: Samples, family: Array, content: Array, options: Options, proved: bool) -> tuple[Array, Array]:
    """Which families would leave no fair split, alone or together, and which are large or have several labels."""
    contents, sizes = np.bincount(family), np.bincount(family[content])
    large, shares = contents >= LARGE, sizes / len(content)
    giant = large & (shares > MOST)
    if proved:
        return giant, giant

    def rows_by(column: str) -> sparse.csr_array:
        """[family, value of this column]"""
        values = factorize(samples[column])[1][samples.used]
        return sparse.csr_array((np.ones(len(values), np.float32), (family[content], values)))

    def largest(counts: sparse.csr_array) -> Array:
        return np.asarray(counts.max(axis=1).toarray().ravel())

    labels = rows_by("label")
    others = (sizes - largest(labels)) * (contents > 1)  # rows that are not of the family's commonest label
    mixed = others > STRAY * sizes
    whole_class = large & (largest(labels / np.maximum(labels.sum(axis=0), 1)) > 0.75)
    # Many mixed families can each go to a side, unless the sides are fixed: then their rows would be skipped.
    held_apart = "time" in samples or (not options.resplit) & (largest(rows_by("split")) < sizes)
    costly = whole_class | (mixed & held_apart)
    too_costly = shares[costly].sum() > MUCH and contents[costly].sum() >= LARGE
    return giant | (large & mixed & (shares > MUCH)) | (costly & too_costly), large | (others > 0)


def components(count: int, one: Array, other: Array) -> Array:
    """A number for each of `count` things, shared by those that the pairs link."""
    links = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)
