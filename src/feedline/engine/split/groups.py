"""Which rows must stay together: those of a declared group, and copies."""

import numpy as np

from feedline.engine.digests import Array, digest
from feedline.engine.duplicates.families import components
from feedline.engine.samples import SKIPPED, SPLITS, Note, Reason, Samples
from feedline.engine.samples.columns import factorize, loosely

GIANT = 0.1  # copies may add this share of all rows to the largest group or family that they weld
WOULD_CROSS = Reason("a copy between groups on two sides", copies=True)
HAS_COPY = Reason("has a copy", skips=False, copies=True)
CONFLICTING = Reason("has a copy under a conflicting label", skips=False, grave=True, copies=True)


def group_digests(samples: Samples) -> Array:
    """A digest of each row's declared group, or 0. `Anna` and `anna` are one person."""
    names, group = factorize(samples["group"])
    return np.asarray(np.array([digest(loosely(name)) if name else 0 for name in names], np.uint64)[group])


def join_groups(samples: Samples, raw_digests: Array, copies: Array) -> tuple[Array, Array]:
    """A key for each row, shared by its group, its copies and their groups. It depends on no position.

    Where that would make a giant, each declared group keeps a key of its own. Also returns which rows are loose:
    those whose copies have other keys for that reason.
    """
    declared, rows = group_digests(samples), samples.used
    own, family = np.where(declared == 0, raw_digests, declared)[rows], copies[rows]
    keys, loose = np.zeros(len(samples), np.uint64), np.zeros(len(samples), bool)
    keys[rows] = _weld(own, family)
    if declared.any() and (cut := _in_giant(keys[rows], own, family) & (declared[rows] != 0)).any():
        keys[rows] = _weld(own, np.where(cut, family.max() + 1 + np.arange(len(rows)), family))
        loose[rows] = varies(keys[rows], family)
    return keys, loose


def varies(values: Array, keys: Array) -> Array:
    """For each row, whether the rows with its key have more than one value."""
    _, first, member = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(np.bincount(member, values != values[first][member])[member] > 0)


def totals(values: Array, keys: Array) -> Array:
    """For each row, the sum of each column of `values` over the rows with its key."""
    member = np.unique(keys, return_inverse=True)[1]
    return np.stack([np.bincount(member, column)[member] for column in values.T], axis=1)


def keep_apart(samples: Samples, split: Array, copies: Array, loose: Array) -> Note:
    """Loose copies stay on the side that has most of them. The others have to go."""
    rows = np.flatnonzero(loose & ~samples.skipped)
    home = totals(split[rows, None] == np.arange(SKIPPED), copies[rows]).argmax(axis=1)
    gone = split[rows] != home
    return WOULD_CROSS.at(rows[gone], (f"its copies stay in {SPLITS[side]}" for side in home[gone]))


def _weld(own: Array, family: Array) -> Array:
    names, name = np.unique(own, return_inverse=True)
    joined = components(len(names) + family.max(initial=0) + 1, name, len(names) + family)[: len(names)]
    # The names are sorted, so each joined group is called after its lowest.
    _, lowest, among = np.unique(joined, return_index=True, return_inverse=True)
    return np.asarray(names[lowest][among][name])


def _in_giant(keys: Array, own: Array, family: Array) -> Array:
    _, welded, size = np.unique(keys, return_inverse=True, return_counts=True)
    largest = np.zeros(len(size), np.int64)
    for pieces in (own, family):
        _, piece, count = np.unique(pieces, return_inverse=True, return_counts=True)
        np.maximum.at(largest, welded, count[piece])
    return np.asarray((size - largest > GIANT * len(keys))[welded])


def note_copies(samples: Samples, copies: Array) -> tuple[Note, Note]:
    """The rows that have a copy under another label, and those that have any other. Each names that copy."""
    rows, label = samples.used, factorize(samples["label"])[1]
    rows = rows[np.bincount(copies[rows])[copies[rows]] > 1]
    rows = rows[np.lexsort((label[rows], copies[rows]))]
    first = rows[np.searchsorted(copies[rows], copies[rows])]
    last = rows[np.searchsorted(copies[rows], copies[rows], "right") - 1]
    clash = label[first] != label[last]
    other = np.where(np.where(clash, label[rows] == label[first], rows == first), last, first)
    rivals = zip(samples.texts("id", other[clash]), samples.texts("label", other[clash]), strict=True)
    return (
        CONFLICTING.at(rows[clash], (f"{id} is labelled {name}" for id, name in rivals)),
        HAS_COPY.at(rows[~clash], samples.texts("id", other[~clash])),
    )
