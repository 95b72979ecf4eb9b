"""Give each row its split: keep what is given, hold groups and copies together, and carve the rest."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from feedline.digests import Array
from feedline.errors import DataError, some
from feedline.options import Options
from feedline.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Note, Reason, Samples
from feedline.samples.columns import as_text
from feedline.sources.times import read_times
from feedline.split.given import keep_given
from feedline.split.groups import join_groups, note_copies
from feedline.split.tickets import split_groups
from feedline.split.timeline import periods, split_times

LATER_FOLD = Reason("later than this fold")
OTHER_PERIOD = Reason("its group or a copy belongs to another period", copies=True)
OUT_OF_ORDER = Reason("no later than rows of an earlier split, as the split was given", skips=False)


@dataclass(frozen=True)
class Deal:
    split: Array  # of each row
    groups: Array  # a key that a row shares with its group and its copies
    notes: list[Note] = field(default_factory=list)  # on the rows that had to go, among others
    shares: dict[int, float] = field(default_factory=dict)  # asked of the splits that were carved


def deal(samples: Samples, strata: Array, raw_digests: Array, copies: Array, options: Options) -> Deal:
    """Rows with the same number in `strata` are spread over the splits in proportion."""
    split, notes = np.full(len(samples), TRAIN, np.int8), [note_copies(samples, copies)[0]]
    if not options.resplit and not options.fold:
        split, left_out = keep_given(samples, copies, options)
        notes += left_out
    left = samples.noting(*notes)
    notes.append(note_copies(left, copies)[1])
    groups, rows = join_groups(left, raw_digests, copies), np.flatnonzero(~left.skipped & (split == TRAIN))
    if not len(rows):
        raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true to draw a new one.")
    asked = {VAL: options.val_fraction, TEST: options.test_fraction}
    shares = {part: share for part, share in asked.items() if share and part not in split[left.used]}
    times = _times(left, options)
    try:
        if times is None:
            stratum = (np.cumsum(np.bincount(strata[rows]) > 0, dtype=np.int32) - 1)[strata[rows]]  # with no gaps
            split[rows], shares = _by_tickets(groups[rows], stratum, shares, options)
        else:
            later, split[rows], shares = _by_time(times[rows], groups[rows], shares, options)
            notes += [LATER_FOLD.at(rows[later]), OTHER_PERIOD.at(rows[split[rows] == SKIPPED])]
    except DataError as error:
        wanted = some(SPLITS[part] for part in (TRAIN, *shares))
        wanted = f"{options.fold[1]} folds, each with validation rows" if options.fold else wanted
        raise DataError(
            f"{options.root} cannot be split into {wanted}: {error} Copies count as one group. Add data, "
            f"{'use fewer folds, ' if options.fold else ''}or set val_fraction or test_fraction to 0."
        ) from None
    split[left.skipped] = SKIPPED
    if times is not None:  # a given split is kept even where it is not in order of time, but not in silence
        for part in (VAL, TEST):
            notes.append(OUT_OF_ORDER.at((split == part) & (times <= times[split < part].max(initial=-np.inf))))
    return Deal(split, groups, notes, shares)


def _times(samples: Samples, options: Options) -> Array | None:
    if "time" not in samples:
        return None
    return read_times(pc.if_else(samples.skipped, None, as_text(samples["time"])), options.time_format)


def _by_tickets(
    groups: Array, strata: Array, shares: dict[int, float], options: Options
) -> tuple[Array, dict[int, float]]:
    free: Array | slice
    split, free = np.full(len(groups), TEST, np.int8), slice(None)
    if options.fold:
        number, count = options.fold
        free = split_groups(groups, strata, [1 / count] * count, options.split_seed) != number
        shares = {part: share for part, share in shares.items() if part != TEST}
    drawn = split_groups(groups[free], strata[free], _with_rest(shares), options.split_seed)
    split[free] = np.array([TRAIN, *shares])[drawn]
    return split, shares


def _by_time(
    times: Array, groups: Array, shares: dict[int, float], options: Options
) -> tuple[Array, Array, dict[int, float]]:
    """Also returns, first, which rows come after the fold."""
    split, later = np.full(len(groups), SKIPPED), np.zeros(len(groups), bool)
    if options.fold:  # walk forward: the first period is only ever trained on
        number, count = options.fold
        period = periods(times, [1 / (count + 1)] * (count + 1))
        later = period > number + 1
        latest = float(np.mean(period[~later] == number + 1))
        shares = {part: share for part, share in ((VAL, options.val_fraction * (1 - latest)), (TEST, latest)) if share}
    drawn = split_times(times[~later], groups[~later], _with_rest(shares))
    split[~later] = np.where(drawn < 0, SKIPPED, np.array([TRAIN, *shares])[drawn])
    return later, split, shares


def _with_rest(shares: dict[int, float]) -> list[float]:
    return [1 - sum(shares.values()), *shares.values()]
