"""The rows on which a finished run may be scored: never one that it saw, nor the rest of that one's group."""

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TEST, Reason, Samples
from feedline.engine.split.assign import LEFT_OUT, Assignment
from feedline.engine.split.given import given_split
from feedline.engine.split.groups import join_groups
from feedline.engine.split.record import Record

SEEN = Reason("seen by the run in training or validation")
GROUP_SEEN = Reason("its group or a copy was seen by the run", copies=True)
NAME_SEEN = Reason("its group has the name of one that the run saw; if they only share names, pass --new_groups")
FLATTERS = Reason("a test row of the run, but related to rows that it saw", skips=False, grave=True, copies=True)
NOT_RUNS_TEST = Reason("not one of the run's test rows")
NOT_TEST_PART = Reason("not in the test part")


def assign_unseen(
    samples: Samples, index: Array, copies: Array, run: Record, options: Options, *, own_root: bool, named_groups: bool
) -> Assignment:
    """Every row goes to the test, or is skipped."""
    rows, now = np.flatnonzero(index["readable"]), Record.of(samples, index)
    notes = [LEFT_OUT.at(rows[run.left_out(now)])]
    left = samples.noting(*notes)
    groups, loose = join_groups(left, index["raw_digest"], copies)

    def related_to(chosen: Array) -> Array:
        """A loose copy, such as a stock phrase, says nothing about the rest of its group."""
        chosen = rows[chosen & ~left.skipped[rows]]
        return np.isin(copies[rows], copies[chosen]) | np.isin(groups[rows], groups[chosen[~loose[chosen]]])

    # The run's own test rows stay, even where today's search finds relatives that the run's did not.
    tested = np.isin(mix(now.raw, now.group), mix(run.raw, run.group)[run.split == TEST])
    seen, named = run.holds(run.split < TEST, now, options.copies == "near"), run.saw_group(now) & named_groups
    related = related_to(seen)
    notes += [SEEN.at(rows[seen]), GROUP_SEEN.at(rows[related & ~tested])]
    if own_root:
        notes.append(NOT_RUNS_TEST.at(rows[~np.isin(now.raw, run.raw[run.split == TEST])]))
    elif not (options.resplit or options.fold):
        given = given_split(samples.noting(*notes), options)
        notes.append(NOT_TEST_PART.at((given != TEST) & np.any(given[rows] == TEST)))
    notes.append(NAME_SEEN.at(rows[np.isin(groups[rows], groups[rows[named]]) & ~tested]))
    skipped = samples.noting(*notes).skipped
    notes.append(FLATTERS.at(rows[related & ~skipped[rows]]))
    return Assignment(np.where(skipped, SKIPPED, TEST).astype(np.int8), groups, notes)
