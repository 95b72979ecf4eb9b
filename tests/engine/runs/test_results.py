"""What a run says of each row, how sure it claims to be, and what it advises."""

from pathlib import Path

import numpy as np
import pytest
import torch
from makers import PHOTOS, QUICK, command, image_folders, metrics, read_csv, train

from feedline.engine.evaluation.scorer import metrics_of
from feedline.engine.report.advice import Advice
from feedline.engine.targets.classes import Classes

TARGET = Classes(tuple("abcde"))
OPTIONS = {
    "data": {"init_args": {"balance": "none", "split_seed": 0}},
    "model": {"init_args": {"lr": 0.003, "weight_decay": 0.05}},
}


@pytest.mark.slow
def test_train_evaluate_and_predict_say_the_same_of_each_row():
    image_folders()
    train("--trainer.max_epochs", 2)
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    command("predict", "run/checkpoints/best.ckpt", "photos")
    lines, split = read_csv("run/predictions.csv"), read_csv("run/split.csv")
    assert list(lines[0]) == ["id", "split", "label", "prediction", "confidence"]
    listed = [[one[name] for name in ("id", "split", "label")] for one in split if one["split"] != "train"]
    assert sorted(list(one.values())[:3] for one in lines) == sorted(listed)
    assert read_csv("again/predictions.csv") == [one for one in lines if one["split"] == "test"]
    assert torch.load("run/checkpoints/best.ckpt")["chosen"]["temperature"] != 1
    predicted = {one["id"]: one for one in read_csv("predictions.csv")}
    for one in lines:
        assert one["prediction"] == predicted[one["id"]]["prediction"]
        assert float(one["confidence"]) == pytest.approx(float(predicted[one["id"]]["confidence"]), abs=1e-4)
    assert "there are too few to tell" in Path("again/report.html").read_text()


@pytest.mark.slow
def test_cross_validation_puts_the_wrong_labels_first():
    image_folders(counts=(18, 18))
    Path("photos/cat/3.png").rename("photos/dog/a.png"), Path("photos/dog/5.png").rename("photos/cat/b.png")
    options = ["--data.batch_size", 6, "--trainer.max_epochs", 4, "--model.lr", 0.01, "--trainer.logger", False]
    command("crossval", *PHOTOS, *QUICK, *options, "--folds", 2, "--out", "folds")
    suspects, lines = read_csv("folds/suspects.csv"), read_csv("folds/predictions.csv")
    assert list(suspects[0]) == ["id", "label", "prediction", "confidence"]
    assert {one["id"] for one in suspects[:2]} == {"dog/a.png", "cat/b.png"}
    assert len({one["id"] for one in lines}) == len(lines) == 36
    assert metrics("folds")["test"]["accuracy"] == pytest.approx(1 - len(suspects) / 36)
    assert "dog/a.png" in Path("folds/report.html").read_text().partition("Suspect labels")[2].partition("<h2>")[0]


def tally_of(seed, rows, signal=2.5, boldness=1.0, prior=(0, 0, 0, 0, 0)):
    """The labels are drawn by the softmax of the logits, which the model then multiplies by `boldness`."""
    generator = torch.Generator().manual_seed(seed)
    logits = signal * torch.randn(rows, 5, generator=generator) + torch.tensor(prior)
    labels = torch.multinomial(logits.softmax(dim=1), 1, generator=generator)[:, 0]
    results = TARGET.results(boldness * logits, {"label": labels})
    return {name: values.numpy() for name, values in results.items()} | {"row": np.arange(rows)}


@pytest.mark.parametrize("boldness", [0.4, 3])
def test_a_temperature_from_validation_rows_calibrates_the_test_rows(boldness):
    chosen = TARGET.calibrate(tally_of(0, 2000, boldness=boldness))
    scores = metrics_of(TARGET, TARGET.finish(tally_of(1, 5000, boldness=boldness), chosen))
    assert chosen["temperature"] == pytest.approx(boldness, rel=0.1)
    assert scores["calibration_error"] < 0.025 and scores["raw_calibration_error"] > 0.15


def test_a_few_rows_that_are_all_right_do_not_make_it_certain():
    results = TARGET.results(3 * torch.eye(5).repeat(2, 1), {"label": torch.arange(10) % 5})
    results = {name: values.numpy() for name, values in results.items()}
    assert TARGET.finish(results, TARGET.calibrate(results))["confidence"] == pytest.approx([11 / 12] * 10, abs=0.01)


def epochs(train, val, accuracy):
    names = ("train/loss", "val/loss", "val/accuracy")
    return [dict(zip(names, figures, strict=True)) for figures in zip(train, val, accuracy, strict=True)]


SETTLED = epochs([1.5, 1, 0.8, 0.7], [1.2, 0.9, 0.8, 0.8], [0.5, 0.65, 0.7, 0.7])


@pytest.mark.parametrize(
    ("rows", "history", "said", "paste"),
    [
        ({}, SETTLED, None, None),
        ({"boldness": -1}, SETTLED, "no better than guessing", "--model.lr 0.0003"),
        ({}, epochs([1.5, 1.2, 1, 0.9], [1.4, 1.2, 1, 0.8], [0.4, 0.5, 0.6, 0.7]), "still improving", "max_epochs 10"),
        ({}, epochs([1.5, 1, 0.8, 0.6], [1, 0.8, 0.9, 1.1], [0.6, 0.7, 0.7, 0.7]), "overfitting", "weight_decay 0.2"),
        ({"rows": 40}, SETTLED, "too few to tell", "crossval.py"),
        ({"signal": 1, "prior": (0, 0, 0, 0, -5)}, SETTLED, "never predicted correctly: e.", "--data.balance sampler"),
    ],
)
def test_the_advice_follows_the_evidence(rows, history, said, paste):
    scores = metrics_of(TARGET, TARGET.finish(tally_of(0, **{"rows": 1000} | rows), {}))
    steps = Advice(TARGET, {"val": scores, "test": scores}, OPTIONS, history).steps()
    assert [(said in step.text, paste in step.paste) for step in steps] == [(True, True)] * bool(said)
