"""Loggers, the presets for debugging, and mistyped options."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
from makers import DYING, PHOTOS, QUICK, command, image_folders, metrics, same_weights, script_line, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline

pytestmark = pytest.mark.slow
LOGGED = ["--trainer.max_epochs", 4, "--trainer.log_every_n_steps", 1, "--trainer.callbacks+", "mine.Die"]


def cut_and_resumed(monkeypatch, *arguments):
    """Each epoch has three steps, and the run dies in the third."""
    Path("mine.py").write_text(DYING + OWN_CURVE, "utf-8")
    image_folders(names=("猫", "犬"))
    monkeypatch.setenv("DIE_AT", "8")
    line = [*LOGGED, "--trainer.callbacks+", "mine.Curve", *arguments]
    if "mlflow" in str(arguments):
        killed = script_line("train", *PHOTOS, "--data.batch_size", 8, *QUICK, *line, "--out", "run")
        assert subprocess.run(killed, env=os.environ | {"KILL": "1"}, start_new_session=True).returncode == -9
    else:
        with pytest.raises(ZeroDivisionError):
            train(*line)
    monkeypatch.delenv("DIE_AT")
    command("train", "--resume", "run")
    return metrics("run")


OWN_CURVE = """
class Curve(Callback):
    def on_train_batch_end(self, trainer, model, *_):
        model.log_dict({"each_step": float(trainer.global_step), "own_犬": 1.0})
"""


def test_an_mlflow_store_holds_a_run_once_after_a_kill_and_a_resume(monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    store = f"sqlite:///{Path('mlflow.db').absolute()}"
    scores = cut_and_resumed(
        monkeypatch, "--config", "configs/logger/mlflow.yaml", "--trainer.logger.tracking_uri", store
    )
    command("train", "--resume", "run")
    client = mlflow.MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("feedline").experiment_id])

    def curve(name):
        return [point.value for point in client.get_metric_history(run.info.run_id, name)]

    assert run.info.status == "FINISHED"
    assert (run.data.params["data.batch_size"], run.data.params["model"]) == ("8", "feedline.Classifier")
    assert sorted(curve("each_step")) == list(range(1, 13))
    assert len(curve("own_u72ac")) == 12
    assert len(curve("val/loss")) == len(curve("val_f1/u732b")) == len(curve("val_f1/u72ac")) == 4
    assert curve("best/test_accuracy") == [scores["test"]["accuracy"]] and len(curve("test/accuracy")) == 1
    board = EventAccumulator("run/tensorboard").Reload()
    assert {"val/loss", "best/test_accuracy"} <= set(board.Tags()["scalars"])
    assert b"data.batch_size" in board.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_a_csv_logger_keeps_its_rows_on_resuming(monkeypatch):
    scores = cut_and_resumed(monkeypatch, "--config", "configs/logger/csv.yaml")
    (folder,) = Path("logs/feedline").iterdir()
    table = pd.read_csv(folder / "metrics.csv")
    assert table.each_step.dropna().tolist() == list(range(1, 13))
    assert table["best/test_accuracy"].dropna().tolist() == [scores["test"]["accuracy"]]
    assert "data.batch_size: 8" in (folder / "hparams.yaml").read_text()
    command("train", "--config", "run/config.yaml", "--out", "again")
    assert len(list(Path("logs/feedline").iterdir())) == 2


def test_weights_and_biases_goes_on_under_the_same_id(monkeypatch):
    wandb = pytest.importorskip("wandb")
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off", "CACHE_DIR": "."}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    started, init = [], wandb.init
    monkeypatch.setattr("lightning.pytorch.loggers.WandbLogger.finalize", lambda *_: None)
    monkeypatch.setattr(wandb, "init", lambda **options: started.append(init(**options)) or started[-1])
    monkeypatch.setattr("lightning.Callback.on_exception", lambda *_: wandb.finish())  # as the end of a process would
    try:
        cut_and_resumed(monkeypatch, "--config", "configs/logger/wandb.yaml")
    finally:
        wandb.teardown()
    assert [run.id for run in started] == 2 * [json.loads(Path("run/loggers.json").read_text())["0 WandbLogger"]["id"]]
    written = b"".join(path.read_bytes() for path in Path("wandb").glob("offline-*/*.wandb"))
    assert all(name in written for name in (b"data.batch_size", b"val/loss", b"best/test_accuracy"))


def test_one_batch_scores_nothing_and_leaves_no_folder(capsys):
    image_folders()
    train("--config", "configs/debug/one-batch.yaml")
    printed = capsys.readouterr().out
    assert "Each step ran" in printed and "interval" not in printed
    assert not Path("run").exists() and not Path("runs").exists()


def test_the_other_presets(capsys):
    image_folders()
    train("--config", "configs/debug/profile.yaml", out="profile")
    assert "training_step" in Path("profile/tensorboard/fit-profile.txt").read_text()
    train("--config", "configs/debug/overfit.yaml", "--trainer.max_epochs", 20, out="overfit")
    losses = [point.value for point in EventAccumulator("overfit/tensorboard").Reload().Scalars("train/loss")]
    assert len(losses) == 20 and losses[-1] < losses[0] / 2
    command("train", "--config", "configs/experiment/example.yaml", *QUICK, "--out", "experiment")
    assert "FocalLoss" in Path("experiment/config.yaml").read_text()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("data.batchsize", "data.batch_size"), ("lr", "model.lr"), ("epochs", "trainer.max_epochs"), ("ot", "out")],
)
def test_a_mistyped_option_gets_the_nearest(typed, meant):
    with pytest.raises(SystemExit, match=rf"no option --{typed}\. Did you mean --{meant}\?"):
        train(f"--{typed}", 3)


def test_a_size_that_the_data_does_not_have_is_asked_for():
    image_folders()
    Path("mine.py").write_text(
        "from torch import nn\nclass Net(nn.Linear):\n"
        "    def __init__(self, num_features: int, num_classes: int): super().__init__(num_features, num_classes)"
    )
    with pytest.raises(SystemExit, match=r"--model\.(net\.)?num_features is\. Give it"):
        command("train", *PHOTOS, "--model", "mine.Net")


def test_evaluate_logs_its_scores_and_has_a_short_help(capsys):
    image_folders()
    command("evaluate", train() / "checkpoints/best.ckpt", "--config", "configs/logger/csv.yaml", "--out", "scored")
    logged = pd.read_csv("logs/feedline/version_0/metrics.csv")
    assert logged["best/test_accuracy"].tolist() == [metrics("scored")["test"]["accuracy"]]
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        command("evaluate", "--help")
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 80 and "CHECKPOINT" in printed and "--new_groups" in printed


STAGED = """
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import BaseFinetuning

