"""The `split_from` option: an earlier run's rows keep their splits, and new rows follow their groups and duplicates."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, Note, Reason, Samples
from feedline.engine.split.given import copies_across, refuse_crossing_groups
from feedline.engine.split.groups import group_digests, per_key, sum_by_key, varies_by_key
from feedline.engine.split.seeded_hash import FREE

USED_SPLITS = np.arange(SKIPPED)  # TRAIN, VAL and TEST
STILL_OUT = Reason("left out of the earlier run")
EARLIER_COPY = Reason("a copy across the earlier run's split", copies=True)
TWO_SPLITS = Reason("new, and tied to two splits by its group, its copies, its time or its given split", copies=True)
LINKED = Reason("in two splits, as in the earlier run, though new rows link them", skips=False, grave=True, copies=True)
OVERRULED = Reason("in its split of the earlier run, and not in the given one", skips=False, grave=True)


def _one_hot(split: Array) -> Array:
    """Encode `[N]` splits as a mask `[N,3]`. A FREE or SKIPPED row has no column set."""
    return np.asarray(split[:, None] == USED_SPLITS)


@dataclass(frozen=True)
class Earlier:
    """The constraints that an earlier run puts on the N current rows. `recall.recall` builds it."""

    folder: Path
    knew_families: bool  # false for runs of 0.1.0, whose splits may separate near duplicates
    split: Array  # [N] the row's split in that run, which may be SKIPPED. FREE for a new row
    group_split: Array  # [N] the split of the row's declared group, or FREE
    ties: Array  # [N,3] whether something, such as a duplicate, ties the row to each split
    barred: Array  # [N,3] whether the given split bars the row from each split

    @property
    def new(self) -> Array:
        return np.asarray(self.split == FREE)

    def screen(self, samples: Samples, copies: Array, given: Array) -> list[Note]:
        """Check the earlier split for leakage as if it were a given one, and return notes on the old rows.

        Old rows may now have groups or duplicates that the earlier run did not know of.
        """
        old = np.flatnonzero(np.isin(self.split, USED_SPLITS) & ~samples.skipped)
        refuse_crossing_groups(samples, old, self.split, f"The split of {self.folder}", "Leave out split_from")
        # A family may span two splits only because a new row links its members. No old row is skipped for that.
        grown = np.isin(copies[old], np.delete(copies, old)) & self.knew_families
        moved = old[(given[old] != TRAIN) & (given[old] != self.split[old])]
        return [
            STILL_OUT.at(self.split == SKIPPED),
            copies_across(samples, old[~grown], self.split, copies, EARLIER_COPY),
            LINKED.at(old[grown & varies_by_key(self.split[old], copies[old])]),
            OVERRULED.at(moved, (SPLITS[split] for split in given[moved])),
        ]

    def among(self, samples: Samples, copies: Array, given: Array, times: Array | None) -> "Earlier":
        """Return a copy in which new rows are tied to splits by their groups, duplicates, given splits and times."""
        used = ~samples.skipped
        declared = group_digests(samples)
        old = _one_hot(self.split) & used[:, None]
        group_split = _majority(sum_by_key(old, declared) * (declared != 0)[:, None], self.group_split)
        is_given = (USED_SPLITS != TRAIN) & np.isin(USED_SPLITS, given[used])  # [3]
        ungiven = (given == TRAIN)[:, None]
        barred = np.where(ungiven, is_given, ~_one_hot(given))
        ties = self.ties | _one_hot(group_split) | (sum_by_key(old, copies) > 0) | (_one_hot(given) & is_given)
        if times is not None:  # each held-out period starts when it did in the earlier run
            starts = np.where(old & ~is_given, times[:, None], np.inf).min(axis=0)
            period = ((times[:, None] >= starts) * USED_SPLITS).max(axis=1)
            ties |= _one_hot(period) & ungiven
        new = self.new[:, None]
        return replace(
            self, group_split=group_split, ties=np.where(new & used[:, None], ties, old), barred=barred & new
        )

    def settle(self, samples: Samples, copies: Array, groups: Array, loose: Array) -> tuple[Array, Array, Array]:
        """Place each new row by a majority vote over the ties of its group.

        Returns:
            Three arrays `[N]`: each row's split, or FREE if nothing ties it; the group keys, with any group that spans
                splits divided into one per split; and the mask of loose new rows.
        """
        declared = group_digests(samples)
        split = np.full(len(samples), FREE, np.int8)
        # Vote by merged group, then by declared group or family. The second, closer relation overrides the first.
        for keys in (groups, np.where(declared == 0, mix(copies.astype(np.uint64), 0), declared)):
            size = per_key(keys, keys, "size")[:, None]
            # A loose row, such as a stock phrase, says nothing about where the rest of its group belongs,
            votes = sum_by_key(self.ties & ~loose[:, None], keys)
            votes += size * (sum_by_key(self.ties, keys) == size)  # unless all of the group's rows agree
            votes *= sum_by_key(self.barred, keys) < size
            split = _majority(votes, split)
        split = np.select([~self.new, self.group_split != FREE], [self.split, self.group_split], split).astype(np.int8)
        spanning = np.zeros(len(samples), bool)
        spanning[samples.used] = varies_by_key(split[samples.used], groups[samples.used])
        return split, np.where(spanning, mix(groups, split + 1), groups), (loose | spanning) & self.new

    def tested(self, samples: Samples, copies: Array, groups: Array, loose: Array) -> Array:
        """Return a mask `[N]` of the earlier test rows and all rows that are tied to them."""
        return np.asarray((self.settle(samples, copies, groups, loose)[0] == TEST) | self.ties[:, TEST])

    def misfits(self, split: Array) -> Note:
        """Skip the new rows that are tied to another split than their group went to, or are barred from that one."""
        misfit = np.where(_one_hot(split), self.barred, self.ties).any(axis=1)
        return TWO_SPLITS.at(self.new & misfit)


def _majority(votes: Array, default: Array) -> Array:
    """Return the split `[N]` with the most `votes` `[N,3]`, or `default` for a row with none."""
    return np.where(votes.any(axis=1), votes.argmax(axis=1), default)
