"""The DataModule for arrays of any length, and their kind. Text and audio build on both."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from feedline.data.base import DataModule
from feedline.engine.cache import Decoded, Fields, Sample, Store, pool
from feedline.engine.core import Modality, Statistics
from feedline.engine.digests import Array, digest, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import pick
from feedline.engine.samples import UNREADABLE, Note, Reason, Samples
from feedline.engine.samples.usual import note_unusual, usual_ranges
from feedline.engine.sequences.draw import draw
from feedline.engine.sequences.long import Windowed
from feedline.engine.sequences.pad import Frames, Tokens
from feedline.engine.sequences.profile import of_sequences
from feedline.engine.sequences.similarity import Stretches
from feedline.engine.sequences.steps import Block, in_blocks, levels, note_fills, refuse_transposed

MAX_VALUES = 1 << 25  # in one row
MOST_SCORED = 1 << 25  # values and outputs in a batch of long rows, unless one row has more
MAX_TOKEN = 2_000_000
LARGEST = 1e100  # the square of a larger value could overflow the statistics
LONG = Reason("longer than max_length", skips=False)
CODE = digest_code(__file__)


@dataclass(eq=False)
class SequenceDataModule(DataModule):
    """Arrays of shape [T] or [T,F] in .npy files, in class folders or a table of paths."""

    _: KW_ONLY
    max_length: int = 4096
    """The most steps that the model gets at a time. Longer rows are read in windows."""
    bucket: bool = True
    """Batch training rows of like length together, which saves padding."""
    tokens: bool = False
    """Take the arrays as ids to embed, rather than as measurements to scale."""
    time_axis: Literal["first", "last"] | None = None
    """Where the steps are. By default first, unless the set looks transposed: then the run asks."""
    fill_values: list[float] | None = None
    """Values that stand for missing ones, whose rows are left out. By default, a stray -9999 or the like."""

    extensions: ClassVar[tuple[str, ...]] = (".npy",)

    def check_options(self) -> None:
        super().check_options()
        self.require("max_length", self.max_length >= 1, "at least 1")
        self.require("time_axis", self.time_axis in (None, "first", "last"), "first or last")

    def make_modality(self) -> "Arrays":
        return pick(Arrays, self)


@dataclass(frozen=True)
class Arrays(Modality):
    """`SequenceDataModule` explains the fields."""

    max_length: int
    bucket: bool
    tokens: bool
    time_axis: str | None
    fill_values: list[float] | None

    measured: ClassVar[bool] = True  # the steps are the user's own numbers, unless they are tokens
    facts: ClassVar[Fields] = [("length", "i8"), ("cut_digest", "u8")]  # 0.1.0 knew a row by its first window

    def read_file(self, path: Path) -> Any:
        if not isinstance(path, Path):  # the bytes in a table's cell
            return np.load(path, allow_pickle=False)
        # Mapped, so that a row past the limit is never read. This reader cannot unpickle.
        return np.lib.format.open_memmap(path, "r")

    def decode(self, sample: Any) -> Decoded:
        array = np.asarray(sample).T if self.time_axis == "last" and self.measured else np.asarray(sample)
        if array.dtype.kind not in "buif" or array.ndim not in ((1,) if self.tokens else (1, 2)):
            raise DataError(
                f"expected numbers of shape [T]{'' if self.tokens else ' or [T,F]'}, "
                f"not {array.dtype} {list(array.shape)}"
            )
        if not array.size:
            raise DataError("it is empty")
        refuse_large(array.shape)
        if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
            raise DataError("it has values that are NaN or infinite")
        if self.tokens and not np.all((array >= 0) & (array <= MAX_TOKEN) & (array == np.floor(array))):
            raise DataError(f"with tokens, the values must be whole numbers from 0 to {MAX_TOKEN:,}")
        floats = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
        return self.stored(array.astype(np.int32 if self.tokens else floats, order="C"))

    def stored(self, steps: Array) -> Decoded:
        cut_digest = digest(steps[: self.max_length]) if len(steps) > self.max_length else 0
        return Decoded({"input": steps}, {"length": len(steps), "cut_digest": cut_digest})

    def recipe(self) -> object:
        return self.max_length, self.tokens, self.time_axis == "last", CODE

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        rows, measured = samples.used, self.measured and not self.tokens
        if measured and not statistics and self.time_axis is None:
            refuse_transposed(samples, store)
        steps, features = store.index["input"]["shape"][rows, :2].T
        features = np.maximum(features, 1)
        usual = np.size(statistics["mean"]) if "mean" in statistics else np.bincount(features, minlength=1).argmax()
        odd = features != usual
        long = (steps > self.max_length) & ~odd
        notes = [
            UNREADABLE.at(rows[odd], (f"{count} features, where the others have {usual}" for count in features[odd])),
            LONG.at(rows[long], (f"{length:,} steps, in windows of {self.max_length:,}" for length in steps[long])),
        ]
        rows, known = rows[~odd], [np.ravel(statistics[name]) for name in ("mean", "std") if name in statistics]
        if measured:
            reach = known[0] + np.outer((-4, 4), known[1]) if known else None
            notes.append(note_fills(samples, store, rows, self.fill_values, reach))
        if known and "usual" in statistics:
            notes.append(note_unusual(rows, levels(store, rows, *known), statistics))
        return notes

    def similarity(self) -> Similarity:
        return Stretches(least_steps=32 if self.tokens else 8)  # strangers' texts share set phrases

    def profile(self, store: Store, rows: Array) -> Array | None:
        return of_sequences(store, rows, self.tokens)

    def fit(self, store: Store, rows: Array) -> Statistics:
        if self.tokens:
            return {"vocab_size": max(int(values.max()) for _, _, values in in_blocks(store, rows)) + 2}
        mean, std, more = self.scales(in_blocks(store, rows))
        shape = (-1,) if store.index["input"]["shape"][rows, 1].any() else ()
        statistics = {"mean": mean.reshape(shape).tolist(), "std": std.reshape(shape).tolist()}
        return statistics | usual_ranges(levels(store, rows, mean, std)) | more

    def scales(self, blocks: Iterable[Block]) -> tuple[Array, Array, Statistics]:
        """Each feature's mean, what to divide it by, and whatever else one pass over the training rows gives."""
        parts: list[tuple[int, Array, Array]] = []
        for _, _, steps in blocks:
            if not parts:  # taken from the first value, so that a constant feature has a deviation of exactly 0
                origin = steps[0].astype(np.float64)
            parts.append((len(part := steps - origin), part.mean(axis=0), part.var(axis=0)))
        mean, std = pool(*map(np.array, zip(*parts, strict=True)))
        return mean + origin, std, {}

    def collate(self, statistics: Statistics, training: bool) -> Collate:
        return Windowed(self.padder(statistics, training), self.max_length, training, statistics.get("geometry", ""))

    def padder(self, statistics: Statistics, training: bool) -> Collate:
        """What makes `input` and `length` of rows, however long they are."""
        return (
            Tokens(statistics["vocab_size"])
            if self.tokens
            else Frames(np.array(statistics["mean"]), np.array(statistics["std"]))
        )

    def lengths(self, store: Store, rows: Array) -> Array | None:
        return np.minimum(store.index["input"]["shape"][rows, 0], self.max_length) if self.bucket else None

    def scored_at_once(self, store: Store, rows: Array, outputs: int, batch_size: int) -> int:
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


def refuse_large(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise DataError(f"{list(shape)} is past the limit of {MAX_VALUES:,} values in a row; cut it into several rows")
