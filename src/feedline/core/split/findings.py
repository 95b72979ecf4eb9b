"""What needs a person's attention once the rows are split, in plain words and worst first."""

from dataclasses import dataclass, field

import numpy as np

from feedline.core.digests import Array
from feedline.core.errors import counted, some
from feedline.core.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Samples
from feedline.core.samples.screen import UNREADABLE
from feedline.core.split import TOLERANCE

THIN = 20  # training rows
FEW_GROUPS = 5


@dataclass(frozen=True)
class Finding:
    text: str
    rows: Array = field(default_factory=lambda: np.zeros(0, np.int64))


def review(
    samples: Samples, side: Array, labels: Array, classes: list[str], shares: dict[int, float], fold: bool
) -> list[Finding]:
    """`shares` are those of the splits that were carved, out of their rows and the training rows."""
    counts = np.stack([np.bincount(labels[side == split], minlength=len(classes)) for split in (TRAIN, VAL, TEST)])
    names = np.array(classes, object)
    worst: list[Finding] = []
    skipped: list[Finding] = []
    noted: list[Finding] = []
    for topic, rows in samples.topics.items():
        gone = samples.skipped[rows].all()
        finding = Finding(
            f"{counted(len(rows), 'row')}{' skipped' if gone else ''}: {topic} ({some(samples.id[rows], 2)}).",
            rows,
        )
        (worst if topic == UNREADABLE or "conflicting" in topic else skipped if gone else noted).append(finding)

    def about(chosen: Array, what: str) -> list[Finding]:
        return (
            [Finding(f"{counted(int(chosen.sum()), 'class')} {what}: {some(names[chosen])}.")] if chosen.any() else []
        )

    if not counts[TRAIN].any():  # rows to score, with no training
        return worst + skipped + noted
    worst += about(
        (counts[TRAIN] == 0) & counts.any(axis=0),
        "only in validation or test, with no training row to learn from",
    )
    thin = about((counts[TRAIN] > 0) & (counts[TRAIN] < THIN), f"with fewer than {THIN} training rows")
    for split in (TEST, VAL):
        if counts[split].any():
            thin += about((counts[split] == 0) & (counts[TRAIN] > 0), f"missing from {SPLITS[split]}")
    tested = samples.group[side == TEST]
    if len(tested) and not fold and np.all(tested != "") and (groups := len(set(tested))) < FEW_GROUPS:
        thin.append(
            Finding(
                f"test has only {counted(groups, 'group')}, so its score says little about others. "
                "Cross-validation scores every group."
            )
        )
    pool = np.sum(np.isin(side, [TRAIN, *shares]) & (side != SKIPPED))
    for split, share in shares.items():
        if abs((actual := counts[split].sum() / pool) - share) > TOLERANCE + 1e-9:
            noted.append(
                Finding(
                    f"{SPLITS[split]} has {actual:.1%} of the rows, not {share:.0%}: the sizes of the groups and "
                    "classes allow no nearer."
                )
            )
    return worst + skipped + thin + noted
