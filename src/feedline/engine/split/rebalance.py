"""Rebalance a split in which large or mixed-class groups left a share off target, or a class out of a part.

An integer program moves as few rows as possible, and a greedy local search follows if that is not enough. Shapes use G
groups, K classes and P parts. `part` `[G]` is each group's part, and part 0 is training unless the parts are folds.
"""

from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array, mix

TOLERANCE = 0.02  # how far a part's share of all rows may be from its target
# These limit the local search by work, because a time limit would make the split depend on the machine.
MAX_ROUNDS = 40
PATIENCE = 200  # consecutive rejected moves that end a round


@dataclass(frozen=True)
class Groups:
    """The groups to split, with their class counts as a sparse table."""

    size: Array  # [G] rows
    hash: Array  # [G] the seeded hash of the group's key
    stratum: Array  # [G] the rarest class in the group
    locked: Array  # [G] whether the group must stay in its part
    # One entry for each pair of a group and a class in it, sorted by group.
    pair_group: Array
    pair_class: Array
    pair_rows: Array

    def class_rows(self, part: Array, parts: int, counting: Array | None = None) -> Array:
        """Count the rows of each class in each part, `[K,P]`, over all groups or those in the mask `counting`."""
        rows = self.pair_rows if counting is None else self.pair_rows * counting[self.pair_group]
        cells = np.zeros((self.pair_class.max() + 1, parts))
        np.add.at(cells, (self.pair_class, part[self.pair_group]), rows)
        return cells


def rebalance(groups: Groups, part: Array, shares: Array, folds: bool) -> Array:
    """Return `part` `[G]`, with groups moved if a part misses its share `[P]` or lacks a class that it should have."""
    parts = len(shares)
    groups_per_class = np.bincount(groups.pair_class)
    # [K,P]: part 0 needs every class. The others need a class only if it has enough groups for all parts.
    needed = groups_per_class[:, None] >= np.where(np.arange(parts), parts, 1)
    lacking = (needed & (groups.class_rows(part, parts) == 0)).any(axis=1)
    if groups.locked.all() or (not lacking.any() and _within_tolerance(groups, part, shares)):
        return part
    _solve_milp(groups, part, shares, needed, lacking)
    mixed = len(groups.pair_class) > len(groups.size)  # some group has several classes
    untrained = needed[:, 0] & (groups.class_rows(part, parts)[:, 0] == 0)
    if mixed and ((untrained.any() and not folds) or not _within_tolerance(groups, part, shares)):
        _local_search(groups, part, _Cost(groups, shares, needed, folds))
    return part


def _within_tolerance(groups: Groups, part: Array, shares: Array) -> bool:
    """Whether every part has rows, and is within `TOLERANCE` of its share."""
    percent = np.bincount(part, 100.0 * groups.size / groups.size.sum(), len(shares))
    return bool(percent.all() and np.abs(percent - 100 * shares).max() <= 100 * TOLERANCE)


