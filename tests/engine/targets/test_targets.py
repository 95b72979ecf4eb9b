"""Each target through the real commands, against scikit-learn on what `predict` wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import DYING, command, metrics, needs, photo, read_csv, ready, same_weights, save, script, write_table
from PIL import Image
from sklearn import metrics as sk

import feedline
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.line import Line
from feedline.testing import check_datamodule

STEPS = """
import numpy as np
from feedline import SequenceDataModule

class Steps(SequenceDataModule):
    def read_target(self, id):
        steps = np.load(self.root / id)[:, 0]
        return [None, *np.where(steps[1:] > 0.5, "high", np.where(steps[1:] < -0.5, "low", "mid"))]
"""


def labels():
    random, rows = np.random.default_rng(0), []
    for n in range(120):
        names = [name for name, share in (("red", 0.5), ("big", 0.3), ("rare", 0.06)) if random.random() < share]
        words = [*names[: 2 + n % 3] * 2, *("".join(random.choice(list("abcdefgh"), 4)) for _ in range(3))]
        rows.append([" ".join(words), ", ".join(names), n // 2])
    write_table("set.csv", [["text", "label", "group"], *rows])
    return ["--data", "TextDataModule", "--data.root", "set.csv", "--data.target", "labels"]


def numbers():
    random, rows = np.random.default_rng(0), []
    Path("set").mkdir()
    for n in range(90):
        level, wobble = random.uniform(0, 3, 2)
        np.save(f"set/{n}.npy", level + wobble * random.normal(size=(10 + n % 7, 2)))
        rows.append(
            [
                f"{n}.npy",
                f"{1000 + 50 * level:.2f}".replace(".", ","),
                "NA" if n % 9 == 0 else f"{wobble:.2f}".replace(".", ","),
            ]
        )
    write_table("set/t.csv", [["path", "level", "wobble"], *rows], delimiter=";")
    return [
        "--data",
        "SequenceDataModule",
        "--data.root",
        "set/t.csv",
        "--data.target",
        "numbers",
        "--data.label_column",
        "[level, wobble]",
    ]


def mask():
    for n in range(30):
        pixels = np.array(photo(n, (40 + n, 36)))
        classes = np.uint8(1) * (pixels[..., 0] > 130) + np.uint8(1) * (pixels[..., 0] > 170)
        classes[:3] = 255
        save(f"set/images/{n}.png", pixels), save(f"set/masks/{n}.png", classes)
    options = ["--data.masks", "masks/{name}", "--data.mask_ignore", 255, "--data.size", 16, "--data.flip", "true"]
    return ["--data", "ImageDataModule", "--data.root", "set", "--data.target", "mask", *options]


def steps():
    Path("set").mkdir(), Path("mine.py").write_text(STEPS)
    for n in range(40):
        np.save(f"set/{n}.npy", np.random.default_rng(n).normal(size=(12 + n % 9, 2)))
    return ["--data", "mine.Steps", "--data.root", "set", "--data.target", "steps"]


def from_labels(lines, split):
    names = ["big", "rare", "red"]
    true, called = (
        [[name in cell.split(";") for name in names] for cell in cells]
        for cells in ([one["label"] for one in split], [one["prediction"] for one in lines])
    )
    present = np.flatnonzero(np.any([*true, *called], axis=0))
    return {f"{kind}_f1": sk.f1_score(true, called, average=kind, labels=present) for kind in ("macro", "micro")}


def from_numbers(lines, split):
    table, found = pd.read_csv("set/t.csv", sep=";", decimal=",", index_col=0), []
    for name in table:
        true, called = np.array([[table[name][line["id"]], float(line[name])] for line in lines]).T
        pair = true[~np.isnan(true)], called[~np.isnan(true)]
        found.append([sk.mean_absolute_error(*pair), sk.root_mean_squared_error(*pair), sk.r2_score(*pair)])
    return dict(zip(["mae", "rmse", "r2"], np.mean(found, axis=0), strict=True))


def from_mask(lines, split):
    pairs = [
        [np.array(Image.open(path)) for path in (f"set/masks/{Path(line['id']).name}", line["prediction"])]
        for line in lines
    ]
    true, called = np.concatenate([np.stack(pair).reshape(2, -1) for pair in pairs], axis=1)
    pair = true[true != 255], called[true != 255]
    return {"mean_iou": sk.jaccard_score(*pair, average="macro"), "mean_dice": sk.f1_score(*pair, average="macro")}


def from_steps(lines, split):
    from mine import Steps

    true = [name for line in lines for name in Steps("set").read_target(line["id"])[1:]]
    called = [name for line in lines for name in line["prediction"].split(";")[1:]]
    return {"accuracy": sk.accuracy_score(true, called), "macro_f1": sk.f1_score(true, called, average="macro")}


TARGETS = {labels: from_labels, numbers: from_numbers, mask: from_mask, steps: from_steps}
LEARNT = {labels: ("micro_f1", 0.7), numbers: ("r2", 0.3), mask: ("mean_iou", 0.4), steps: ("accuracy", 0.7)}
SHORT = ["--data.batch_size", 8, "--model.width", 8, "--model.lr", 0.02, "--trainer.accelerator", "cpu"]
each_target = pytest.mark.parametrize("make", TARGETS)


def module_of(line):
    command("audit", *line, "--out", "audit")
    return Cli("audit", Line.read(list(map(str, line))), lambda _: None).make_data()


@each_target
@pytest.mark.slow
def test_it_learns_and_its_metrics_are_those_of_its_predictions(make):
    line = make()
    command("train", *line, *SHORT, "--trainer.max_epochs", 8, "--out", "run")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    command("predict", "run/checkpoints/best.ckpt", line[3])
    scores, split = metrics("run")["test"], [one for one in read_csv("run/split.csv") if one["split"] == "test"]
    predicted = {one["id"]: one for one in read_csv("predictions.csv")}
    expected = TARGETS[make]([predicted[one["id"]] for one in split], split)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert (metrics("again")["test"], scores["rows"]) == (scores, len(split))
    for part, figures in metrics("run").items():  # torchmetrics and the engine agree
        for name in (next(iter(expected)), "loss"):
            assert figures[f"{part}/{name}"] == pytest.approx(figures[name], rel=1e-5)
    low, high = scores[f"{next(iter(expected))}_interval"]
    assert low <= scores[next(iter(expected))] <= high and low < high
    assert scores[LEARNT[make][0]] > LEARNT[make][1]
    assert "the weakest first" in Path("run/report.html").read_text()
    command("compare", "run", "again", "--out", "both")
    (compared,) = json.loads(Path("both/comparison.json").read_text())
    assert compared["scores"] == pytest.approx([scores[compared["metric"]]] * 2, rel=1e-5)


@needs("shards")
@each_target
@pytest.mark.slow
def test_it_passes_the_checks_and_streams_from_shards(make):
    line = make()
    check_datamodule(local := module_of(line))
    command("pack", *line, "--out", "shards")
    batches = (list(ready(module).val_dataloader()) for module in (local, feedline.ShardDataModule("shards")))
    torch.testing.assert_close(*batches, rtol=0, atol=0, equal_nan=True)
    command(
        "train", "--data", "ShardDataModule", "--data.root", "shards", *SHORT, "--trainer.max_epochs", 1, "--out", "run"
    )
    shutil.rmtree("shards")
    command("predict", "run/checkpoints/best.ckpt", line[3])
    assert len(read_csv("predictions.csv")) >= len(local.for_training().samples)


@pytest.mark.slow
@each_target
def test_it_resumes_exactly_and_cross_validates(make, monkeypatch):
    Path("dying.py").write_text(DYING)
    line = [*make(), *SHORT, "--trainer.max_epochs", 2, "--data.balance", "sampler"]
    saving = ["--checkpoint_every", 1, "--trainer.callbacks", "dying.Die"]
    command("train", *line, *saving, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("DIE_AT", "4")
        command("train", *line, *saving, "--out", "cut")
    command("train", "--resume", "cut")
    assert same_weights("whole", "cut") and metrics("whole") == metrics("cut")
    command("crossval", *line, "--folds", 2, "--out", "folds")
    assert metrics("folds")["test"]["rows"] == len(read_csv("whole/split.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(("make", "processes"), [(labels, 2), (mask, 3)])
def test_several_processes_give_the_scores_of_one(make, processes):
    command("train", *make(), *SHORT, "--trainer.max_epochs", 2, "--out", "run")
    script("evaluate", "run/checkpoints/best.ckpt", "--trainer.devices", processes, "--out", "several")
    one, several = (pd.json_normalize(metrics(run)["test"]).iloc[0] for run in ("run", "several"))
    assert one.pop("target") == several.pop("target")
    assert np.hstack(several.tolist()) == pytest.approx(np.hstack(one.tolist()), rel=1e-5)


@pytest.mark.slow
def test_thresholds_come_from_validation_and_travel_with_any_model():
    Path("mine.py").write_text("""
import torch
from lightning import LightningModule

class Bag(LightningModule):
    def __init__(self, num_classes: int, vocab_size: int):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(vocab_size, num_classes, padding_idx=0)

    def forward(self, input):
        return self.bag(input) - 2

    def training_step(self, batch):
        return torch.nn.functional.binary_cross_entropy_with_logits(self(batch["input"]), batch["label"])
""")
    command("train", *labels(), "--model", "mine.Bag", "--optimizer", "Adam", "--trainer.max_epochs", 1, "--out", "run")
    thresholds = torch.load("run/checkpoints/best.ckpt")["chosen"]["thresholds"]
    command("predict", "run/checkpoints/best.ckpt", "set.csv", "--probabilities")
    assert max(thresholds) < 0.5
    for line in read_csv("predictions.csv"):
        called = [
            name for name, least in zip(["big", "rare", "red"], thresholds, strict=True) if float(line[name]) >= least
        ]
        assert line["prediction"] == ";".join(called)
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert json.loads(Path("again/metrics.json").read_text())["test"] == metrics("run")["test"]
