"""Select the rows on which a finished run may be scored: none that it saw, and none from the groups of those."""

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TEST, Reason, Samples
from feedline.engine.split.assign import Assignment
from feedline.engine.split.given import given_split
from feedline.engine.split.groups import join_groups
from feedline.engine.split.matching import contains
from feedline.engine.split.record import Record

LEFT_OUT = Reason("left out of the run")
SEEN = Reason("seen by the run in training or validation")
GROUP_SEEN = Reason("its group or a copy was seen by the run", copies=True)
NAME_SEEN = Reason("its group has the name of one that the run saw; if they only share names, pass --new_groups")
RELATED_TO_SEEN = Reason("a test row of the run, but related to rows that it saw", skips=False, grave=True, copies=True)
NOT_RUNS_TEST = Reason("not one of the run's test rows")
NOT_TEST_PART = Reason("not in the test part")


def assign_unseen(
    samples: Samples,
    index: Array,
    copies: Array,
    run: Record,
    options: Options,
    *,
    own_root: bool,
    named_groups: bool,
    near_seen: Array | None = None,
) -> Assignment:
    """Assign each row to TEST, or skip it with a note that says why.

    Args:
        samples: The table of N samples to score.
        index: The store's index `[N]`.
        copies: `[N]` family numbers.
        run: The record of the finished run.
        options: The options of the DataModule.
        own_root: Whether this is the run's own dataset. If so, only the run's test rows are scored.
        named_groups: Whether a group with the name of one that the run saw is that same group.
        near_seen: `[N]` whether a row is a near duplicate of one that the run saw, and that is not among these.

    Returns:
        An assignment in which every row is TEST or SKIPPED.
    """
    rows = np.flatnonzero(index["readable"])
    now = Record.of(samples, index)
    notes = [LEFT_OUT.at(rows[run.left_out(now)])]
    noted = samples.with_notes(*notes)
    groups, loose = join_groups(noted, index["raw_digest"], copies)

    def related_to(chosen: Array) -> Array:
        """Extend a mask to families and groups. A loose row, such as a stock phrase, does not bring its group."""
        chosen = rows[chosen & ~noted.skipped[rows]]
        return np.isin(copies[rows], copies[chosen]) | np.isin(groups[rows], groups[chosen[~loose[chosen]]])

    # The run's own test rows stay, even where the current search finds near duplicates that the run's did not.
    tested = contains(mix(now.raw, now.group), mix(run.raw, run.group)[run.split == TEST])
    seen = run.holds(run.split < TEST, now, options.copies == "near")
    if near_seen is not None:
        seen |= near_seen[rows] & ~tested
    named = run.saw_group(now) & named_groups
    related = related_to(seen)
    notes += [SEEN.at(rows[seen]), GROUP_SEEN.at(rows[related & ~tested])]
    if own_root:
        notes.append(NOT_RUNS_TEST.at(rows[~contains(now.raw, run.raw[run.split == TEST])]))
    elif not (options.resplit or options.fold):
        given = given_split(samples.with_notes(*notes), options)
        notes.append(NOT_TEST_PART.at((given != TEST) & np.any(given[rows] == TEST)))
    notes.append(NAME_SEEN.at(rows[np.isin(groups[rows], groups[rows[named]]) & ~tested]))
    skipped = samples.with_notes(*notes).skipped
    notes.append(RELATED_TO_SEEN.at(rows[related & ~skipped[rows]]))
    return Assignment(np.where(skipped, SKIPPED, TEST).astype(np.int8), groups, notes)
