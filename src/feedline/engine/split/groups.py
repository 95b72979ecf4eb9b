"""Find the rows that must stay in one split: declared groups, merged wherever duplicates link them."""

from typing import Any

import numpy as np
import pandas as pd

from feedline.engine.digests import Array, digest
from feedline.engine.duplicates.families import components
from feedline.engine.samples import SKIPPED, SPLITS, Note, Reason, Samples
from feedline.engine.samples.columns import factorize, loose_key

MAX_MERGE_GROWTH = 0.1  # a merged group may exceed its largest group or family by this share of all rows
WOULD_CROSS = Reason("a copy between groups in two splits", copies=True)
HAS_COPY = Reason("has a copy", skips=False, copies=True)
CONFLICTING = Reason("has a copy under a conflicting label", skips=False, grave=True, copies=True)


def group_digests(samples: Samples) -> Array:
    """Hash each row's declared group to uint64 `[N]`, with 0 for none. `Anna` and `anna` are the same group."""
    names, codes = factorize(samples["group"])
    return np.asarray(np.array([digest(loose_key(name)) if name else 0 for name in names], np.uint64)[codes])


def join_groups(samples: Samples, raw_digests: Array, copies: Array) -> tuple[Array, Array]:
    """Merge the groups that duplicates link, as connected components.

    Where merging would make an oversized group, each declared group in it keeps its own key instead.

    Returns:
        `keys` `[N]`, shared by a row's group, its duplicates and their groups, and independent of the order of the
            rows; and a mask `[N]` of the loose rows, whose duplicates have other keys because merging was given up.
    """
    declared = group_digests(samples)
    rows = samples.used
    own_keys = np.where(declared == 0, raw_digests, declared)[rows]
    family = copies[rows]
    keys = np.zeros(len(samples), np.uint64)
    loose = np.zeros(len(samples), bool)
    keys[rows] = _merge_groups(own_keys, family)
    if not declared.any():
        return keys, loose
    unlinked = _in_oversized_group(keys[rows], own_keys, family) & (declared[rows] != 0)
    if unlinked.any():  # merge again, with each of these rows in a family of its own
        keys[rows] = _merge_groups(own_keys, np.where(unlinked, family.max() + 1 + np.arange(len(rows)), family))
        loose[rows] = varies_by_key(keys[rows], family)
    return keys, loose


def per_key(values: Array, keys: Array, statistic: Any) -> Array:
    """Give each row a pandas `statistic`, such as "max" or "size", of the `values` of all rows with its key."""
    return pd.Series(values).groupby(keys, sort=False).transform(statistic).to_numpy()


def varies_by_key(values: Array, keys: Array) -> Array:
    """For each row, whether the rows with its key have more than one value."""
    _, first, member = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(member, values != values[first][member])[member] > 0)


def sum_by_key(values: Array, keys: Array) -> Array:
    """Sum `values` `[N,C]` over the rows with the same key, and give each row its key's sums `[N,C]`."""
    member = np.unique(keys, return_inverse=True)[1]
    return np.stack([np.bincount(member, column)[member] for column in values.T], axis=1)


def keep_apart(samples: Samples, split: Array, copies: Array, loose: Array) -> Note:
    """Keep each loose family in the split that has most of its rows, and skip its rows in the other splits."""
    rows = np.flatnonzero(loose & ~samples.skipped)
    majority = sum_by_key(split[rows, None] == np.arange(SKIPPED), copies[rows]).argmax(axis=1)
    dropped = split[rows] != majority
    return WOULD_CROSS.at(rows[dropped], (f"its copies stay in {SPLITS[part]}" for part in majority[dropped]))


def linked_components(one: Array, other: Array) -> Array:
    """Label the connected components `[N]` of rows that share a number in `one` `[N]` or in `other` `[N]`."""
    offset = one.max(initial=0) + 1  # a bipartite graph of the two numberings, with an edge for each row
    return np.asarray(components(offset + other.max(initial=0) + 1, one, offset + other)[one])


def _merge_groups(own_keys: Array, family: Array) -> Array:
    """Give each row the lowest key in its connected component, where rows are linked by equal key or equal family."""
    return per_key(own_keys, linked_components(pd.factorize(own_keys)[0], family), "min")


def _in_oversized_group(keys: Array, own_keys: Array, family: Array) -> Array:
    """Mask the rows of merged groups that outgrew their largest group or family by more than `MAX_MERGE_GROWTH`."""
    merged_size, group_size, family_size = (per_key(one, one, "size") for one in (keys, own_keys, family))
    largest = per_key(np.maximum(group_size, family_size), keys, "max")
    return np.asarray(merged_size - largest > MAX_MERGE_GROWTH * len(keys))


def note_copies(samples: Samples, copies: Array) -> tuple[Note, Note]:
    """Return two notes: on the rows with a duplicate under another label, and on the other rows with a duplicate.

    Each names such a duplicate. Neither skips a row.
    """
    rows = samples.used
    label = factorize(samples["label"])[1]
    rows = rows[np.bincount(copies[rows])[copies[rows]] > 1]
    rows = rows[np.argsort(label[rows], kind="stable")]
    first, last = (per_key(rows, copies[rows], end) for end in ("first", "last"))
    clash = label[first] != label[last]
    # Name the family's first row, or its last if the first is this row or, in a clash, has this row's label.
    name_last = np.where(clash, label[rows] == label[first], rows == first)
    other = np.where(name_last, last, first)
    conflicts = zip(samples.texts("id", other[clash]), samples.texts("label", other[clash]), strict=True)
    return (
        CONFLICTING.at(rows[clash], (f"{id} is labelled {name}" for id, name in conflicts)),
        HAS_COPY.at(rows[~clash], samples.texts("id", other[~clash])),
    )
