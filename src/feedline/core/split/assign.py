"""Give each row its split: keep what is given, hold groups and copies together, and carve the rest."""

from typing import NamedTuple

import numpy as np

from feedline.core.digests import Array, digest
from feedline.core.errors import DataError, some
from feedline.core.options import Options
from feedline.core.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Samples, each, loosely, number
from feedline.core.samples.folders import split_names
from feedline.core.samples.times import read_times
from feedline.core.split import split_groups
from feedline.core.split.timeline import periods, split_times
from feedline.core.store.copies import components

NOT_GIVEN = -1


class Fold(NamedTuple):
    number: int
    of: int


def given_split(samples: Samples, options: Options) -> Array:
    """The split that each row came with, or NOT_GIVEN."""
    names = split_names(options.split_folders) | {"": NOT_GIVEN, "skipped": SKIPPED}
    if unknown := sorted({name for name in set(samples.split[~samples.skipped]) if name.casefold() not in names}):
        raise DataError(
            f"{options.root}: the given split has {some(map(repr, unknown))}, where train, val or test is "
            "expected. Name them with split_folders, such as {train: NAME}, or set resplit to true."
        )
    given = each(lambda name: names.get(name.casefold(), NOT_GIVEN), samples.split, np.int8)
    samples.skip(given == SKIPPED, "marked as skipped in the table")
    return given


def group_digests(samples: Samples) -> Array:
    """A digest of each row's declared group, or 0. `Anna` and `anna` are one person."""
    return each(lambda name: digest(loosely(name)) if name else 0, samples.group, np.uint64)


def join_groups(samples: Samples, content: Array, copies: Array) -> Array:
    """A key for each row, shared by its group, its copies and their groups. It depends on no position."""
    declared = group_digests(samples)
    rows = np.flatnonzero(~samples.skipped)
    own = np.where(declared == 0, content, declared)
    names, name = np.unique(own[rows], return_inverse=True)
    joined = components(len(names) + len(samples), name, len(names) + copies[rows])[: len(names)]
    # The names are sorted, so each joined group is called after its lowest.
    keys = np.zeros(len(samples), np.uint64)
    _, lowest, among = np.unique(joined, return_index=True, return_inverse=True)
    keys[rows] = names[lowest][among][name]
    return keys


def _note_copies(samples: Samples, copies: Array, conflicting: bool) -> None:
    """Name another copy in each copy's note: one under another label, where there is one."""
    rows = np.flatnonzero(~samples.skipped)
    rows = rows[np.bincount(copies[rows])[copies[rows]] > 1]
    rows = rows[np.lexsort((number(samples.label[rows])[1], copies[rows]))]
    first = rows[np.searchsorted(copies[rows], copies[rows])]
    last = rows[np.searchsorted(copies[rows], copies[rows], "right") - 1]
    clash = samples.label[first] != samples.label[last]
    other = np.where(np.where(clash, samples.label[rows] == samples.label[first], rows == first), last, first)
    if conflicting:
        labelled = samples.id[other[clash]] + " is labelled " + samples.label[other[clash]]
        samples.remark(rows[clash], "has a copy under a conflicting label", labelled)
    else:
        samples.remark(rows[~clash], "has a copy", samples.id[other[~clash]])


