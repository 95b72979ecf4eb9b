"""The base DataModule: split by group, fit on the training rows, and load.

This file is yours to edit. A module for your own data subclasses the closest of `images.py`, `arrays.py`,
`sequences.py`, `text.py` and `audio.py`, and overrides `find_samples` and `read`: `custom.py` is one to copy. The
options that all modules share are in `engine/options.py`, and the methods to override are in `engine/contract.py`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from feedline.engine.core import FittedSplit
from feedline.engine.datamodule.loaders import build_loader, choose_workers, uses_gpu
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.datamodule.preparing import fit_target, review, screen_samples, split_by_group
from feedline.engine.datamodule.sampling import sampling_weights, seeded_sampler
from feedline.engine.datamodule.wrapped import WrappedDataset
from feedline.engine.features import fit_features
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.loader import Loader
from feedline.engine.loading.nodes import refuse_different_data, together
from feedline.engine.loading.trainer import running
from feedline.engine.samples import TRAIN


@dataclass(eq=False)
class DataModule(ManagedData):
    """Finds, decodes, splits, fits and batches samples. Subclass the module that is closest to your data."""

    def setup(self, stage: str | None = None) -> None:
        """Split the data and fit on its training rows, unless a checkpoint has brought its own split and statistics."""
        trainer = running(self.trainer)
        with together(trainer):  # a fault in one process stops all of them
            if self.fitted_state() is None:
                fitted = self.split_and_fit()
                self.serve_prepared(review(fitted, self))  # warns of rare classes, undeclared groups and the like
            prepared = self.prepared_for(stage)
        if trainer and trainer.world_size > 1:
            refuse_different_data(prepared.run.record, prepared.target.names)

    def split_and_fit(self) -> FittedSplit:
        """Split the samples by group, and fit all statistics on the training rows, so that nothing leaks.

        `crossval` calls this once for each fold.
        """
        # Each sample is read once, into a memory-mapped cache. Broken files and duplicates show up here.
        decoded = self.decode_samples()
        samples, target = screen_samples(decoded, self.make_target(), options=self)

        # A group, such as a patient, stays in one split. So does each sample with its duplicates.
        assignment = split_by_group(decoded, samples, target, options=self)
        train_rows = np.flatnonzero(assignment.split == TRAIN)

        # Class weights, means, vocabularies: all from the training rows alone.
        target, statistics = fit_target(target, samples, train_rows)
        statistics |= self.fit_statistics(decoded.store, train_rows)
        statistics |= fit_features(samples, train_rows, options=self)
        return FittedSplit(decoded, samples, assignment, target, statistics)

    def train_dataloader(self) -> Loader:
        return self.make_loader("train")

    def val_dataloader(self) -> Loader:
        return self.make_loader("val")

    def test_dataloader(self) -> Loader:
        return self.make_loader("test")

    def predict_dataloader(self) -> Loader:
        return self.make_loader("test")

    def make_batch_sampler(self, split: str) -> BatchSampler:
        """Training is shuffled, and perhaps weighted and bucketed. Evaluation takes each row once, in order."""
        prepared = self.prepared_for(split)
        rows = prepared.rows_in(split)
        if split != "train":
            return BatchSampler(rows, prepared.eval_batch_size(rows, self.batch_size), shuffle=False)
        if sampler := seeded_sampler(self, rows):  # if a subclass overrides `train_sampler`
            return BatchSampler(rows, self.batch_size, seed=self.seed, drop_last=self.drop_last, own_sampler=sampler)
        return BatchSampler(
            rows,
            self.batch_size,
            seed=self.seed,
            weights=sampling_weights(self, rows),  # from balance and weight_column
            lengths=prepared.lengths(rows),  # sequences of like length share a batch, which saves padding
            drop_last=self.drop_last,
        ).streaming_from(prepared.decoded.store)  # only shards differ: they are shuffled within a buffer

    def make_loader(self, split: str) -> Loader:
        """A DataLoader for `train`, `val` or `test`. A batch is a dict of `input`, `label` and `row`."""
        # The dataset collates a whole batch at a time, with `make_train_transform` or `make_eval_transform`.
        # A `collate_fn` then gets the samples of that batch.
        dataset = self.prepared_for(split).batches(split)
        batch_sampler = self.make_batch_sampler(split)
        return build_loader(
            self,
            split,
            dataset,
            batch_sampler=batch_sampler,
            workers=choose_workers(self, dataset, batch_sampler),  # from num_workers and worker_type
            pin_memory=uses_gpu(self) if self.pin_memory is None else self.pin_memory,
            prefetch_factor=self.prefetch_factor,
            persistent_workers=self.persistent_workers,
        )

    @staticmethod
    def from_dataset(
        dataset: Any,
        labels: Any = None,
        groups: Any = None,
        eval_dataset: Any = None,
        collate_fn: Any = None,
        **options: Any,
    ) -> "DataModule":
        """Give an existing map-style Dataset the split, balancing and loaders above.

        Each item is read once at the start, for its label and to find exact duplicates.

        Args:
            dataset: Its items pass through uncached and unchanged, except that class names become indices.
            labels: One for each item. By default they are the items' own, which win over the dataset's `targets`.
                Labels that contradict the items' stop the run.
            groups: One for each item. Items of a group stay in one split.
            eval_dataset: The same items without augmentation, if `dataset` augments.
            collate_fn: As for a DataLoader.
            **options: Those of any DataModule, such as `batch_size`.
        """
        return DatasetModule(
            items=dataset,
            eval_items=eval_dataset,
            collate_items=collate_fn or default_collate,
            labels=labels,
            groups=groups,
            **options,
        )


@dataclass(eq=False)
class DatasetModule(WrappedDataset, DataModule):
    """What `DataModule.from_dataset` returns."""
