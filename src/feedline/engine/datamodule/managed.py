"""The state of a DataModule: its prepared splits, and what it writes to and restores from a checkpoint."""

import logging
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch

from feedline.engine.core import DecodedDataset, Prepared, Run
from feedline.engine.datamodule.configured import ConfiguredData
from feedline.engine.datamodule.fitted_attribute import FittedAttribute
from feedline.engine.datamodule.preparing import resumed, review, unseen
from feedline.engine.gallery import Gallery
from feedline.engine.legacy import migrate_data_state
from feedline.engine.loading.collate import Batch, SplitDataset
from feedline.engine.loading.device import stepped
from feedline.engine.loading.job import Job
from feedline.engine.loading.loader import JobSampler
from feedline.engine.loading.trainer import reopen_cut_epoch, to_precision
from feedline.engine.saved import load_module, storable_options
from feedline.engine.split.record import Record
from feedline.engine.targets.registry import restored_target

log = logging.getLogger("feedline")


@dataclass(eq=False)
class ManagedData(ConfiguredData):
    """The base of `DataModule`. It keeps the prepared splits, and saves and restores them with a checkpoint."""

    classes = FittedAttribute(list)
    class_weights = FittedAttribute(torch.tensor)  # the inverse of each class's share of the training rows
    mean = FittedAttribute(lambda values: torch.tensor(values).reshape(-1))
    std = FittedAttribute(lambda values: torch.tensor(values).reshape(-1))
    num_features = FittedAttribute(int)  # F, of a batch's `features`
    vocab_size = FittedAttribute(int)  # the ids for padding and unknown tokens included

    __run = cast(Run | None, None)
    __training = cast(Prepared | None, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__decoded: DecodedDataset | None = None
        self.__test: Prepared | None = None
        self.__train_sampler: JobSampler | None = None
        self.__withheld: Batch = {}
        self.__logged: set[str] = set()
        self.__calls_model_hook = True

    # The prepared splits. Each is made at its first use.

    def decode_samples(self) -> DecodedDataset:
        """Find the samples, decode each once into the cache, and search for duplicates."""
        if self.__decoded is None:
            self.freeze_options()
            self.__decoded = self.make_source().open(self.make_modality(), self.make_target(), self)
        return self.__decoded

    def for_training(self) -> Prepared:
        if self.__training is None:
            run = self.__run
            prepared = resumed(self.decode_samples(), run, self) if run else review(self.split_and_fit(), self)
            self.__training = self.__adopt(prepared)
        return self.__training

    def for_test(self) -> Prepared:
        """The split to test on. For a restored run, its test rows are all those that the run never saw."""
        if self.__test is None:
            run = self.__run
            self.__test = self.__adopt(unseen(self.decode_samples(), run, self)) if run else self.for_training()
        return self.__test

    def prepared_for(self, stage: str | None) -> Prepared:
        """Return the prepared data for one of Lightning's stages, or for `train`, `val` or `test`."""
        return self.for_test() if stage in ("test", "predict") else self.for_training()

    def serve_prepared(self, prepared: Prepared) -> None:
        """Have the loaders serve this split, such as one fold."""
        self.__training = self.__test = self.__adopt(prepared)

    def is_restored(self) -> bool:
        return self.__run is not None

    def restored_run(self) -> Run | None:
        return self.__run

    def fitted_state(self) -> Run | Prepared | None:
        """The target and the statistics, if they have been fitted or restored."""
        return self.__run or self.__training

    def __adopt(self, prepared: Prepared) -> Prepared:
        for finding in prepared.findings:
            if finding.text not in self.__logged:
                self.__logged.add(finding.text)
                log.warning(finding.text)
        self.__decoded = prepared.decoded
        return prepared

    # State that outlives a loader.

    def continue_epochs(self, sampler: JobSampler) -> None:
        """Start a new training loader at the epoch that the last one reached, so that none is repeated."""
        if self.__train_sampler:
            sampler.epoch = self.__train_sampler.epoch
        self.__train_sampler = sampler

    def withheld_keys(self) -> Batch:
        """What `batch_keys` left out of the latest evaluation batch. Scoring needs its rows and whole masks."""
        return self.__withheld

    # What Lightning calls.

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Run any `device_transform`, and normalise uint8 inputs on the device.

        Lightning skips the model's hook of this name when the DataModule has one, so it is called here.
        """
        batch = self.__finish_on_device(batch)
        model = self.trainer.lightning_module if self.trainer and self.calls_model_hook() else None
        return batch if model is None else model.on_after_batch_transfer(batch, dataloader_idx)

    def calls_model_hook(self) -> bool:
        """False for a run of 0.2.0 or earlier, whose model was trained without its `on_after_batch_transfer`."""
        return self.__calls_model_hook

    def __finish_on_device(self, batch: Any) -> Any:
        prepared = self.__test or self.for_training()
        batch = stepped(batch, prepared.transforms.device, self.batch_keys)

        def finish(input: Any) -> Any:
            return to_precision(self.trainer, prepared.decoded.modality.on_device(input, prepared.statistics))

        if isinstance(batch, dict):
            return batch | {"input": finish(batch["input"])} if "input" in batch else batch
        if not self.batch_keys:
            return batch
        return tuple(finish(one) if key == "input" else one for key, one in zip(self.batch_keys, batch, strict=False))

    def state_dict(self) -> dict[str, Any]:
        run = self.__run or self.for_training().run
        state = {"classes": list(run.target.names), "fitted": run.statistics, "rows": run.record.to_tensors()}
        return {**state, "root": run.root, "model_hook": self.__calls_model_hook, **storable_options(self)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state_dict = migrate_data_state(state_dict)
        statistics = dict(state_dict["fitted"])
        target = restored_target(state_dict["classes"], statistics, self.make_target())
        record = Record.from_tensors(state_dict["rows"])
        self.__run = Run(target, statistics, record, state_dict["root"], state_dict["options"])
        self.__training = self.__test = None  # Lightning restores after setup, and the run's values must win
        self.__calls_model_hook = state_dict["model_hook"]
        reopen_cut_epoch(self.trainer)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, **options: Any) -> Self:  # type: ignore[override]
        """Restore a run's options, classes, statistics and split. Keywords override its options."""
        return load_module(cls, checkpoint_path, options)

    # For models and people.

    @property
    def num_classes(self) -> int:
        return len(self.classes or ())

    def dataset(self, split: str) -> SplitDataset:
        """A map-style Dataset of one split's samples, each a dict of tensors."""
        prepared = self.prepared_for(split)
        raw = prepared.decoded.modality.normalize == "device"
        return SplitDataset(prepared.batches(split), prepared.rows_in(split), split == "train", raw)

    def example_batch(self) -> Any:
        """Two training rows as a batch, from which a model can size itself."""
        prepared = self.for_training()
        return prepared.batches("train").make(Job(prepared.rows_in("train")[:2], (0,)))

    def show_batch(self, split: str = "train", count: int = 8) -> Gallery:
        """Samples as the model gets them, which a notebook shows as a picture."""
        prepared = self.prepared_for(split)
        rows = prepared.rows_in(split)
        if split == "train":
            rows = np.concatenate(self.make_batch_sampler(split).batches(0)[:count])[:count]
        else:  # spread out, as evaluation rows come class by class
            rows = rows[:: max(1, len(rows) // count)][:count]
        return prepared.show(rows, prepared.samples.texts("label", rows), split, self.seed)
