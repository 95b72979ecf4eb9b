"""The rows on which a finished run may be scored: never one that it saw, nor the rest of that one's group."""

import numpy as np

from feedline.core.digests import Array
from feedline.core.errors import DataError, some
from feedline.core.options import Options
from feedline.core.samples import SKIPPED, TEST, Samples
from feedline.core.split.assign import given_split, join_groups
from feedline.core.split.record import Record


def assign_unseen(
    samples: Samples,
    index: Array,
    copies: Array,
    options: Options,
    run: Record,
    classes: list[str],
    *,
    own_root: bool,
    named_groups: bool,
) -> tuple[Array, Array]:
    """Each row's split, which is test or skipped, and the key of its joined group."""
    rows = np.flatnonzero(index["size"])
    now = Record.of(samples, index, np.zeros(len(samples), np.int8))
    own_test = np.isin(now.content, run.content[run.side == TEST])
    samples.skip(rows[run.left_out(now)], "left out of the run")
    keys = join_groups(samples, index["content"], copies)

    seen = run.saw(now)
    samples.skip(rows[seen], "seen by the run in training or validation")
    tainted = seen | (run.saw_group(now) & named_groups)
    samples.skip(rows[np.isin(keys[rows], keys[rows[tainted]])], "its group or a copy was seen by the run")
    if own_root:
        samples.skip(rows[~own_test], "not one of the run's test rows")
    elif not (options.resplit or options.fold) and np.any((given := given_split(samples, options))[rows] == TEST):
        samples.skip(given != TEST, "not in the test part")
    skip_unknown_classes(samples, classes)
    if samples.skipped.all():
        raise DataError(f"{options.root} has no row left to score. Its rows are skipped as: {some(samples.topics)}.")
    return np.where(samples.skipped, SKIPPED, TEST).astype(np.int8), keys


def skip_unknown_classes(samples: Samples, classes: list[str]) -> None:
    known = set(classes)
    strange = np.flatnonzero([label not in known for label in samples.label])
    samples.skip(strange, "a class that the run does not know", samples.label[strange])
