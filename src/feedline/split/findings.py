"""What needs a person's attention once the rows are split, in plain words and worst first."""

from dataclasses import dataclass, field

import numpy as np

from feedline.digests import Array
from feedline.errors import counted
from feedline.samples import SPLITS, TEST, TRAIN, Samples
from feedline.samples.columns import is_blank
from feedline.split.deal import Deal
from feedline.split.tickets import TOLERANCE

FEW_GROUPS = 5
GRAVE, LEFT_OUT, THIN, NOTED = range(4)


@dataclass(frozen=True)
class Finding:
    urgency: int
    text: str
    rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))


def about_notes(samples: Samples) -> list[Finding]:
    findings = []
    for reason, rows in samples.reasons.items():
        gone = samples.skipped[rows].all()
        examples = ", ".join(samples.texts("id", rows[:2])) + f" and {len(rows) - 2:,} more" * (len(rows) > 2)
        text = f"{counted(len(rows), 'row')}{' skipped' if gone else ''}: {reason.text} ({examples})."
        findings.append(Finding(GRAVE if reason.grave else LEFT_OUT if gone else NOTED, text, rows))
    return findings


def about_split(samples: Samples, dealt: Deal, fold: bool) -> list[Finding]:
    findings, tested = [], dealt.split == TEST
    groups = len(np.unique(dealt.groups[tested]))
    if 0 < groups < FEW_GROUPS and not fold and not is_blank(samples["group"])[tested].any():
        text = f"test has only {counted(groups, 'group')}, so its score says little about others."
        findings.append(Finding(THIN, f"{text} Cross-validation scores every group."))
    pool = np.sum(np.isin(dealt.split, [TRAIN, *dealt.shares]))
    for part, share in dealt.shares.items():
        if abs((actual := np.sum(dealt.split == part) / pool) - share) > TOLERANCE + 1e-9:
            text = f"{SPLITS[part]} has {actual:.1%} of the rows, not {share:.0%}"
            findings.append(Finding(NOTED, f"{text}: the sizes of the groups and classes allow no nearer."))
    return findings
