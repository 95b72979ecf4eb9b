"""What chooses best.ckpt, and the options `loss` and `metrics`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import DYING, PHOTOS, QUICK, SOURCE, command, image_folders, metrics, read_csv, script, train
from sklearn.metrics import roc_auc_score

from feedline import DataError
from feedline.engine.targets.auroc import macro_auroc
from feedline.models.losses import FocalLoss

MINE = """
import lightning, torch, torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint


class Scripted(lightning.LightningModule):
    name = "val/auroc"

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        self.log("train/size", [2.0, 3.0, 1.0, 4.0][self.current_epoch], on_epoch=True, on_step=False, batch_size=1)
        return self.weight

    def validation_step(self, batch):
        self.log(self.name, [0.6, 0.9, 0.5, 0.7, 0][self.current_epoch], batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Odd(Scripted):
    name = "val/odd"


class WithCallback(Odd):
    def configure_callbacks(self):
        return ModelCheckpoint("own", monitor="val/odd", mode="min")


class Top1(torchmetrics.classification.MulticlassAccuracy):
    def __init__(self, num_classes: int):
        super().__init__(num_classes, top_k=1, average="micro")
"""
CALLBACK = "--trainer.callbacks+=ModelCheckpoint", "--trainer.callbacks.monitor=val/odd", "--trainer.callbacks.mode=max"


@pytest.fixture(autouse=True)
def with_the_users_code(in_an_empty_folder):
    Path("mine.py").write_text(MINE + DYING)
    image_folders(counts=(14, 14, 14))


def run(model, *options):
    command("train", *PHOTOS, "--model", f"mine.{model}", "--trainer.max_epochs", 4, *options, "--out", "run")


def best_epoch():
    return torch.load("run/checkpoints/best.ckpt")["epoch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "epoch", "said"),
    [
        ("Scripted", (), 1, "best val/auroc"),
        ("Scripted", ("--monitor=val/auroc", "--monitor_mode=min"), 2, "best val/auroc"),
        ("Scripted", ("--monitor=train/size", "--monitor_mode=min"), 2, "best train/size"),
        ("Odd", (), 3, "To choose by val/odd, give --monitor"),
        ("Odd", CALLBACK, 1, "best val/odd"),
        ("Odd", (*CALLBACK, "--monitor=val/odd", "--monitor_mode=min"), 2, "best val/odd"),
        ("WithCallback", (), 2, "best val/odd"),
    ],
)
def test_the_monitor_chooses_the_best_checkpoint(model, options, epoch, said, capsys):
    run(model, *options)
    assert best_epoch() == epoch and said in capsys.readouterr().out
    assert "train/size" in Path("run/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--monitor=val/odd"], "Add --monitor_mode"),
        (["--monitor_mode=min"], "goes with --monitor"),
        (["--monitor=val/lost_loss"], "not logged. The model logs: .*val/odd"),
    ],
)
def test_a_monitor_that_cannot_work_stops_the_run_and_leaves_the_folder_free(options, message):
    with pytest.raises(SystemExit, match=message):
        run("Odd", *options)
    run("Odd")


@pytest.mark.slow
def test_a_resumed_run_keeps_its_monitor(monkeypatch):
    monkeypatch.setenv("DIE_AT", "3")
    with pytest.raises(ZeroDivisionError):
        run("Odd", "--monitor=val/odd", "--monitor_mode=min", "--trainer.callbacks+=mine.Die")
    monkeypatch.delenv("DIE_AT")
    with pytest.raises(SystemExit, match="change to monitor_mode"):
        command("train", "--resume", "run", "--monitor_mode=max")
    command("train", "--resume", "run")
    assert best_epoch() == 2


@pytest.mark.slow
def test_named_metrics_are_logged_monitored_and_restored():
    named = "{top1: mine.Top1, ranking: torchmetrics.AUROC, "
    named += "recall: {class_path: torchmetrics.classification.MulticlassRecall, init_args: {average: null}}}"
    loss = "--model.loss", "torch.nn.CrossEntropyLoss", "--model.loss.label_smoothing", 0.5
    test = metrics(train("--model.metrics", named, *loss, "--monitor", "val/top1"))["test"]
    assert test["test/top1"] == pytest.approx(test["accuracy"]) and test["test/loss"] != test["loss"]
    assert test["test/ranking"] == pytest.approx(test["auroc"])
    assert test["test_recall/owl"] == pytest.approx(test["per_class"]["owl"]["recall"])
    assert "test/ranking" in Path("run/report.html").read_text()
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert metrics("again")["test"] == test
    command("predict", "run/checkpoints/best.ckpt", "photos")
    assert len(read_csv("predictions.csv")) == 42


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model.metrics", "{a: os.getcwd}"], "not a subclass of Metric"),
        (["--model.metrics", "{a: torch.nn.Identity}"], "not a subclass of Metric"),
        (["--model.metrics", "{a: torchmetrics.classification.MulticlassFBetaScore}"], "Give its init_args"),
        (["--model.metrics", "{loss: torchmetrics.AUROC}"], "another name"),
        (["--model.loss", "torch.nn.CrossEntropyLoss", "--model.label_smoothing", 0.2], "would do nothing"),
        (["--model.loss", "torch.nn.CrossEntropyLoss", "--data.balance", "loss"], "balance to sampler"),
    ],
)
def test_a_loss_or_a_metric_that_cannot_take_effect_is_refused_before_training(options, message, capsys):
    with pytest.raises(SystemExit, match=message):
        train(*options)
    assert "Epoch" not in capsys.readouterr().out and not list(Path().glob("run/*"))


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2, 3])
def test_the_logged_metrics_equal_those_in_metrics_json(processes):
    options = "--data.batch_size", 2, "--data.test_fraction", 0.4, "--model.lr", 1e-4, "--trainer.devices", processes
    script("train", *PHOTOS, *QUICK, *options, "--model.metrics", "{auroc: torchmetrics.AUROC}", "--out", "run")
    assert 0 < metrics("run")["test"]["macro_f1"] < 1
    for split, scores in metrics("run").items():
        for name in ("accuracy", "macro_f1", "loss", "auroc"):
            assert scores[f"{split}/{name}"] == pytest.approx(scores[name], abs=1e-6)
        for name, figures in scores["per_class"].items():
            assert scores[f"{split}_f1/{name}"] == pytest.approx(figures["f1"], abs=1e-6)


def test_focal_loss_takes_masks_and_refuses_several_labels():
    logits, masks = torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4)).masked_fill(torch.eye(4) > 0, -100)
    torch.testing.assert_close(FocalLoss(0)(logits, masks), torch.nn.functional.cross_entropy(logits, masks))
    with pytest.raises(DataError, match="labels and numbers"):
        FocalLoss().eval()(torch.randn(2, 3), torch.ones(2, 3))


def test_auroc_agrees_with_scikit_learn_also_with_ties():
    random = np.random.default_rng(0)
    labels = random.random((200, 4)) < [0.5, 0.1, 0.3, 0]
    scores = (random.random((200, 4)) + 0.3 * labels).round(1)
    assert macro_auroc(scores, lambda n: labels[:, n]) == pytest.approx(roc_auc_score(labels[:, :3], scores[:, :3]))
    assert macro_auroc(scores[:, 3:], lambda n: labels[:, 3]) is None


@pytest.mark.slow
def test_a_layer_that_is_added_to_the_cnn_is_trained():
    """In a copy of the package. The other ways to change the model are options, and are tested above."""
    source = Path(shutil.copytree(SOURCE, Path("edited", SOURCE.name))) / "models/cnn.py"
    edit = "\nplain_block = conv_block\nconv_block = lambda *a, **k: [nn.PReLU(init=0.5), *plain_block(*a, **k)]\n"
    source.write_text(source.read_text() + edit)
    code = f"from {SOURCE.name}.engine.program import main; main()"
    line = [sys.executable, "-c", code, "train", *map(str, [*PHOTOS, *QUICK]), "--out", "run"]
    subprocess.run(line, env=os.environ | {"PYTHONPATH": "edited"}, check=True)
    weights = torch.load("run/checkpoints/best.ckpt")["state_dict"]
    assert weights["net.body.0.weight"].shape == (1,) and weights["net.body.0.weight"] != 0.5
