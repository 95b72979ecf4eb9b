"""A command's data. Any LightningDataModule will do, and one of Feedline's can say and promise more."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.data.base import DataModule
from feedline.engine.cache.user_code import UserCode
from feedline.engine.core import DecodedDataset, Prepared, Results
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted
from feedline.engine.files import written
from feedline.engine.report.page import about_data
from feedline.engine.samples import SPLITS
from feedline.engine.split.split_csv import write_split
from feedline.engine.workers import one_at_a_time

UNCHECKED = (
    "is not a Feedline DataModule, so these promises could not be checked: no group or copy crosses a split; "
    "statistics come from training rows only; evaluation is deterministic and counts each row once; no row is lost; "
    "the same seed gives the same batches."
)


class Stock:
    """A module that sets itself up when the Trainer asks, and of whose rows nothing is known."""

    def __init__(self, module: LightningDataModule) -> None:
        self.module, self.name = module, type(module).__name__
        self.headline = self.name
        self.cautions = [f"{self.name} {UNCHECKED}"]  # what Feedline cannot vouch for
        self.findings: list[str] = []
        self.if_slow: list[str] = []
        # The splits that it has, each with its rows if those are known.
        self.rows: dict[str, Array | None] = {
            split: None for split in SPLITS[:3] if is_overridden(f"{split}_dataloader", module)
        }

    def served(self) -> LightningDataModule:
        """The module, for a Trainer."""
        return self.module

    def steps(self, processes: int) -> int | None:
        """In an epoch."""

    def grouped(self, results: Results) -> Results:
        return results

    def write_split(self, out: Path) -> None:
        pass

    def report(self) -> dict[str, Any] | None:
        """Its part of report.html."""


class Known(Stock):
    """A Feedline DataModule, with what has been prepared for it to serve."""

    module: DataModule

    def __init__(self, module: DataModule, prepared: Prepared) -> None:
        super().__init__(module)
        self.prepared, counts = prepared, np.bincount(prepared.split, minlength=len(SPLITS))
        self.rows = {split: rows for split in SPLITS[:3] if len(rows := prepared.rows_in(split))}
        self.headline += "" if module.root == Path() else f" on {module.root}"
        names = prepared.target.names
        self.headline += f": {counted(len(names), prepared.target.noun)}; rows: " if names else ": rows: "
        self.headline += ", ".join(f"{count:,} {split}" for split, count in zip(SPLITS, counts, strict=True) if count)
        self.cautions = list(prepared.decoded.modality.cautions)
        self.findings = [finding.text for finding in prepared.findings]
        if prepared.decoded.store.decodes_on_the_fly():
            self.if_slow = ["Samples are decoded anew each epoch: keep the data, or cache_dir, on a fast, roomy disk."]
        elif prepared.decoded.modality.collate(prepared.statistics, training=True).runs_user_code:
            self.if_slow = ["Your code runs one sample at a time: use the built-in augmentation, or raise num_workers."]
        else:
            self.if_slow = ["Raise num_workers or batch_size, and keep cache_dir on a fast local disk."]

    def served(self) -> DataModule:
        self.module.serve_prepared(self.prepared)
        return self.module

    def steps(self, processes: int) -> int:
        return len(self.prepared.batch_sampler("train", self.module, processes))

    def grouped(self, results: Results) -> Results:
        baseline = self.prepared.decoded.modality.baseline(self.prepared.target, results["row"])
        results = results if baseline is None else results | {"baseline": baseline}
        return results | {"group": self.prepared.groups[results["row"]]}

    def write_split(self, out: Path) -> None:
        with written(out / "split.csv") as draft:
            write_split(draft, self.prepared.samples, self.prepared.split, self.prepared.groups)

    def report(self) -> dict[str, Any]:
        return about_data(self.served(), self.prepared)


def ours(module: LightningDataModule) -> DataModule | None:
    """The one place that tells the two apart."""
    return module if isinstance(module, DataModule) else None


def must_be_ours(module: LightningDataModule, otherwise: str) -> DataModule:
    if (own := ours(module)) is None:
        raise DataError(f"{type(module).__name__} is not a Feedline DataModule, so it {otherwise}.")
    return own


def own_reading(module: DataModule) -> UserCode:
    """Any code of the user's that reads an input. For shards, it is that of the module that was packed."""
    return UserCode(module.reading_module() if hasattr(module, "reading_module") else module, DataModule)


def opened(module: DataModule) -> DecodedDataset:
    """For a command that prepares the split itself."""
    _prepare_data(module)
    return module.decode_samples()


def _prepare_data(module: DataModule) -> None:
    with one_at_a_time(type(module).__name__, Path(module.root).absolute()):  # it may download, and all processes ask
        module.prepare_data()


def prepared_for(stage: str, module: LightningDataModule) -> Stock:
    """For `fit` or for `test`. Faults in the data show now, before a command has written anything."""
    if (own := ours(module)) is None:
        return Stock(module)
    _prepare_data(own)
    own.setup(stage)
    return Known(own, own.for_training() if stage == "fit" else own.for_test())
