"""Sequences longer than `max_length`.

A batch's `input` holds one window of each. `engine/evaluation/pooling.py` scores the whole sequence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job


@dataclass
class Windowed(Collate):
    """Wrap a padding collate so that a batch's `input` `[B,T,...]` has at most `max_length` steps.

    A batch with no longer sequence is just as `inputs` makes it. Otherwise, training takes a random window of each
    sequence. Evaluation takes the first, and adds the uncut batch as `whole_input` and `whole_length`.

    Args:
        inputs: The collate that pads, such as `Frames` or `Tokens`. It must return `input` and `length`.
        max_length: The most steps that the model sees at once.
        training: Whether windows are drawn at random.
        geometry: The target's `geometry`. With "paired" (a label for each step), a training batch that was cut also has
            each window's `start` `[B]`. With "still", the window is always the first. With "", it is free.
    """

    inputs: Collate
    max_length: int
    training: bool
    geometry: str

    def __post_init__(self) -> None:
        self.copy_settings_from(self.inputs)

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        lengths = [len(sample["input"]) for sample in samples]
        extra = {}
        if self.training and max(lengths) > self.max_length:
            starts = self._starts(np.array(lengths), job)
            samples = [self._window(sample, start) for sample, start in zip(samples, starts.tolist(), strict=True)]
            if self.geometry == "paired":
                extra = {"start": torch.from_numpy(starts)}
        return self._cut(partial(self.inputs, samples, job)) | extra

    def prepare(self, batches: list[Sequence[Sample]], jobs: list[Job]) -> list[Callable[[], Batch]]:
        if max([len(sample["input"]) for samples in batches for sample in samples]) > self.max_length:
            return super().prepare(batches, jobs)
        return [partial(self._cut, collate) for collate in self.inputs.prepare(batches, jobs)]

    def _cut(self, collate: Callable[[], Batch]) -> Batch:
        """Make a padded batch, and cut it to its first window."""
        batch = collate()
        whole, length = batch["input"], batch["length"]
        if whole.shape[1] > self.max_length:  # in training, only if augmentation has stretched a row
            batch |= {"input": whole[:, : self.max_length].clone(), "length": length.clamp(max=self.max_length)}
            if not self.training:
                batch |= {"whole_input": whole, "whole_length": length}
        return batch

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """One sample, cut to a single window with no `whole_input`, so that a plain `DataLoader` can collate it."""
        return super().single(samples if self.training else [self._window(samples[0], 0)], job)

    def _window(self, sample: Sample, start: int) -> Sample:
        return sample | {"input": sample["input"][start : start + self.max_length]}

    def _starts(self, lengths: Array, job: Job) -> Array:
        """Draw the start of each sequence's window.

        A window may be drawn past either end, and is then moved inside. Otherwise the first steps would hardly ever be
        seen.
        """
        if self.geometry == "still":
            return np.zeros_like(lengths)
        random = job.random().spawn(1)[0]  # a stream independent of augmentation's
        starts = random.integers(1 - self.max_length, lengths)
        return np.clip(starts, 0, np.maximum(lengths - self.max_length, 0))
