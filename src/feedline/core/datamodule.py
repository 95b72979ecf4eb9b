"""The base DataModule: a thin shell that takes any kind of data through the same steps."""

import copy
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning import LightningDataModule

from feedline.core.batch import Batches, Job, SplitDataset
from feedline.core.batch.loader import Loader, Schedule, make_loader
from feedline.core.digests import Array
from feedline.core.errors import DataError, some
from feedline.core.fit import class_weights
from feedline.core.gallery import Gallery, Tile
from feedline.core.kind import Kind
from feedline.core.nodes import refuse_different_data
from feedline.core.plan import Plan
from feedline.core.samples import SKIPPED, SPLITS, TEST, Samples, each
from feedline.core.samples.cells import write_csv
from feedline.core.samples.screen import UNREADABLE, refuse_widely_broken, screen_rows
from feedline.core.split.assign import assign
from feedline.core.split.findings import Finding, review
from feedline.core.split.record import Record
from feedline.core.split.unseen import assign_unseen, skip_unknown_classes
from feedline.core.store import Store, build_store
from feedline.core.store.copies import find_copies
from feedline.core.store.decoder import ModuleDecoder

log = logging.getLogger("feedline")


@dataclass(eq=False)
class DataModule(Kind, LightningDataModule):
    """Finds, stores, splits, fits and batches samples. Subclass the kind that is closest to your data."""

    def __new__(cls, *arguments: Any, **named: Any) -> Self:
        module = super().__new__(cls)
        module.arguments = arguments, named  # so that `check_datamodule` can make it again
        return module

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self.root = Path(self.root).expanduser()
        self.table, self.cache_dir = (path and Path(path).expanduser() for path in (self.table, self.cache_dir))
        if str(self.cache_dir) == "None":  # as typed on a command line, where null is YAML's word for it
            self.cache_dir = None
        self.check_options()
        self.classes: list[str] = []
        self.fitted = {}
        self.findings: list[Finding] = []
        self._found: Samples | None = None
        self._inline = {}
        self._labelled = True
        self._run: Record | None = None  # the rows of the run that a checkpoint came from
        self._run_root = ""
        self._scoring = self._resumed = False
        self._schedule: Schedule | None = None

    def setup(self, stage: str | None = None) -> None:
        scoring = self._is_scoring(stage)
        if self._found is None or scoring != self._scoring:
            self._found, self._scoring = self._found or self.gather(), scoring
            try:
                self._arrange()
            except BaseException:
                self._found = None
                raise
        if self.trainer and self.trainer.world_size > 1 and self.trainer.state.status == "running":
            refuse_different_data(self._own_record(), self.classes)

    def gather(self) -> Samples:
        """Samples, store and copies: the steps that no split changes."""
        samples = self.find_samples()
        if not isinstance(samples, Samples) or not len(samples):
            raise DataError(f"{type(self).__name__}.find_samples must return Samples with at least one row.")
        methods = {
            name for kind in (Kind, DataModule) for name, value in vars(kind).items() if inspect.isfunction(value)
        }
        if taken := [name for name in vars(self) if name in methods and not callable(vars(self)[name])]:
            raise DataError(f"{type(self).__name__}'s attribute {taken[0]} hides a method of DataModule. Rename it.")
        if self._labelled:
            screen_rows(samples, self)
        self._inline = {} if samples.inline is None else dict(zip(samples.id, samples.inline, strict=True))
        self.store, broken = self.build_store(samples)
        samples.skip(np.array(list(broken), np.int64), UNREADABLE, broken.values())
        self.copies = np.arange(len(samples))
        if self._labelled:
            refuse_widely_broken(samples, self)
            rows = np.flatnonzero(~samples.skipped)
            self.copies[rows] = find_copies(self.store, rows, self.are_copies)
        return samples

    def build_store(self, samples: Samples) -> tuple[Store, dict[int, str]]:
        rows = np.flatnonzero(~samples.skipped)
        decoder = ModuleDecoder(self, samples.id, samples.inline)
        decoder.refuse_random_reads(rows)
        return build_store(decoder, rows, self.cache_dir, self.root)

    def split_rows(self, samples: Samples) -> tuple[Array, Array, dict[int, float]]:
        return assign(samples, self.store.index["content"], self.copies, self)

    def _arrange(self) -> None:
        """Split and fit. What a checkpoint restored is never fitted again."""
        assert self._found is not None
        samples, index, run = self._found.copy(), self.store.index, self._run
        self.inspect(samples, np.flatnonzero(~samples.skipped))
        shares: dict[int, float] = {}
        if not self._labelled:
            self.side, self.groups = np.where(samples.skipped, SKIPPED, TEST), index["content"]
        elif self._scoring and run:
            own_root = os.path.realpath(self.root) == self._run_root
            self.side, self.groups = assign_unseen(
                samples,
                index,
                self.copies,
                self,
                run,
                self.classes,
                own_root=own_root,
                named_groups=self.named_groups,
            )
        else:
            refuse_widely_broken(samples, self)
            if run:
                skip_unknown_classes(samples, self.classes)
            else:
                self.classes = self.name_classes(samples)
            if len(self.classes) < 2:
                raise DataError(
                    f"{self.root} has the one class {self.classes[0]!r}, and training needs two. Check root."
                )
            self.side, self.groups, shares = self.split_rows(samples)
        numbers = {name: index for index, name in enumerate(self.classes)}
        self.samples, self.labels = samples, each(lambda name: numbers.get(name, -1), samples.label, np.int64)
        self._record: Record | None = None
        if not run:
            rows = self.rows_in("train")
            self.fitted = {"class_weights": class_weights(self.labels[rows], len(self.classes)), **self.fit(rows)}
            self.adopt()
            self.check_batches(rows)
        elif self._labelled and not self._scoring and not self.changes():
            self.side[index["size"] > 0] = run.side
            self._record = run
        if self._labelled:
            told = {finding.text for finding in self.findings}
            self.findings = review(samples, self.side, self.labels, self.classes, shares, bool(self.fold))
            for finding in self.findings:
                if finding.text not in told:
                    log.warning(finding.text)

    def rows_in(self, split: str) -> Array:
        """The positions, in `samples` and in split.csv, of a split's rows."""
        if split not in SPLITS[:SKIPPED]:
            raise DataError(f"There is no split called {split!r}: there are train, val and test.")
        if self._found is None:
            self.setup()
        return np.flatnonzero(self.side == SPLITS.index(split))

    def plan(self, split: str, ranks: int = 1) -> Plan:
        rows = self.rows_in(split)
        if split != "train":
            return Plan(rows, self.batch_size, ranks)
        weights = np.array(self.fitted["class_weights"])[self.labels[rows]] if self.balance == "sampler" else None
        return Plan(rows, self.batch_size, ranks, True, self.seed, weights, self.bucket_lengths(rows), self.drop_last)

    def batches(self, split: str) -> Batches:
        self.rows_in(split)
        return Batches(self.store, self.batcher(split == "train"), self.samples.id, self.batch_columns())

    def dataset(self, split: str) -> SplitDataset:
        """A map-style Dataset of one split's samples, each a dict of tensors."""
        return SplitDataset(self.batches(split), self.rows_in(split), split == "train", self.normalizes == "device")

    def example_batch(self) -> Any:
        """Two training rows as a batch, from which a model can size itself."""
        return self.batches("train").make(Job(self.rows_in("train")[:2], (0,)))

    def show_batch(self, split: str = "train", count: int = 8) -> Gallery:
        """Samples as the model gets them, which a notebook shows as a picture."""
        rows = self.rows_in(split)
        if split == "train":
            rows = np.concatenate(self.plan(split).batches(0)[:count])[:count]
        else:  # spread out, as evaluation rows come class by class
            rows = rows[:: max(1, len(rows) // count)][:count]
        return self.show_rows(rows, self.samples.label[rows].tolist(), split)

    def show_rows(self, rows: Array, captions: Sequence[str], split: str = "val") -> Gallery:
        batches, tiles = self.batches(split), []
        for row, caption in zip(rows.tolist(), captions, strict=True):
            batch = batches.make(Job(np.array([row]), (self.seed, row)))
            sample = {key: values[0] for key, values in batch.items()} | {"row": torch.tensor(row)}
            tiles.append(Tile(self.depict(sample), caption, self.samples.id[row]))
        return Gallery(tiles)

    def train_dataloader(self) -> Loader:
        loader = make_loader(self, "train")
        if self._schedule:  # asking for the loader again must not repeat an epoch
            loader.sampler.epoch = self._schedule.epoch
        self._schedule = loader.sampler
        return loader

    def val_dataloader(self) -> Loader:
        return make_loader(self, "val")

    def test_dataloader(self) -> Loader:
        return make_loader(self, "test")

    def predict_dataloader(self) -> Loader:
        return make_loader(self, "test")

    def write_split(self, path: Path) -> None:
        samples, splits = self.samples, np.array(SPLITS, object)[self.side]
        lines = zip(samples.id, splits, samples.label, samples.group, samples.note, strict=True)
        write_csv(path, ["id", "split", "label", "group", "note"], lines)

    # Checkpoints.

    def state_dict(self) -> dict[str, Any]:
        if self._run is None:
            self.rows_in("train")
        root = self._run_root or os.path.realpath(self.root)
        return {
            "classes": self.classes,
            "fitted": self.fitted,
            "rows": (self._run or self._own_record()).to_tensors(),
            "root": root,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.classes, self.fitted = list(state_dict["classes"]), dict(state_dict["fitted"])
        self._run, self._run_root = Record.from_tensors(state_dict["rows"]), state_dict["root"]
        self.adopt()
        if self._found is not None:  # Lightning restores after setup
            stage = self.trainer.state.fn if self.trainer else None
            self._scoring = self._is_scoring(stage)
            self._arrange()
            if stage in ("fit", "validate"):
                self.resume()

    def changes(self) -> str:
        """How the rows differ from those of the restored run. Empty if they do not."""
        assert self._run is not None
        return self._run.difference(self._own_record(), self.samples.id[self.store.index["size"] > 0])

    def _own_record(self) -> Record:
        self._record = self._record or Record.of(self.samples, self.store.index, self.side)
        return self._record

    def _is_scoring(self, stage: str | None) -> bool:
        """Whether the test rows are to be whatever the restored run never saw."""
        return self._run is not None and not self._resumed and stage in ("test", "predict")

    def resume(self, earlier_ids: Iterable[str] = ()) -> None:
        """Go on with the restored run, whose rows these must be. Given its ids, a refusal names the lost ones."""
        self.setup("fit")
        self._resumed = True
        if changes := self.changes():
            gone = sorted(set(earlier_ids) - set(self.samples.id))
            changes += f"; gone: {some(gone)}" if gone else ""
            raise DataError(f"{self.root} is not as it was in the run ({changes}). Put it back, or start a new run.")

    # Variants of a module.

    @staticmethod
    def from_dataset(
        dataset: Any,
        labels: Any = None,
        groups: Any = None,
        eval_dataset: Any = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        **options: Any,
    ) -> "DataModule":
        """Splits, balancing and loaders for a map-style Dataset. `eval_dataset` is the same without augmentation."""
        from feedline.core.wrapped import DatasetModule

        return DatasetModule(
            source=dataset,
            eval_source=eval_dataset,
            item_labels=labels,
            item_groups=groups,
            collate_fn=collate_fn,
            **options,
        )

    def in_fold(self, number: int, of: int) -> Self:
        """One fold of a cross-validation, with its own split and statistics and this module's store."""
        if self._found is None:
            self._found = self.gather()
        fold = copy.copy(self)
        fold.fold, fold._schedule, fold.fitted = (number, of), None, {}
        fold._arrange()
        return fold

    def for_inputs(self, path: Path) -> Self:
        """A restored module over inputs that need no labels. All that can be read are its test rows."""
        inputs = copy.copy(self)
        inputs.root, inputs.cache_dir, inputs._labelled, inputs._found = path, None, False, None
        inputs.setup("predict")
        return inputs

    @property
    def decodes_on_the_fly(self) -> bool:
        return bool(np.any(self.store.index["offset"][self.rows_in("train")] < 0))

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def class_weights(self) -> torch.Tensor:
        """For each class, the inverse of its share of the training rows, scaled to average 1 over those rows."""
        return torch.tensor(self.fitted["class_weights"])
