"""Cut the series into windows, and build the table of samples with a row for each."""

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
    """Ranges of steps: first the windows, and then the runs of steps that are in no window."""

    first: Array  # the index of each span's first step
    last: Array  # and of its last step, inclusive
    windows: int  # how many of the spans are windows
    horizon: int  # steps from a window's last step to its label

    def sums(self, values: Array, labels: bool = False) -> Array:
        """Sum per-step `values` `[T]` over each window, giving `[W]`. With `labels`, sum up to the label's step."""
        cumulative = np.cumsum(values)
        first, last = self.first[: self.windows], self.last[: self.windows]
        return np.asarray(cumulative[last + self.horizon * labels] - cumulative[first] + values[first])


def covered(count: int, first: Array, last: Array) -> Array:
    """Return a mask `[count]` of the positions in any of the inclusive ranges from `first` to `last`."""
    return np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1))[:-1] > 0


def cut(order: Order, options: WindowOptions, labelled: bool) -> Spans:
    """Slide windows over each unbroken stretch of steps, so that none spans a gap, two series or two given splits.

    When predicting (`labelled` is false), a window needs no later step for its label, and a stretch's last window is
    aligned with its end.
    """
    horizon = options.horizon if labelled else 0
    starts = np.flatnonzero(order.begins | order.pauses)
    lengths = np.diff(starts, append=len(order.rows)) * ~order.timeless[starts]
    sizes = np.full(len(starts), options.window) if options.window else np.maximum(lengths - horizon, 1)
    spare = lengths - horizon - sizes  # how far a window can slide in each stretch
    strides = spare // options.stride if labelled else -(-spare // options.stride)  # rounded down, or up
    counts = (strides + 1) * (spare >= 0)
    if not counts.any():
        raise DataError(
            f"{options.root}: a window needs {sizes.min() + horizon:,} steps on end, and between gaps, series and "
            f"given splits there are at most {lengths.max():,}. Lower window or horizon, or raise max_gap."
        )
    stretch = np.repeat(np.arange(len(starts)), counts)
    number = np.arange(len(stretch)) - (np.cumsum(counts) - counts)[stretch]
    first = starts[stretch] + np.minimum(number * options.stride, spare[stretch])
    last = first + sizes[stretch] - 1

    # Add a span for each run of leftover steps. Steps with no time form a run only if they are adjacent in the table.
    uncovered = ~covered(len(order.rows), first, last)
    scattered = order.timeless & changes(order.rows - np.arange(len(uncovered)))
    begins = changes(uncovered) | order.begins | order.pauses | scattered
    first = np.append(first, np.flatnonzero(uncovered & begins))
    last = np.append(last, np.flatnonzero(uncovered & np.append(begins[1:], True)))
    return Spans(first.astype(np.int32), last.astype(np.int32), len(stretch), horizon)


def lines(spans: Spans, order: Order, files: Samples, counts: list[int], steps: Samples) -> Samples:
    """Build the table of samples: a row for each span, then one for each skipped file.

    A span's id is `file:first-last`, in data rows from 1. A window takes its label, group, given split and notes from
    the step that it predicts.

    Args:
        spans: The windows, and the leftover runs, which are skipped.
        order: The order of the steps.
        files: A row for each file.
        counts: The number of steps in each file that was read.
        steps: A row for each step, in sorted order.
    """
    ends = np.cumsum(counts)
    skipped_files = np.flatnonzero(files.skipped)
    file = np.searchsorted(ends, order.rows[spans.first], "right")
    ids = files["id"].take(files.used[file])
    for separator, at in ((":", spans.first), ("-", spans.last)):
        number = pa.array(order.rows[at] - (ends - counts)[file] + 1).cast(pa.large_string())
        ids = pc.binary_join_element_wise(ids, number.cast(ids.type), pa.scalar(separator, ids.type))

    leftover = np.arange(spans.windows, len(spans.first))
    at = np.append(spans.last[: spans.windows] + spans.horizon, spans.last[leftover])
    columns = {
        name: end_to_end([steps[name].take(at), repeated("", len(skipped_files))])
        for name in ("label", "group", "split")
    }
    sizes = zip((spans.last - spans.first + 1)[leftover].tolist(), order.timeless[at[leftover]].tolist(), strict=True)
    return Samples(end_to_end([ids, files["id"].take(skipped_files)]), **columns, classes=steps.classes).with_notes(
        IN_NO_WINDOW.at(leftover, (f"{size:,}{', with no time' if timeless else ''}" for size, timeless in sizes)),
        *(note.reason.at(np.isin(at[: spans.windows], note.rows)) for note in steps.notes),
        *(
            Note(note.reason, len(at) + np.searchsorted(skipped_files, note.rows), note.texts)
            for note in files.notes
            if note.reason.skips
        ),
    )
