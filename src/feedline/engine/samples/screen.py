"""Checks before the split: skip the rows that cannot be used, and raise if too many are broken."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.samples.columns import factorize, is_blank
from feedline.engine.samples.table import DESCRIBING, UNREADABLE, Note, Reason, Samples

MAX_UNREADABLE_FRACTION = 0.1
FILLED = Reason("has a value that stands for a missing one", grave=True)
NO_TIME = Reason("no time")
REPEATED = Reason("repeats an earlier row")
NO_GROUP = Reason("no group, so it is a group of its own", skips=False)


def screen_rows(samples: Samples, root: Path) -> Samples:
    """Skip repeated rows and rows with a blank time, and flag rows that lack a group where others have one.

    Raises:
        DataError: If no usable row is left.
    """
    if "time" in samples:
        samples = samples.with_notes(NO_TIME.at(is_blank(samples["time"])))
    distinct_ids = pc.rank(samples["id"], tiebreaker="dense").to_numpy().max()  # less memory than hashing
    if distinct_ids < len(samples):
        samples = samples.with_notes(_repeated_rows(samples))
    if samples.skipped.all():
        example = f"{samples.cell('id', 0)!r}: {samples.said[0]}"
        raise DataError(f"{root}: none of its {len(samples)} rows can be used, such as {example}.")
    ungrouped = is_blank(samples["group"]) & ~samples.skipped
    return samples if ungrouped[samples.used].all() else samples.with_notes(NO_GROUP.at(ungrouped))


def _repeated_rows(samples: Samples) -> Note:
    """Find the rows that equal an earlier row in all that describes them."""
    rows = samples.used
    names = [name for name in DESCRIBING if name in samples]
    values = np.stack([factorize(samples[name])[1][rows] for name in names], axis=1)
    first_occurrences = np.unique(values, axis=0, return_index=True)[1]
    return REPEATED.at(np.delete(rows, first_occurrences))


def refuse_widely_broken(samples: Samples, root: Path) -> None:
    """Raise if over a tenth of the samples are unreadable. A few are ordinary, but many mean that more is wrong."""
    if UNREADABLE not in samples.reasons:
        return
    broken = samples.reasons[UNREADABLE]
    count = len(broken) + len(samples.used)
    if len(broken) > MAX_UNREADABLE_FRACTION * count:
        what = f"{len(broken):,} of {count:,} samples cannot be read, which is over a tenth"
        raise broken_rows_error(samples, broken, f"{root}: {what}")


def refuse_mostly_unsuited(before: Samples, after: Samples) -> None:
    """Raise if the checks of the targets have ruled out most rows: a score on the rest would not be the dataset's."""
    for reason, rows in after.reasons.items():
        lost = np.intersect1d(rows, before.used)
        if reason.grave and reason.skips and 2 * len(lost) > len(before.used):
            raise broken_rows_error(after, lost, f"{len(lost):,} of {len(before.used):,} rows would be skipped")


def note_filled(samples: Samples, values: dict[int, str], among: int | None) -> Note:
    """Skip the rows that hold a sentinel, given with that value. Raise if they are over a tenth of `among` rows."""
    if among is not None and len(values) > MAX_UNREADABLE_FRACTION * among:
        listed = some(sorted(set(values.values())), 20)
        raise DataError(
            f"{counted(len(values), 'row')} of {among:,}, such as {samples.cell('id', min(values))}, hold "
            f"{listed}, far from all other values. If that stands for a missing value, set fill_values to [{listed}] "
            "to leave those rows out. If it is real, set fill_values to []."
        )
    return FILLED.at(np.array(list(values), np.int64), values.values())


def broken_rows_error(samples: Samples, rows: Array, what: str) -> DataError:
    """Build an error that says `what`, with the first, middle and last of these rows as examples."""
    examples = np.unique(rows[[0, len(rows) // 2, -1]]).tolist()
    lines = "".join(f"\n  {samples.cell('id', row)}: {samples.said[row]}" for row in examples)
    return DataError(f"{what}. Fix or remove them. For example:{lines}")
