"""Read a split that came with the data, and check it for groups and duplicates that leak across it."""

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.names import split_names
from feedline.engine.samples import SKIPPED, SPLITS, TRAIN, VAL, Note, Reason, Samples
from feedline.engine.samples.columns import factorize
from feedline.engine.split.groups import group_digests, per_key

NOT_GIVEN = -1
MARKED = Reason("marked as skipped in the table")
NO_SPLIT = Reason("no split given, where other rows have one")
COPY_ACROSS = Reason("a copy across the given split", copies=True)


def given_split(samples: Samples, options: Options) -> Array:
    """Parse the `split` column into `[N]` TRAIN, VAL, TEST, SKIPPED or NOT_GIVEN. An unknown name is an error."""
    meanings = split_names(options.split_folders) | {"": NOT_GIVEN, "skipped": SKIPPED}
    names, codes = factorize(samples["split"])
    unknown = [names[n] for n in np.unique(codes[samples.used]) if names[n].casefold() not in meanings]
    if unknown:
        raise DataError(
            f"{options.root}: the given split has {some(map(repr, unknown))}, where train, val or test is "
            "expected. Name them with split_folders, such as {train: NAME}, or set resplit to true."
        )
    return np.asarray(np.array([meanings.get(name.casefold(), NOT_GIVEN) for name in names], np.int8)[codes])


def marked(samples: Samples) -> Note:
    """Skip the rows whose given split is `skipped`. No option brings them back."""
    names, codes = factorize(samples["split"])
    return MARKED.at(np.array([name.casefold() == "skipped" for name in names])[codes])


def read_given(samples: Samples, options: Options) -> tuple[Array, Note]:
    """Return each row's given split `[N]`, which is TRAIN where none is given, and a note.

    If some rows are explicitly given as training rows, the note skips those that have no split.
    """
    given = np.full(len(samples), NOT_GIVEN) if options.resplit else given_split(samples, options)
    missing = (given == NOT_GIVEN) & np.any(given[samples.used] == TRAIN)
    trained = (given == NOT_GIVEN) | ((given == VAL) & bool(options.fold))  # each fold has its own validation rows
    return np.where(trained, TRAIN, given).astype(np.int8), NO_SPLIT.at(missing)


def copies_across(samples: Samples, rows: Array, split: Array, copies: Array, reason: Reason = COPY_ACROSS) -> Note:
    """Skip duplicates among `rows` that span splits. A family stays in test if it is there, and else in validation."""
    rows = rows[np.argsort(split[rows], kind="stable")]
    kept = per_key(rows, copies[rows], "last")
    dropped = split[rows] != split[kept]
    survivors = zip(samples.texts("id", kept[dropped]), split[kept[dropped]], strict=True)
    return reason.at(rows[dropped], (f"{id} stays in {SPLITS[where]}" for id, where in survivors))


def refuse_crossing_groups(samples: Samples, rows: Array, split: Array, whose: str, advice: str) -> None:
    """Raise a DataError if a declared group has `rows` in two splits. `whose` and `advice` frame the message."""
    digests = group_digests(samples)
    rows = rows[digests[rows] != 0]
    crossing = rows[split[rows] != per_key(split[rows], digests[rows], "max")]
    if len(crossing):
        names = samples.texts("group", crossing)
        splits = np.unique(split[rows[digests[rows] == digests[crossing[0]]]])
        raise DataError(
            f"{whose} has the group {names[0]!r} in both {SPLITS[splits[0]]} and {SPLITS[splits[-1]]}, which would "
            f"inflate the score (groups in two splits: {some(sorted(set(names)))}). {advice} to draw a new one."
        )
