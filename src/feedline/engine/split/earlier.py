"""The `split_from` option: an earlier run's rows keep their splits, and new rows follow their groups and duplicates."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, Note, Reason, Samples
from feedline.engine.split.given import copies_across, refuse_crossing_groups
from feedline.engine.split.groups import group_digests, sum_by_key, varies_by_key
from feedline.engine.split.seeded_hash import FREE

USED_SPLITS = np.arange(SKIPPED)  # TRAIN, VAL and TEST
STILL_OUT = Reason("left out of the earlier run")
EARLIER_COPY = Reason("a copy across the earlier run's split", copies=True)
TWO_SPLITS = Reason("new, and tied to two sides by its group, its copies, its time or its given split", copies=True)
LINKED = Reason("on two sides, as in the earlier run, though new rows link them", skips=False, grave=True, copies=True)
OVERRULED = Reason("on its side of the earlier run, and not in the given one", skips=False, grave=True)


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
        old = (self.split[:, None] == USED_SPLITS) & used[:, None]
        old_in_group = sum_by_key(old, declared) * (declared != 0)[:, None]
        group_split = np.where(old_in_group.any(axis=1), old_in_group.argmax(axis=1), self.group_split)
        is_given = (USED_SPLITS != TRAIN) & np.isin(USED_SPLITS, given[used])
        barred = np.where(given[:, None] == TRAIN, is_given, given[:, None] != USED_SPLITS)
        ties = self.ties | (sum_by_key(old, copies) > 0) | ((given[:, None] == USED_SPLITS) & is_given)
        if times is not None:  # each held-out period starts when it did in the earlier run
            starts = [
                times[old[:, split]].min(initial=np.inf) if not is_given[split] else np.inf for split in USED_SPLITS
            ]
            period = np.where(times[:, None] >= np.array(starts), USED_SPLITS, TRAIN).max(axis=1)
            ties |= (period[:, None] == USED_SPLITS) & (given == TRAIN)[:, None]
        ties = np.where(self.new[:, None], ties | (group_split[:, None] == USED_SPLITS), old) & used[:, None]
        return replace(self, group_split=group_split, ties=ties, barred=barred & self.new[:, None])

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
            size = sum_by_key(np.ones((len(keys), 1)), keys)
            # A loose row, such as a stock phrase, says nothing about where the rest of its group belongs,
            votes = sum_by_key(self.ties & ~loose[:, None], keys)
            votes += size * (sum_by_key(self.ties, keys) == size)  # unless all of the group's rows agree
            votes *= sum_by_key(self.barred, keys) < size
            split = np.where(votes.any(axis=1), votes.argmax(axis=1), split)
        split = np.where(self.group_split == FREE, split, self.group_split)
        split = np.where(self.new, split, self.split).astype(np.int8)
        spanning = np.zeros(len(samples), bool)
        spanning[samples.used] = varies_by_key(split[samples.used], groups[samples.used])
        return split, np.where(spanning, mix(groups, split + 1), groups), (loose | spanning) & self.new

    def tested(self, samples: Samples, copies: Array, groups: Array, loose: Array) -> Array:
        """Return a mask `[N]` of the earlier test rows and all rows that are tied to them."""
        return np.asarray((self.settle(samples, copies, groups, loose)[0] == TEST) | self.ties[:, TEST])

    def misfits(self, split: Array) -> list[Note]:
        """Skip the new rows that are tied to another split than their group went to, or are barred from that one."""
        assigned = split[:, None] == USED_SPLITS
        return [TWO_SPLITS.at(self.new & ((self.ties & ~assigned) | (self.barred & assigned)).any(axis=1))]
