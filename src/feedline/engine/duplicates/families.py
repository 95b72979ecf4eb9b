"""Cluster duplicates into families, and reject the clusters that only show that the whole dataset looks alike."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.duplicates.nearby import equal_pairs
from feedline.engine.duplicates.search import DescriptorsByDigest, find_links
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import factorize

MIN_LARGE_FAMILY = 10  # distinct samples. Fewer are never put down to a uniform dataset
LARGE_SHARE = 0.2  # the share of all rows that suspect families, such as those with mixed labels, may cover
GIANT_SHARE = 0.4  # the share of all rows that any one family may cover
LABEL_NOISE = 0.05  # the share of a family that may simply be mislabelled
ALL_ALIKE = Reason(
    "too alike as a whole to be searched for altered copies. If they are frames or windows of a few recordings, "
    "declare groups or a time. If they are separate samples, set copies to exact",
    skips=False,
    grave=True,
)


def find_families(
    samples: Samples, store: Store, similarity: Similarity, options: Options, known: DescriptorsByDigest | None = None
) -> tuple[Samples, Array]:
    """Find the exact duplicates among N samples and, unless `options.copies` is `exact`, the near duplicates.

    Args:
        samples: The table of samples. Each skipped row gets a family of its own.
        store: The decoded samples.
        similarity: The modality's searches for near duplicates.
        options: The options of the DataModule.
        known: Descriptors that are already computed, by `raw_digest`.

    Returns:
        The samples, with a note on any that are too alike to be searched, and each row's family number `[N]`.
    """
    used = samples.used
    searches = similarity.searches() if options.copies == "near" else []
    # Search each distinct content once, in an order that neither the names nor the modality's options affect.
    _, first, content = np.unique(store.index["raw_digest"][used], return_index=True, return_inverse=True)
    rows = used[first]
    links = find_links(store, rows, similarity, known or {}) if searches and len(rows) > 1 else []

    alike = np.zeros(len(rows), bool)
    for number in reversed(range(len(links))):  # the loosest search is the first to lose its links
        if 2 * sum(map(len, links[: number + 1])) <= LARGE_SHARE * len(rows) and not alike.any():
            break  # so few links cannot cover much of the dataset
        family = components(len(rows), *np.concatenate(links[: number + 1]).T)
        verdicts = _assess_families(samples, family, content, options, searches[number].proves)
        rejected, suspect = (verdict[family] for verdict in verdicts)
        # Among rows that are all alike, trust a stricter search only if none of its families there is suspect.
        dropped = rejected | (alike & suspect[alike].any())
        links[number] = links[number][~dropped[links[number][:, 0]]]
        alike |= rejected

    exact = equal_pairs(store.index["decoded_digest"][rows])
    copies = len(rows) + np.arange(len(samples))
    copies[used] = components(len(rows), *np.concatenate([exact, *links]).T)[content]
    return samples.with_notes(ALL_ALIKE.at(used[alike[content]])), copies


def _assess_families(
    samples: Samples, family: Array, content: Array, options: Options, proved: bool
) -> tuple[Array, Array]:
    """Decide which families reflect a uniform dataset rather than duplication.

    `content` maps each used row to its distinct content, and `family` maps each content to one of F families. With
    `proved`, the matches are certain, and only a family's size counts against it.

    Returns:
        Two masks `[F]`: the rejected families, which alone or together would leave no fair split; and the suspect ones,
            which are large or have several labels.
    """
    contents = np.bincount(family)
    sizes = np.bincount(family[content])
    large = contents >= MIN_LARGE_FAMILY
    shares = sizes / len(content)
    giant = large & (shares > GIANT_SHARE)
    if proved:
        return giant, giant

    def rows_by(column: str) -> sparse.csr_array:
        """Count the rows of each family with each value of this column, `[F,values]`."""
        values = factorize(samples[column])[1][samples.used]
        return sparse.csr_array((np.ones(len(values), np.float32), (family[content], values)))

    def largest(counts: sparse.csr_array) -> Array:
        return np.asarray(counts.max(axis=1).toarray().ravel())

    labels = rows_by("label")
    minority = (sizes - largest(labels)) * (contents > 1)  # rows that are not of the family's commonest label
    mixed = minority > LABEL_NOISE * sizes
    whole_class = large & (largest(labels / np.maximum(labels.sum(axis=0), 1)) > 0.75)
    # Mixed families can each go to one split. But if time or a given split fixes the splits, rows would be skipped.
    fixed_splits = "time" in samples or (not options.resplit) & (largest(rows_by("split")) < sizes)
    costly = whole_class | (mixed & fixed_splits)
    too_costly = shares[costly].sum() > LARGE_SHARE and contents[costly].sum() >= MIN_LARGE_FAMILY
    rejected = giant | (large & mixed & (shares > LARGE_SHARE)) | (costly & too_costly)
    return rejected, large | (minority > 0)


def components(count: int, one: Array, other: Array) -> Array:
    """Label the connected components `[count]` of an undirected graph with the edges `(one[i], other[i])`."""
    links = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)
