"""The common containers are read, and all else gets a true diagnosis."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import (
    column,
    command,
    image_folders,
    images,
    metrics,
    needs,
    pixels,
    ready,
    same_batches,
    save,
    sides,
    stored,
    write_table,
)

import feedline
from feedline import DataError, ImageDataModule, SequenceDataModule, TextDataModule

NOTES = pd.DataFrame({"text": [f"é word{n}" for n in range(30)], "label": ["a", "b", "007"] * 10})
SERIES = [np.random.default_rng(n).normal(size=5 + n % 4).round(4) for n in range(30)]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("train.csv.gz", lambda path: NOTES.to_csv(path, index=False, sep=";")),
        ("train.jsonl.gz", lambda path: NOTES.to_json(path, orient="records", lines=True)),
        ("train.json", lambda path: NOTES.to_json(path, orient="records", indent=2)),
        ("train.json", lambda path: NOTES.to_json(path, orient="records", lines=True)),
        ("train.parquet", lambda path: NOTES.astype({"label": "category"}).to_parquet(path, row_group_size=7)),
    ],
)
def test_a_table_is_the_same_in_any_container(name, write):
    Path("set").mkdir(), write(f"set/{name}"), NOTES.to_csv("plain.csv", index=False)
    for root in ("set", f"set/{name}"):
        assert same_batches(*(ready(TextDataModule(one)).train_dataloader() for one in (root, "plain.csv")))


def write_series(form, rows, path):
    padded = [[1 + n % 2, *SERIES[n], *["NaN"] * (8 - len(SERIES[n]))] for n in rows]
    if form == "ts":
        lines = [f"{','.join(map(str, SERIES[n]))}:{1 + n % 2}" for n in rows]
        Path(path).write_text("\n".join(["# a remark", "@classLabel true 1 2", "@data", *lines]))
    elif form == "tsv":
        write_table(path, padded, delimiter="\t")
    else:
        named = [[n, *(str(cell).replace("NaN", "").replace(".", ",") for cell in row)] for n, row in enumerate(padded)]
        write_table(path, [["id", "label", *(f"t{step + 5}" for step in range(8))], *named], delimiter=";")


@pytest.mark.parametrize(("form", "options"), [("ts", {}), ("tsv", {"label_column": 0}), ("csv", {})])
@pytest.mark.parametrize("as_file", [False, True])
def test_a_series_on_each_line_keeps_its_length_and_its_given_part(form, options, as_file):
    Path("set").mkdir()
    (
        write_series(form, range(20), f"set/Waves_TRAIN.{form}"),
        write_series(form, range(20, 30), f"set/Waves_TEST.{form}"),
    )
    module = ready(SequenceDataModule(f"set/Waves_TRAIN.{form}" if as_file else "set", **options))
    assert all(np.array_equal(stored(module, row), SERIES[row]) for row in range(30))
    assert column(module, "label") == ["1", "2"] * 15 and list(sides(module).values())[20:] == ["test"] * 10


def test_channels_of_a_ts_file_are_features_and_a_hole_is_listed():
    lines = [f"1,2,{n}:4,{'?' if n == 3 else 5},6:{'ab'[n % 2]}" for n in range(20)]
    Path("t.ts").write_text("\n".join(["@classLabel true a b", "@data", *lines]))
    module = ready(SequenceDataModule("t.ts"))
    assert stored(module, 7).tolist() == [[1, 4], [2, 5], [7, 6]] and sides(module)["t.ts:4"] == "skipped"


@pytest.mark.slow
@pytest.mark.parametrize(("form", "options"), [("ts", []), ("tsv", ["--data.label_column", 0])])
def test_a_table_of_series_trains_and_predicts(form, options):
    write_series(form, range(30), f"t.{form}")
    line = ["--data", "SequenceDataModule", "--data.root", f"t.{form}", *options, "--model.width", 8]
    command("train", *line, "--trainer.max_epochs", 1, "--out", "run")
    command("predict", "run/checkpoints/best.ckpt", f"t.{form}")
    from_arrays = feedline.load("run/checkpoints/best.ckpt").predict(SERIES)
    assert np.allclose(pd.read_csv("predictions.csv").confidence, from_arrays.confidence, atol=1e-5)


@pytest.mark.slow
def test_the_model_tells_several_columns_of_text_apart():
    words = np.random.default_rng(0).choice([f"filler{n}" for n in range(9)], (200, 2, 12))
    words[np.arange(200), np.arange(200) % 2, 6] = "key"
    write_table("t.csv", [["title", "body", "label"], *([*map(" ".join, row), n % 2] for n, row in enumerate(words))])
    line = ["--data", "TextDataModule", "--data.root", "t.csv", "--data.input_column", "[title, body]"]
    command("train", *line, "--model.width", 16, "--model.lr", 0.02, "--trainer.max_epochs", 12, "--out", "run")
    assert metrics("run")["test"]["accuracy"] > 0.9
    pairs = [tuple(map(" ".join, row)) for row in words[:2]]
    assert list(feedline.load("run/checkpoints/best.ckpt").predict(pairs).prediction) == ["0", "1"]


def test_lists_of_ids_in_a_subfolder_are_a_split():
    image_folders("set"), Path("set/meta").mkdir()
    for name, numbers in {"a": range(10), "b": range(10, 13)}.items():
        Path(f"set/meta/{name}.txt").write_text("".join(f"{kind}/{n}\n" for kind in ("cat", "dog") for n in numbers))
    module = images("set", split_folders={"train": "meta/a.txt", "test": "meta/b.txt"})
    tested = {id for id, side in sides(module).items() if side == "test"}
    assert tested == {f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(10, 13)}
    assert module.classes == ["cat", "dog"] and sides(module)["cat/13.png"] == "skipped"


def test_a_sheet_may_know_files_by_their_number():
    write_table("t.csv", [["path", "label"], *([n, n % 2] for n in range(1, 21))])
    for n in range(1, 21):
        save(f"photos/scan_{n:03}.png", pixels(n))
    module = images(table="t.csv")
    assert dict(zip(column(module, "id"), column(module, "label"), strict=True))["scan_013.png"] == "1"


def tar():
    with tarfile.open("t.tar", "w") as archive:
        archive.add(image_folders())


@pytest.mark.parametrize(
    ("root", "write", "options", "message"),
    [
        ("t.zip", lambda: shutil.make_archive("t", "zip", image_folders()), {}, "a zip archive. Unpack"),
        ("t.tar", tar, {}, "a tar archive. Unpack"),
        ("t.xls", lambda: Path("t.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(99)), {}, "Save it as .xlsx"),
        ("t.txt", lambda: Path("t.txt").write_text("__label__a word\n"), {}, "examples.fasttext.Lines"),
        ("t.json", lambda: Path("t.json").write_text(json.dumps({"data": [{}]})), {}, "with the keys data"),
        ("t.json", lambda: Path("t.json").write_text('{"images": [], "annotations": []}'), {}, "masks.Polygons"),
        (".", lambda: Path("a.dcm").touch(), {}, "holds 1 .dcm file. For DICOM, give --data examples.dicom.Dicom"),
        ("photos", image_folders, {"target": "mask", "masks": "{stem}/*.png"}, "masks.ObjectFiles"),
        (
            "t.csv",
            lambda: write_table("t.csv", [["path", "label"], [save("a.png", pixels(0)), "1 3 21 3"]]),
            {"target": "mask"},
            "run lengths.*masks.RunLengths",
        ),
    ],
)
def test_what_is_not_read_is_named_with_what_helps(root, write, options, message):
    write()
    with pytest.raises(DataError, match=message):
        ready(ImageDataModule(root, cache_dir=None, **options))


@needs("windows")
def test_windows_of_a_table_of_series_name_the_config_for_it():
    write_series("tsv", range(30), "t.tsv")
    with pytest.raises(DataError, match=r"configs/series\.yaml"):
        ready(feedline.WindowDataModule("t.tsv", label_column=0, window=None))
