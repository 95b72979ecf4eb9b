"""What needs a person's attention once the rows are split, in plain words and worst first."""

import math
from dataclasses import dataclass, field

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import counted, some
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Samples
from feedline.engine.samples.columns import is_blank
from feedline.engine.samples.tags import Tags
from feedline.engine.split.assign import Assignment
from feedline.engine.split.rebalance import TOLERANCE

FEW_GROUPS, FEW_ROWS = 5, 20  # to test on, and to train on
FIRST, GRAVE, LEFT_OUT, THIN, NOTED = range(5)


@dataclass(frozen=True)
class Finding:
    urgency: int
    text: str
    rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    paste: str = ""  # options for the command line, with which the text ends


def about_notes(samples: Samples) -> list[Finding]:
    findings = []
    for reason, rows in samples.reasons.items():
        gone = samples.skipped[rows].all()
        examples = ", ".join(samples.texts("id", rows[:2])) + f" and {len(rows) - 2:,} more" * (len(rows) > 2)
        text = f"{counted(len(rows), 'row')}{' skipped' if gone else ''}: {reason.text} ({examples})."
        findings.append(Finding(GRAVE if reason.grave else LEFT_OUT if gone else NOTED, text, rows))
    return findings


def about_tags(tags: Tags, split: Array, noun: str) -> list[Finding]:
    findings, counts = [], [tags.counts(np.flatnonzero(split == part)) for part in (TRAIN, VAL, TEST)]
    trained, held_out = counts[TRAIN] > 0, counts[VAL] + counts[TEST] > 0
    troubles = [
        (GRAVE, ~trained & held_out, "only in validation or test, with no training row to learn from"),
        (THIN, trained & (counts[TRAIN] < FEW_ROWS), f"with fewer than {FEW_ROWS} training rows"),
    ]
    for part in (TEST, VAL):
        troubles.append((THIN, trained & (counts[part] == 0) & counts[part].any(), f"missing from {SPLITS[part]}"))
    for urgency, chosen, what in troubles:
        if names := [tags.names[n] for n in np.flatnonzero(chosen).tolist()]:
            findings.append(Finding(urgency, f"{counted(len(names), noun)} {what}: {some(names)}."))
    return findings


def about_split(samples: Samples, assigned: Assignment, fold: bool) -> list[Finding]:
    findings, tested = [], assigned.split == TEST
    groups = len(np.unique(assigned.groups[tested]))  # with copies as one, as the metrics count them
    grouped = groups < tested.sum() or not is_blank(samples["group"])[tested].any()
    if 0 < groups < FEW_GROUPS and grouped and not fold:
        text = f"test has only {counted(groups, 'group')}, so its score says little about others."
        findings.append(Finding(THIN, f"{text} Cross-validation scores every group."))
    pool = np.isin(assigned.split, [TRAIN, *assigned.shares])
    for part, share in assigned.shares.items():
        if abs((actual := np.sum(assigned.split == part) / pool.sum()) - share) > TOLERANCE + 1e-9:
            whole = not assigned.groups[assigned.split == SKIPPED].any()  # otherwise the sizes depend on the split
            sizes = np.unique(assigned.groups[pool], return_counts=True)[1]
            proved = whole and _none_nearer(sizes, share * pool.sum(), int(np.sum(assigned.split == part)))
            why = ": the sizes of the groups allow no nearer." if proved else ": the other rules of a split came first."
            findings.append(Finding(NOTED, f"{SPLITS[part]} has {actual:.1%} of the rows, not {share:.0%}{why}"))
    return findings


def _none_nearer(sizes: Array, wanted: float, actual: int) -> bool:
    """Whether no choice of one or more groups has a number of rows that is nearer to the wanted one."""
    sums = 1  # bit N is set if some groups have N rows together
    for size, count in zip(*(values.tolist() for values in np.unique(sizes, return_counts=True)), strict=True):
        while count:  # halves of what is left add up to any number of them
            half = (count + 1) // 2
            sums, count = sums | sums << size * half, count - half
    off = abs(actual - wanted) - 1e-6
    low, high = max(1, math.ceil(wanted - off)), math.floor(wanted + off)
    return high < low or not (sums >> low) & ((1 << high - low + 1) - 1)
