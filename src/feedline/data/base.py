"""The base DataModule: a shell that holds the options, and one `Prepared` for training and one for the test."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import default_collate

from feedline.engine.cache.user_code import Traced, UserCode
from feedline.engine.core.modality import Modality
from feedline.engine.core.prepare import Prepared, Run, prepare, resumed, unseen
from feedline.engine.core.source import DecodedDataset, Local, Source
from feedline.engine.core.target import Target, restored_target, target_class
from feedline.engine.errors import DataError
from feedline.engine.fitted_attribute import FittedAttribute
from feedline.engine.gallery import Gallery
from feedline.engine.loading.collate import SplitDataset
from feedline.engine.loading.device import stepped
from feedline.engine.loading.job import Job
from feedline.engine.loading.loader import JobSampler, Loader, make_loader
from feedline.engine.loading.nodes import refuse_different_data, together
from feedline.engine.loading.trainer import in_precision, reopen_cut_epoch, running
from feedline.engine.options import Options
from feedline.engine.readers.layout import Layout
from feedline.engine.samples import Samples
from feedline.engine.saved import load_module, storable_options
from feedline.engine.split.record import Record

log = logging.getLogger("feedline")


@dataclass(eq=False)
class DataModule(Options, Traced, LightningDataModule):
    """Finds, stores, splits, fits and batches samples. Subclass the kind that is closest to your data."""

    extensions: ClassVar[tuple[str, ...]] = ()
    """The endings, in lower case, of the files that are samples."""

    classes = FittedAttribute(list)
    class_weights = FittedAttribute(torch.tensor)  # the inverse of each class's share of the training rows
    mean = FittedAttribute(lambda values: torch.tensor(values).reshape(-1))
    std = FittedAttribute(lambda values: torch.tensor(values).reshape(-1))
    vocab_size = FittedAttribute(int)  # the ids for padding and unknown tokens included

    __run = cast(Run | None, None)  # with two underscores, no attribute of a subclass can clash with these
    __training = cast(Prepared | None, None)

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        self.expand_paths()
        self.check_options()
        self.__find: Callable[[Layout], Samples] = Layout.labelled
        self.__listed: Samples | None = None
        self.__decoded: DecodedDataset | None = None
        self.__test: Prepared | None = None
        self.__schedule: JobSampler | None = None
        self.__told: set[str] = set()

    # What a module of your own overrides.

    def find_samples(self) -> Samples:
        """The table of samples. By default it comes from `root`, `table` and `pattern`."""
        modality, folder, endings = self.make_modality(), self.base_folder, tuple(self.extensions)

        def is_sample(name: str) -> bool:
            return name.lower().endswith(endings) or modality.recognises(folder / name)

        own, needs_labels = UserCode(self, DataModule), not self.make_target().stored
        masks = self.target == "mask" and not own.has("read_target")
        layout = Layout(self, is_sample, modality.inline, needs_labels, masks, own.has("read"), bool(self.__run))
        self.__listed = self.__find(layout)
        return self.__listed

    def read(self, id: str) -> Any:
        """One sample. It is called once for each, from several threads, and must not be random."""
        if self.__listed and "inline" in self.__listed:
            return self.__listed.cell("inline", self.__listed.row_of[id])
        if self.__listed and "file" in self.__listed and id in self.__listed.row_of:
            id = self.__listed.cell("file", self.__listed.row_of[id])
        return self.read_file(self.base_folder / id)

    def read_file(self, path: Path) -> Any:
        return self.make_modality().read_whole(path)

    def read_target(self, id: str) -> Any:
        """A row's mask, its class for each step, or a target of your own."""
        raise NotImplementedError

    def fingerprint(self, id: str) -> object:
        """A value that changes whenever `read(id)` would. With it, your own `read` is cached between runs."""
        raise NotImplementedError

    # The three choices, and the way from them to a prepared split.

    def make_source(self) -> Source:
        return Local(self, DataModule)

    def make_modality(self) -> Modality:
        raise DataError(f"{type(self).__name__} should subclass ImageDataModule or a sequence module.")

    def make_target(self) -> Target:
        return target_class(self.target)()

    def decode_samples(self) -> DecodedDataset:
        return self.__decoded or self.make_source().open(self.make_modality(), self.make_target(), self)

    def open_inputs(self, path: Path) -> DecodedDataset:
        """Turn the module to files that need no labels."""
        self.root, self.cache_dir, self.__find = path, None, Layout.inputs
        return Local(self, DataModule).open_inputs(self.make_modality())

    def for_training(self) -> Prepared:
        if self.__training is None:
            decoded, run = self.decode_samples(), self.__run
            self.__training = self.__noted(
                resumed(decoded, run, self) if run else prepare(decoded, self.make_target(), self)
            )
        return self.__training

    def for_test(self) -> Prepared:
        if self.__test is None:
            self.__test = (
                self.__noted(unseen(self.decode_samples(), self.__run, self)) if self.__run else self.for_training()
            )
        return self.__test

    def serve_prepared(self, prepared: Prepared) -> None:
        """Have the loaders serve what a command prepared, such as one fold."""
        self.__training = self.__test = self.__noted(prepared)

    def restored_run(self) -> Run | None:
        return self.__run

    def fitted_state(self) -> Run | Prepared | None:
        return self.__run or self.__training

    def __noted(self, prepared: Prepared) -> Prepared:
        for finding in prepared.findings:
            if finding.text not in self.__told:
                self.__told.add(finding.text)
                log.warning(finding.text)
        self.__decoded = prepared.decoded
        return prepared

    def __holding(self, split: str | None) -> Prepared:
        return self.for_test() if split in ("test", "predict") else self.for_training()

    # What Lightning calls.

    def setup(self, stage: str | None = None) -> None:
        trainer = running(self.trainer)
        with together(trainer):
            prepared = self.__holding(stage)
        if trainer and trainer.world_size > 1:
            refuse_different_data(prepared.run.record, prepared.target.names)

    def train_dataloader(self) -> Loader:
        loader = self.__loader("train")
        if self.__schedule:  # asking for the loader again must not repeat an epoch
            loader.sampler.epoch = self.__schedule.epoch
        self.__schedule = loader.sampler
        return loader

    def val_dataloader(self) -> Loader:
        return self.__loader("val")

    def test_dataloader(self) -> Loader:
        return self.__loader("test")

    def predict_dataloader(self) -> Loader:
        return self.__loader("test")

    def __loader(self, split: str) -> Loader:
        prepared = self.__holding(split)
        modality = prepared.decoded.modality
        step = modality.device_step(prepared.statistics) if split == "train" else None
        return make_loader(self, prepared.batches(split), prepared.batch_sampler(split, self), modality.normalize, step)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        prepared = self.__test or self.for_training()
        modality, statistics = prepared.decoded.modality, prepared.statistics
        batch = stepped(batch, modality.device_step(statistics), self.batch_keys)

        def finish(input: Any) -> Any:
            return in_precision(self.trainer, modality.on_device(input, statistics))

        if isinstance(batch, dict):
            return batch | {"input": finish(batch["input"])} if "input" in batch else batch
        if not (keys := self.batch_keys):
            return batch
        return tuple(finish(one) if key == "input" else one for key, one in zip(keys, batch, strict=False))

    def state_dict(self) -> dict[str, Any]:
        run = self.__run or self.for_training().run
        held = {"classes": list(run.target.names), "fitted": run.statistics, "rows": run.record.to_tensors()}
        return {**held, "root": run.root, **storable_options(self)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        statistics, record = dict(state_dict["fitted"]), Record.from_tensors(state_dict["rows"])
        self.__run = Run(restored_target(state_dict["classes"], statistics), statistics, record, state_dict["root"])
        self.__training = self.__test = None  # Lightning restores after setup, and the run's values must win
        reopen_cut_epoch(self.trainer)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, **options: Any) -> Self:  # type: ignore[override]
        """The module as the run had it, but for the options that are given here."""
        return load_module(cls, checkpoint_path, options)

    # For models and people.

    @staticmethod
    def from_dataset(
        dataset: Any,
        labels: Any = None,
        groups: Any = None,
        eval_dataset: Any = None,
        collate_fn: Any = None,
        **options: Any,
    ) -> "DataModule":
        """Splits, balancing and loaders for a map-style Dataset. `eval_dataset` is the same without augmentation."""
        wrapped = import_module("feedline.engine.wrapped")  # a kind like any other, which builds on this class
        items = wrapped.Items(dataset, eval_dataset, collate_fn or default_collate)
        return cast(DataModule, wrapped.DatasetModule(items=items, labels=labels, groups=groups, **options))

    @property
    def num_classes(self) -> int:
        return len(self.classes or ())

    def dataset(self, split: str) -> SplitDataset:
        """A map-style Dataset of one split's samples, each a dict of tensors."""
        prepared = self.__holding(split)
        raw = prepared.decoded.modality.normalize == "device"
        return SplitDataset(prepared.batches(split), prepared.rows_in(split), split == "train", raw)

    def example_batch(self) -> Any:
        """Two training rows as a batch, from which a model can size itself."""
        prepared = self.for_training()
        return prepared.batches("train").make(Job(prepared.rows_in("train")[:2], (0,)))

    def show_batch(self, split: str = "train", count: int = 8) -> Gallery:
        """Samples as the model gets them, which a notebook shows as a picture."""
        prepared = self.__holding(split)
        rows = prepared.rows_in(split)
        if split == "train":
            rows = np.concatenate(prepared.batch_sampler(split, self).batches(0)[:count])[:count]
        else:  # spread out, as evaluation rows come class by class
            rows = rows[:: max(1, len(rows) // count)][:count]
        return prepared.show(rows, prepared.samples.texts("label", rows), split, self.seed)
