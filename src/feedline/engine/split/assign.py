"""Assign each row to a split: keep a given split, keep groups and duplicates together, and hold out what is missing."""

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
from feedline.engine.split.seeded_hash import FREE, split_groups
from feedline.engine.split.timeline import periods, split_times

TEST_PART = Reason("of the test part, which stays out of the folds")
LATER_FOLD = Reason("later than this fold")
OTHER_PERIOD = Reason("its group or a copy belongs to another period", copies=True)
OUT_OF_ORDER = Reason("no later than rows of an earlier split, as the split was given", skips=False)


@dataclass(frozen=True)
class Assignment:
    """The result of splitting N rows."""

    split: Array  # [N] TRAIN, VAL, TEST or SKIPPED
    groups: Array  # [N] a key that a row shares with its group and its duplicates
    notes: list[Note] = field(default_factory=list)  # why rows were skipped, and remarks on others
    shares: dict[int, float] = field(default_factory=dict)  # the requested share of each split that was held out here


def assign_splits(
    samples: Samples, strata: Array, raw_digests: Array, copies: Array, options: Options, earlier: Earlier | None = None
) -> Assignment:
    """Split the rows by time if they have one, and otherwise by a stratified, grouped, seeded hash.

    Args:
        samples: The table of N samples.
        strata: `[N]` stratum numbers. Each stratum is spread over the splits in proportion.
        raw_digests: `[N]` content digests, which serve as the keys of rows with no declared group.
        copies: `[N]` family numbers.
        options: The fractions, the seed and the fold, among others.
        earlier: The run named by `split_from`, whose rows keep their splits.

    Returns:
        Each row's split and group key, and a note for each row that had to be skipped.
    """
    given, notes = _checked_given(samples, copies, options, earlier)
    noted = samples.with_notes(*notes)
    groups, loose = join_groups(noted, raw_digests, copies)
    times = _times(noted, options)
    shares = shares_to_hold_out(given[noted.used], options)
    split = np.where(given == TRAIN, FREE, given).astype(np.int8)
    earlier = earlier and earlier.among(noted, copies, given, None if options.fold else times)
    if options.fold:  # everything but the test part is split again
        tested = earlier.tested(noted, copies, groups, loose) if earlier else given == TEST
        notes.append(TEST_PART.at(tested))
        noted = noted.with_notes(notes[-1])
        split[:] = FREE
        earlier = None
    elif earlier:
        split, groups, loose = earlier.settle(noted, copies, groups, loose)

    rows = np.flatnonzero(~noted.skipped & np.isin(split, [FREE, TRAIN, *shares]))
    if not len(rows):
        raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true to draw a new one.")
    try:
        if times is None:
            stratum = np.unique(strata[rows], return_inverse=True)[1].astype(np.int32)  # from 0, with no gaps
            split[rows], shares = _split_by_hash(groups[rows], stratum, split[rows], loose[rows], shares, options)
        elif not earlier:  # an earlier run's periods have already placed every row
            later, split[rows], shares = split_by_time(times[rows], groups[rows], shares, options)
            notes += [LATER_FOLD.at(rows[later]), OTHER_PERIOD.at(rows[split[rows] == SKIPPED])]
    except DataError as error:
        if options.fold:
            wanted = f"{options.fold[1]} folds, each with validation rows"
        else:
            wanted = some(SPLITS[part] for part in (TRAIN, *shares))
        raise DataError(
            f"{options.root} cannot be split into {wanted}: {error} Copies count as one group. Add data, "
            f"{'use fewer folds, ' if options.fold else ''}or set val_fraction or test_fraction to 0."
        ) from None

    if earlier:
        notes.append(earlier.misfits(split))
    notes.append(keep_apart(samples.with_notes(*notes), split, copies, loose))
    noted = samples.with_notes(*notes)
    split[noted.skipped] = SKIPPED
    notes.append(note_copies(noted, copies)[1])
    if times is not None:
        notes += out_of_order(split, times)
    return Assignment(split, groups, notes, shares)