class Net(LightningModule):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Linear(768, 4), torch.nn.Linear(4, 2)

    def forward(self, input):
        return self.head(self.body(input.flatten(1)))

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self(batch["input"]), batch["label"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), 0.1)

class Staged(BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze(model.body)

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(model.body, optimizer)
"""


def test_a_model_of_ones_own_stays_thawed_on_resuming(monkeypatch, caplog):
    Path("mine.py").write_text(DYING + STAGED), image_folders()
    line = [*PHOTOS, "--data.batch_size", 8, "--model", "mine.Net", *LOGGED, "--trainer.callbacks+", "mine.Staged"]
    line += ["--lr_scheduler", "OneCycleLR", "--lr_scheduler.max_lr", 0.1, "--trainer.accelerator", "cpu"]
    command("train", *line, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("DIE_AT", "7")
        command("train", *line, "--out", "cut")
    command("train", "--resume", "cut")
    assert same_weights("whole", "cut") and "seen by the run" not in caplog.text


def test_a_run_that_stopped_before_any_validation_loads_with_its_temperature():
    image_folders()
    path = train("--data.batch_size", 4, "--trainer.max_steps", 2) / "checkpoints/best.ckpt"
    chosen = torch.load(path)["chosen"]
    assert chosen["temperature"] != 1
    assert feedline.load(path).model.calibration == feedline.Classifier.load_from_checkpoint(path).calibration == chosen


def scheduler_steps(run):
    return torch.load(Path(run, "checkpoints/last.ckpt"))["lr_schedulers"][0]["last_epoch"]


CYCLIC = ["--lr_scheduler", "CyclicLR", "--lr_scheduler.base_lr", 0.001, "--lr_scheduler.max_lr", 0.01]


@pytest.mark.parametrize(
    ("options", "moves"),
    [
        (CYCLIC, 12),
        ([*CYCLIC, "--lr_scheduler_interval", "epoch"], 4),
        (["--lr_scheduler", "StepLR", "--lr_scheduler.step_size", 2], 4),
        (["--lr_scheduler", "StepLR", "--lr_scheduler.step_size", 2, "--lr_scheduler_interval", "step"], 12),
    ],
)
def test_a_scheduler_moves_at_its_interval(options, moves):
    image_folders()
    assert scheduler_steps(train("--trainer.max_epochs", 4, *options)) == moves


def test_a_run_from_before_the_interval_option_resumes_by_epochs(monkeypatch):
    Path("mine.py").write_text(DYING), image_folders()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("DIE_AT", "7")
        train(*LOGGED, *CYCLIC, "--lr_scheduler_interval", "epoch")
    config, last = Path("run/config.yaml"), Path("run/checkpoints/last.ckpt")
    config.write_text(config.read_text().replace("lr_scheduler_interval: epoch\n", ""))
    saved = torch.load(last)
    del saved["feedline"]["options"]["lr_scheduler_interval"]
    torch.save(saved, last)
    assert "lr_scheduler_interval" not in config.read_text()
    command("train", "--resume", "run")
    assert scheduler_steps("run") == 4
