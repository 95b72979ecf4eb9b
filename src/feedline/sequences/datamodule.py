"""The DataModule for arrays of any length, on which those for text and audio build."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from feedline.core.batch import Batch, Batcher
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError
from feedline.core.fit import pool
from feedline.core.samples import Samples
from feedline.core.samples.screen import UNREADABLE
from feedline.core.store import Decoded, Fields
from feedline.sequences.draw import draw
from feedline.sequences.pad import Frames, Tokens

MAX_VALUES = 1 << 24  # in one row, once cut to max_length
MAX_TOKEN = 2_000_000
LARGEST = 1e100  # the square of a larger value could overflow the statistics


@dataclass(eq=False)
class SequenceDataModule(DataModule):
    """Arrays of shape [T] or [T,F] in .npy files, in class folders or a table of paths."""

    _: KW_ONLY
    max_length: int = 4096
    """Longer rows are cut to their first so many steps, and reported."""
    bucket: bool = True
    """Batch training rows of like length together, which saves padding."""
    tokens: bool = False
    """Take the arrays as ids to embed, rather than as measurements to scale."""

    extensions: ClassVar[tuple[str, ...]] = (".npy",)
    facts: ClassVar[Fields] = [("length", "i8")]  # before any cut

    def check_options(self) -> None:
        super().check_options()
        self.require("max_length", self.max_length >= 1, "at least 1")

    def read_file(self, path: Path) -> Any:
        # Mapped, so that only the steps that are kept are read. This reader cannot unpickle.
        return np.lib.format.open_memmap(path, "r")

    def decode(self, sample: Any) -> Decoded:
        whole = np.asarray(sample)
        if whole.dtype.kind not in "buif" or whole.ndim not in ((1,) if self.tokens else (1, 2)):
            raise DataError(
                f"expected numbers of shape [T]{'' if self.tokens else ' or [T,F]'}, "
                f"not {whole.dtype} {list(whole.shape)}"
            )
        array = whole[: self.max_length]
        if not array.size:
            raise DataError("it is empty")
        if array.size > MAX_VALUES:
            raise DataError(
                f"{list(array.shape)} is past the limit of {MAX_VALUES:,} values in a row; lower max_length"
            )
        if not np.all(np.abs(array, dtype=np.float64) < LARGEST):
            raise DataError("it has values that are NaN or infinite")
        if self.tokens and not np.all((array >= 0) & (array <= MAX_TOKEN) & (array == np.floor(array))):
            raise DataError(f"with tokens, the values must be whole numbers from 0 to {MAX_TOKEN:,}")
        dtype = (
            np.dtype(np.int32)
            if self.tokens
            else np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
        )
        return Decoded(array.astype(dtype), facts={"length": len(whole)})

    def recipe(self) -> object:
        return self.max_length, self.tokens

    def inspect(self, samples: Samples, rows: Array) -> None:
        steps, features = self.store.index["shape"][rows, :2].T
        features = np.maximum(features, 1)
        if not self.tokens:
            usual = np.size(self.fitted["mean"]) if self.fitted else np.bincount(features).argmax()
            odd = features != usual
            samples.skip(
                rows[odd],
                UNREADABLE,
                [f"{count} features, where the others have {usual}" for count in features[odd]],
            )
        whole = self.store.index["length"][rows]
        cut = (whole > steps) & ~samples.skipped[rows]
        samples.remark(
            rows[cut],
            "cut to max_length",
            [f"from {length:,} to {self.max_length:,}" for length in whole[cut]],
        )

    def fit(self, rows: Array) -> dict[str, Any]:
        if self.tokens:
            return {"vocab_size": max(int(values.max()) for values in self.stretches(rows)) + 2}
        # Taken from the first value, so that a constant feature has a deviation of exactly 0.
        origin = self.store[rows[0]].array[0].astype(np.float64).ravel()
        parts = [(len(part := values - origin), part.mean(axis=0), part.var(axis=0)) for values in self.stretches(rows)]
        mean, std = pool(*map(np.array, zip(*parts, strict=True)))
        shape = (-1,) if self.store.index["shape"][rows, 1].any() else ()
        return {"mean": (mean + origin).reshape(shape).tolist(), "std": std.reshape(shape).tolist()}

    def stretches(self, rows: Array) -> Iterator[Array]:
        """The steps of these rows end to end as [step, feature], a few megabytes at a time."""
        reach = np.cumsum(self.store.index["size"][rows]) >> 22
        for some in np.split(rows, np.flatnonzero(np.diff(reach)) + 1):
            arrays = (self.store[row].array for row in some.tolist())
            yield np.concatenate([array.reshape(len(array), -1) for array in arrays])

    def batcher(self, training: bool) -> Batcher:
        return (
            Tokens(self.fitted["vocab_size"])
            if self.tokens
            else Frames(np.array(self.fitted["mean"]), np.array(self.fitted["std"]))
        )

    def bucket_lengths(self, rows: Array) -> Array | None:
        return self.store.index["shape"][rows, 0] if self.bucket else None

    def depict(self, sample: Batch) -> Any:
        values = sample["input"].numpy()
        return " ".join(map(str, values[:60])) if self.tokens else draw(values.reshape(len(values), -1))

    def report_sizes(self, rows: Array) -> dict[str, Array]:
        return {"Length before any cut": self.store.index["length"][rows]}

    @property
    def mean(self) -> torch.Tensor | None:
        """Of each feature, over the steps of the training rows."""
        return torch.tensor(self.fitted["mean"]).reshape(-1) if "mean" in self.fitted else None

    @property
    def std(self) -> torch.Tensor | None:
        return torch.tensor(self.fitted["std"]).reshape(-1) if "std" in self.fitted else None

    @property
    def vocab_size(self) -> int | None:
        """The number of ids, those for padding and unknown tokens included."""
        return self.fitted.get("vocab_size")
