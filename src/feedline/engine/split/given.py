"""A split that came with the data: kept, unless it would flatter the score."""

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.names import split_names
from feedline.engine.samples import SKIPPED, SPLITS, TRAIN, VAL, Note, Reason, Samples
from feedline.engine.samples.columns import factorize
from feedline.engine.split.groups import group_digests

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


def marked(samples: Samples) -> Note:
    """The rows whose given split says skipped. No option brings them back."""
    names, name = factorize(samples["split"])
    return MARKED.at(np.array([name.casefold() == "skipped" for name in names])[name])


def read_given(samples: Samples, options: Options) -> tuple[Array, Note]:
    """Each row's side, which is training where none is given, and the rows that should have had one."""
    given = np.full(len(samples), NOT_GIVEN) if options.resplit else given_split(samples, options)
    without = (given == NOT_GIVEN) & np.any(given[samples.used] == TRAIN)
    trained = (given == NOT_GIVEN) | ((given == VAL) & bool(options.fold))  # each fold has its own validation rows
    return np.where(trained, TRAIN, given).astype(np.int8), NO_SPLIT.at(without)


def copies_across(samples: Samples, rows: Array, split: Array, copies: Array, reason: Reason = COPY_ACROSS) -> Note:
    """Of these rows, the copy in test stays, else the one in validation."""
    kept = _latest(rows, copies[rows], split)
    gone = split[rows] != split[kept]
    stayers = zip(samples.texts("id", kept[gone]), split[kept[gone]], strict=True)
    return reason.at(rows[gone], (f"{id} stays in {SPLITS[where]}" for id, where in stayers))


def refuse_crossing_groups(samples: Samples, rows: Array, split: Array, whose: str, advice: str) -> None:
    digests = group_digests(samples)
    rows = rows[digests[rows] != 0]
    crossing = rows[split[rows] != split[_latest(rows, digests[rows], split)]]
    if len(crossing):
        names = samples.texts("group", crossing)
        sides = np.unique(split[rows[digests[rows] == digests[crossing[0]]]])
        raise DataError(
            f"{whose} has the group {names[0]!r} in both {SPLITS[sides[0]]} and {SPLITS[sides[-1]]}, which would "
            f"flatter the score (groups on two sides: {some(sorted(set(names)))}). {advice} to draw a new one."
        )


def _latest(rows: Array, family: Array, split: Array) -> Array:
    """For each row, the row of its family that is in the latest split."""
    order = np.lexsort((split[rows], family))
    return np.asarray(rows[order][np.searchsorted(family[order], family, "right") - 1])
