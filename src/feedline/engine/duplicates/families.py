"""Cluster duplicates into families, and reject the clusters that only show that the whole dataset looks alike."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.duplicates.nearby import equal_pairs
from feedline.engine.duplicates.scenes import LARGE_SHARE, Families
from feedline.engine.duplicates.search import DescriptorsByDigest, find_links
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import is_blank

ALL_ALIKE = Reason(
    "too alike as a whole to be searched for altered copies. If they are frames or windows of a few recordings, "
    "declare groups or a time. If they are separate samples, set copies to exact",
    skips=False,
    grave=True,
)


def find_families(
    samples: Samples,
    store: Store,
    similarity: Similarity,
    options: Options,
    known: DescriptorsByDigest | None = None,
    target: str = "classes",
    new_run: bool = False,
) -> tuple[Samples, Array]:
    """Find the exact duplicates among N samples and, unless `options.copies` is `exact`, the near duplicates.

    Args:
        samples: The table of samples. Each skipped row gets a family of its own.
        store: The decoded samples.
        similarity: The modality's searches for near duplicates.
        options: The options of the DataModule.
        known: Descriptors that are already computed, by `raw_digest`.
        target: The name of the target, which says how to read the labels.
        new_run: Raise a DataError where the families leave no fair split, rather than dissolve them.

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
        families = Families(samples, store, family[content], np.bincount(family), target, options.resplit)
        proves = searches[number].proves
        recordings = families.recordings(proves)
        declared = "time" in samples or not is_blank(samples["group"]).all()
        if new_run and not declared and (unfair := recordings[family] & (proves | ~alike)).any():
            raise _no_fair_split(samples, rows[unfair], options)
        rejected = (recordings | families.scenes(proves))[family]
        suspect = rejected if proves else (families.large | families.mixed)[family]
        # Among rows that are all alike, trust a stricter search only if none of its families there is suspect.
        dropped = rejected | (alike & suspect[alike].any())
        links[number] = links[number][~dropped[links[number][:, 0]]]
        alike |= rejected

    exact = equal_pairs(store.index["decoded_digest"][rows])
    copies = len(rows) + np.arange(len(samples))
    copies[used] = components(len(rows), *np.concatenate([exact, *links]).T)[content]
    return samples.with_notes(ALL_ALIKE.at(used[alike[content]])), copies


def _no_fair_split(samples: Samples, rows: Array, options: Options) -> DataError:
    examples = some(samples.texts("id", np.sort(rows)[:2]))
    return DataError(
        f"{options.root} has no fair split: {len(rows):,} samples, such as {examples}, are near duplicates from one "
        "recording for a whole class or for the whole set, so a model would be tested on what it was trained on. Add "
        "other recordings. If there are several already, declare them with group_column or pattern, or give a "
        "time_column. If these are separate samples that only look alike, set copies to exact."
    )


def components(count: int, one: Array, other: Array) -> Array:
    """Label the connected components `[count]` of an undirected graph with the edges `(one[i], other[i])`."""
    links = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)
