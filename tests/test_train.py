"""Whole runs, through the command line."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import feedline
from feedline.engine.program import main

CONFIGS = Path(__file__).parents[1] / "configs"
SMALL = "--data.size 16 --data.batch_size 8 --model.width 8 --trainer.max_epochs 2 --trainer.accelerator cpu"
BEST = "run/checkpoints/best.ckpt"


def train(*options, out="run"):
    """Returns the content of metrics.json."""
    main(
        [
            "train",
            "--config",
            str(CONFIGS / "images.yaml"),
            "--data.root=photos",
            *SMALL.split(),
            *options,
            "--out",
            out,
        ]
    )
    return json.loads(Path(out, "metrics.json").read_text())


def checkpoint(run="run", name="last"):
    return torch.load(f"{run}/checkpoints/{name}.ckpt", weights_only=True)


def test_a_run_writes_its_split_scores_predictions_and_report(photos):
    metrics = train()
    split = pd.read_csv("run/split.csv")
    assert len(split) == 60
    assert metrics["test"]["rows"] == (split.split == "test").sum()
    assert len(pd.read_csv("run/predictions.csv")) == (split.split != "train").sum()
    assert f"{metrics['test']['accuracy']:.1%}" in Path("run/report.html").read_text("utf-8")


def test_the_logged_metrics_equal_the_reported_ones(photos):
    for split, scores in train("--trainer.max_epochs=1").items():
        assert scores[f"{split}/accuracy"] == pytest.approx(scores["accuracy"])
        assert scores[f"{split}/macro_f1"] == pytest.approx(scores["macro_f1"])


def test_the_same_seed_gives_the_same_run(photos):
    assert train() == train(out="again") != train("--seed=1", out="other")


def test_predict_and_load_agree_with_the_run(photos):
    train()
    scored = pd.read_csv("run/predictions.csv", index_col="id")
    main(["predict", BEST, "photos", "--out", "predicted.csv"])
    predicted = pd.read_csv("predicted.csv", index_col="id").loc[scored.index]
    loaded = feedline.load(BEST).predict([photos / id for id in scored.index])
    for table in (predicted, loaded):
        assert list(table.prediction) == list(scored.prediction)
        assert list(table.confidence) == pytest.approx(list(scored.confidence), abs=1e-4)


def test_a_finished_run_can_be_resumed_for_more_epochs(photos):
    train()
    steps = checkpoint()["global_step"]
    main(["train", "--resume", "run", "--trainer.max_epochs=4"])
    assert checkpoint()["global_step"] == 2 * steps


def test_another_loss(photos):
    scores = train("--model.loss", "feedline.models.losses.FocalLoss")["val"]
    assert scores["val/loss"] < 0.9 * scores["loss"]  # `loss` is always the cross-entropy


def test_another_metric(photos):
    scores = train("--model.metrics", "{ranking: torchmetrics.classification.MulticlassAUROC}")["test"]
    assert scores["test/ranking"] == pytest.approx(scores["auroc"], abs=1e-5)


def test_another_monitor(photos):
    lowest = train("--monitor=val/loss", out="lowest")
    highest = train("--monitor=val/loss", "--monitor_mode=max", out="highest")
    assert lowest["val"]["val/loss"] < highest["val"]["val/loss"]


def test_another_optimizer(photos):
    train("--optimizer=SGD", "--optimizer.lr=0.05", "--optimizer.momentum=0.7")
    (group,) = checkpoint()["optimizer_states"][0]["param_groups"]
    assert (group["lr"], group["momentum"]) == (0.05, 0.7)
