"""Split by time: the past first, equal times together, and no group on two sides."""

from collections.abc import Sequence

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted


def split_times(times: Array, keys: Array, shares: Sequence[float]) -> Array:
    """The part of each row, from 0 for the earliest, or -1 for a row outside its group's period."""
    period = periods(times, shares)
    distinct, member = np.unique(keys, return_inverse=True)
    parts = len(shares)
    rows = np.bincount(member * parts + period, minlength=len(distinct) * parts).reshape(-1, parts)
    home = rows.argmax(axis=1)
    for part in [*range(parts - 1, -1, -1)] * 2:
        _top_up(rows, home, part, shares[part])
    if len(np.unique(home)) < parts:
        raise DataError(f"{parts} periods with no group in two cannot be made of {counted(len(distinct), 'group')}.")
    return np.where(home[member] == period, period, -1)


def periods(times: Array, shares: Sequence[float]) -> Array:
    """Cut the rows between two different times, as near to the shares as can be."""
    moments, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(moments) < len(shares):
        raise DataError(f"{len(shares)} periods cannot be made of {counted(len(moments), 'distinct time')}.")
    reached, ends = np.cumsum(counts) / len(times), [-1]
    for index, share in enumerate(np.cumsum(shares)[:-1]):
        nearest = int(np.abs(reached - share).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(moments) - len(shares) + index))
    return np.asarray(np.searchsorted(ends[1:], moment))


def _top_up(rows: Array, home: Array, part: int, share: float) -> None:
    """Give a part with under half its share the groups that bring it most for what the others lose."""
    kept = rows[np.arange(len(home)), home]
    have = kept[home == part].sum()
    if have >= share / 2 * kept.sum():
        return
    movable = np.flatnonzero((home != part) & (rows[:, part] > 0))
    movable = movable[np.argsort(-rows[movable, part] / kept[movable], kind="stable")]
    for other in np.unique(home[movable]):  # no part gives away its last group
        own = np.flatnonzero(home[movable] == other)
        if len(own) == np.sum(home == other):
            movable = np.delete(movable, own[-1])
    gained = np.concatenate([[0], np.cumsum(rows[movable, part])])
    lost = np.concatenate([[0], np.cumsum(kept[movable])])
    off = np.abs((have + gained) / (kept.sum() + gained - lost) - share)
    off[0] = off[0] if have else np.inf
    home[movable[: int(off.argmin())]] = part
