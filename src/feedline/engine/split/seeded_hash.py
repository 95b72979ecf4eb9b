"""Split groups into parts by share: stratified, stable as the data grows, and blind to order.

Each group draws a ticket from its own key and the seed, and within each class the lowest tickets are held
out. A new group therefore moves at most the old ones at the very edge.
"""

from collections.abc import Sequence

import numpy as np

from feedline.engine.digests import Array, digest, mix
from feedline.engine.errors import DataError, counted
from feedline.engine.split.rebalance import TOLERANCE, Groups, mend

FREE = -1  # in place of a side, for a row that has none yet


def split_groups(
    keys: Array, labels: Array, shares: Sequence[float], seed: int, settled: Array | None = None, folds: bool = False
) -> Array:
    """The part of each row, from 0. Rows with one key stay together.

    Unless the parts are folds, part 0 is for training, and has every class before all else. Rows keep their part in
    `settled`, and those that are FREE there make up the shares.
    """
    groups, member = _group(keys, labels, seed)
    if len(groups.size) < len(shares):
        raise DataError(f"{len(shares)} parts cannot be made of {counted(len(groups.size), 'group')}.")
    part = np.zeros(len(groups.size), np.int32)
    if settled is not None:
        part[member], groups.locked[member] = np.maximum(settled, 0), settled != FREE
    for index in range(len(shares) - 1, 0, -1):
        part[_draw(groups, part, index, shares[index])] = index
    return np.asarray(mend(groups, part, np.array(shares), folds)[member])


def _group(keys: Array, labels: Array, seed: int) -> tuple[Groups, Array]:
    """Also returns each row's group. Counts have 32 bits, as there may be millions of them."""
    distinct, member, size = np.unique(keys, return_inverse=True, return_counts=True)
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(member * classes + labels, return_counts=True)
    holder, held, rows = (numbers.astype(np.int32) for numbers in (*np.divmod(pairs, classes), counts))
    del pairs, counts
    by_rarity = np.lexsort((held, np.bincount(held)[held], holder))
    stratum = held[by_rarity][np.searchsorted(holder, np.arange(len(distinct)))]
    ticket, locked = mix(distinct, digest(seed)), np.zeros(len(size), bool)
    return Groups(size.astype(np.int32), ticket, stratum, locked, holder, held, rows), member.astype(np.int32)


def _draw(groups: Groups, part: Array, index: int, share: float) -> Array:
    """Choose among the groups of part 0, leaving one of each class for each lower part that has none."""
    whole, locked = np.bincount(groups.stratum, groups.size), groups.locked
    has = np.zeros((len(whole), part.max(initial=index) + 1), np.int64)  # the locked rows of each class and part
    np.add.at(has, (groups.stratum[locked], part[locked]), groups.size[locked])
    quota, lacks = share * whole - has[:, index], has == 0
    ticket, free = mix(groups.ticket, index), np.flatnonzero((part == 0) & ~locked)
    oversize = np.where(groups.size > 1.5 * share * whole[groups.stratum], groups.size, 0)
    free = free[np.lexsort((ticket[free], oversize[free], groups.stratum[free]))].astype(np.int32)
    size, stratum = groups.size[free], groups.stratum[free]
    count = np.bincount(stratum, minlength=len(whole)).astype(np.int32)
    first = (np.cumsum(count, dtype=np.int32) - count)[stratum]
    rank, total = np.arange(len(free), dtype=np.int32) - first, np.cumsum(size, dtype=np.int32)
    spare = rank < (count - lacks[:, :index].sum(axis=1, dtype=np.int32))[stratum]
    taken = ((total - (total - size)[first] <= quota[stratum] + 1e-9) | ((rank == 0) & lacks[stratum, index])) & spare

    # Each class has had its share rounded down. The next group of each fills what the whole still lacks.
    beyond = rank - np.bincount(stratum, taken).astype(np.int32)[stratum]
    waiting = np.flatnonzero(~taken & (rank < (count - lacks[:, 0])[stratum]))
    waiting = waiting[np.lexsort((ticket[free[waiting]], beyond[waiting], ~spare[waiting]))]
    gap = quota.sum() - size[taken].sum()
    slack = max(0.5, TOLERANCE / 4 * groups.size.sum())
    while len(waiting := waiting[size[waiting] <= min(2 * gap, gap + slack) + 1e-9]):
        some = max(1, int(np.searchsorted(np.cumsum(size[waiting]), gap, "right")))
        taken[waiting[:some]] = True
        gap -= size[waiting[:some]].sum()
        waiting = waiting[some:]
    return np.asarray(free[taken])
