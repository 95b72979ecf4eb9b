"""Collates for sequences. Each batch is padded with zeros to its own longest sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.spikes import MAX_Z_SCORE

AT_ONCE = 1 << 20  # values that are converted at a time


def pad(values: Array, lengths: Array, dtype: Any) -> Batch:
    """Pad concatenated sequences `[sum(lengths),...]` into a batch of `input` `[B,T,...]` and `length` `[B]`."""
    padded = np.zeros((len(lengths), lengths.max(), *values.shape[1:]), dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


def end_to_end(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """Concatenate sequences. Returns the values and the lengths, as `pad` takes them."""
    return np.concatenate(arrays), np.array([len(array) for array in arrays], np.int64)


def converted(arrays: Sequence[Array], convert: Callable[[Array], Array], dtype: Any) -> Batch:
    """Apply `convert` to the steps of each sequence, and pad them into `input` `[B,T,...]` and `length` `[B]`.

    A large batch is converted in chunks, or the temporary copies would take many times its memory.
    """
    if sum(array.size for array in arrays) <= AT_ONCE:
        values, lengths = end_to_end(arrays)
        return pad(convert(values), lengths, dtype)
    lengths = np.array(list(map(len, arrays)), np.int64)
    chunk = max(1, AT_ONCE // arrays[0][0].size)
    padded = np.zeros((len(arrays), lengths.max(), *arrays[0].shape[1:]), dtype)
    for array, out in zip(arrays, padded, strict=True):
        for start in range(0, len(array), chunk):
            out[start : min(start + chunk, len(array))] = convert(array[start : start + chunk])
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


@dataclass(frozen=True)
class Frames(Collate):
    """Collate sequences of feature vectors `[T,F]`: augment, standardise, then pad, so that padding stays zero.

    Returns `input` as `float32` `[B,T,F]` and `length` `[B]`. To add augmentation, override `vary`.

    Args:
        mean: The mean of each feature on the training split, `[F]`.
        std: The standard deviation of each, `[F]`.
        bounds: The lowest and the highest standardised value of each.
    """

    most_workers: ClassVar[int] = 2
    mean: Array
    std: Array
    bounds: Any = field(default=(-MAX_Z_SCORE, MAX_Z_SCORE), kw_only=True)

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        arrays = self.vary([sample["input"] for sample in samples], job)
        return converted([array.reshape(-1, *self.mean.shape) for array in arrays], self.scaled, np.float32)

    def scaled(self, values: Array) -> Array:
        return np.asarray(np.clip((values - self.mean) / self.std, *self.bounds))

    def vary(self, arrays: list[Array], job: Job) -> list[Array]:
        """The augmentation hook. It gets the sequences before standardisation, and must draw from `job.random()`."""
        return arrays


@dataclass(frozen=True)
class Tokens(Collate):
    """Collate sequences of token ids `[T]`. Returns `input` as `int64` `[B,T]`, padded with 0, and `length` `[B]`.

    Args:
        vocab_size: The size of the embedding table. Any id beyond it becomes the last id, `vocab_size - 1`.
    """

    most_workers: ClassVar[int] = 1
    vocab_size: int

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return converted([sample["input"] for sample in samples], self.ids, np.int64)

    def ids(self, values: Array) -> Array:
        return np.minimum(values, self.vocab_size - 1)
