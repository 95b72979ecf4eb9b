"""What a user's code does between a file and the network holds in every score and prediction, or is refused."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from makers import PROJECT, QUICK, command, image_folders, metrics, needs, train, weights

import feedline

BEST = "run/checkpoints/best.ckpt"
MINE = """
from dataclasses import dataclass

import lightning, numpy as np, torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from feedline import ImageDataModule


def swapped(batch):
    if isinstance(batch, dict):
        return batch | {"input": batch["input"].roll(1, 1)}
    input, label = batch
    return input.roll(1, 1), label


class Green(lightning.LightningModule):
    '''Right only if the red channel has been moved to the green one.'''

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, input):
        return input.float().mean((2, 3))[:, 1:] * self.gain

    def training_step(self, batch):
        return self.gain**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-9)


class Before:
    def on_before_batch_transfer(self, batch, dataloader_idx):
        assert self.trainer.state.stage
        return swapped(batch)


class After:
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return swapped(super().on_after_batch_transfer(batch, dataloader_idx))


class GreenBefore(Before, Green): ...
class GreenAfter(After, Green): ...
class DataBefore(Before, ImageDataModule): ...
class DataAfter(After, ImageDataModule): ...


class Stock(lightning.LightningDataModule):
    num_classes = 2

    def train_dataloader(self):
        labels = torch.arange(8) % 2
        return DataLoader(TensorDataset(torch.eye(3)[labels, :, None, None], labels), 4)

    val_dataloader = test_dataloader = train_dataloader


@dataclass
class Rolled(ImageDataModule):
    by: int = 0

    def read_file(self, path):
        return np.roll(Image.open(path), self.by, 2)
"""
FIRST_IS_BEST = """

class FirstIsBest(lightning.Callback):
    def on_train_epoch_end(self, trainer, model):
        trainer.checkpoint_callback.score = 2
"""
PHOTOS = "--data.root", "photos", "--data.size", 16


@pytest.fixture(autouse=True)
def with_the_users_code(in_an_empty_folder):
    Path("mine.py").write_text(MINE), image_folders()


def assert_always_right():
    assert metrics("run")["test"]["accuracy"] == 1
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"]["accuracy"] == 1
    command("predict", BEST, "photos")
    written = pd.read_csv("predictions.csv")
    assert list(written.prediction) == [id.partition("/")[0] for id in written.id]
    loaded = feedline.load(BEST).predict([f"photos/{id}" for id in written.id])
    assert list(loaded.prediction) == list(written.prediction)
    assert list(loaded.confidence) == pytest.approx(list(written.confidence), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["null", "[input,label]"])
@pytest.mark.parametrize(
    ("data", "model"), [("mine.DataBefore", "Green"), ("mine.DataAfter", "Green"), ("ImageDataModule", "GreenBefore")]
)
def test_batch_hooks_run_wherever_a_row_is_scored(data, model, keys):
    options = "--data", data, *PHOTOS, "--data.batch_keys", keys, "--model", f"mine.{model}"
    command("train", *options, "--trainer.max_epochs", 1, "--out", "run")
    assert_always_right()


@pytest.mark.slow
def test_a_models_hook_runs_on_the_batches_of_any_datamodule():
    command("train", "--data", "mine.Stock", "--model", "mine.GreenAfter", "--trainer.max_epochs", 1, "--out", "run")
    assert metrics("run")["test"]["accuracy"] == 1


@pytest.mark.slow
def test_averaged_weights_are_kept_and_are_those_that_are_scored():
    Path("mine.py").write_text(MINE + FIRST_IS_BEST)
    averaging = "--trainer.callbacks+=EMAWeightAveraging", "--trainer.callbacks.decay", 0.5
    train(*averaging, "--trainer.callbacks+=mine.FirstIsBest", "--trainer.max_epochs", 3, "--data.balance", "loss")
    assert not torch.equal(*(weights("run", name)["net.head.1.weight"] for name in ("best", "last")))
    command("predict", BEST, "photos")
    scored, predicted = (pd.read_csv(path, index_col="id") for path in ("run/predictions.csv", "predictions.csv"))
    assert list(scored.confidence) == pytest.approx(list(predicted.confidence[scored.index]), abs=1e-5)


@needs("export")
@pytest.mark.slow
def test_a_models_hook_is_not_exported():
    options = "--data", "ImageDataModule", *PHOTOS, "--model", "mine.GreenBefore"
    command("train", *options, "--trainer.max_epochs", 1, "--out", "run")
    with pytest.raises(SystemExit, match="your own on_before_batch_transfer"):
        command("export", BEST)


@needs("shards")
@pytest.mark.slow
def test_a_run_on_shards_reads_new_files_as_the_packed_ones_were_read():
    command("pack", "--data", "mine.Rolled", *PHOTOS, "--data.by", 1, "--model", "mine.Green", "--out", "shards")
    assert str(Path.cwd()) not in json.dumps(json.loads(Path("shards/manifest.json").read_text())["kind"])
    options = "--config", PROJECT / "configs/shards.yaml", "--data.root", "shards"
    command("train", *options, "--trainer.max_epochs", 1, "--out", "run")
    assert_always_right()


@needs("shards", "export")
@pytest.mark.slow
def test_a_run_on_shards_that_were_read_by_the_users_code_is_not_exported():
    command("pack", "--data", "mine.Rolled", *PHOTOS, "--out", "shards")
    command("train", "--config", PROJECT / "configs/shards.yaml", "--data.root", "shards", *QUICK, "--out", "run")
    with pytest.raises(SystemExit, match="your own read_file"):
        command("export", BEST)


def test_a_step_that_unpacks_a_dict_is_told_how_to_get_tuples():
    Path("unpacking.py").write_text(
        "from feedline import Classifier\n\n"
        "class Net(Classifier):\n"
        "    def training_step(self, batch, batch_idx):\n"
        "        x, y = batch\n"
    )
    image_folders()
    with pytest.raises(ValueError, match="to unpack") as raised:
        train("--model", "unpacking.Net")
    assert "--data.batch_keys '[input, label]'" in raised.value.__notes__[-1]
