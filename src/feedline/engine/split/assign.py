"""Give each row its split: keep what is given, hold groups and copies together, and carve the rest."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.times import read_times
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Note, Reason, Samples
from feedline.engine.samples.columns import as_text
from feedline.engine.split.earlier import Earlier
from feedline.engine.split.given import copies_across, read_given, refuse_crossing_groups
from feedline.engine.split.groups import join_groups, keep_apart, note_copies
from feedline.engine.split.record import Record
from feedline.engine.split.seeded_hash import FREE, split_groups
from feedline.engine.split.timeline import periods, split_times

LEFT_OUT = Reason("left out of the run")
TEST_PART = Reason("of the test part, which stays out of the folds")
LATER_FOLD = Reason("later than this fold")
OTHER_PERIOD = Reason("its group or a copy belongs to another period", copies=True)
OUT_OF_ORDER = Reason("no later than rows of an earlier split, as the split was given", skips=False)


@dataclass(frozen=True)
class Assignment:
    split: Array  # of each row
    groups: Array  # a key that a row shares with its group and its copies
    notes: list[Note] = field(default_factory=list)  # on the rows that had to go, among others
    shares: dict[int, float] = field(default_factory=dict)  # asked of the splits that were carved


def assign_splits(
    samples: Samples, strata: Array, raw_digests: Array, copies: Array, options: Options, earlier: Earlier | None = None
) -> Assignment:
    """Rows with the same number in `strata` are spread over the splits in proportion."""
    given, notes = _keep_given(samples, copies, options, earlier)
    left = samples.noting(*notes)
    (groups, loose), times = join_groups(left, raw_digests, copies), _times(left, options)
    shares = shares_to_hold_out(given[left.used], options)
    split = np.where(given == TRAIN, FREE, given).astype(np.int8)
    earlier = earlier and earlier.among(left, copies, given, None if options.fold else times)
    if options.fold:  # all but the test part is dealt anew
        tested = earlier.tested(left, copies, groups, loose) if earlier else given == TEST
        notes.append(TEST_PART.at(tested))
        left, split[:], earlier = left.noting(notes[-1]), FREE, None
    elif earlier:
        split, groups, loose = earlier.settle(left, copies, groups, loose)

    rows = np.flatnonzero(~left.skipped & np.isin(split, [FREE, TRAIN, *shares]))
    if not len(rows):
        raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true to draw a new one.")
    try:
        if times is None:
            stratum = (np.cumsum(np.bincount(strata[rows]) > 0, dtype=np.int32) - 1)[strata[rows]]  # with no gaps
            split[rows], shares = _by_tickets(groups[rows], stratum, split[rows], loose[rows], shares, options)
        elif not earlier:  # whose periods have settled every row
            later, split[rows], shares = by_time(times[rows], groups[rows], shares, options)
            notes += [LATER_FOLD.at(rows[later]), OTHER_PERIOD.at(rows[split[rows] == SKIPPED])]
    except DataError as error:
        wanted = some(SPLITS[part] for part in (TRAIN, *shares))
        wanted = f"{options.fold[1]} folds, each with validation rows" if options.fold else wanted
        raise DataError(
            f"{options.root} cannot be split into {wanted}: {error} Copies count as one group. Add data, "
            f"{'use fewer folds, ' if options.fold else ''}or set val_fraction or test_fraction to 0."
        ) from None

    notes += earlier.misfits(split) if earlier else []
    notes.append(keep_apart(samples.noting(*notes), split, copies, loose))
    left = samples.noting(*notes)
    split[left.skipped] = SKIPPED
    notes.append(note_copies(left, copies)[1])
    return Assignment(split, groups, notes + ([] if times is None else out_of_order(split, times)), shares)


def shares_to_hold_out(given: Array, options: Options) -> dict[int, float]:
    """Of the held-out splits that no row was given."""
    asked = {VAL: options.val_fraction, TEST: options.test_fraction}
    return {part: share for part, share in asked.items() if share and part not in given}


def out_of_order(split: Array, times: Array) -> list[Note]:
    """A given split is kept even where it is not in order of time, but not in silence."""
    latest = {part: times[split < part].max(initial=-np.inf) for part in (VAL, TEST)}
    return [OUT_OF_ORDER.at((split == part) & (times <= time)) for part, time in latest.items()]


def as_stored(samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
    """The split of a run that would be dealt otherwise today. Only its split.csv knows why it skipped a row."""
    split = np.full(len(samples), SKIPPED, np.int8)
    split[index["readable"]] = run.split
    gone = LEFT_OUT.at(split == SKIPPED)
    left = samples.noting(gone)
    return Assignment(split, join_groups(left, index["raw_digest"], copies)[0], [gone, *note_copies(left, copies)])


def _keep_given(samples: Samples, copies: Array, options: Options, earlier: Earlier | None) -> tuple[Array, list[Note]]:
    """Each row's given side, and the rows that have to go for it to hold. An earlier run's word comes first."""
    given, without = read_given(samples, options)
    new = ~samples.skipped & (earlier.new if earlier else True)
    notes = [note_copies(samples, copies)[0], without.only(new[without.rows])]
    new[without.rows] = False
    rows = np.flatnonzero(new)
    if given[rows].any():
        advice = "Mend the split, or set resplit to true"
        refuse_crossing_groups(samples, rows, given, f"{options.root}: the given split", advice)
        notes.append(copies_across(samples, rows, given, copies))
    return given, notes + (earlier.screen(samples, copies, given) if earlier else [])


def _times(samples: Samples, options: Options) -> Array | None:
    if "time" not in samples:
        return None
    return read_times(pc.if_else(samples.skipped, None, as_text(samples["time"])), options.time_format)


def _by_tickets(
    groups: Array, strata: Array, settled: Array, loose: Array, shares: dict[int, float], options: Options
) -> tuple[Array, dict[int, float]]:
    rest: Array | slice
    split, rest = np.full(len(groups), TEST, np.int8), slice(None)
    if options.fold:
        number, count = options.fold
        rest = split_groups(groups, strata, [1 / count] * count, options.split_seed, folds=True) != number
        shares = {part: share for part, share in shares.items() if part != TEST}
    sides = np.array([TRAIN, *shares], np.int8)
    parts = np.where(settled == FREE, FREE, np.searchsorted(sides, settled))[rest] if settled.max() != FREE else None
    # The held-out parts will lose most of their loose rows to training, so they are dealt that much more.
    kept = 1 - min(float(loose.mean()), 0.5) * (1 - sum(shares.values()))
    assigned = _with_rest({part: share / kept for part, share in shares.items()})
    split[rest] = sides[split_groups(groups[rest], strata[rest], assigned, options.split_seed, parts)]
    return split, shares


def by_time(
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
