"""Before the split: set aside the rows that cannot be used, and stop where too much is wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from feedline.core.errors import DataError, some
from feedline.core.options import Options
from feedline.core.samples import Samples, each, loosely, number

UNREADABLE = "unreadable"
MOST_UNREADABLE = 0.1


def screen_rows(samples: Samples, options: Options) -> None:
    """Skip rows with no label or time, and repeated ones. Settle the spelling of classes."""
    samples.skip(samples.label == "", "no label")
    if samples.time is not None:
        samples.skip(samples.time == "", "no time")
    if len(set(samples.id.tolist())) < len(samples):
        columns = [samples.id, samples.label, samples.group, samples.split, samples.skipped]
        rows = list(zip(*columns, *([] if samples.time is None else [samples.time]), strict=True))
        first = dict(zip(reversed(rows), range(len(rows) - 1, -1, -1), strict=True))
        samples.skip(np.array([first[row] != at for at, row in enumerate(rows)]), "repeats an earlier row")
    if samples.skipped.all():
        example = f", such as {samples.id[0]!r}: {samples.note[0]}" if len(samples) else ""
        raise DataError(f"{options.root}: none of its {len(samples)} rows can be used{example}.")
    ungrouped = (samples.group == "") & ~samples.skipped
    if not ungrouped[~samples.skipped].all():
        samples.remark(ungrouped, "no group, so it is a group of its own")

    uses = Counter(samples.label[~samples.skipped].tolist())
    if options.similar_classes == "refuse" and (similar := alike(uses, loosely)):
        raise DataError(
            f"{options.root}: the classes {some(map(repr, similar), 8)} differ only in letter case, spacing or "
            "the like. Spell each one way, or set similar_classes to merge or keep."
        )
    if options.similar_classes == "merge":
        usual = {loosely(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
        samples.label = each(lambda name: usual.get(loosely(name), name), samples.label)


def refuse_widely_broken(samples: Samples, options: Options) -> None:
    """A few broken files are ordinary. Many, or a whole class, mean that something else is wrong."""
    broken = samples.topics.get(UNREADABLE, np.zeros(0, np.int64))
    if not len(broken):
        return
    usable = np.flatnonzero(~samples.skipped)
    lost = sorted(set(samples.label[broken]) - set(samples.label[usable]))
    if len(broken) > MOST_UNREADABLE * (len(broken) + len(usable)):
        what = f"{len(broken):,} of {len(broken) + len(usable):,} samples cannot be read, which is over a tenth"
    elif lost:
        what, broken = (
            f"no sample of the class {some(map(repr, lost))} can be read",
            broken[samples.label[broken] == lost[0]],
        )
    else:
        return
    _, kinds = number(each(lambda note: note[:24], samples.note[broken]))
    examples = broken[np.unique(kinds, return_index=True)[1][:3]]
    lines = "".join(f"\n  {samples.id[row]}: {samples.note[row]}" for row in examples)
    raise DataError(f"{options.root}: {what}. Mend or remove them. For example:{lines}")


def alike(names: Iterable[str], plainly: Callable[[str], str]) -> list[str]:
    """The names that are the same as another once written plainly."""
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[plainly(name)].append(name)
    return [name for same in spellings.values() if len(same) > 1 for name in same]
