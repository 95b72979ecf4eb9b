"""Before the split: set aside the rows that cannot be used, and stop where too much is wrong."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.columns import factorize, is_blank
from feedline.engine.samples.table import UNREADABLE, Note, Reason, Samples

MOST_UNREADABLE = 0.1
NO_TIME = Reason("no time")
REPEATED = Reason("repeats an earlier row")
NO_GROUP = Reason("no group, so it is a group of its own", skips=False)


def screen_rows(samples: Samples, root: Path) -> Samples:
    """Skip rows with no time, and repeated ones."""
    if "time" in samples:
        samples = samples.noting(NO_TIME.at(is_blank(samples["time"])))
    if pc.rank(samples["id"], tiebreaker="dense").to_numpy().max() < len(samples):  # less memory than hashing
        samples = samples.noting(_repeats(samples))
    if samples.skipped.all():
        example = f"{samples.cell('id', 0)!r}: {samples.said[0]}"
        raise DataError(f"{root}: none of its {len(samples)} rows can be used, such as {example}.")
    ungrouped = is_blank(samples["group"]) & ~samples.skipped
    return samples if ungrouped[samples.used].all() else samples.noting(NO_GROUP.at(ungrouped))


def _repeats(samples: Samples) -> Note:
    rows = samples.used
    names = [name for name in ("id", "label", "group", "split", "time") if name in samples]
    values = np.stack([factorize(samples[name])[1][rows] for name in names], axis=1)
    return REPEATED.at(np.delete(rows, np.unique(values, axis=0, return_index=True)[1]))


def refuse_widely_broken(samples: Samples, root: Path) -> None:
    """A few broken files are ordinary. Many mean that something else is wrong."""
    broken = samples.reasons.get(UNREADABLE, np.zeros(0, np.int64))
    count = len(broken) + len(samples.used)
    if len(broken) > MOST_UNREADABLE * count:
        what = f"{len(broken):,} of {count:,} samples cannot be read, which is over a tenth"
        raise too_broken(samples, broken, f"{root}: {what}")


def too_broken(samples: Samples, rows: Array, what: str) -> DataError:
    examples = np.unique(rows[[0, len(rows) // 2, -1]]).tolist()
    lines = "".join(f"\n  {samples.cell('id', row)}: {samples.said[row]}" for row in examples)
    return DataError(f"{what}. Mend or remove them. For example:{lines}")
