"""A command's data. Any LightningDataModule will do, and one of Feedline's can say and promise more."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.engine.core import DecodedDataset, Prepared, Results, Target
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.data_info import data_target, ours
from feedline.engine.features import describe_features
from feedline.engine.files import written
from feedline.engine.report.page import about_data
from feedline.engine.samples import SPLITS
from feedline.engine.shortcuts import Shortcut, find_shortcut
from feedline.engine.split.split_csv import write_split
from feedline.engine.workers import machine_lock

UNCHECKED = (
    "is not a Feedline DataModule. Groups, statistics fitted on test rows and rows lost before the loaders do not show "
    "in batches, so those could not be checked."
)


class RunData:
    """Any DataModule. It sets itself up when the Trainer asks, and nothing is known of its rows."""

    def __init__(self, module: LightningDataModule) -> None:
        self.module = module
        self.name = type(module).__name__
        self.headline = self.name
        self.cautions = [f"{self.name} {UNCHECKED}"]  # what Feedline cannot vouch for
        self.details: list[str] = []  # further lines under the headline
        self.findings: list[str] = []
        self.if_slow: list[str] = []  # advice, should training wait for its data
        # The splits that it has, each with its rows if those are known.
        self.rows: dict[str, Array | None] = {
            split: None for split in SPLITS[:3] if is_overridden(f"{split}_dataloader", module)
        }

    @property
    def target(self) -> Target:
        return data_target(self.module)

    @cached_property
    def shortcut(self) -> Shortcut | None:
        return None

    def served(self) -> LightningDataModule:
        """The module, for a Trainer."""
        return self.module

    def steps(self, processes: int) -> int | None:
        """The training steps in an epoch, if known."""

    def with_groups(self, results: Results) -> Results:
        """The results with each row's `group`, and any `baseline`, if known."""
        return results

    def write_split(self, out: Path) -> None:
        pass

    def report(self) -> dict[str, Any]:
        """Its part of report.html."""
        return {}


class PreparedData(RunData):
    """A Feedline DataModule, with the split that it is to serve."""

    module: ManagedData

    def __init__(self, module: ManagedData, prepared: Prepared) -> None:
        super().__init__(module)
        self.prepared = prepared
        self.rows = {split: rows for split in SPLITS[:3] if len(rows := prepared.rows_in(split))}
        counts = np.bincount(prepared.split, minlength=len(SPLITS))
        names = prepared.target.names
        self.headline += "" if module.root == Path() else f" on {module.root}"
        self.headline += f": {counted(len(names), prepared.target.noun)}; rows: " if names else ": rows: "
        self.headline += ", ".join(f"{count:,} {split}" for split, count in zip(SPLITS, counts, strict=True) if count)
        self.details = describe_features(prepared.statistics)
        self.cautions = list(prepared.decoded.modality.cautions)
        self.findings = [finding.text for finding in prepared.findings]
        if prepared.decoded.store.decodes_on_the_fly():
            self.if_slow = ["Samples are decoded anew each epoch: keep the data, or cache_dir, on a fast, roomy disk."]
        elif prepared.batches("train").runs_user_code:
            self.if_slow = ["Your code runs one sample at a time: use the built-in augmentation, or raise num_workers."]
        else:
            self.if_slow = ["Raise num_workers or batch_size, and keep cache_dir on a fast local disk."]

    @property
    def target(self) -> Target:
        return self.prepared.target

    @cached_property
    def shortcut(self) -> Shortcut | None:
        return find_shortcut(self.prepared)

    def served(self) -> ManagedData:
        self.module.serve_prepared(self.prepared)
        return self.module

    def steps(self, processes: int) -> int:
        return len(replace(self.served().make_batch_sampler("train"), ranks=processes))

    def with_groups(self, results: Results) -> Results:
        results = results | {"group": self.prepared.groups[results["row"]]}
        baseline = self.prepared.decoded.modality.baseline(self.target, results["row"])
        return results if baseline is None else results | {"baseline": baseline}

    def write_split(self, out: Path) -> None:
        with written(out / "split.csv") as draft:
            write_split(draft, self.prepared.samples, self.prepared.split, self.prepared.groups)

    def report(self) -> dict[str, Any]:
        return about_data(self.served(), self.prepared) | {"shortcut": self.shortcut}


def must_be_ours(module: LightningDataModule, otherwise: str) -> ManagedData:
    own = ours(module)
    if own is None:
        raise DataError(f"{type(module).__name__} is not a Feedline DataModule, so it {otherwise}.")
    return own


def opened(module: ManagedData) -> DecodedDataset:
    """Decode the samples, for a command that prepares the split itself."""
    _prepare_data(module)
    return module.decode_samples()


def _prepare_data(module: ManagedData) -> None:
    with machine_lock(type(module).__name__, Path(module.root).absolute()):  # it may download, and all processes ask
        module.prepare_data()


def prepared_for(stage: str, module: LightningDataModule) -> RunData:
    """Set a module up for `fit` or for `test`. Faults in the data show now, before a command has written anything."""
    own = ours(module)
    if own is None:
        return RunData(module)
    _prepare_data(own)
    own.setup(stage)
    return PreparedData(own, own.prepared_for(stage))
