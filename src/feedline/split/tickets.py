"""Split groups into parts by share: stratified, stable as the data grows, and blind to order.

Each group draws a ticket from its own key and the seed, and within each class the lowest tickets are held
out. A new group therefore moves at most the old ones at the very edge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.digests import Array, digest, mix
from feedline.errors import DataError, counted

TOLERANCE = 0.02


@dataclass(frozen=True)
class _Groups:
    size: Array
    ticket: Array
    stratum: Array  # the rarest class in each group
    holder: Array  # with `held`: each pair of a group and a class in it
    held: Array


def split_groups(keys: Array, labels: Array, shares: Sequence[float], seed: int) -> Array:
    """The part of each row, from 0. Rows with one key stay together. Part 0 gets every class it can."""
    groups, member = _group(keys, labels, seed)
    if len(groups.size) < len(shares):
        raise DataError(f"{len(shares)} parts cannot be made of {counted(len(groups.size), 'group')}.")
    part = np.zeros(len(groups.size), np.int32)
    for index in range(len(shares) - 1, 0, -1):
        part[_draw(groups, np.flatnonzero(part == 0), shares[index], index)] = index
    return np.asarray(_mend(groups, part, np.array(shares))[member])


def _group(keys: Array, labels: Array, seed: int) -> tuple[_Groups, Array]:
    """Also returns each row's group. Counts have 32 bits, as there may be millions of them."""
    distinct, member, size = np.unique(keys, return_inverse=True, return_counts=True)
    classes = int(labels.max()) + 1
    holder, held = (pairs.astype(np.int32) for pairs in np.divmod(np.unique(member * classes + labels), classes))
    by_rarity = np.lexsort((held, np.bincount(held)[held], holder))
    stratum = held[by_rarity][np.searchsorted(holder, np.arange(len(distinct)))]
    return _Groups(size.astype(np.int32), mix(distinct, digest(seed)), stratum, holder, held), member.astype(np.int32)


def _draw(groups: _Groups, free: Array, share: float, parts_after: int) -> Array:
    """Choose among the free groups, leaving one of each class for each part that is still to come."""
    quota = share * np.bincount(groups.stratum, groups.size)
    ticket = mix(groups.ticket, parts_after)
    oversize = np.where(groups.size > 1.5 * quota[groups.stratum], groups.size, 0)
    free = free[np.lexsort((ticket[free], oversize[free], groups.stratum[free]))].astype(np.int32)
    size, stratum = groups.size[free], groups.stratum[free]
    count = np.bincount(stratum).astype(np.int32)
    first = (np.cumsum(count, dtype=np.int32) - count)[stratum]
    rank, total = np.arange(len(free), dtype=np.int32) - first, np.cumsum(size, dtype=np.int32)
    spare = rank < count[stratum] - parts_after
    taken = ((total - (total - size)[first] <= quota[stratum] + 1e-9) | (rank == 0)) & spare

    # Each class has had its share rounded down. The next group of each fills what the whole still lacks.
    beyond = rank - np.bincount(stratum, taken).astype(np.int32)[stratum]
    waiting = np.flatnonzero(~taken & (rank < count[stratum] - 1))
    waiting = waiting[np.lexsort((ticket[free[waiting]], beyond[waiting], ~spare[waiting]))]
    gap = quota.sum() - size[taken].sum()
    slack = max(0.5, TOLERANCE / 4 * groups.size.sum())
    while len(waiting := waiting[size[waiting] <= min(2 * gap, gap + slack) + 1e-9]):
        some = max(1, int(np.searchsorted(np.cumsum(size[waiting]), gap, "right")))
        taken[waiting[:some]] = True
        gap -= size[waiting[:some]].sum()
        waiting = waiting[some:]
    return np.asarray(free[taken])


def _mend(groups: _Groups, part: Array, shares: Array) -> Array:
    """Where large or mixed groups left a share off or a class out, move as few rows as will mend it."""
    parts, percent = len(shares), 100.0 * groups.size / groups.size.sum()
    spread = np.bincount(groups.held)  # groups in each class
    needed = (spread[:, None] >= parts) | ((np.arange(parts) == 0) & (spread[:, None] > 0))

    def cover(counting: Array) -> Array:
        pairs = counting[groups.holder]
        cells = groups.held[pairs] * parts + part[groups.holder[pairs]]
        return np.bincount(cells, minlength=needed.size).reshape(needed.shape)

    lacking = (needed & (cover(np.ones(len(part), bool)) == 0)).any(axis=1)
    filled = np.bincount(part, percent, parts)
    if not lacking.any() and filled.all() and np.abs(filled - 100 * shares).max() <= 100 * TOLERANCE:
        return part

    from scipy import optimize, sparse

    # The solver sees a bounded number of groups: those with a lacking class, the largest, and a few more.
    with_lacking = np.flatnonzero(lacking[groups.held])
    with_lacking = with_lacking[np.argsort(spread[groups.held[with_lacking]], kind="stable")]
    by_ticket = np.argsort(groups.ticket)
    others = [by_ticket[part[by_ticket] == index][: 120 // parts] for index in range(parts)]
    largest = np.argsort(-groups.size, kind="stable")[:30]
    pool = np.unique(np.concatenate([groups.holder[with_lacking][:150], largest, *others]))
    fixed = np.ones(len(part), bool)
    fixed[pool] = False
    open_class, open_part = np.nonzero(needed & (cover(fixed) == 0))
    holds = sparse.csr_array((np.ones(len(groups.held)), (groups.held, groups.holder)))[:, pool]
    covers = sparse.kron(holds, sparse.eye(parts), "csr")[open_class * parts + open_part]
    sums = sparse.kron(percent[None, pool], sparse.eye(parts))
    target = 100 * shares - np.bincount(part[fixed], percent[fixed], parts)
    allowed, eye = 100 * TOLERANCE - 1e-4, sparse.eye(parts)

    # Unknowns: a choice for each group and part; each part's excess; the worst excess; each class left out.
    matrix = sparse.block_array(
        [
            [sparse.kron(sparse.eye(len(pool)), np.ones((1, parts))), None, None, None],
            [sparse.kron(np.ones((1, len(pool))), eye), None, None, None],
            [sums, -eye, None, None],
            [sums, eye, None, None],
            [None, eye, -np.ones((parts, 1)), None],
            [covers, None, None, sparse.eye(len(open_class))],
        ]
    )
    endless, ones = np.full(parts, np.inf), np.ones(len(pool))
    empty = np.bincount(part[fixed], minlength=parts) == 0
    lower = np.concatenate([ones, empty, -endless, target - allowed, -endless, np.ones(len(open_class))])
    upper = np.concatenate(
        [ones, endless, target + allowed, endless, np.zeros(parts), np.full(len(open_class), np.inf)]
    )
    tie_break = np.stack([mix(groups.ticket[pool], 100 + index) / 2.0**64 for index in range(parts)], axis=1)
    moving = (part[pool, None] != np.arange(parts)) * (percent[pool, None] + 0.01) * (1 + tie_break / 10)
    cost = np.concatenate([moving.ravel(), np.full(parts + 1, 1e3), np.where(open_part == 0, 1e7, 1e6)])
    choices = np.arange(len(cost)) < moving.size
    result = optimize.milp(
        cost,
        integrality=choices,
        constraints=optimize.LinearConstraint(matrix, lower, upper),
        options={"node_limit": 300, "mip_rel_gap": 0},  # a limit on work, as one on time would vary by machine
    )
    mended = part.copy()
    if result.x is not None:
        mended[pool] = result.x[choices].reshape(-1, parts).argmax(axis=1)
    return mended
