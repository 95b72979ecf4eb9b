"""The modality of variable-length arrays, and their statistics. The text and audio modalities build on it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.core import Metadata, Modality, Statistics
from feedline.engine.digests import Array, digest, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.npy import read_npy, refuse_large
from feedline.engine.samples import UNREADABLE, Note, Reason, Samples
from feedline.engine.samples.usual import note_unusual, usual_ranges
from feedline.engine.sequences.draw import draw
from feedline.engine.sequences.long import Windowed
from feedline.engine.sequences.pad import Frames
from feedline.engine.sequences.profile import sequence_features
from feedline.engine.sequences.similarity import Stretches
from feedline.engine.sequences.steps import in_blocks, levels, note_sentinels, refuse_transposed
from feedline.engine.spikes import is_spike, note_spikes, spike_bounds

MOST_SCORED = 1 << 25  # input and output values in an evaluation batch of long rows, unless one row has more
MAX_TOKEN = 2_000_000
LARGEST = 1e100  # the square of a larger value could overflow the statistics
LONG = Reason("longer than max_length", skips=False)
CODE = digest_code(__file__)


@dataclass(frozen=True)
class Arrays(Modality):
    """Sequences of numbers, `[T]` or `[T,F]`, or of token ids `[T]`. `SequenceDataModule` documents the fields."""

    max_length: int
    bucket: bool
    tokens: bool
    time_axis: str | None
    fill_values: list[float] | None

    extensions: ClassVar[tuple[str, ...]] = (".npy",)
    measured: ClassVar[bool] = True  # the steps are the user's raw numbers (or tokens), not derived features
    facts: ClassVar[Fields] = [("length", "i8"), ("cut_digest", "u8")]  # 0.1.0 hashed only the first window

    @property
    def reads_series(self) -> bool:
        return self.measured and not self.inline

    @property
    def has_measurements(self) -> bool:
        return self.measured and not self.tokens

    def read_file(self, path: Path) -> Any:
        return read_npy(path)

    def decode(self, sample: Any) -> Decoded:
        return self.stored(checked_steps(sample, self.tokens, self.time_axis == "last"))

    def stored(self, steps: Array) -> Decoded:
        """Package a sequence for the cache, with its length and, if over `max_length`, its first window's hash."""
        cut_digest = digest(steps[: self.max_length]) if len(steps) > self.max_length else 0
        return Decoded({"input": steps}, {"length": len(steps), "cut_digest": cut_digest})

    def recipe(self) -> object:
        return self.max_length, self.tokens, self.time_axis == "last", CODE

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        rows = samples.used
        if self.has_measurements and not statistics and self.time_axis is None:
            refuse_transposed(samples, store)
        steps, features = store.index["input"]["shape"][rows, :2].T
        features = np.maximum(features, 1)
        usual = np.size(statistics["mean"]) if "mean" in statistics else np.bincount(features, minlength=1).argmax()
        mismatched = features != usual
        long = (steps > self.max_length) & ~mismatched
        notes = [
            UNREADABLE.at(
                rows[mismatched], (f"{count} features, where the others have {usual}" for count in features[mismatched])
            ),
            LONG.at(rows[long], (f"{length:,} steps, in windows of {self.max_length:,}" for length in steps[long])),
        ]
        rows = rows[~mismatched]
        mean, std = np.ravel(statistics.get("mean", ())), np.ravel(statistics.get("std", ()))
        if self.has_measurements:
            usual_range = mean + np.outer((-4, 4), std) if mean.size else None
            notes.append(note_sentinels(samples, store, rows, self.fill_values, usual_range))
        if mean.size and "usual" in statistics:
            notes.append(note_unusual(rows, levels(store, rows, mean, std), statistics))
        return notes

    def note_spikes(self, store: Store, rows: Array, statistics: Statistics) -> list[Note]:
        counts = [
            np.add.reduceat(is_spike(block.steps, statistics["bounds"]).sum(axis=1), block.starts)
            for block in in_blocks(store, rows)
        ]
        of_rows = np.concatenate([np.zeros(0, int), *counts])
        return [note_spikes(rows[of_rows > 0], of_rows.sum())]

    def similarity(self) -> Similarity:
        return Stretches(least_steps=32 if self.tokens else 8)  # unrelated texts share stock phrases

    def profile(self, store: Store, rows: Array) -> Array | None:
        return sequence_features(store, rows, self.tokens)

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        return Metadata({"the length": store.index["length"][rows]})

    def in_windows(self, padder: Collate, statistics: Statistics, training: bool) -> Collate:
        """Wrap a collate that pads whole rows, so that the model gets at most `max_length` steps at a time."""
        if isinstance(padder, Frames) and not training:
            padder = replace(padder, exact=True)
        return Windowed(padder, self.max_length, training, statistics.get("geometry", ""))

    def lengths(self, store: Store, rows: Array) -> Array | None:
        return np.minimum(store.index["input"]["shape"][rows, 0], self.max_length) if self.bucket else None

    def eval_batch_size(self, store: Store, rows: Array, outputs: int, batch_size: int) -> int:
        steps, features = store.index["input"]["shape"][rows, :2].max(axis=0, initial=1).tolist()
        fitting = MOST_SCORED // (steps * (features + outputs)) if steps > self.max_length else batch_size
        return int(np.clip(fitting, 1, batch_size))

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["length"][rows, None]

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Any:
        values = fed["input"][0].numpy()
        return " ".join(map(str, values[:60])) if self.tokens else draw(values.reshape(len(values), -1))

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        return {"Length": store.index["length"][rows]}


