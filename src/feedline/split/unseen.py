"""The rows on which a finished run may be scored: never one that it saw, nor the rest of that one's group."""

import numpy as np

from feedline.digests import Array
from feedline.options import Options
from feedline.samples import SKIPPED, TEST, Reason, Samples
from feedline.split.deal import Deal
from feedline.split.given import MARKED, given_split
from feedline.split.groups import join_groups
from feedline.split.record import Record

LEFT_OUT = Reason("left out of the run")
SEEN = Reason("seen by the run in training or validation")
GROUP_SEEN = Reason("its group or a copy was seen by the run", copies=True)
NOT_RUNS_TEST = Reason("not one of the run's test rows")
NOT_TEST_PART = Reason("not in the test part")


def deal_unseen(
    samples: Samples, index: Array, copies: Array, run: Record, options: Options, *, own_root: bool, named_groups: bool
) -> Deal:
    """Every row goes to the test, or is skipped."""
    rows, now = np.flatnonzero(index["readable"]), Record.of(samples, index)
    notes = [LEFT_OUT.at(rows[run.left_out(now)])]
    groups = join_groups(samples.noting(*notes), index["raw_digest"], copies)

    seen = run.saw(now)
    tainted = seen | (run.saw_group(now) & named_groups)
    notes += [SEEN.at(rows[seen]), GROUP_SEEN.at(rows[np.isin(groups[rows], groups[rows[tainted]])])]
    if own_root:
        notes.append(NOT_RUNS_TEST.at(rows[~np.isin(now.raw, run.raw[run.split == TEST])]))
    elif not (options.resplit or options.fold):
        given = given_split(samples.noting(*notes), options)
        notes += [MARKED.at(given == SKIPPED), NOT_TEST_PART.at((given != TEST) & np.any(given[rows] == TEST))]
    return Deal(np.where(samples.noting(*notes).skipped, SKIPPED, TEST).astype(np.int8), groups, notes)
