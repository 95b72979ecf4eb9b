"""What 0.2.0 stored opens as it did. `write.py` made the files in format-1/, which are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import command, metrics, needs, read_csv, ready, weights
from PIL import Image
from pinned import pin

import feedline

pytestmark = pytest.mark.slow
BEST = "whole/checkpoints/best.ckpt"


def case(name, root, *parts, inputs=None):
    return pytest.param(name, root, inputs or root, id=name, marks=needs(*parts))


CASES = [
    case("labels", "notes.csv"),
    case("numbers", "data/sizes.csv"),
    case("mask", "data", inputs="data/0.png"),
    case("steps", "data"),
    case("own", "data"),
    case("own_model", "data"),
    case("windows", "office.csv", "windows"),
    case("forecast", "office.csv", "windows"),
    case("pretrained_text", "data/notes.csv", "pretrained"),
    case("pretrained_audio", "data", "pretrained"),
    case("digits", "."),
    case("digit_strokes", "."),
    case("weights_from", "data"),
]


def unpack(name):
    shutil.unpack_archive(Path(__file__).with_name("format-1") / f"{name}.zip")


def assert_holds(now, then):
    """All that was stored is there, with its value. There may be more today."""
    if isinstance(then, dict):
        for name in then:
            assert_holds(now[name], then[name])
    elif isinstance(then, str):
        assert now == then
    else:
        assert now == pytest.approx(then, rel=1e-3, abs=1e-4)


def cells(line):
    """A line of predictions, with its numbers as numbers and its mask as pixels."""

    def parsed(cell):
        if cell.endswith(".png") and "-masks" in cell:
            return np.array(Image.open(cell)).ravel().tolist()
        try:
            return [float(part) for part in cell.strip("[]").split(",")]
        except ValueError:
            return cell

    return {name: parsed(cell) for name, cell in line.items()}


@pytest.mark.parametrize(("name", "root", "inputs"), CASES)
def test_a_checkpoint_predicts_and_evaluates_as_it_did(name, root, inputs):
    unpack(name)
    command("predict", BEST, inputs, "--probabilities")
    for now, then in zip(read_csv("predictions.csv"), read_csv("predicted.csv"), strict=True):
        assert list(now) == list(then)
        assert_holds(cells(now), cells(then))
    command("evaluate", BEST, "--data.root", root, "--out", "again")
    assert_holds(metrics("again")["test"], metrics("whole")["test"])


@pytest.mark.parametrize(("name", "root", "inputs"), CASES)
def test_a_run_that_was_killed_in_mid_epoch_ends_as_the_unbroken_one_did(name, root, inputs, monkeypatch):
    pin(monkeypatch.setattr, network=False)
    unpack(name)
    command("train", "--resume", "killed", "--data.root", root)
    torch.testing.assert_close(weights("killed"), weights("whole"), atol=1e-3, rtol=0)
    assert_holds(metrics("killed"), metrics("whole"))


@needs("shards")
def test_shards_of_masks_stream_as_they_did_and_train():
    unpack("mask")
    stream = ready(feedline.ShardDataModule("shards", batch_size=4, shuffle_buffer=16))
    for split, batches in torch.load("streamed.pt").items():
        torch.testing.assert_close(list(getattr(stream, f"{split}_dataloader")()), batches, atol=1e-4, rtol=0)
    command("train", "--config", "configs/shards.yaml", "--data.root", "shards", "--trainer.max_epochs=1", "--out=run")
    assert metrics("run")["test"]["rows"] == metrics("whole")["test"]["rows"]


@pytest.mark.parametrize("name", ["digits", "own_model"])
def test_a_run_repeats_from_its_config(name):
    unpack(name)
    root = "." if name == "digits" else "data"
    command("train", "--config", "whole/config.yaml", "--data.root", root, "--out", "again")
    assert read_csv("again/split.csv") == read_csv("whole/split.csv")
