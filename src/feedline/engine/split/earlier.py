"""`split_from`: the rows of an earlier run keep their sides, and a new row goes where its relatives are."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, Note, Reason, Samples
from feedline.engine.split.given import copies_across, refuse_crossing_groups
from feedline.engine.split.groups import group_digests, totals, varies
from feedline.engine.split.seeded_hash import FREE

SIDES = np.arange(SKIPPED)
STILL_OUT = Reason("left out of the earlier run")
EARLIER_COPY = Reason("a copy across the earlier run's split", copies=True)
TWO_SIDES = Reason("new, and tied to two sides by its group, its copies, its time or its given split", copies=True)
LINKED = Reason("on two sides, as in the earlier run, though new rows link them", skips=False, grave=True, copies=True)
OVERRULED = Reason("on its side of the earlier run, and not in the given one", skips=False, grave=True)


@dataclass(frozen=True)
class Earlier:
    """What an earlier run says of each row of today."""

    folder: Path
    knew_families: bool  # 0.1.0 did not, so its sides may part relatives
    side: Array  # in that run, which may be SKIPPED. FREE for a new row
    home: Array  # the side of its declared group, or FREE
    ties: Array  # [row, side]: whether it has a reason to be on that side, such as a relative there
    barred: Array  # [row, side]: whether the given split keeps it from that side

    @property
    def new(self) -> Array:
        return np.asarray(self.side == FREE)

    def screen(self, samples: Samples, copies: Array, given: Array) -> list[Note]:
        """Old rows may have groups or copies that the run did not know. Then its split is treated as a given one."""
        old = np.flatnonzero(np.isin(self.side, SIDES) & ~samples.skipped)
        refuse_crossing_groups(samples, old, self.side, f"The split of {self.folder}", "Leave out split_from")
        # A family may be on two sides only because a new row links them. That takes no old row away.
        grown = np.isin(copies[old], np.delete(copies, old)) & self.knew_families
        moved = old[(given[old] != TRAIN) & (given[old] != self.side[old])]
        return [
            STILL_OUT.at(self.side == SKIPPED),
            copies_across(samples, old[~grown], self.side, copies, EARLIER_COPY),
            LINKED.at(old[grown & varies(self.side[old], copies[old])]),
            OVERRULED.at(moved, (SPLITS[side] for side in given[moved])),
        ]

    def among(self, samples: Samples, copies: Array, given: Array, times: Array | None) -> "Earlier":
        """With all that ties today's new rows to a side."""
        used, declared = ~samples.skipped, group_digests(samples)
        old = (self.side[:, None] == SIDES) & used[:, None]
        mates = totals(old, declared) * (declared != 0)[:, None]
        home = np.where(mates.any(axis=1), mates.argmax(axis=1), self.home)
        is_given = (SIDES != TRAIN) & np.isin(SIDES, given[used])
        barred = np.where(given[:, None] == TRAIN, is_given, given[:, None] != SIDES)
        ties = self.ties | (totals(old, copies) > 0) | ((given[:, None] == SIDES) & is_given)
        if times is not None:  # each period that was carved begins where it did
            starts = [times[old[:, side]].min(initial=np.inf) if not is_given[side] else np.inf for side in SIDES]
            period = np.where(times[:, None] >= np.array(starts), SIDES, TRAIN).max(axis=1)
            ties |= (period[:, None] == SIDES) & (given == TRAIN)[:, None]
        ties = np.where(self.new[:, None], ties | (home[:, None] == SIDES), old) & used[:, None]
        return replace(self, home=home, ties=ties, barred=barred & self.new[:, None])

    def settle(self, samples: Samples, copies: Array, groups: Array, loose: Array) -> tuple[Array, Array, Array]:
        """Each row's side, or FREE if nothing ties it. Also the groups, now each on one side, and the loose rows."""
        declared, side = group_digests(samples), np.full(len(samples), FREE, np.int8)
        for keys in (groups, np.where(declared == 0, mix(copies.astype(np.uint64), 0), declared)):  # the closer wins
            rows = totals(np.ones((len(keys), 1)), keys)
            votes = totals(self.ties & ~loose[:, None], keys)  # a stock phrase says nothing of where its writer belongs
            votes += rows * (totals(self.ties, keys) == rows)  # unless all of the group's rows agree
            votes *= totals(self.barred, keys) < rows
            side = np.where(votes.any(axis=1), votes.argmax(axis=1), side)
        side = np.where(self.new, np.where(self.home == FREE, side, self.home), self.side).astype(np.int8)
        torn = np.zeros(len(samples), bool)
        torn[samples.used] = varies(side[samples.used], groups[samples.used])
        return side, np.where(torn, mix(groups, side + 1), groups), (loose | torn) & self.new

    def tested(self, samples: Samples, copies: Array, groups: Array, loose: Array) -> Array:
        """The test rows, and all that is tied to them."""
        return np.asarray((self.settle(samples, copies, groups, loose)[0] == TEST) | self.ties[:, TEST])

    def misfits(self, split: Array) -> list[Note]:
        """The new rows that cannot be on the side that their group went to."""
        there = split[:, None] == SIDES
        return [TWO_SIDES.at(self.new & ((self.ties & ~there) | (self.barred & there)).any(axis=1))]
