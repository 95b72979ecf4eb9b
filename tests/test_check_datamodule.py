"""A deliberately faulty module for each check."""

import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from makers import image_folders, pixels
from torch.utils.data import DataLoader, Subset, TensorDataset

from feedline import DataModule, ImageDataModule, Samples
from feedline.images.digits import DigitsDataModule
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
    def rows_in(self, split):
        super().rows_in(split)
        return np.flatnonzero(np.arange(60) % 3 == ("train", "val", "test").index(split))


class AugmentsEvaluation(Sound):
    def batcher(self, training):
        return super().batcher(True)

    def val_dataloader(self):
        return DataLoader(self.dataset("val"), 4, shuffle=True)


class DropsTheLastBatch(Sound):
    def test_dataloader(self):
        return DataLoader(self.dataset("test"), 5, drop_last=True)


class RepeatsARow(Sound):
    def val_dataloader(self):
        return DataLoader(Subset(self.dataset("val"), [0, *range(len(self.rows_in("val")))]), 4)


class FitsOnAllRows(Sound):
    def fit(self, rows):
        return super().fit(np.arange(len(self.samples)))


class ScalesByAllRows(Sound):
    def find_samples(self):
        samples = super().find_samples()
        self.level = 0
        self.level = np.mean([self.read(id) for id in samples.id], axis=0) // 2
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
        (DropsTheLastBatch, "the test loader loses"),
        (RepeatsARow, "the val loader repeats"),
        (FitsOnAllRows, "depend on test rows.*mean.*fit.rows"),
        (ScalesByAllRows, "depend on test rows"),
        (HoldsAnOpenFile, "workers: file cannot be sent.*lazily"),
        (SharesACursor, "several threads"),
    ],
)
def test_each_fault_is_caught_with_how_to_mend_it(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_datamodule(kind())


def test_a_transform_that_cannot_reach_a_worker_is_caught():
    with pytest.raises(AssertionError, match="cannot be sent"):
        check_datamodule(Sound(train_transform=lambda image: image.resize((8, 8))))


@pytest.mark.parametrize(
    "make",
    [
        Sound,
        pytest.param(DigitsDataModule, marks=pytest.mark.slow),
        lambda: ImageDataModule(image_folders(), size=16, jitter=0.2, balance="sampler"),
        lambda: DataModule.from_dataset(
            TensorDataset(torch.randn(40, 3), torch.arange(40) % 2), groups=np.arange(40) // 2
        ),
    ],
)
def test_sound_modules_pass(make):
    check_datamodule(make())
