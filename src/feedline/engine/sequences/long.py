"""Rows longer than `max_length`. A batch's `input` has one window of each, and `models/pooling.py` scores the whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job


@dataclass
class Windowed(Collate):
    """A batch with no long row is just as `inputs` makes it.

    In training the window is drawn. Otherwise it is the first, and the batch also has `whole_input` and `whole_length`.
    """

    inputs: Collate
    max_length: int
    training: bool
    geometry: str  # the target's. A paired one is told each window's `start`, and a still one gets the first.

    def __post_init__(self) -> None:
        vars(self).update({name: getattr(self.inputs, name) for name in ("parts", "most_workers", "runs_user_code")})

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        lengths, extra = [len(sample["input"]) for sample in samples], {}
        if self.training and max(lengths) > self.max_length:
            starts = self._starts(np.array(lengths), job)
            samples = [self._window(sample, start) for sample, start in zip(samples, starts.tolist(), strict=True)]
            extra = {"start": torch.from_numpy(starts)} if self.geometry == "paired" else {}
        batch = self.inputs(samples, job)
        whole, length = batch["input"], batch["length"]
        if whole.shape[1] > self.max_length:  # in training, only if augmentation has stretched a row
            batch |= {"input": whole[:, : self.max_length].clone(), "length": length.clamp(max=self.max_length)}
            extra |= {} if self.training else {"whole_input": whole, "whole_length": length}
        return batch | extra

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """One window alone, so that samples can be collated."""
        return super().single(samples if self.training else [self._window(samples[0], 0)], job)

    def _window(self, sample: Sample, start: int) -> Sample:
        return sample | {"input": sample["input"][start : start + self.max_length]}

    def _starts(self, lengths: Array, job: Job) -> Array:
        """A window may be drawn over an end, and is then moved in. Or a row's first steps would hardly ever be seen."""
        if self.geometry == "still":
            return np.zeros_like(lengths)
        random = job.random().spawn(1)[0]  # apart from the draws of augmentation
        return np.clip(random.integers(1 - self.max_length, lengths), 0, np.maximum(lengths - self.max_length, 0))
