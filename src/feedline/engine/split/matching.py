"""Match rows across runs by their digests. `split_from`, `evaluate`, warm starts and `compare` all go through here.

Keys are `uint64`. A key of 0 means "unknown" or "leave this row out", and matches nothing, so multiplying keys by a
mask selects the rows that take part.
"""

from typing import NamedTuple

import numpy as np

from feedline.engine.digests import Array, find
from feedline.engine.split.groups import per_key


class Key(NamedTuple):
    """One way to identify a row, worked out for the R rows of an earlier run and for the N current ones."""

    old: Array  # [R]
    new: Array  # [N]
    unique: bool = False  # ignore a value that several unmatched current rows share


def lookup(keys: Array, among: Array) -> Array:
    """Return the position of each key's first occurrence in `among`, or -1."""
    return np.where(keys == 0, -1, find(keys, among))


def contains(keys: Array, among: Array) -> Array:
    """Mask the keys that occur in `among`."""
    return lookup(keys, among) >= 0


def take(values: Array, positions: Array, default: int) -> Array:
    """Index `values` by the result of a lookup, with `default` where it found nothing."""
    return np.append(values, np.array(default, values.dtype))[positions]


def match_rows(eligible: Array, *keys: Key) -> tuple[Array, Array]:
    """Match the current rows in the mask `eligible` to earlier rows. Each key sees only what those before it left.

    Returns:
        Each current row's position among the earlier rows `[N]`, or -1; and a mask `[R]` of the earlier rows that
            found no match.
    """
    matched = np.full(len(eligible), -1)
    unmatched = np.ones(len(keys[0].old), bool)
    for old, new, unique in keys:
        new = new * (eligible & (matched < 0))
        if unique:
            new *= per_key(new, new, "size") == 1
        matched = np.maximum(matched, lookup(new, old * unmatched))
        unmatched &= ~contains(old, new)
    return matched, unmatched


def ids_agree(ids: Key, names: Key, contents: Key, max_conflicts: float) -> bool:
    """Whether ids still name the same rows. They do not after files were renamed, or a table's rows have shifted.

    Args:
        ids: Digests of the ids alone.
        names: Digests of the ids together with whatever must be equal too, such as the label.
        contents: Digests of the content. An id conflicts if its content now has another id.
        max_conflicts: The share of the common ids that may conflict.
    """
    at = lookup(ids.old, ids.new)
    moved = contains(contents.old, contents.new) & (contents.old != contents.new[at])
    conflicts = (moved | (names.old != names.new[at]))[at >= 0]
    return bool(conflicts.sum() <= max_conflicts * len(conflicts))
