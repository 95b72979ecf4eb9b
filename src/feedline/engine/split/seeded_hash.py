"""A stratified, grouped split by seeded hash: independent of row order, and stable as the data grows.

Each group's key is hashed with the seed, and within each class the groups with the lowest hashes are held out. A new
group therefore displaces at most the old ones right at the threshold.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from feedline.engine.digests import Array, digest, mix
from feedline.engine.errors import DataError, counted
from feedline.engine.split.rebalance import TOLERANCE, Groups, rebalance

FREE = -1  # in place of a split, for a row that has none yet


def split_groups(
    keys: Array, labels: Array, shares: Sequence[float], seed: int, settled: Array | None = None, folds: bool = False
) -> Array:
    """Divide N rows into parts, keeping each group whole and each class in proportion.

    Args:
        keys: `[N]` uint64 group keys.
        labels: `[N]` class numbers from 0, to stratify by.
        shares: The share of the rows for each part. They sum to 1.
        seed: Seeds the hash.
        settled: `[N]` parts that rows must keep. The rows that are FREE here make up the shares.
        folds: Whether the parts are equals. If not, part 0 is training, and giving it every class comes first.

    Returns:
        Each row's part `[N]`, as an index into `shares`.
    """
    groups, member = _summarise_groups(keys, labels, seed)
    if len(groups.size) < len(shares):
        raise DataError(f"{len(shares)} parts cannot be made of {counted(len(groups.size), 'group')}.")
    part = np.zeros(len(groups.size), np.int32)
    if settled is not None:
        part[member] = np.maximum(settled, 0)
        groups.locked[member] = settled != FREE
    for index in range(len(shares) - 1, 0, -1):
        part[_draw_part(groups, part, index, shares[index])] = index
    return np.asarray(rebalance(groups, part, np.array(shares), folds)[member])


def _summarise_groups(keys: Array, labels: Array, seed: int) -> tuple[Groups, Array]:
    """Build the `Groups`, and each row's index into them `[N]`. Counts are int32, as there may be millions of them."""
    distinct, member, size = np.unique(keys, return_inverse=True, return_counts=True)
    member = member.astype(np.int32)
    counts = sparse.csr_array((np.ones(len(keys), np.int32), (member, labels.astype(np.int32)))).tocoo()
    pair_group, pair_class = counts.coords
    by_rarity = np.lexsort((np.bincount(pair_class)[pair_class], pair_group))
    stratum = pair_class[by_rarity][np.searchsorted(pair_group, np.arange(len(distinct)))]
    hashes = mix(distinct, digest(seed))
    locked = np.zeros(len(size), bool)
    groups = Groups(size.astype(np.int32), hashes, stratum, locked, pair_group, pair_class, counts.data)
    return groups, member


def _draw_part(groups: Groups, part: Array, index: int, share: float) -> Array:
    """Choose the unlocked groups to move from part 0 to part `index`, so that it has `share` of each class.

    One group of each class is left for each lower part that has none. Returns the indices of the chosen groups.
    """
    class_rows = np.bincount(groups.stratum, groups.size)
    locked = groups.locked
    locked_rows = np.zeros((len(class_rows), part.max(initial=index) + 1))  # [class, part]
    np.add.at(locked_rows, (groups.stratum[locked], part[locked]), groups.size[locked])
    quota = share * class_rows - locked_rows[:, index]
    lacks = locked_rows == 0

    # Sort the free groups by class and then by hash. Groups far too large for their class's share go last.
    hashes = mix(groups.hash, index)
    free = np.flatnonzero((part == 0) & ~locked)
    oversize = np.where(groups.size > 1.5 * share * class_rows[groups.stratum], groups.size, 0)
    free = free[np.lexsort((hashes[free], oversize[free], groups.stratum[free]))].astype(np.int32)
    size, stratum = groups.size[free], groups.stratum[free]
    # Take each class's groups in that order while they fit its quota, and at least one if the part lacks the class.
    count = np.bincount(stratum, minlength=len(class_rows)).astype(np.int32)
    first = (np.cumsum(count, dtype=np.int32) - count)[stratum]
    rank = np.arange(len(free), dtype=np.int32) - first  # within the class
    total = np.cumsum(size, dtype=np.int32)
    spare = rank < (count - lacks[:, :index].sum(axis=1))[stratum]  # not needed by a lower part
    taken = total - (total - size)[first] <= quota[stratum] + 1e-9
    taken |= (rank == 0) & lacks[stratum, index]
    taken &= spare

    # That rounded each class's share down. Fill the overall shortfall with the next groups of each class in turn.
    queue_place = rank - np.bincount(stratum, taken).astype(np.int32)[stratum]
    waiting = np.flatnonzero(~taken & (rank < (count - lacks[:, 0])[stratum]))
    waiting = waiting[np.lexsort((hashes[free[waiting]], queue_place[waiting], ~spare[waiting]))]
    shortfall = quota.sum() - size[taken].sum()
    slack = max(0.5, TOLERANCE / 4 * groups.size.sum())
    while len(waiting := waiting[size[waiting] <= min(2 * shortfall, shortfall + slack) + 1e-9]):
        fitting = max(1, np.sum(size[waiting].cumsum() <= shortfall))
        taken[waiting[:fitting]] = True
        shortfall -= size[waiting[:fitting]].sum()
        waiting = waiting[fitting:]
    return np.asarray(free[taken])
