"""Warnings about a finished split, with an urgency to sort them by."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import counted, some
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Samples
from feedline.engine.samples.columns import is_blank
from feedline.engine.samples.tags import Tags
from feedline.engine.split.assign import Assignment
from feedline.engine.split.rebalance import TOLERANCE

FEW_GROUPS = 5  # warn if the test split has fewer groups
FEW_ROWS = 20  # warn if a class has fewer training rows
FIRST, GRAVE, LEFT_OUT, THIN, NOTED = range(5)  # urgencies, the highest first


@dataclass(frozen=True)
class Finding:
    """A message for the user, and the positions of any rows that it is about."""

    urgency: int
    text: str
    rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    paste: str = ""  # command-line options that fix it. `text` ends with them


def note_findings(samples: Samples) -> list[Finding]:
    """Summarise the notes on the rows: one finding per reason, with a count and examples."""
    findings = []
    for reason, rows in samples.reasons.items():
        skipped = samples.skipped[rows].all()
        examples = ", ".join(samples.texts("id", rows[:2]))
        if len(rows) > 2:
            examples += f" and {len(rows) - 2:,} more"
        text = f"{counted(len(rows), 'row')}{' skipped' if skipped else ''}: {reason.text} ({examples})."
        urgency = LEFT_OUT if skipped else NOTED
        findings.append(Finding(GRAVE if reason.grave else urgency, text, rows))
    return findings


def class_findings(tags: Tags, split: Array, noun: str) -> list[Finding]:
    """Report the classes or labels that are rare in training, or missing from a split. `noun` is what to call one."""
    findings = []
    counts = [tags.counts(np.flatnonzero(split == part)) for part in (TRAIN, VAL, TEST)]
    trained = counts[TRAIN] > 0
    held_out = counts[VAL] + counts[TEST] > 0
    checks = [
        (GRAVE, ~trained & held_out, "only in validation or test, with no training row to learn from"),
        (THIN, trained & (counts[TRAIN] < FEW_ROWS), f"with fewer than {FEW_ROWS} training rows"),
    ]
    for part in (TEST, VAL):
        checks.append((THIN, trained & (counts[part] == 0) & counts[part].any(), f"missing from {SPLITS[part]}"))
    for urgency, affected, what in checks:
        if names := [tags.names[n] for n in np.flatnonzero(affected).tolist()]:
            findings.append(Finding(urgency, f"{counted(len(names), noun)} {what}: {some(names)}."))
    return findings


def split_findings(samples: Samples, assigned: Assignment, fold: bool) -> list[Finding]:
    """Report a test split with very few groups, and any held-out split that misses its requested share."""
    findings = []
    tested = assigned.split == TEST
    groups = len(np.unique(assigned.groups[tested]))  # duplicates count as one, as they do in the metrics
    grouped = groups < tested.sum() or not is_blank(samples["group"])[tested].any()
    if 0 < groups < FEW_GROUPS and grouped and not fold:
        text = f"test has only {counted(groups, 'group')}, so its score says little about others."
        findings.append(Finding(THIN, f"{text} Cross-validation scores every group."))
    pool = np.isin(assigned.split, [TRAIN, *assigned.shares])
    total = pool.sum()
    for part, share in assigned.shares.items():
        actual = int(np.sum(assigned.split == part))
        if abs(actual / total - share) > TOLERANCE + 1e-9:
            # If the split itself skipped rows, the group sizes depend on it and prove nothing.
            whole = not assigned.groups[assigned.split == SKIPPED].any()
            sizes = np.unique(assigned.groups[pool], return_counts=True)[1]
            proved = whole and _is_closest_possible(sizes, share * total, actual)
            why = ": the sizes of the groups allow no nearer." if proved else ": the other rules of a split came first."
            findings.append(
                Finding(NOTED, f"{SPLITS[part]} has {actual / total:.1%} of the rows, not {share:.0%}{why}")
            )
    return findings


def _is_closest_possible(sizes: Array, wanted: float, actual: int) -> bool:
    """Whether no non-empty subset of `sizes` sums to nearer `wanted` than `actual`. Subset sum on a bitset."""
    sums = 1  # bit N is set if some groups have N rows together
    for size, count in Counter(sizes.tolist()).items():
        while count:  # chunks that halve what is left can add up to any number of these groups
            half = (count + 1) // 2
            sums |= sums << size * half
            count -= half
    distance = abs(actual - wanted) - 1e-6
    nearer = range(max(1, math.ceil(wanted - distance)), math.floor(wanted + distance) + 1)
    return not (sums >> nearer.start) % (1 << len(nearer))