def assign(samples: Samples, content: Array, copies: Array, options: Options) -> tuple[Array, Array, dict[int, float]]:
    """Each row's split, the key of its joined group, and the shares carved. Skips the rows that have to go."""
    side, fold = np.full(len(samples), TRAIN, np.int8), Fold(*options.fold) if options.fold else None
    _note_copies(samples, copies, conflicting=True)
    if not options.resplit and fold is None:
        side = _keep_given(samples, given_split(samples, options), copies, options)
    _note_copies(samples, copies, conflicting=False)
    keys = join_groups(samples, content, copies)
    rows = np.flatnonzero(~samples.skipped & (side == TRAIN))
    if not len(rows):
        raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true to draw a new one.")
    labels = number(samples.label[rows])[1]
    times = (
        None if samples.time is None else read_times(np.where(samples.skipped, "", samples.time), options.time_format)
    )
    present = set(side[~samples.skipped].tolist())
    shares = {
        split: share
        for split, share in ((VAL, options.val_fraction), (TEST, options.test_fraction))
        if share and split not in present
    }
    try:
        if fold and times is None:
            held_out = split_groups(keys[rows], labels, [1 / fold.of] * fold.of, options.split_seed) == fold.number
            side[rows[held_out]] = TEST
            rows, labels = rows[~held_out], labels[~held_out]
            shares.pop(TEST, None)
        elif fold and times is not None:  # walk forward: the first period is only ever trained on
            period = periods(times[rows], [1 / (fold.of + 1)] * (fold.of + 1))
            samples.skip(rows[period > fold.number + 1], "later than this fold")
            latest = float(np.mean(period[period <= fold.number + 1] == fold.number + 1))
            rows = rows[period <= fold.number + 1]
            shares = {
                split: share for split, share in ((VAL, options.val_fraction * (1 - latest)), (TEST, latest)) if share
            }
        parts = [1 - sum(shares.values()), *shares.values()]
        if times is None:
            part = split_groups(keys[rows], labels, parts, options.split_seed)
        else:
            part = split_times(times[rows], keys[rows], parts)
    except DataError as error:
        wanted = (
            f"{fold.of} folds, each with validation rows" if fold else some(SPLITS[split] for split in (TRAIN, *shares))
        )
        raise DataError(
            f"{options.root} cannot be split into {wanted}: {error} Copies count as one group. Add data, "
            f"{'use fewer folds, ' if fold else ''}or set val_fraction or test_fraction to 0."
        ) from None
    side[rows] = np.array([TRAIN, *shares])[part]
    samples.skip(rows[part < 0], "its group or a copy belongs to another period")
    side[samples.skipped] = SKIPPED
    if times is not None:
        _note_overlap(samples, side, times)
    return side, keys, shares


def _keep_given(samples: Samples, given: Array, copies: Array, options: Options) -> Array:
    if np.any(given[~samples.skipped] == TRAIN):
        samples.skip(given == NOT_GIVEN, "no split given, where other rows have one")
    side = np.where(given == NOT_GIVEN, TRAIN, given).astype(np.int8)
    rows = np.flatnonzero(~samples.skipped)

    grouped = rows[samples.group[rows] != ""]
    group = np.unique(group_digests(samples)[grouped], return_inverse=True)[1]
    crossing = grouped[side[grouped] != side[_highest(grouped, group, side)]]
    if len(crossing):
        names = sorted(set(samples.group[crossing]))
        sides = np.unique(side[grouped[group == group[grouped.searchsorted(crossing[0])]]])
        raise DataError(
            f"{options.root}: the given split has the group {samples.group[crossing[0]]!r} in both "
            f"{SPLITS[sides[0]]} and {SPLITS[sides[-1]]}, which would flatter the score (groups on two sides: "
            f"{some(names)}). Mend the split, or set resplit to true to draw a new one."
        )

    kept = _highest(rows, copies[rows], side)  # the copy in test stays, else the one in validation
    gone = side[rows] != side[kept]
    where = samples.id[kept[gone]] + " stays in " + np.array(SPLITS, object)[side[kept[gone]]]
    samples.skip(rows[gone], "a copy across the given split", where)
    return side


def _highest(rows: Array, family: Array, side: Array) -> Array:
    """For each row, the row of its family that is on the latest side."""
    order = np.lexsort((side[rows], family))
    return np.asarray(rows[order][np.searchsorted(family[order], family, "right") - 1])


def _note_overlap(samples: Samples, side: Array, times: Array) -> None:
    """A given split is kept even where it is not in order of time, but not in silence."""
    for later in (VAL, TEST):
        end = times[side < later].max(initial=-np.inf)
        samples.remark(
            (side == later) & (times <= end), "no later than rows of an earlier split, as the split was given"
        )
