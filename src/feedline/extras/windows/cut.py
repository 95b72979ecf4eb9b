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
TOO_SHORT = Reason("its series is too short for a window. Lower window or horizon, or raise max_gap", grave=True)


@dataclass(frozen=True)
class Spans:
    """The steps of W windows."""

    first: Array  # [W] the index of each window's first step
    last: Array  # [W] and of its last step, inclusive
    horizon: int  # steps from there to its label

    def __len__(self) -> int:
        return len(self.first)

    @property
    def lengths(self) -> Array:
        return np.asarray(self.last - self.first + 1)

    @property
    def label(self) -> Array:
        """The step `[W]` whose label each window has."""
        return self.last + self.horizon

    def sums(self, values: Array, labels: bool = False) -> Array:
        """Sum per-step `values` `[T]` over each window, giving `[W]`. With `labels`, sum up to the label's step."""
        cumulative = np.cumsum(values)
        return np.asarray(cumulative[self.label if labels else self.last] - cumulative[self.first] + values[self.first])


def covered(count: int, first: Array, last: Array) -> Array:
    """Return a mask `[count]` of the positions in any of the inclusive ranges from `first` to `last`."""
    return np.cumsum(np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1))[:-1] > 0


def cut_windows(order: Order, options: WindowOptions, labelled: bool) -> Spans:
    """Slide windows over each unbroken stretch of steps, so that none spans a gap, two series or two given splits.

    When predicting (`labelled` is false), a window needs no later step for its label, and a stretch's last window is
    aligned with its end.
    """
    horizon = options.horizon if labelled else 0
    starts = np.flatnonzero(order.begins | order.after_gap)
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
    return Spans(first.astype(np.int32), last.astype(np.int32), horizon)


def window_samples(spans: Spans, order: Order, files: Samples, steps: Samples) -> Samples:
    """Build the table of samples: the windows, then each run of steps that is in no window, then the skipped files.

    An id is `FILE:FIRST-LAST`, in data rows from 1. A window takes its label, group, given split and notes from the
    step that it predicts.

    Args:
        spans: The windows.
        order: The series and times of the steps.
        files: A row for each file.
        steps: A row for each step.
    """
    leftover = _leftover_runs(spans, order)
    first, last = np.append(spans.first, leftover.first), np.append(spans.last, leftover.last)
    ids = files["id"].take(order.files[first])
    for separator, at in ((":", first), ("-", last)):
        number = pa.array(order.rows[at] + 1).cast(pa.large_string()).cast(ids.type)
        ids = pc.binary_join_element_wise(ids, number, pa.scalar(separator, ids.type))

    skipped_files = np.flatnonzero(files.skipped)
    at = np.append(spans.label, leftover.last)
    blanks = repeated("", len(skipped_files))
    columns = {name: end_to_end([steps[name].take(at), blanks]) for name in ("label", "group", "split")}
    samples = Samples(end_to_end([ids, files["id"].take(skipped_files)]), **columns, classes=steps.classes)

    rows = np.arange(len(spans), len(at))
    timeless = order.timeless[leftover.first]
    sizes = (
        f"{size:,}{', with no time' * blank}" for size, blank in zip(leftover.lengths, timeless.tolist(), strict=True)
    )
    has_window = np.isin(order.series[leftover.first], order.series[spans.first])
    notes = [TOO_SHORT.at(rows[~has_window & ~timeless]), IN_NO_WINDOW.at(rows, sizes)]
    notes += [note.reason.at(np.isin(spans.label, note.rows)) for note in steps.notes]
    for note in files.notes:
        if note.reason.skips:
            notes.append(Note(note.reason, len(at) + np.searchsorted(skipped_files, note.rows), note.texts))
    return samples.with_notes(*notes)


def _leftover_runs(spans: Spans, order: Order) -> Spans:
    """Find the runs of steps that are in no window. Steps with no time form a run only if their rows are adjacent."""
    leftover = ~covered(len(order.rows), spans.first, spans.last)
    scattered = order.timeless & changes(order.rows - np.arange(len(leftover)))
    begins = changes(leftover) | order.begins | order.after_gap | scattered
    return Spans(np.flatnonzero(leftover & begins), np.flatnonzero(leftover & np.append(begins[1:], True)), 0)