def checked_steps(sample: Any, tokens: bool, transposed: bool) -> Array:
    """Validate a sequence, and return it as floats `[T]` or `[T,F]`, or as `int32` ids `[T]`, without trailing NaN."""
    array = np.asarray(sample).T if transposed else np.asarray(sample)
    if array.dtype.kind not in "buif" or array.ndim not in ((1,) if tokens else (1, 2)):
        wanted = "[T]" if tokens else "[T] or [T,F]"
        raise DataError(f"expected numbers of shape {wanted}, not {array.dtype} {list(array.shape)}")
    refuse_large(array.shape)
    if array.size and np.isnan(array[-1]).all():
        is_padding = np.isnan(array).reshape(len(array), -1).all(axis=1)
        array = array[: len(np.trim_zeros(~is_padding, "b"))]
    if not array.size:
        raise DataError("it is empty")
    if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        raise DataError("it has values that are NaN or infinite")
    if tokens and not np.all((array >= 0) & (array <= MAX_TOKEN) & (array == np.floor(array))):
        raise DataError(f"with tokens, the values must be whole numbers from 0 to {MAX_TOKEN:,}")
    floats = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return array.astype(np.int32 if tokens else floats, order="C")


def feature_bounds(store: Store, rows: Array) -> Array:
    """Each feature's bounds for spikes, `[2,F]`, from a sample of these rows' steps."""
    rows = rows[:: len(rows) // 1000 + 1]
    stride = min(store.index["size"][rows].sum() >> 24, store.index["length"][rows].sum() // 1000) + 1
    return spike_bounds(np.concatenate([block.steps[::stride].copy() for block in in_blocks(store, rows)]))


def with_usual_ranges(store: Store, rows: Array, mean: Array, std: Array, bounds: Array | None = None) -> Statistics:
    """Return the statistics as plain values, with the ranges by which out-of-distribution inputs are flagged."""
    has_features = store.index["input"]["shape"][rows, 1].any()
    shape = (-1,) if has_features else ()
    statistics = {"mean": mean.reshape(shape).tolist(), "std": std.reshape(shape).tolist()}
    if bounds is not None:
        statistics["bounds"] = bounds.reshape(2, *shape).tolist()
    return statistics | usual_ranges(levels(store, rows, mean, std))
