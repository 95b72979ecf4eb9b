"""The DataModule for arrays of any length, and their kind. Text and audio build on both."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from feedline.core import Batch, Batcher, DataModule, Fitted, Kind
from feedline.digests import Array, digest, digest_code
from feedline.errors import DataError
from feedline.options import pick
from feedline.samples import UNREADABLE, Note, Reason, Samples
from feedline.samples.usual import note_unusual, usual_ranges
from feedline.sequences.draw import draw
from feedline.sequences.likeness import Stretches
from feedline.sequences.long import Windowed
from feedline.sequences.pad import Frames, Tokens
from feedline.sequences.profile import of_sequences
from feedline.sequences.steps import Block, in_blocks, levels, note_fills, refuse_transposed
from feedline.split.likeness import Likeness
from feedline.store import Decoded, Fields, Sample, Store, pool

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

    def make_kind(self) -> "Arrays":
        return pick(Arrays, self)


@dataclass(frozen=True)
class Arrays(Kind):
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

    def inspect(self, samples: Samples, store: Store, fitted: Fitted) -> list[Note]:
        rows, measured = samples.used, self.measured and not self.tokens
        if measured and not fitted and self.time_axis is None:
            refuse_transposed(samples, store)
        steps, features = store.index["input"]["shape"][rows, :2].T
        features = np.maximum(features, 1)
        usual = np.size(fitted["mean"]) if "mean" in fitted else np.bincount(features, minlength=1).argmax()
        odd = features != usual
        long = (steps > self.max_length) & ~odd
        notes = [
            UNREADABLE.at(rows[odd], (f"{count} features, where the others have {usual}" for count in features[odd])),
            LONG.at(rows[long], (f"{length:,} steps, in windows of {self.max_length:,}" for length in steps[long])),
        ]
        rows, known = rows[~odd], [np.ravel(fitted[name]) for name in ("mean", "std") if name in fitted]
        if measured:
            reach = known[0] + np.outer((-4, 4), known[1]) if known else None
            notes.append(note_fills(samples, store, rows, self.fill_values, reach))
        if known and "usual" in fitted:
            notes.append(note_unusual(rows, levels(store, rows, *known), fitted))
        return notes

    def likeness(self) -> Likeness:
        return Stretches(least_steps=32 if self.tokens else 8)  # strangers' texts share set phrases

    def profile(self, store: Store, rows: Array) -> Array | None:
        return of_sequences(store, rows, self.tokens)

    def fit(self, store: Store, rows: Array) -> Fitted:
        if self.tokens:
            return {"vocab_size": max(int(values.max()) for _, _, values in in_blocks(store, rows)) + 2}
        mean, std, more = self.scales(in_blocks(store, rows))
        shape = (-1,) if store.index["input"]["shape"][rows, 1].any() else ()
        fitted = {"mean": mean.reshape(shape).tolist(), "std": std.reshape(shape).tolist()}
        return fitted | usual_ranges(levels(store, rows, mean, std)) | more

    def scales(self, blocks: Iterable[Block]) -> tuple[Array, Array, Fitted]:
        """Each feature's mean, what to divide it by, and whatever else one pass over the training rows gives."""
        parts: list[tuple[int, Array, Array]] = []
        for _, _, steps in blocks:
            if not parts:  # taken from the first value, so that a constant feature has a deviation of exactly 0
                origin = steps[0].astype(np.float64)
            parts.append((len(part := steps - origin), part.mean(axis=0), part.var(axis=0)))
        mean, std = pool(*map(np.array, zip(*parts, strict=True)))
        return mean + origin, std, {}

    def batcher(self, fitted: Fitted, training: bool) -> Batcher:
        return Windowed(self.padder(fitted, training), self.max_length, training, fitted.get("geometry", ""))

    def padder(self, fitted: Fitted, training: bool) -> Batcher:
        """What makes `input` and `length` of rows, however long they are."""
        return (
            Tokens(fitted["vocab_size"]) if self.tokens else Frames(np.array(fitted["mean"]), np.array(fitted["std"]))
        )

    def lengths(self, store: Store, rows: Array) -> Array | None:
        return np.minimum(store.index["input"]["shape"][rows, 0], self.max_length) if self.bucket else None

    def scored_at_once(self, store: Store, rows: Array, outputs: int, batch_size: int) -> int:
        steps, features = store.index["input"]["shape"][rows, :2].max(axis=0, initial=1).tolist()
        fitting = MOST_SCORED // (steps * (features + outputs)) if steps > self.max_length else batch_size
        return int(np.clip(fitting, 1, batch_size))

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["length"][rows, None]

    def depict(self, fed: Batch, stored: Sample, fitted: Fitted) -> Any:
        values = fed["input"][0].numpy()
        return " ".join(map(str, values[:60])) if self.tokens else draw(values.reshape(len(values), -1))

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        return {"Length": store.index["length"][rows]}


def refuse_large(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise DataError(f"{list(shape)} is past the limit of {MAX_VALUES:,} values in a row; cut it into several rows")
