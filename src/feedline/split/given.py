"""A split that came with the data: kept, unless it would flatter the score."""

import numpy as np

from feedline.digests import Array
from feedline.errors import DataError, some
from feedline.options import Options
from feedline.samples import SKIPPED, SPLITS, TRAIN, Note, Reason, Samples
from feedline.samples.columns import factorize
from feedline.sources.folders import split_names
from feedline.split.groups import group_digests

NOT_GIVEN = -1
MARKED = Reason("marked as skipped in the table")
NO_SPLIT = Reason("no split given, where other rows have one")
COPY_ACROSS = Reason("a copy across the given split", copies=True)


def given_split(samples: Samples, options: Options) -> Array:
    """The split that each row came with, which may be SKIPPED or NOT_GIVEN."""
    meanings = split_names(options.split_folders) | {"": NOT_GIVEN, "skipped": SKIPPED}
    names, name = factorize(samples["split"])
    if unknown := [names[n] for n in np.unique(name[samples.used]) if names[n].casefold() not in meanings]:
        raise DataError(
            f"{options.root}: the given split has {some(map(repr, unknown))}, where train, val or test is "
            "expected. Name them with split_folders, such as {train: NAME}, or set resplit to true."
        )
    return np.asarray(np.array([meanings.get(name.casefold(), NOT_GIVEN) for name in names], np.int8)[name])


def keep_given(samples: Samples, copies: Array, options: Options) -> tuple[Array, list[Note]]:
    """Each row's split, which is training where none is given, and the rows that have to go."""
    given = given_split(samples, options)
    usable = ~samples.skipped & (given != SKIPPED)
    without = (given == NOT_GIVEN) & np.any(given[usable] == TRAIN)
    split, rows = np.where(given == NOT_GIVEN, TRAIN, given).astype(np.int8), np.flatnonzero(usable & ~without)
    _refuse_crossing_groups(samples, rows, split, options)

    kept = _latest(rows, copies[rows], split)  # the copy in test stays, else the one in validation
    gone = split[rows] != split[kept]
    stayers = zip(samples.texts("id", kept[gone]), split[kept[gone]], strict=True)
    across = COPY_ACROSS.at(rows[gone], (f"{id} stays in {SPLITS[where]}" for id, where in stayers))
    return split, [MARKED.at(given == SKIPPED), NO_SPLIT.at(without), across]


def _refuse_crossing_groups(samples: Samples, rows: Array, split: Array, options: Options) -> None:
    digests = group_digests(samples)
    rows = rows[digests[rows] != 0]
    crossing = rows[split[rows] != split[_latest(rows, digests[rows], split)]]
    if len(crossing):
        names = samples.texts("group", crossing)
        sides = np.unique(split[rows[digests[rows] == digests[crossing[0]]]])
        raise DataError(
            f"{options.root}: the given split has the group {names[0]!r} in both {SPLITS[sides[0]]} and "
            f"{SPLITS[sides[-1]]}, which would flatter the score (groups on two sides: {some(sorted(set(names)))}). "
            "Mend the split, or set resplit to true to draw a new one."
        )


def _latest(rows: Array, family: Array, split: Array) -> Array:
    """For each row, the row of its family that is in the latest split."""
    order = np.lexsort((split[rows], family))
    return np.asarray(rows[order][np.searchsorted(family[order], family, "right") - 1])