def _solve_milp(groups: Groups, part: Array, shares: Array, needed: Array, lacking: Array) -> None:
    """Move as few rows as possible, by a mixed-integer linear program, changing `part` `[G]` in place.

    `needed` `[K,P]` says which classes each part should have, and `lacking` `[K]` which are missing from such a part.
    Shares and classes are soft constraints. A missing class costs most, then a missed share, then a move.
    """
    from scipy import optimize, sparse

    parts = len(shares)
    percent = 100.0 * groups.size / groups.size.sum()
    groups_per_class = np.bincount(groups.pair_class)
    # The solver sees a bounded number of groups: those with a lacking class, the largest, and a few more.
    with_lacking = np.flatnonzero(lacking[groups.pair_class] & ~groups.locked[groups.pair_group])
    with_lacking = with_lacking[np.argsort(groups_per_class[groups.pair_class[with_lacking]], kind="stable")]
    by_hash = np.argsort(groups.hash)
    by_hash = by_hash[~groups.locked[by_hash]]
    others = [by_hash[part[by_hash] == index][: 120 // parts] for index in range(parts)]
    largest = np.argsort(-groups.size, kind="stable")[:30]
    fixed = np.ones(len(part), bool)
    fixed[np.concatenate([groups.pair_group[with_lacking][:150], largest, *others])] = False
    fixed |= groups.locked
    pool = np.flatnonzero(~fixed)
    uncovered_class, uncovered_part = np.nonzero(needed & (groups.class_rows(part, parts, fixed) == 0))
    has_class = sparse.csr_array((np.ones(len(groups.pair_class)), (groups.pair_class, groups.pair_group)))[:, pool]
    eye = sparse.eye(parts)
    covers = sparse.kron(has_class, eye, "csr")[uncovered_class * parts + uncovered_part]
    sums = sparse.kron(percent[None, pool], eye)
    target = 100 * shares - np.bincount(part[fixed], percent[fixed], parts)
    allowed = 100 * TOLERANCE - 1e-4
    empty = np.bincount(part[fixed], minlength=parts) == 0

    # Variables: a 0/1 choice per group and part; each part's excess over the tolerance; the worst excess; and a slack
    # for each class left out of a part. A constraint has its two bounds, then a block for each type of variable.
    constraints = [
        (1, 1, [sparse.kron(sparse.eye(len(pool)), np.ones((1, parts))), None, None, None]),  # a group is in one part
        (empty, np.inf, [sparse.kron(np.ones((1, len(pool))), eye), None, None, None]),  # no part is empty
        (-np.inf, target + allowed, [sums, -eye, None, None]),  # no part is too large
        (target - allowed, np.inf, [sums, eye, None, None]),  # no part is too small
        (-np.inf, 0, [None, eye, -np.ones((parts, 1)), None]),  # the worst excess bounds the others
        (1, np.inf, [covers, None, None, sparse.eye(len(uncovered_class))]),  # each part has the classes that it needs
    ]
    *bounds, blocks = zip(*constraints, strict=True)
    heights = len(pool), parts, parts, parts, parts, len(uncovered_class)
    lower, upper = (np.concatenate(list(map(np.full, heights, bound))) for bound in bounds)
    tie_break = mix(groups.hash[pool, None], 100 + np.arange(parts)) / 2.0**64
    moving = (part[pool, None] != np.arange(parts)) * (percent[pool, None] + 0.01) * (1 + tie_break / 10)
    cost = np.concatenate([moving.ravel(), np.full(parts + 1, 1e3), np.where(uncovered_part == 0, 1e7, 1e6)])
    choices = np.arange(len(cost)) < moving.size
    result = optimize.milp(
        cost,
        integrality=choices,
        constraints=optimize.LinearConstraint(sparse.block_array(blocks), lower, upper),
        options={"node_limit": 300, "mip_rel_gap": 0},  # a limit on work, as one on time would vary by machine
    )
    if result.x is not None:
        part[pool] = result.x[choices].reshape(-1, parts).argmax(axis=1)


def _local_search(groups: Groups, part: Array, cost: "_Cost") -> None:
    """Greedy local search, for more mixed-class groups than the solver sees. Changes `part` in place.

    It moves one group at a time, for as long as that lowers the cost.
    """
    parts = len(cost.wanted)
    all_groups = np.arange(len(part))
    class_rows = groups.class_rows(part, parts)
    part_rows = class_rows.sum(axis=0)
    starts = np.searchsorted(groups.pair_group, np.arange(len(part) + 1))  # where each group's pairs begin

    def gains(chosen: Array, pairs: slice, to: int) -> Array:
        """The cost saved by moving each chosen group alone to part `to`. `pairs` selects their group-class pairs."""
        classes = groups.pair_class[pairs]
        rows = groups.pair_rows[pairs]
        source = part[groups.pair_group[pairs]]
        count = class_rows[classes, source]
        saved = cost.class_cost(classes, source, count) - cost.class_cost(classes, source, count - rows)
        count = class_rows[classes, to]
        saved += cost.class_cost(classes, to, count) - cost.class_cost(classes, to, count + rows)
        after = part_rows + groups.size[chosen, None] * (np.eye(parts)[to] - np.eye(parts)[part[chosen]])
        gain = np.add.reduceat(saved, starts[chosen] - starts[chosen[0]])
        gain = gain + cost.size_cost(part_rows) - cost.size_cost(after)
        return np.where(groups.locked[chosen] | (part[chosen] == to) | (after == 0).any(axis=1), 0, gain)

    for _ in range(MAX_ROUNDS):
        all_gains = np.stack([gains(all_groups, slice(None), to) for to in range(parts)], axis=1)
        best = all_gains.max(axis=1)
        promising = np.flatnonzero(best > 1e-6)
        if not len(promising):
            break
        misses = 0
        # The highest gain per row first, with ties broken by hash.
        for group in promising[np.lexsort((groups.hash[promising], -np.round(best / groups.size, 6)[promising]))]:
            pairs = slice(starts[group], starts[group + 1])
            to = int(all_gains[group].argmax())
            if gains(group[None], pairs, to)[0] > 1e-6:  # earlier moves may have changed the gain
                for where, sign in ((part[group], -1), (to, 1)):
                    class_rows[groups.pair_class[pairs], where] += sign * groups.pair_rows[pairs]
                    part_rows[where] += sign * groups.size[group]
                part[group] = to
                misses = 0
            else:
                misses += 1
                if misses > PATIENCE:
                    break


class _Cost:
    """The objective of the local search, measured in misplaced rows."""

    def __init__(self, groups: Groups, shares: Array, needed: Array, folds: bool) -> None:
        total = float(groups.size.sum())
        rows = np.bincount(groups.pair_class, groups.pair_rows)
        largest_group = np.zeros(len(rows))
        np.maximum.at(largest_group, groups.pair_class, groups.pair_rows)
        # Getting a class into a part is worth moving one group of its rows, and much more where the classes are few.
        self.missing_cost = needed * (largest_group + total / len(rows) ** 2)[:, None] * 1.1
        self.missing_cost[:, 0] = self.missing_cost[:, 1] if folds else needed[:, 0] * 100 * total
        # Each class should keep half its share, so that no large class pays for all the small ones.
        self.min_rows = np.floor(rows[:, None] * shares / 2)
        self.wanted = shares * total
        self.allowed = TOLERANCE * total * 0.99

    def class_cost(self, classes: Array, part: Array | int, rows: Array) -> Array:
        """The cost of each class having so many `rows` in `part`: for being absent, and for being scarce."""
        return np.asarray(
            (rows == 0) * self.missing_cost[classes, part] + 1.1 * np.maximum(self.min_rows[classes, part] - rows, 0)
        )

    def size_cost(self, part_rows: Array) -> Array:
        """The cost of part sizes `[...,P]` beyond the tolerance.

        A slight pull towards the exact shares makes room for groups that bring a missing class.
        """
        excess = part_rows - self.wanted
        over, under = (np.maximum(sign * excess - self.allowed, 0).sum(axis=-1) for sign in (1, -1))
        return np.asarray(np.maximum(over, under) + 0.01 * np.abs(excess).sum(axis=-1))
