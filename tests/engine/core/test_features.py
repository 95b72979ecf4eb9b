"""`feature_columns`: a table's further columns as a batch's `features`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import (
    command,
    images,
    metrics,
    needs,
    notes,
    pixels,
    read_csv,
    ready,
    same_batches,
    save,
    train,
    write_table,
)

import feedline
from feedline import DataError, ImageDataModule, Samples, TextDataModule
from feedline.testing import check_datamodule

COLUMNS = ["--data.feature_columns", "[age, site]"]


def with_columns(columns, **options):
    """Twelve rows, of which the first eight are for training."""

    class Mine(ImageDataModule):
        def find_samples(self):
            return Samples(range(12), [0, 1] * 6, split=["train"] * 8 + ["val"] * 2 + ["test"] * 2, columns=columns)

        def read(self, id):
            return pixels(int(id))

    return ready(Mine(**{"size": 8, "num_workers": 0, "feature_columns": list(columns)} | options))


def features(module, split):
    return torch.stack([sample["features"] for sample in module.dataset(split)]).numpy()


def clinic(count=60, **options):
    """Photos of noise. The label is whether the age is over 50."""
    ages = np.random.default_rng(0).permutation(np.r_[20:40, 60:80].repeat(3))[:count]
    rows = [[save(f"photos/{n}.png", pixels(n)).name, int(age > 50), age, "ab"[n % 2]] for n, age in enumerate(ages)]
    return write_table("photos/t.csv", [["path", "label", "Age", "site"], *rows], **options)


def test_numbers_are_standardised_and_categories_one_hot_by_the_training_rows_alone():
    module = with_columns({"age": [1, 3] * 4 + [2, 12, 2, 2], "site": ["a", "B", " A", "b"] * 2 + ["b", "c", "a", "a"]})
    assert features(module, "train")[:2].tolist() == [[-1, 1, 0], [1, 0, 1]] and module.num_features == 3
    assert features(module, "val").tolist() == [[0, 0, 1], [10, 0, 0]]
    assert list(notes(module)) == ["9"] and "no training row has" in notes(module)["9"]
    batch = next(iter(module.train_dataloader()))
    assert batch["features"].dtype == torch.float32 and batch["features"].shape == (8, 3)
    check_datamodule(module)


@pytest.mark.parametrize("missing", ["", "NA", None, -9999])
def test_a_missing_number_is_the_mean_and_is_flagged_if_training_has_any(missing):
    module = with_columns({"gaps": [1, 3] * 3 + [missing] * 3 + [3, 3, 3], "full": [1, 3] * 4 + ["", 3, 3, 3]})
    assert features(module, "val").tolist() == [[0, 1, 0], [1, 0, 1]]
    assert list(notes(module)) == ["6", "7", "8"]


def test_text_among_numbers_is_listed_and_a_mixed_column_is_asked_about():
    assert "no number" in notes(with_columns({"age": [1, 3] * 4 + ["12 kg", 3, 3, 3]}))["8"]
    stages = {"stage": ["1", "2", "3a"] * 4}
    with pytest.raises(DataError, match="add the column to category_columns"):
        with_columns(stages)
    assert features(with_columns(stages, category_columns=["stage"]), "val").tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_columns": ["weight"]}, "no column 'weight'.*Age, site"),
        ({"feature_columns": ["Label"]}, "is the label"),
        ({"feature_columns": ["age"], "category_columns": ["site"]}, "in feature_columns"),
    ],
)
def test_a_column_that_cannot_be_a_feature_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        images(clinic(12), **options)


def test_numbers_with_a_unit_are_not_taken_for_categories():
    write_table("t.csv", [["text", "label", "share"], *([f"text {n}", n % 2, f"{n}.5%"] for n in range(40))])
    with pytest.raises(DataError, match="numbers with a unit"):
        ready(TextDataModule("t.csv", feature_columns=["share"]))


def test_a_split_table_that_lacks_the_column_is_refused():
    write_table("train.csv", [["text", "label", "age"], *([f"text {n}", n % 2, n] for n in range(20))])
    write_table("test.csv", [["text", "label"], *([f"other {n}", n % 2] for n in range(4))])
    with pytest.raises(DataError, match="absent or empty in the split 'test'"):
        ready(TextDataModule(".", feature_columns=["age"]))


def test_columns_are_found_in_a_wide_table_and_by_number_and_tell_equal_rows_apart():
    rows = [[save(f"photos/{n // 2}.png", pixels(n // 2)).name, n // 2 % 2, *[0] * 30, f"{n},5"] for n in range(24)]
    write_table("photos/t.csv", [["path", "label", *(f"c{n}" for n in range(31))], *rows], delimiter=";")
    write_table("photos/bare.csv", rows, delimiter=";")
    named = images("photos/t.csv", feature_columns=["c30"], weight_column="c30")
    numbered = images("photos/bare.csv", input_column=0, label_column=1, feature_columns=[32], weight_column=32)
    assert same_batches(named.train_dataloader(), numbered.train_dataloader())
    assert sum(len(named.dataset(split)) for split in ("train", "val", "test")) == 24


@pytest.mark.slow
def test_the_default_model_learns_from_them_and_predicts_as_it_was_scored():
    table = clinic(120)
    train(*COLUMNS, "--trainer.max_epochs", 8, "--model.lr", 0.02, "--model.mix", True, root=table)
    assert metrics("run")["test"]["accuracy"] == 1
    best = "run/checkpoints/best.ckpt"
    sheet = pd.read_csv(table).drop(columns="label")
    sheet[["site", "path", "Age"]].to_csv("photos/new.csv", index=False)
    command("predict", best, "photos/new.csv", "--out", "table.csv")
    command("predict", best, "photos/7.png", "--data.table", "photos/new.csv", "--out", "file.csv")
    lines = {line["id"]: line for line in read_csv("table.csv")}
    assert [lines[path]["prediction"] for path in sheet.path] == [str(int(age > 50)) for age in sheet.Age]
    assert read_csv("file.csv")[0]["confidence"] == lines["7.png"]["confidence"]

    loaded = feedline.load(best)
    assert list(loaded.predict(["photos/7.png"] * 2, columns={"age": [25, 75], "site": "aa"}).prediction) == ["0", "1"]
    with pytest.raises(DataError, match="give predict its columns"):
        loaded.predict(["photos/7.png"])
    with pytest.raises(SystemExit, match="no column 'age'"):
        command("predict", best, save("new/7.png", pixels(0)).parent)

    table.write_text(table.read_text().replace(",a", ",b", 1))
    with pytest.raises(SystemExit, match="not as it was"):
        command("train", "--resume", "run", "--trainer.max_epochs", 9)


@pytest.mark.slow
def test_a_network_with_a_parameter_for_them_is_sized_and_gets_them_as_they_are():
    Path("mine.py").write_text("""
