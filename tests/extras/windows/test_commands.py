import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import DYING, PROJECT, QUICK, command, follow_docs, metrics, needs, read_csv, same_weights

import feedline

pytestmark = pytest.mark.slow


def run(name, *arguments, out="run"):
    config = ["--config", PROJECT / "configs/windows.yaml", "--data.root", "t.csv", "--data.window", 8]
    command(name, *config, *QUICK, *arguments, "--out", out)
    return Path(out)


def office(count=500):
    random = np.random.default_rng(0)
    light = random.normal(400, 90, count).round(1)
    return pd.DataFrame(
        {
            "date": pd.date_range("2024-01-13", periods=count, freq="min"),
            "light": light,
            "co2": (600 + np.cumsum(random.normal(0.3, 2, count))).round(2),
            "label": np.where(light > 400, "in", "out"),
        }
    )


def test_the_last_step_is_learnt_and_a_resumed_run_scores_and_predicts_alike(monkeypatch):
    office().to_csv("t.csv", index=False)
    Path("mine.py").write_text(DYING)
    options = "--trainer.max_epochs", 3, "--model.lr", 0.02, "--trainer.callbacks+", "mine.Die"
    whole = run("train", *options)
    assert metrics(whole)["test"]["accuracy"] > 0.85
    monkeypatch.setenv("DIE_AT", "15")
    with pytest.raises(ZeroDivisionError):
        run("train", *options, out="cut")
    monkeypatch.delenv("DIE_AT")
    command("train", "--resume", "cut")
    assert same_weights("run", "cut")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]

    office()[["co2", "date", "light"]].assign(extra=1).to_csv("new.csv", index=False)
    command("predict", "run/checkpoints/best.ckpt", "new.csv")
    predicted = {line["id"].replace("new", "t"): line["prediction"] for line in read_csv("predictions.csv")}
    assert len(predicted) == 493
    assert all(predicted[line["id"]] == line["prediction"] for line in read_csv("run/predictions.csv"))


@pytest.mark.parametrize("label", ["co2", "label"])
def test_a_forecast_stands_beside_repeating_the_last_value(label, capsys):
    frame = office()
    frame.to_csv("t.csv", index=False)
    target = "numbers" if label == "co2" else "class"
    run("train", "--data.target", target, "--data.label_column", label, "--data.horizon", 3, "--data.stride", 2)
    last = np.array(
        [int(line["id"].split("-")[1]) - 1 for line in read_csv("run/split.csv") if line["split"] == "test"]
    )
    now, later, scores = frame[label].to_numpy()[last], frame[label].to_numpy()[last + 3], metrics("run")["test"]
    if target == "numbers":
        assert scores["baseline"]["mae"] == pytest.approx(np.abs(now - later).mean(), 1e-4)
        assert scores["mae"] < 1.5 * scores["baseline"]["mae"]  # though the test lies above all of training
    else:
        assert scores["baseline"]["accuracy"] == np.mean(now == later)
    assert "epeating the last value" in capsys.readouterr().out
    assert "epeating the last value" in Path("run/report.html").read_text("utf-8")
    frame[:11].to_csv("now.csv", index=False)
    command("predict", "run/checkpoints/best.ckpt", "now.csv")
    assert [line["id"] for line in read_csv("predictions.csv")] == ["now.csv:1-8", "now.csv:3-10", "now.csv:4-11"]


def test_labels_that_mean_nothing_score_at_chance():
    """Windows of such a walk, split at random, would each have a neighbour in training with their label."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(4000, 4)).cumsum(axis=0)).add_prefix("x")
    frame.assign(label=random.integers(0, 2, 50).repeat(80)).to_csv("t.csv", index=False)
    low, high = metrics(run("train", "--data.batch_size", 128, "--trainer.max_epochs", 2))["test"]["accuracy_interval"]
    assert low < 0.5 < high


@needs("shards")
def test_steps_in_folds_of_groups_and_what_is_refused():
    office(480).assign(group=np.arange(480) // 80).to_csv("t.csv", index=False)
    folds = run("crossval", "--data.target", "steps", "--data.stride", 8, "--folds", 2)
    assert (metrics(folds)["test"]["rows"], metrics(folds)["test"]["groups"]) == (60, 6)
    command("predict", "run/fold-0/checkpoints/best.ckpt", "t.csv")
    assert {line["prediction"].count(";") for line in read_csv("predictions.csv")} == {7}
    with pytest.raises((SystemExit, feedline.DataError), match="to pack"):
        run("pack", out="shards")


def test_the_docs():
    office(400).rename(columns={"label": "occupied"}).to_csv("office.csv", index=False)
    shutil.copy("office.csv", "today.csv")
    follow_docs("docs/windows.md", "Windows")
    assert read_csv("predictions.csv")[-1]["id"] == "today.csv:369-400"
