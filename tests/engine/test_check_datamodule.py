"""A deliberately faulty module for each check."""

import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from makers import image_folders, pixels
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

from feedline import DataModule, ImageDataModule, Samples
from feedline.data.digits import DigitsDataModule
from feedline.testing import check_datamodule


@dataclass(eq=False)
class Sound(ImageDataModule):
    size: int = 8

    def find_samples(self):
        self.handles = threading.local()
        return Samples(range(60), np.arange(60) % 2, np.arange(60) // 4)

    def read(self, id):
        return pixels(int(id))


class SplitsByRow(Sound):
    def val_dataloader(self):
        return DataLoader(ConcatDataset([self.dataset("val"), Subset(self.dataset("train"), [0])]), 4)


class AugmentsEvaluation(Sound):
    """Its loaders keep their order, and each pass gives the same."""

    def make_eval_transform(self, statistics):
        return self.make_train_transform(statistics)


class AugmentsAfterTransfer(Sound):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch = super().on_after_batch_transfer(batch, dataloader_idx)
        return batch | {"input": batch["input"] + torch.randn(())} if self.augments() else batch

    def augments(self):
        return True


class AugmentsTrainingAfterTransfer(AugmentsAfterTransfer):
    def augments(self):
        return self.trainer.training


class ShufflesEvaluation(Sound):
    def val_dataloader(self):
        return DataLoader(self.dataset("val"), 4, shuffle=True)


class DropsTheLastBatch(Sound):
    def test_dataloader(self):
        return DataLoader(self.dataset("test"), 5, drop_last=True)


class RepeatsARow(Sound):
    def val_dataloader(self):
        return DataLoader(Subset(self.dataset("val"), [0, *range(len(self.dataset("val")))]), 4)


class FitsOnAllRows(Sound):
    def fit_statistics(self, store, train_rows):
        return super().fit_statistics(store, store.held())


class ScalesByAllRows(Sound):
    def find_samples(self):
        samples = super().find_samples()
        self.level = 0
        self.level = np.mean([self.read(id) for id in samples.texts("id")], axis=0) // 2
        return samples

    def read(self, id):
        return np.clip(super().read(id) - self.level, 0, 255).astype(np.uint8)


class HoldsAnOpenFile(Sound):
    def find_samples(self):
        self.file = open(__file__, "rb")  # noqa: SIM115
        return super().find_samples()


class SharesACursor(Sound):
    def read(self, id):
        self.cursor = id
        time.sleep(0.001)
        return super().read(self.cursor)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (SplitsByRow, "Groups cross.*Samples.group"),
        (AugmentsEvaluation, "Evaluation is random.*train_transform"),
        (AugmentsAfterTransfer, "Evaluation is random"),
        (ShufflesEvaluation, "Evaluation is random"),
        (DropsTheLastBatch, "the test loader loses"),
        (RepeatsARow, "the val loader repeats"),
        (FitsOnAllRows, "depend on test rows.*mean.*fit_statistics, from its rows"),
        (ScalesByAllRows, "depend on test rows"),
        (HoldsAnOpenFile, "workers: file cannot be sent.*lazily"),
        (SharesACursor, "several threads"),
    ],
)
@pytest.mark.slow
def test_each_fault_is_caught_with_how_to_mend_it(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_datamodule(kind())


@pytest.mark.slow
def test_a_transform_that_cannot_reach_a_worker_is_caught():
    with pytest.raises(AssertionError, match="cannot be sent"):
        check_datamodule(Sound(train_transform=lambda image: image.resize((8, 8))))


@pytest.mark.parametrize(
    "make",
    [
        Sound,
        AugmentsTrainingAfterTransfer,
        pytest.param(DigitsDataModule, marks=pytest.mark.slow),
        lambda: ImageDataModule(image_folders(), size=16, jitter=0.2, balance="sampler"),
        lambda: DataModule.from_dataset(
            TensorDataset(torch.randn(40, 3), torch.arange(40) % 2), groups=np.arange(40) // 2
        ),
    ],
)
@pytest.mark.slow
def test_sound_modules_pass(make):
    check_datamodule(make())
