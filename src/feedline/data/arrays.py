"""The DataModule for arrays of one shape, such as bands, volumes and clips of video. This file is yours to edit.

It is also the model of a new modality. That has three parts: a `Modality`, which decodes one sample for the cache; a
`Collate`, which makes a batch of cached samples; and a DataModule, with the options and the statistics.
"""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image

from feedline.data.base import DataModule
from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.core import Metadata, Modality, Statistics
from feedline.engine.digests import Array, digest_code
from feedline.engine.errors import DataError
from feedline.engine.images import grids, similarity
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.device import Transform
from feedline.engine.loading.job import Job, empty
from feedline.engine.loading.per_sample import PerSample
from feedline.engine.options import pick
from feedline.engine.samples import Note, Samples
from feedline.engine.spikes import z_bounds
from feedline.engine.standardize import Standardizer, mean_and_std

CODE = digest_code(__file__, grids.__file__, similarity.__file__)


@dataclass(frozen=True)
class Grids(Modality):
    """Arrays `[C,...]`, kept in their own dtype. The cache holds each as `[C,values]`, and its shape in the index."""

    channel_axis: str | None
    fill_values: list[float] | None

    has_measurements = True
    parts = ("input", *similarity.PARTS)
    facts: ClassVar[Fields] = [("axes", "i4", grids.MAX_AXES), *grids.FILL_FACTS, *similarity.FACTS]

    def read_file(self, path: Path) -> Array:
        return grids.read_array(path, channels_last=self.channel_axis == "last")

    def decode(self, sample: Any) -> Decoded:
        array = grids.channels_first(np.asarray(sample), self.channel_axis)
        parts, facts = similarity.describe(grids.picture(array))  # near duplicates are found as among photos
        facts |= grids.find_fill(array, self.fill_values)
        facts["axes"] = np.pad(array.shape, (0, grids.MAX_AXES - array.ndim))
        return Decoded({"input": array.reshape(len(array), -1), **parts}, facts)

    def recipe(self) -> object:
        """The cache is rebuilt when this changes."""
        return self.channel_axis, self.fill_values, CODE

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        if not statistics and self.channel_axis is None:
            grids.refuse_unclear_channels(samples, store)
        other_shapes = grids.note_other_shapes(samples, store, statistics.get("array_shape"))
        return [other_shapes, grids.note_fills(samples, store, self.fill_values, asks=not statistics)]

    def note_spikes(self, store: Store, rows: Array, statistics: Statistics) -> list[Note]:
        return [grids.note_clipped(store, rows, statistics["bounds"])]

    def similarity(self) -> similarity.Photos:
        return similarity.Photos()

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        dtypes = store.index["input"]["dtype"][rows]
        return Metadata({"the number type": dtypes[:, None] == np.unique(dtypes)})

    def extents(self, store: Store, rows: Array) -> Array:
        axes = store.index["axes"][rows]
        return np.asarray(axes[:, 1 : np.count_nonzero(axes.any(axis=0))])

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Image.Image:
        return grids.picture(fed["input"][0].float().numpy())


@dataclass(frozen=True)
class ArrayBatches(Collate):
    """Collate arrays: random flips, then standardisation. Returns `input`, float32 `[B,C,...]`, and any masks."""

    standardize: Standardizer
    flips: Sequence[int] = ()  # the axes to flip with probability 0.5, counted from the end

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        shape = self.standardize.shape
        arrays = [sample["input"].reshape(shape) for sample in samples]
        masks = [sample["label"] for sample in samples if "label" in sample]
        draws = job.random().random((len(self.flips), len(arrays))) if self.flips else ()
        for axis, chances in zip(self.flips, draws, strict=True):
            for at in np.flatnonzero(chances < 0.5):
                arrays[at] = np.flip(arrays[at], axis)
                if masks:
                    masks[at] = np.flip(masks[at], axis)
        batch = empty((len(arrays), *shape), torch.float32, job)
        self.standardize(arrays, batch.numpy())
        return {"input": batch, "label": torch.from_numpy(np.stack(masks))} if masks else {"input": batch}


@dataclass(eq=False)
class ArrayDataModule(DataModule):
    """Arrays of one shape in .npy or TIFF files, such as [C,H,W] or [C,D,H,W], in class folders or a table of paths."""

    _: KW_ONLY
    channel_axis: Literal["first", "last", "none"] | None = None
    """Where an array has its channels. By default first, unless the shape leaves a doubt: then the run asks."""
    flip: bool = False
    """Mirror half of the training arrays along their last axis."""
    vflip: bool = False
    """The same along the axis before it."""
    train_transform: Transform | None = None
    """A transform of each standardised float tensor [C,...] in training."""
    eval_transform: Transform | None = None
    """The same for validation, test and prediction. It must not be random."""

    extensions: ClassVar[tuple[str, ...]] = (".npy", ".tif", ".tiff")

    def make_modality(self) -> Grids:
        return pick(Grids, self)

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """Each channel's mean, standard deviation and bounds for spikes, and the shape that all arrays have."""
        bounds = grids.channel_bounds(store, train_rows) if self.clip_spikes else None
        mean, std = mean_and_std((store[row]["input"].T for row in train_rows.tolist()), bounds)
        store.release_memory()
        shape = grids.usual_shape(store, train_rows)
        self.require("vflip", not self.vflip or len(shape) > 2, "false for arrays with one axis after the channels")
        statistics = {"mean": mean.tolist(), "std": std.tolist(), "array_shape": shape}
        return statistics if bounds is None else statistics | {"bounds": bounds.tolist()}

    def make_train_transform(self, statistics: Statistics) -> Collate:
        """Random flips, standardisation, then any `train_transform`."""
        flips = [axis for axis, wanted in ((-1, self.flip), (-2, self.vflip)) if wanted]
        if flips and statistics.get("geometry") in ("still", "moving"):
            raise DataError("flip and vflip would not move your own target. Flip both in train_transform.")
        batches = ArrayBatches(_standardizer(statistics), flips)
        return _with_transform(batches, "train_transform", self.train_transform, statistics)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """Standardisation, then any `eval_transform`."""
        batches = ArrayBatches(_standardizer(statistics))
        return _with_transform(batches, "eval_transform", self.eval_transform, statistics)


def _standardizer(statistics: Statistics) -> Standardizer:
    shape = tuple(statistics["array_shape"])
    by_channel = [statistics["mean"], statistics["std"], *z_bounds(statistics)]
    mean, std, *bounds = np.expand_dims(by_channel, tuple(range(2, len(shape) + 1)))  # each [C,1,...]
    return Standardizer(shape, mean, std, bounds)


def _with_transform(batches: Collate, option: str, transform: Transform | None, statistics: Statistics) -> Collate:
    if transform is None:
        return batches
    return PerSample(option, copy.deepcopy(transform), batches, statistics.get("geometry", ""))
