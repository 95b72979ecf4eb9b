"""The batch step for sequences: each batch is padded with zeros to its own longest row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job

FARTHEST = 1e4  # deviations from the mean: a value unlike any in training must not overflow the model
AT_ONCE = 1 << 20  # values that are converted at a time


def pad(values: Array, lengths: Array, dtype: Any) -> Batch:
    """A batch from rows laid end to end."""
    padded = np.zeros((len(lengths), lengths.max(), *values.shape[1:]), dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


def end_to_end(arrays: Sequence[Array]) -> tuple[Array, Array]:
    return np.concatenate(arrays), np.array([len(array) for array in arrays], np.int64)


def converted(arrays: Sequence[Array], convert: Callable[[Array], Array], dtype: Any) -> Batch:
    """A batch of these rows. Long ones go a piece at a time, or their copies would take many times its memory."""
    if sum(array.size for array in arrays) <= AT_ONCE:
        values, lengths = end_to_end(arrays)
        return pad(convert(values), lengths, dtype)
    lengths, piece = np.array(list(map(len, arrays)), np.int64), max(1, AT_ONCE // arrays[0][0].size)
    padded = np.zeros((len(arrays), lengths.max(), *arrays[0].shape[1:]), dtype)
    for array, out in zip(arrays, padded, strict=True):
        for start in range(0, len(array), piece):
            out[start : min(start + piece, len(array))] = convert(array[start : start + piece])
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


@dataclass(frozen=True)
class Frames(Collate):
    """Measurements, scaled before they are padded so that padding stays zero."""

    most_workers: ClassVar[int] = 2
    mean: Array
    std: Array

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        arrays = self.vary([sample["input"] for sample in samples], job)
        return converted([array.reshape(-1, *self.mean.shape) for array in arrays], self.scaled, np.float32)

    def scaled(self, values: Array) -> Array:
        return np.asarray(np.clip((values - self.mean) / self.std, -FARTHEST, FARTHEST))

    def vary(self, arrays: list[Array], job: Job) -> list[Array]:
        """Where a kind of sequence augments its rows."""
        return arrays


@dataclass(frozen=True)
class Tokens(Collate):
    """Ids to embed. Those beyond the ones in training all become the last id."""

    most_workers: ClassVar[int] = 1
    vocab_size: int

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return converted([sample["input"] for sample in samples], self.ids, np.int64)

    def ids(self, values: Array) -> Array:
        return np.minimum(values, self.vocab_size - 1)
