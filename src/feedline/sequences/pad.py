"""The batch step for sequences: each batch is padded with zeros to its own longest row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from feedline.core import Batch, Batcher
from feedline.delivery.job import Job
from feedline.digests import Array
from feedline.store import Sample

FARTHEST = 1e4  # deviations from the mean: a value unlike any in training must not overflow the model


def pad(values: Array, lengths: Array, dtype: Any) -> Batch:
    """A batch from rows laid end to end."""
    padded = np.zeros((len(lengths), lengths.max(), *values.shape[1:]), dtype)
    padded[np.arange(lengths.max()) < lengths[:, None]] = values
    return {"input": torch.from_numpy(padded), "length": torch.from_numpy(lengths)}


def end_to_end(arrays: Sequence[Array]) -> tuple[Array, Array]:
    return np.concatenate(arrays), np.array([len(array) for array in arrays], np.int64)


@dataclass(frozen=True)
class Frames(Batcher):
    """Measurements, scaled before they are padded so that padding stays zero."""

    most_workers: ClassVar[int] = 2
    mean: Array
    std: Array

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        arrays = self.vary([sample["input"] for sample in samples], job)
        values, lengths = end_to_end([array.reshape(-1, *self.mean.shape) for array in arrays])
        return pad(np.clip((values - self.mean) / self.std, -FARTHEST, FARTHEST), lengths, np.float32)

    def vary(self, arrays: list[Array], job: Job) -> list[Array]:
        """Where a kind of sequence augments its rows."""
        return arrays


@dataclass(frozen=True)
class Tokens(Batcher):
    """Ids to embed. Those beyond the ones in training all become the last id."""

    most_workers: ClassVar[int] = 1
    vocab_size: int

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        values, lengths = end_to_end([sample["input"] for sample in samples])
        return pad(self.ids(values), lengths, np.int64)

    def ids(self, values: Array) -> Array:
        return np.minimum(values, self.vocab_size - 1)
