"""Where large or mixed groups left a share off or a class out, move groups until it is mended."""

from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array, mix

TOLERANCE = 0.02
ROUNDS, PATIENCE = 40, 200  # limits on the search's work, as one on time would vary by machine


@dataclass(frozen=True)
class Groups:
    size: Array
    ticket: Array
    stratum: Array  # the rarest class in each group
    locked: Array  # whether it must stay in its part
    holder: Array  # with `held` and `rows`: each pair of a group and a class in it, in the order of the groups
    held: Array
    rows: Array

    def cover(self, part: Array, parts: int, counting: Array | None = None) -> Array:
        """The rows of each class in each part, of all groups or of some."""
        rows = self.rows if counting is None else self.rows * counting[self.holder]
        cells = np.bincount(self.held * parts + part[self.holder], rows, (self.held.max() + 1) * parts)
        return cells.reshape(-1, parts)


def mend(groups: Groups, part: Array, shares: Array, folds: bool) -> Array:
    parts, spread = len(shares), np.bincount(groups.held)
    needed = (spread[:, None] >= parts) | ((np.arange(parts) == 0) & (spread[:, None] > 0))
    lacking = (needed & (groups.cover(part, parts) == 0)).any(axis=1)
    if groups.locked.all() or (not lacking.any() and _near(groups, part, shares)):
        return part
    part = _solve(groups, part, shares, needed, lacking)
    mixed, untrained = len(groups.held) > len(groups.size), needed[:, 0] & (groups.cover(part, parts)[:, 0] == 0)
    if mixed and ((untrained.any() and not folds) or not _near(groups, part, shares)):
        return _search(groups, part, _Cost(groups, shares, needed, folds))
    return part


def _near(groups: Groups, part: Array, shares: Array) -> bool:
    filled = np.bincount(part, 100.0 * groups.size / groups.size.sum(), len(shares))
    return bool(filled.all() and np.abs(filled - 100 * shares).max() <= 100 * TOLERANCE)


def _solve(groups: Groups, part: Array, shares: Array, needed: Array, lacking: Array) -> Array:
    """An integer program moves as few rows as will do."""
    from scipy import optimize, sparse

    parts, percent, spread = len(shares), 100.0 * groups.size / groups.size.sum(), np.bincount(groups.held)
    # The solver sees a bounded number of groups: those with a lacking class, the largest, and a few more.
    with_lacking = np.flatnonzero(lacking[groups.held] & ~groups.locked[groups.holder])
    with_lacking = with_lacking[np.argsort(spread[groups.held[with_lacking]], kind="stable")]
    by_ticket = np.argsort(groups.ticket)
    by_ticket = by_ticket[~groups.locked[by_ticket]]
    others = [by_ticket[part[by_ticket] == index][: 120 // parts] for index in range(parts)]
    largest = np.argsort(-groups.size, kind="stable")[:30]
    pool = np.unique(np.concatenate([groups.holder[with_lacking][:150], largest, *others]))
    pool = pool[~groups.locked[pool]]
    fixed = np.ones(len(part), bool)
    fixed[pool] = False
    open_class, open_part = np.nonzero(needed & (groups.cover(part, parts, fixed) == 0))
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


def _search(groups: Groups, part: Array, cost: "_Cost") -> Array:
    """For more mixed groups than the solver can see: move one at a time, for as long as that lowers the cost."""
    parts, everyone = len(cost.wanted), np.arange(len(part))
    cover = groups.cover(part, parts)
    filled, starts = cover.sum(axis=0), np.searchsorted(groups.holder, np.arange(len(part) + 1))

    def gains(chosen: Array, pairs: slice, to: int) -> Array:
        """What moving each of these groups alone would save. `pairs` are theirs."""
        held, rows, now = groups.held[pairs], groups.rows[pairs], part[groups.holder[pairs]]
        saved = cost.of_class(held, now, cover[held, now]) - cost.of_class(held, now, cover[held, now] - rows)
        saved += cost.of_class(held, to, cover[held, to]) - cost.of_class(held, to, cover[held, to] + rows)
        after = filled + groups.size[chosen, None] * (np.eye(parts)[to] - np.eye(parts)[part[chosen]])
        gain = np.add.reduceat(saved, starts[chosen] - starts[chosen[0]]) + cost.of_fill(filled) - cost.of_fill(after)
        return np.where(groups.locked[chosen] | (part[chosen] == to) | (after == 0).any(axis=1), 0, gain)

    for _ in range(ROUNDS):
        options = np.stack([gains(everyone, slice(None), to) for to in range(parts)], axis=1)
        best = options.max(axis=1)
        hopeful, misses = np.flatnonzero(best > 1e-6), 0
        if not len(hopeful):
            break
        for group in hopeful[np.lexsort((groups.ticket[hopeful], -np.round(best / groups.size, 6)[hopeful]))]:
            pairs, to = slice(starts[group], starts[group + 1]), int(options[group].argmax())
            if gains(group[None], pairs, to)[0] > 1e-6:  # earlier moves may have changed it
                for where, sign in ((part[group], -1), (to, 1)):
                    cover[groups.held[pairs], where] += sign * groups.rows[pairs]
                    filled[where] += sign * groups.size[group]
                part[group], misses = to, 0
            elif (misses := misses + 1) > PATIENCE:
                break
    return part


class _Cost:
    """How bad a split is, counted in rows that are out of place."""

    def __init__(self, groups: Groups, shares: Array, needed: Array, folds: bool) -> None:
        total, rows = float(groups.size.sum()), np.bincount(groups.held, groups.rows)
        most = np.zeros(len(rows))
        np.maximum.at(most, groups.held, groups.rows)
        # To hold a class out is worth a group of its own rows, and much more where the classes are few.
        self.missing = needed * (most + total / len(rows) ** 2)[:, None] * 1.1
        self.missing[:, 0] = self.missing[:, 1] if folds else needed[:, 0] * 100 * total
        self.least = np.floor(rows[:, None] * shares / 2)  # so that no large class pays for all the small ones
        self.wanted, self.allowed = shares * total, TOLERANCE * total * 0.99

    def of_class(self, held: Array, part: Array | int, rows: Array) -> Array:
        return np.asarray((rows == 0) * self.missing[held, part] + 1.1 * np.maximum(self.least[held, part] - rows, 0))

    def of_fill(self, filled: Array) -> Array:
        """The slight pull towards the exact shares makes room for groups that bring a class."""
        off = filled - self.wanted
        over, under = (np.maximum(sign * off - self.allowed, 0).sum(axis=-1) for sign in (1, -1))
        return np.asarray(np.maximum(over, under) + 0.01 * np.abs(off).sum(axis=-1))
