"""Where the windows lie, and the table of samples that has a line for each."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import end_to_end, repeated
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order, changes

IN_NO_WINDOW = Reason("steps that are in no window")


@dataclass(frozen=True)
class Spans:
    """Each row's first and last step. The windows come first, and then the runs of steps that are in none."""

    first: Array
    last: Array
    windows: int
    horizon: int

    def sums(self, values: Array, labels: bool = False) -> Array:
        """For each window, the sum of its steps' values."""
        reached, first, last = np.cumsum(values), self.first[: self.windows], self.last[: self.windows]
        return np.asarray(reached[last + self.horizon * labels] - reached[first] + values[first])


def covered(count: int, first: Array, last: Array) -> Array:
    return np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1))[:-1] > 0


def cut(order: Order, options: WindowOptions, labelled: bool) -> Spans:
    """To predict, no label need follow, and the last window of a stretch ends where that does."""
    horizon, starts = options.horizon * labelled, np.flatnonzero(order.begins | order.pauses)
    lengths = np.diff(starts, append=len(order.rows)) * ~order.timeless[starts]
    sizes = np.full(len(starts), options.window) if options.window else np.maximum(lengths - horizon, 1)
    spare = lengths - horizon - sizes
    counts = ((spare // options.stride if labelled else -(-spare // options.stride)) + 1) * (spare >= 0)
    if not counts.any():
        raise DataError(
            f"{options.root}: a window needs {sizes.min() + horizon:,} steps on end, and between gaps, series and "
            f"given splits there are at most {lengths.max():,}. Lower window or horizon, or raise max_gap."
        )
    stretch = np.repeat(np.arange(len(starts)), counts)
    number = np.arange(len(stretch)) - (np.cumsum(counts) - counts)[stretch]
    first = starts[stretch] + np.minimum(number * options.stride, spare[stretch])
    last = first + sizes[stretch] - 1

    left = ~covered(len(order.rows), first, last)
    scattered = order.timeless & changes(order.rows - np.arange(len(left)))
    begins = changes(left) | order.begins | order.pauses | scattered
    first = np.append(first, np.flatnonzero(left & begins))
    last = np.append(last, np.flatnonzero(left & np.append(begins[1:], True)))
    return Spans(first.astype(np.int32), last.astype(np.int32), len(stretch), horizon)


def lines(spans: Spans, order: Order, files: Samples, counts: list[int], steps: Samples) -> Samples:
    """One for each span, with the label and the notes of its step, and then one for each file that is not read."""
    ends, strays = np.cumsum(counts), np.flatnonzero(files.skipped)
    file = np.searchsorted(ends, order.rows[spans.first], "right")
    ids = files["id"].take(files.used[file])
    for sign, at in ((":", spans.first), ("-", spans.last)):
        number = pa.array(order.rows[at] - (ends - counts)[file] + 1).cast(pa.large_string())
        ids = pc.binary_join_element_wise(ids, number.cast(ids.type), pa.scalar(sign, ids.type))

    rest = np.arange(spans.windows, len(spans.first))
    at = np.append(spans.last[: spans.windows] + spans.horizon, spans.last[rest])
    own = {name: end_to_end([steps[name].take(at), repeated("", len(strays))]) for name in ("label", "group", "split")}
    sizes = zip((spans.last - spans.first + 1)[rest].tolist(), order.timeless[at[rest]].tolist(), strict=True)
    return Samples(end_to_end([ids, files["id"].take(strays)]), **own, classes=steps.classes).noting(
        IN_NO_WINDOW.at(rest, (f"{size:,}{', with no time' * timeless}" for size, timeless in sizes)),
        *(note.reason.at(np.isin(at[: spans.windows], note.rows)) for note in steps.notes),
        *(
            Note(note.reason, len(at) + np.searchsorted(strays, note.rows), note.texts)
            for note in files.notes
            if note.reason.skips
        ),
    )
