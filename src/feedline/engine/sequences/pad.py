"""Collates for sequences. Each batch is padded with zeros to its own longest sequence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.spikes import MAX_Z_SCORE
from feedline.engine.standardize import Standardizer

AT_ONCE = 1 << 20  # values that are converted at a time


def pad(values: Array, lengths: Array, dtype: Any) -> Batch:
    """Pad concatenated sequences `[sum(lengths),...]` into a batch of `input` `[B,T,...]` and `length` `[B]`."""
    longest = max(lengths.tolist())
    padded = np.zeros((len(lengths), longest, *values.shape[1:]), dtype)
    step = np.dtype((np.void, padded[:1, :1].nbytes))  # with a step as one item, whole runs of steps are copied at once
    steps = np.ascontiguousarray(values, dtype).reshape(-1).view(step)
    padded.reshape(len(lengths), -1).view(step)[np.arange(longest) < lengths[:, None]] = steps
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


def end_to_end(arrays: Sequence[Array]) -> tuple[Array, Array]:
    """Concatenate sequences. Returns the values and the lengths, as `pad` takes them."""
    return np.concatenate(arrays), np.array([len(array) for array in arrays], np.int64)


def converted(arrays: Sequence[Array], convert: Callable[[Array], Array], dtype: Any) -> Batch:
    """Apply `convert` to the steps of each sequence, and pad them into `input` `[B,T,...]` and `length` `[B]`.

    A large batch is converted row by row, or the temporary copies would take many times its memory.
    """
    lengths = np.fromiter(map(len, arrays), np.int64)
    if sum(lengths.tolist()) * math.prod(arrays[0].shape[1:]) <= AT_ONCE:
        return pad(convert(np.concatenate(arrays)), lengths, dtype)
    padded = np.zeros((len(arrays), lengths.max(), *arrays[0].shape[1:]), dtype)
    for array, out in zip(arrays, padded, strict=True):
        out[: len(array)] = convert(array)
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


@dataclass(frozen=True)
class Frames(Collate):
    """Collate sequences of feature vectors `[T,F]`: augment, standardise, then pad, so that padding stays zero.

    Returns `input` as `float32` `[B,T,F]` and `length` `[B]`. To add augmentation, override `vary`.

    Args:
        mean: The mean of each feature on the training split, `[F]`.
        std: The standard deviation of each, `[F]`.
        bounds: The lowest and the highest standardised value of each.
        exact: Standardise in `float64`. Evaluation does, as the last bit of an input can decide between two classes.
    """

    most_workers: ClassVar[int] = 2
    min_values_for_thread: ClassVar[int] = 1 << 17
    mean: Array
    std: Array
    bounds: Any = field(default=(-MAX_Z_SCORE, MAX_Z_SCORE), kw_only=True)
    exact: bool = field(default=False, kw_only=True)

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        arrays = self.vary([sample["input"] for sample in samples], job)
        if {array.ndim for array in arrays} != {1 + self.mean.ndim}:  # [T] and [T,1] are the same
            arrays = [array.reshape(-1, *self.mean.shape) for array in arrays]
        return converted(arrays, self.scaled, np.float32)

    @cached_property
    def scaled(self) -> Standardizer:
        return Standardizer(self.mean.shape, self.mean, self.std, self.bounds, self.exact)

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
    min_values_for_thread: ClassVar[int] = 1 << 14
    vocab_size: int

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return converted([sample["input"] for sample in samples], self.ids, np.int64)

    def prepare(self, batches: list[Sequence[Sample]], jobs: list[Job]) -> list[Callable[[], Batch]]:
        """Look up the ids of all these batches at once, which leaves only the padding to each."""
        arrays = [sample["input"] for samples in batches for sample in samples]
        lengths = np.fromiter(map(len, arrays), np.int64)
        if lengths.sum() > AT_ONCE:
            return super().prepare(batches, jobs)
        ids = self.ids(np.concatenate(arrays))
        starts = np.r_[0, np.cumsum(lengths)].tolist()
        ends = pairwise(accumulate(map(len, batches), initial=0))
        return [partial(pad, ids[starts[first] : starts[end]], lengths[first:end], np.int64) for first, end in ends]

    def ids(self, values: Array) -> Array:
        return np.minimum(values, self.vocab_size - 1)
