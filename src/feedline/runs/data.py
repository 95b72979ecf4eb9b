"""A command's data. Any LightningDataModule will do, and one of Feedline's can say and promise more."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning import LightningDataModule, Trainer

from feedline.core.datamodule import DataModule
from feedline.core.prepare import Prepared
from feedline.core.target import Tally, Target
from feedline.core.wrapped import Items
from feedline.digests import Array
from feedline.errors import DataError, counted
from feedline.models.task import target_of
from feedline.report.data import about_data
from feedline.samples.table import SPLITS
from feedline.split.sheet import write_split


@dataclass(frozen=True)
class Stock:
    """A module that sets itself up when the Trainer asks, and of whose rows nothing is known."""

    module: Any
    seeds_workers: ClassVar[bool] = True  # whether Lightning must, as its batches have no keyed draws

    @property
    def name(self) -> str:
        return type(self.module).__name__

    @property
    def target(self) -> Target:
        if not (target := target_of(self.module)).names:
            raise DataError(f"{self.name} needs a num_classes attribute.")
        return target

    def served(self) -> LightningDataModule:
        """The module, for a Trainer."""
        module: LightningDataModule = self.module
        return module

    def has_rows(self, split: str) -> bool:
        loader = f"{split}_dataloader"
        return getattr(type(self.module), loader) is not getattr(LightningDataModule, loader)

    def planned(self, split: str, trainer: Trainer) -> list[Array] | None:
        """The rows of each of this process's batches."""
        return None

    def grouped(self, tally: Tally) -> Tally:
        return tally

    def write_split(self, out: Path) -> None:
        pass

    def cautions(self) -> list[str]:
        """What Feedline cannot vouch for, because the user's own code is in charge of it."""
        return [
            f"{self.name} is not a Feedline DataModule, so these promises could not be checked: no group or "
            "copy crosses a split; statistics come from training rows only; evaluation is deterministic and counts "
            "each row once; no row is lost; the same seed gives the same batches."
        ]

    def findings(self) -> list[str]:
        return []

    def headline(self) -> str:
        return self.name

    def if_slow(self) -> list[str]:
        return []

    def report(self) -> dict[str, Any] | None:
        return None

    def show(self, rows: Array, captions: list[str]) -> Any:
        return None


@dataclass(frozen=True)
class Known(Stock):
    """A Feedline DataModule, with what has been prepared for it to serve."""

    module: DataModule
    prepared: Prepared
    seeds_workers = False

    def served(self) -> DataModule:
        self.module.serve_prepared(self.prepared)
        return self.module

    def has_rows(self, split: str) -> bool:
        return len(self.prepared.rows_in(split)) > 0

    def planned(self, split: str, trainer: Trainer) -> list[Array]:
        return self.prepared.plan(split, self.module, trainer.world_size).batches(0, trainer.global_rank)

    def grouped(self, tally: Tally) -> Tally:
        return tally | {"group": self.prepared.groups[tally["row"]]}

    @property
    def target(self) -> Target:
        return self.prepared.target

    def write_split(self, out: Path) -> None:
        write_split(out / "split.csv", self.prepared.samples, self.prepared.split)

    def cautions(self) -> list[str]:
        if isinstance(self.prepared.corpus.kind, Items):
            return ["The items of a wrapped Dataset are not compared, so copies among them could cross a split."]
        return []

    def findings(self) -> list[str]:
        return [finding.text for finding in self.prepared.findings]

    def headline(self) -> str:
        counts = np.bincount(self.prepared.split, minlength=len(SPLITS))
        rows = ", ".join(f"{count:,} {split}" for split, count in zip(SPLITS, counts, strict=True) if count)
        place = "" if self.module.root == Path() else f" on {self.module.root}"
        return f"{self.name}{place}: {counted(len(self.target.names), 'class')}; rows: {rows}"

    def if_slow(self) -> list[str]:
        if self.prepared.corpus.store.decodes_on_the_fly():
            return ["Samples are decoded anew each epoch: keep the data, or cache_dir, on a fast disk with room."]
        if self.prepared.batches("train").batcher.runs_user_code:
            return ["Your own code runs one sample at a time: use the built-in augmentation, or raise num_workers."]
        return ["Raise num_workers or batch_size, and keep cache_dir on a fast local disk."]

    def report(self) -> dict[str, Any]:
        return about_data(self.served(), self.prepared)

    def show(self, rows: Array, captions: list[str]) -> Any:
        ids = self.prepared.samples.texts("id", rows)
        return self.prepared.show(rows, [f"{text}\n{id}" for text, id in zip(captions, ids, strict=True)])


def ours(module: LightningDataModule) -> DataModule | None:
    """The one place that tells the two apart."""
    return module if isinstance(module, DataModule) else None


def must_be_ours(module: LightningDataModule, otherwise: str) -> DataModule:
    if (own := ours(module)) is None:
        raise DataError(f"{type(module).__name__} is not a Feedline DataModule, so it {otherwise}.")
    return own


def prepared_for(stage: str, module: LightningDataModule) -> Stock:
    """For `fit` or for `test`. Faults in the data show now, before a command has written anything."""
    if (own := ours(module)) is None:
        return Stock(module)
    own.prepare_data()
    own.setup(stage)
    return Known(own, own.for_training() if stage == "fit" else own.for_test())
