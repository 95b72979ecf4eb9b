"""Which rows must stay together: those of a declared group, and copies."""

import numpy as np

from feedline.digests import Array, digest
from feedline.samples import Note, Reason, Samples
from feedline.samples.columns import factorize, loosely
from feedline.split.copies import components

HAS_COPY = Reason("has a copy", skips=False, copies=True)
CONFLICTING = Reason("has a copy under a conflicting label", skips=False, grave=True, copies=True)


def group_digests(samples: Samples) -> Array:
    """A digest of each row's declared group, or 0. `Anna` and `anna` are one person."""
    names, group = factorize(samples["group"])
    return np.asarray(np.array([digest(loosely(name)) if name else 0 for name in names], np.uint64)[group])


def join_groups(samples: Samples, raw_digests: Array, copies: Array) -> Array:
    """A key for each row, shared by its group, its copies and their groups. It depends on no position."""
    declared, rows = group_digests(samples), samples.used
    own = np.where(declared == 0, raw_digests, declared)
    names, name = np.unique(own[rows], return_inverse=True)
    joined = components(len(names) + len(samples), name, len(names) + copies[rows])[: len(names)]
    # The names are sorted, so each joined group is called after its lowest.
    keys = np.zeros(len(samples), np.uint64)
    _, lowest, among = np.unique(joined, return_index=True, return_inverse=True)
    keys[rows] = names[lowest][among][name]
    return keys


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
