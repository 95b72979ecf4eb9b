"""A dataset once it is split and fitted, and the part of that which a checkpoint keeps."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline.engine.core.decoded import DecodedDataset
from feedline.engine.core.modality import Statistics
from feedline.engine.core.target import Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.gallery import Gallery, Tile
from feedline.engine.loading.collate import BatchDataset, Collate, RowValues
from feedline.engine.loading.device import DeviceStep
from feedline.engine.loading.job import Job
from feedline.engine.loading.samples import CollateFn
from feedline.engine.samples import SKIPPED, SPLITS, Samples
from feedline.engine.split.assign import Assignment
from feedline.engine.split.findings import Finding
from feedline.engine.split.record import Record


@dataclass(frozen=True)
class FittedSplit:
    """What `split_and_fit` returns: each row's split, and all that was fitted on the training rows."""

    decoded: DecodedDataset
    samples: Samples
    assignment: Assignment
    target: Target
    statistics: Statistics


@dataclass(frozen=True)
class Transforms:
    """A DataModule's batch transforms, made for one set of statistics."""

    train: Collate
    val: Collate
    test: Collate  # another instance, as a user's transform may keep state
    device: DeviceStep | None = None  # augments a training batch once it is on the device
    collate_fn: CollateFn | None = None  # the user's, which gets the transformed samples


@dataclass(frozen=True)
class Run:
    """What a checkpoint holds of the data. None of it is ever computed again."""

    target: Target
    statistics: Statistics
    record: Record
    root: str
    options: dict[str, Any] = field(default_factory=dict)  # of its DataModule, if it was restored


@dataclass(frozen=True)
class Prepared:
    """All that the loaders and the report need. Each array has a value for every row, in the order of split.csv."""

    decoded: DecodedDataset
    samples: Samples  # those of `decoded`, with the notes that splitting added
    split: Array
    groups: Array  # a key that a row shares with its group and its duplicates
    labels: Array
    target: Target
    statistics: Statistics
    transforms: Transforms
    findings: list[Finding]
    features: RowValues | None = None

    @property
    def normalize(self) -> str:
        """Where uint8 becomes float. A user's `collate_fn` gets floats, unless a `device_transform` is to follow."""
        where = self.decoded.modality.normalize
        return "loader" if where == "auto" and self.transforms.collate_fn and not self.transforms.device else where

    @cached_property
    def run(self) -> Run:
        record = self.decoded.splitter.record(self.samples, self.decoded.store.index, self.split)
        return Run(self.target, self.statistics, record, os.path.realpath(self.decoded.root))

    def rows_in(self, split: str) -> Array:
        """The row numbers of `train`, `val` or `test`."""
        if split not in SPLITS[:SKIPPED]:
            raise DataError(f"There is no split called {split!r}: there are train, val and test.")
        return np.flatnonzero(self.split == SPLITS.index(split))

    def balancing_weights(self, rows: Array) -> Array:
        """Sampling weights for these rows, with which each class is drawn about equally often."""
        return self.target.tags(self.samples).row_weights(rows)

    def lengths(self, rows: Array) -> Array | None:
        """The lengths by which these rows are bucketed, or None if they are not."""
        return self.decoded.modality.lengths(self.decoded.store, rows)

    def eval_batch_size(self, rows: Array, batch_size: int) -> int:
        """`batch_size`, or less where long rows would not fit in memory."""
        outputs = len(self.target.names) if self.target.geometry == "paired" else 0
        return self.decoded.modality.eval_batch_size(self.decoded.store, rows, outputs, batch_size)

    def batches(self, split: str) -> BatchDataset:
        """A dataset that collates any rows into a batch, with this split's transform."""
        training = split == "train"
        store = self.decoded.store if training else self.decoded.modality.for_scoring(self.decoded.store, self.split)
        labels = self.target.training_labels(self.labels) if training else self.labels
        collate = {"train": self.transforms.train, "val": self.transforms.val, "test": self.transforms.test}[split]
        columns: dict[str, RowValues] = dict(self.decoded.modality.columns(self.samples, labels))
        if self.features is not None:
            columns["features"] = self.features
        if "target" in store.parts:
            collate = self.target.collate(collate, training)
        if self.statistics.get("geometry") == "moving":  # to take predicted boxes back to the original image
            columns["original_size"] = self.decoded.modality.extents(store, np.arange(len(self.samples))).astype(int)
        if "target" in store.parts or not self.labels.size:
            columns.pop("label", None)
        return BatchDataset(self.samples, store, collate, columns, self.transforms.collate_fn)

    def show(self, rows: Array, captions: Sequence[str], split: str = "val", seed: int = 0) -> Gallery:
        """These rows as the model is fed them, with this split's transform."""
        batches = replace(self.batches(split), collate_fn=None)
        tiles = []
        for row, caption in zip(rows.tolist(), captions, strict=True):
            batch = batches.make(Job(np.array([row]), (seed, row)))
            if isinstance(batch, dict) and isinstance(batch.get("input"), list):
                batch["input"] = batch["input"][0]  # the first of several views
            shown = self.decoded.modality.depict(batch, self.decoded.store[row], self.statistics)
            tiles.append(Tile(shown, caption, self.samples.cell("id", row)))
        return Gallery(tiles)