from torch import nn

class Linear(nn.Linear):
    def __init__(self, num_features: int, num_classes: int):
        super().__init__(num_features, num_classes)

    def forward(self, input, features):
        return super().forward(features)
""")
    train(*COLUMNS, "--model.net", "mine.Linear", root=clinic())
    weights = torch.load("run/checkpoints/best.ckpt")["state_dict"]
    assert {name: tuple(one.shape) for name, one in weights.items()} == {"net.weight": (2, 3), "net.bias": (2,)}


@pytest.mark.slow
def test_each_window_of_a_long_text_gets_them():
    rows = [[" ".join(f"w{n}x{word}" for word in range(5 + n % 9)), n % 2, n % 2] for n in range(60)]
    write_table("t.csv", [["text", "label", "hint"], *rows])
    line = ["--data", "TextDataModule", "--data.root", "t.csv", "--data.max_length", 6, "--data.batch_size", 8]
    model = ["--model.width", 8, "--model.lr", 0.05, "--trainer.max_epochs", 6]
    command("train", *line, "--data.feature_columns", "[hint]", *model, "--out", "run")
    assert metrics("run")["test"]["accuracy"] == 1


@pytest.mark.slow
@needs("shards", "export")
def test_shards_keep_the_columns_and_export_refuses_them():
    table = clinic()
    line = ["--data", "ImageDataModule", "--data.root", table, "--data.size", 16, "--data.weight_column", "age"]
    command("pack", *line, *COLUMNS, "--out", "shards")
    local = images(table, feature_columns=["age", "site"], weight_column="age", batch_size=32)
    stream = ready(feedline.ShardDataModule("shards"))
    assert same_batches(local.val_dataloader(), stream.val_dataloader())
    assert np.array_equal(*(module.make_batch_sampler("train").weights for module in (local, stream)))
    command("train", "--data", "ShardDataModule", "--data.root", "shards", "--trainer.max_epochs", 1, "--out", "run")
    command("predict", "run/checkpoints/best.ckpt", table)
    assert len(read_csv("predictions.csv")) == 60
    with pytest.raises(SystemExit, match="feature_columns cannot be exported"):
        command("export", "run/checkpoints/best.ckpt")


@pytest.mark.slow
@needs("windows")
def test_windows_take_categories_from_their_training_steps():
    random = np.random.default_rng(0)
    modes = [*random.choice(["idle", "Run"], 390), *["fault"] * 10]
    rows = [[step, random.normal(), mode, random.integers(2)] for step, mode in enumerate(modes)]
    write_table("t.csv", [["time", "heat", "mode", "label"], *rows])
    module = ready(feedline.WindowDataModule("t.csv", feature_columns=["mode", "heat"], window=4))
    first, last = module.dataset("train")[0]["input"], module.dataset("test")[-1]["input"]
    assert first[:, 1:].tolist() == [[mode == "idle", mode == "Run"] for mode in modes[:4]] and not last[:, 1:].any()
    line = ["--data", "WindowDataModule", "--data.root", "t.csv", "--data.feature_columns", "[mode, heat]"]
    command("train", *line, "--data.window", 4, "--trainer.max_epochs", 1, "--out", "run")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    command("predict", "run/checkpoints/best.ckpt", "t.csv")
    assert metrics("again")["test"] == metrics("run")["test"]
    assert "no training row has" in read_csv("predictions.csv")[-1]["note"]


@pytest.mark.slow
def test_a_warm_start_keeps_the_weights_of_features_only_if_they_mean_the_same(capsys):
    train(*COLUMNS, root=clinic())
    for out, columns in {"same": "[age, site]", "swapped": "[site, age]"}.items():
        line = ["--weights_from", "run/checkpoints/best.ckpt", "--data.feature_columns", columns]
        command("train", *line, "--trainer.max_epochs", 1, "--out", out)
        assert ("start anew: fusion" in capsys.readouterr().out) == (out == "swapped")
