"""A chronological split: the past comes first, equal times stay together, and no group spans two parts."""

from collections.abc import Sequence

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted


def split_times(times: Array, keys: Array, shares: Sequence[float]) -> Array:
    """Divide N rows into consecutive periods, and put each group in the period that has most of its rows.

    Args:
        times: `[N]` numbers.
        keys: `[N]` group keys.
        shares: The share of the rows for each period, the earliest first.

    Returns:
        Each row's part `[N]`, as an index into `shares`, or -1 for a row outside its group's period.
    """
    return group_periods(periods(times, shares), keys, shares)


def group_periods(period: Array, keys: Array, shares: Sequence[float]) -> Array:
    """Give each group one period. Returns each row's `period` `[N]` where it is its group's, and otherwise -1."""
    distinct, member = np.unique(keys, return_inverse=True)
    parts = len(shares)
    rows = np.zeros((len(distinct), parts), np.int64)
    np.add.at(rows, (member, period), 1)
    group_part = rows.argmax(axis=1)
    for part in [*reversed(range(parts))] * 2:
        _top_up(rows, group_part, part, shares[part])
    if len(np.unique(group_part)) < parts:
        raise DataError(f"{parts} periods with no group in two cannot be made of {counted(len(distinct), 'group')}.")
    return np.where(group_part[member] == period, period, -1)


def periods(times: Array, shares: Sequence[float]) -> Array:
    """Return each row's period `[N]`, cutting between distinct times as near to the `shares` as possible."""
    distinct, codes, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(distinct) < len(shares):
        raise DataError(f"{len(shares)} periods cannot be made of {counted(len(distinct), 'distinct time')}.")
    cumulative = np.cumsum(counts) / len(times)
    ends = [-1]  # after this sentinel, the index of each period's last distinct time
    for index, share in enumerate(np.cumsum(shares)[:-1]):
        nearest = int(np.abs(cumulative - share).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(distinct) - len(shares) + index))
    return np.asarray(np.searchsorted(ends[1:], codes))


def _top_up(rows: Array, group_part: Array, part: int, share: float) -> None:
    """If `part` has under half its share, move to it the groups that gain it most rows for each row lost elsewhere.

    `rows` `[G,P]` counts each group's rows in each period. `group_part` `[G]` is changed in place.
    """
    kept = rows[np.arange(len(group_part)), group_part]
    have = kept[group_part == part].sum()
    if have >= share / 2 * kept.sum():
        return
    movable = np.flatnonzero((group_part != part) & (rows[:, part] > 0))
    movable = movable[np.argsort(-rows[movable, part] / kept[movable], kind="stable")]
    for other in np.unique(group_part[movable]):  # no part gives away its last group
        own = np.flatnonzero(group_part[movable] == other)
        if len(own) == np.sum(group_part == other):
            movable = np.delete(movable, own[-1])
    gained = np.cumsum([0, *rows[movable, part]])
    lost = np.cumsum([0, *kept[movable]])
    error = np.abs((have + gained) / (kept.sum() + gained - lost) - share)
    if not have:  # an empty part must take at least one group
        error[0] = np.inf
    group_part[movable[: error.argmin()]] = part