def shares_to_hold_out(given: Array, options: Options) -> dict[int, float]:
    """Return the requested fractions of VAL and TEST, leaving out a split that the given split already has."""
    asked = {VAL: options.val_fraction, TEST: options.test_fraction}
    return {part: share for part, share in asked.items() if share and part not in given}


def out_of_order(split: Array, times: Array) -> list[Note]:
    """Note the held-out rows that are no later than a row of an earlier split. The given split is still kept."""
    return [
        OUT_OF_ORDER.at((split == part) & (times <= times[split < part].max(initial=-np.inf))) for part in (VAL, TEST)
    ]


def _checked_given(
    samples: Samples, copies: Array, options: Options, earlier: Earlier | None
) -> tuple[Array, list[Note]]:
    """Read the given split `[N]` and check it for leakage. Also return notes that skip the rows which would leak.

    An earlier run's split takes precedence, so with one only the new rows are checked against the given split.
    """
    given, no_split = read_given(samples, options)
    new = ~samples.skipped & (earlier.new if earlier else True)
    notes = [note_copies(samples, copies)[0], no_split.only(new[no_split.rows])]
    new[no_split.rows] = False
    rows = np.flatnonzero(new)
    if given[rows].any():
        advice = "Fix the split, or set resplit to true"
        refuse_crossing_groups(samples, rows, given, f"{options.root}: the given split", advice)
        notes.append(copies_across(samples, rows, given, copies))
    if earlier:
        notes += earlier.screen(samples, copies, given)
    return given, notes


def _times(samples: Samples, options: Options) -> Array | None:
    """Parse the time column into numbers `[N]`, or return None if there is none."""
    if "time" not in samples:
        return None
    return read_times(pc.if_else(samples.skipped, None, as_text(samples["time"])), options.time_format)


def _split_by_hash(
    groups: Array, strata: Array, settled: Array, loose: Array, shares: dict[int, float], options: Options
) -> tuple[Array, dict[int, float]]:
    """Split rows by seeded hash. With a fold, that fold is the test split, and validation is drawn from the rest.

    `settled` holds the split that a row must keep, or FREE. Returns each row's split, and the shares that were used.
    """
    split = np.full(len(groups), TEST, np.int8)
    rest: Array | slice = slice(None)  # the rows outside the test fold
    if options.fold:
        number, count = options.fold
        rest = split_groups(groups, strata, [1 / count] * count, options.split_seed, folds=True) != number
        shares = {part: share for part, share in shares.items() if part != TEST}
    splits = np.array([TRAIN, *shares], np.int8)
    parts = np.where(settled == FREE, FREE, np.searchsorted(splits, settled)).astype(np.int8)[rest]
    # The held-out splits will lose most of their loose rows, whose families stay in training, so ask for more.
    kept = 1 - min(float(loose.mean()), 0.5) * (1 - sum(shares.values()))
    inflated = with_train_share({part: share / kept for part, share in shares.items()})
    split[rest] = splits[split_groups(groups[rest], strata[rest], inflated, options.split_seed, parts)]
    return split, shares


def split_by_time(
    times: Array, groups: Array, shares: dict[int, float], options: Options
) -> tuple[Array, Array, dict[int, float]]:
    """Split rows chronologically. With a fold, this is walk-forward validation with an expanding window.

    Returns:
        A mask of the rows that come after the fold; each row's split, which is SKIPPED for those and for rows outside
            their group's period; and the shares that were used.
    """
    split = np.full(len(groups), SKIPPED)
    later = np.zeros(len(groups), bool)
    if options.fold:  # walk forward: the first period is only ever trained on
        number, count = options.fold
        period = periods(times, [1 / (count + 1)] * (count + 1))
        later = period > number + 1
        latest = float(np.mean(period[~later] == number + 1))
        shares = {part: share for part, share in ((VAL, options.val_fraction * (1 - latest)), (TEST, latest)) if share}
    drawn = split_times(times[~later], groups[~later], with_train_share(shares))
    split[~later] = np.array([TRAIN, *shares, SKIPPED])[drawn]  # -1 is outside its group's period
    return later, split, shares


def with_train_share(shares: dict[int, float]) -> list[float]:
    """List the shares of all parts, starting with what is left for training."""
    return [1 - sum(shares.values()), *shares.values()]
