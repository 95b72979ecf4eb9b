"""The default model for small sets of series, and the steps that a small set gets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from makers import DYING, command, image_folders, metrics, needs, read_csv, same_weights

from feedline.models.minirocket import MiniRocket

LINE = ["--config", "configs/series.yaml", "--data.root", "t.csv", "--trainer.accelerator", "cpu"]


def waves(count=48):
    """Rows of two channels and unequal lengths. The second channel's period is the class, and its level the number."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"path": [f"{n}.npy" for n in range(count)], "label": np.arange(count) % 2})
    table["level"] = random.uniform(-2, 2, count)
    for path, label, level in table.itertuples(index=False):
        steps = np.arange(random.integers(40, 90)) + random.integers(50)
        np.save(
            path, np.stack([0 * steps, np.sin(steps / (2 + label)) + level], 1) + random.normal(0, 0.1, (len(steps), 2))
        )
    table.to_csv("t.csv", index=False)


def test_padding_changes_no_rows_features():
    torch.manual_seed(0)
    net, rows, lengths = MiniRocket(2, 3, 40), torch.randn(4, 60, 3), torch.tensor([60, 1, 17, 33])
    net.fit_thresholds(rows, lengths)
    alone = torch.cat([net.features(row[None, :length]) for row, length in zip(rows, lengths, strict=True)])
    torch.testing.assert_close(net.features(rows, lengths), alone, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_it_learns_in_two_epochs_and_resumes_and_predicts_alike(monkeypatch, capsys):
    waves(), Path("mine.py").write_text(DYING)
    command("train", *LINE, "--out", "run")
    assert "MiniRocket, 2 epochs" in capsys.readouterr().out and metrics("run")["test"]["accuracy"] == 1
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("DIE_AT", "3")
        command("train", *LINE, "--trainer.callbacks+=mine.Die", "--out", "cut")
    command("train", "--resume", "cut")
    assert same_weights("run", "cut")
    command("predict", "run/checkpoints/best.ckpt", "t.csv")
    predicted = {line["id"]: line["prediction"] for line in read_csv("predictions.csv")}
    assert all(predicted[line["id"]] == line["prediction"] for line in read_csv("run/predictions.csv"))


@pytest.mark.slow
@needs("export")
def test_it_sees_a_series_level_and_exports():
    pytest.importorskip("onnxscript")
    waves()
    command("train", *LINE, "--data.target", "numbers", "--data.label_column", "level", "--out", "run")
    assert metrics("run")["test"]["r2"] > 0.9
    command("export", "run/checkpoints/best.ckpt", "--out", "exported")  # which fails unless the two agree
    assert Path("exported/model.onnx").is_file()


@pytest.mark.slow
def test_an_option_of_the_convolutional_network_chooses_that(capsys):
    waves()
    command("train", *LINE, "--model.width", 8, "--trainer.max_epochs", 1)
    assert "SequenceNet, 1 epoch" in capsys.readouterr().out


@pytest.mark.slow
def test_a_small_set_gets_its_steps_by_validating_less_often(monkeypatch):
    monkeypatch.setattr("feedline.engine.runs.training_run.FEWEST_STEPS", 30)
    monkeypatch.setattr("feedline.engine.core.Target.training_length", (1500, 2, 10))
    data = "--data", "ImageDataModule", "--data.root", image_folders(), "--data.size", 8
    command("train", *data, "--model.width", 2, "--trainer.accelerator", "cpu", "--out", "run")
    options = yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]
    assert (options["max_epochs"], options["check_val_every_n_epoch"]) == (30, 3)
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 30
    assert torch.load("run/checkpoints/best.ckpt")["global_step"] % 3 == 0
