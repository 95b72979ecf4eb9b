"""The one reader of numbers, through targets, features and windows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import command, metrics, needs, notes, read_csv, ready, write_table

import feedline
from feedline import DataError, TextDataModule

VALUES = np.random.default_rng(0).integers(1000, 3000, 60)


def table(columns, name="t.csv"):
    frame = pd.DataFrame(columns)
    frame["text"] = [f"word{row} {'odd' if row % 2 else 'even'}" for row in range(len(frame))]
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[name.split(".")[1]](name, index=False)
    return name


def as_target(root, **options):
    module = ready(TextDataModule(root, target="numbers", label_column="a", **options))
    return np.array([float(cell or "nan") for cell in module.for_training().samples.texts("label")])


def as_feature(root, **options):
    prepared = ready(TextDataModule(root, feature_columns=["a"], **options)).for_training()
    fit, features = prepared.statistics["feature_columns"]["a"], prepared.features[np.arange(len(prepared.samples))]
    return np.where(features[:, 0] == 0, np.nan, features[:, 0] * fit["std"] + fit["mean"])


def as_steps(root, **options):
    module = ready(feedline.WindowDataModule(root, window=1, feature_columns=["a"], time_column=[], **options))
    features = module.decode_samples().store.features
    return np.where(features.filled, np.nan, features.values["a"])


READERS = [as_target, as_feature, pytest.param(as_steps, marks=needs("windows"))]


def grouped(values, sign):
    return [f"{value:,}".replace(",", sign) for value in values]


def with_first(cell, cells):
    return [*cells[:5], cell, *cells[6:]]


DECIMALS = [f"{value / 1000:.3f}" for value in VALUES]
HOLED = with_first(np.nan, VALUES / 1000)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        *(({"a": with_first(odd, DECIMALS)}, HOLED) for odd in ("2,5", "2,611", "1,23,456", "1 2", "2.5 kg", "-9999")),
        ({"a": grouped(VALUES - 700, "."), "b": [f"{value},5" for value in VALUES]}, VALUES - 700),
        ({"a": grouped(VALUES, ","), "b": [f"{value}.5" for value in VALUES]}, VALUES),
        ({"a": grouped(VALUES**2 // 3, ".")}, VALUES**2 // 3),
        ({"a": grouped(VALUES, "'")}, VALUES),
        ({"a": with_first(-9999, VALUES * 30)}, with_first(np.nan, VALUES * 30)),
        ({"a": [f"{value / 100:.2f}" for value in VALUES], "b": [f"{value},5" for value in VALUES]}, VALUES / 100),
        ({"a": [f"－{value}．５" for value in VALUES]}, -VALUES - 0.5),
    ],
)
def test_the_table_decides_the_signs_and_a_cell_that_does_not_fit_is_missing(read, columns, expected):
    assert np.allclose(read(table(columns | {"label": np.arange(60) % 2})), expected, equal_nan=True)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(("sign", "decimal"), [(".", ","), (",", ".")])
def test_thousands_that_could_be_decimals_are_asked_about(read, sign, decimal):
    root = table({"a": with_first("1,23,456", grouped(VALUES - 700, sign)), "label": np.arange(60) % 2})
    with pytest.raises(DataError, match="Set decimal"):
        read(root)
    assert np.allclose(read(root, decimal=decimal), with_first(np.nan, VALUES - 700), equal_nan=True)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_typed_numbers_are_taken_as_they_are(read, name):
    values = np.where(np.arange(60) % 2, VALUES // 5, (VALUES | 1) / 1000)
    assert np.allclose(read(table({"a": values, "label": np.arange(60) % 2}, name)), values, atol=1e-3)


def test_a_row_of_totals_is_no_sample():
    root = table({"a": [*VALUES, VALUES.sum()], "label": [*np.arange(60) % 2, ""]})
    for options in ({"target": "numbers", "label_column": "a"}, {"feature_columns": ["a"]}):
        assert notes(ready(TextDataModule(root, **options))) == {"t.csv:61": "a row of totals"}
    assert not notes(ready(TextDataModule(table({"label": VALUES}), target="numbers")))
    assert not notes(ready(TextDataModule(table({"label": [1, -1] * 20 + [1, 1]}))))
    write_table("named.csv", [["text", "label"], *([f"w{n}", n] for n in range(20)), ["Total", 190], ["Average", 9.5]])
    assert list(notes(ready(TextDataModule("named.csv", target="numbers")))) == ["named.csv:21", "named.csv:22"]
    marks = table({"a": [*VALUES % 2, sum(VALUES % 2)], "b": [*VALUES % 3 // 2, ""], "label": [*["x;y"] * 60, ""]})
    for label_column in (["a", "b"], "label"):
        module = ready(TextDataModule(marks, target="labels", label_column=label_column))
        assert notes(module) == {"t.csv:61": "a row of totals"}


@needs("windows")
def test_nor_is_it_a_step_and_a_semicolon_ends_a_record():
    assert as_steps(table({"a": [*VALUES, VALUES.sum()], "label": [*np.arange(60) % 2, ""]})).tolist() == list(VALUES)
    lines = [f"{row % 2},{value / 7:.2f},{value};" for row, value in enumerate(VALUES)]
    Path("log.txt").write_text("\n".join(["label,b,a", *lines[:9], lines[9] + lines[10], *lines[11:]]))
    assert as_steps("log.txt").tolist() == list(VALUES)
    wide = pd.DataFrame(np.tile(VALUES, (600, 1)).T).add_prefix("x").assign(a=VALUES, label=np.arange(60) % 2)
    assert as_steps(table(wide)).tolist() == list(VALUES)


@pytest.mark.slow
def test_new_rows_are_read_with_the_signs_of_training():
    root = table({"a": [f"{cell},50" for cell in grouped(VALUES, ".")], "label": VALUES > 2000})
    line = ["--data", "TextDataModule", "--data.root", root, "--data.feature_columns", "[a]", "--model.width", 8]
    command("train", *line, "--trainer.max_epochs", 1, "--out", "run")
    loaded = feedline.load("run/checkpoints/best.ckpt")
    assert loaded.predict(["x"], columns={"a": ["2.900"]}).equals(loaded.predict(["x"], columns={"a": [2900]}))


@pytest.mark.slow
@needs("export")
def test_numbers_are_matched_and_predicted_by_name():
    frame = {"+gain": VALUES % 7, "note": 500 + VALUES, "other": VALUES}
    line = ["--data", "TextDataModule", "--data.root", table(frame), "--data.target", "numbers", "--model.width", 8]
    command("train", *line, "--data.label_column", "[+gain, note]", "--trainer.max_epochs", 1, "--out", "run")
    write_table("new.csv", [["text", *frame], *([f"new{n}", n, 2500, 1] for n in range(6))])
    best = "run/checkpoints/best.ckpt"
    for out, columns in {"same": "[+gain, note]", "swapped": "[NOTE, +gain]"}.items():
        command("evaluate", best, "--data.root", "new.csv", "--data.label_column", columns, "--out", out)
    assert metrics("swapped") == metrics("same")
    with pytest.raises(SystemExit, match="The run learnt"):
        command("evaluate", best, "--data.root", "new.csv", "--data.label_column", "[other, note]")
    command("predict", best, "new.csv"), command("export", best)
    assert list(read_csv("predictions.csv")[0]) == ["id", "'+gain", "note", "feedline_note"]
