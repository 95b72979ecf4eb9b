"""Layouts as sets are published, and readings that make no sense. Each refusal's advice is followed."""

import io
import json
import os
import re
from collections import Counter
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
    notes,
    photo,
    pixels,
    read_csv,
    save,
    sides,
    split_folders,
    stored,
    train,
    write_table,
)
from PIL import Image

from feedline import DataError, ImageDataModule

NAMES = ["cat", "dog"]


def labels(module):
    used = module.for_training().samples.used
    return {
        id: label
        for row, (id, label) in enumerate(zip(*map(column, [module] * 2, ["id", "label"]), strict=True))
        if row in used
    }


def counts(module):
    return Counter(sides(module).values())


def advised(message, *arguments, **options):
    """The options that a refusal gives, as each match of `message` has them."""
    with pytest.raises(DataError) as refusal:
        images(*arguments, **options)
    found = re.findall(message, str(refusal.value))
    assert found, refusal.value
    return found


def files(folder, count, name="{}.png", seed=0):
    for n in range(count):
        save(f"{folder}/{name.format(n)}", pixels([seed, n], n % 2))


@pytest.mark.parametrize(
    ("train_in", "test_in"), [("train", "test"), ("train_images", "test_images"), ("images/Train", "images/Test")]
)
@pytest.mark.slow
def test_a_competition_whose_ids_lack_folder_zeros_and_extension(train_in, test_in):
    files(f"photos/{train_in}", 30, "{:04}.png"), files(f"photos/{test_in}", 6, "{:04}.png", seed=1)
    write_table("photos/train.csv", [["id", "label"], *([n, NAMES[n % 2]] for n in range(30))])
    write_table("photos/test.csv", [["id"], *([n] for n in range(7))])
    write_table("photos/sample_submission.csv", [["id", "label"], [0, "cat"]])
    module = images(input_column="id")
    assert labels(module) == {f"{train_in}/{n:04}.png": NAMES[n % 2] for n in range(30)}
    assert "not used" in notes(module)["sample_submission.csv"]
    assert len(sides(module)) == 38
    run = train("--data.input_column", "id")
    command("predict", run / "checkpoints/best.ckpt", "photos/test.csv")
    lines = read_csv("predictions.csv")
    assert [line["id"] for line in lines] == list("0123456")
    assert [bool(line["prediction"]) for line in lines] == [True] * 6 + [False]  # and not the 6 of training


def test_a_missing_file_is_not_replaced_by_a_namesake():
    files("photos", 30), files("photos/old", 31, seed=1)
    module = images(write_table("photos/t.csv", [["path", "label"], *([f"{n}.png", n % 2] for n in range(31))]))
    assert list(notes(module)) == ["30.png"]


@pytest.mark.parametrize("above", ["", "data/"])
@pytest.mark.parametrize("sheet", ["metadata.jsonl", "metadata.csv"])
def test_a_sheet_in_each_split_folder(above, sheet):
    for seed, (part, count) in enumerate({"train": 30, "test": 6}.items()):
        files(f"photos/{above}{part}", count, seed=seed)
        frame = pd.DataFrame({"file_name": [f"{n}.png" for n in range(count)], "label": NAMES * (count // 2)})
        path = f"photos/{above}{part}/{sheet}"
        frame.to_csv(path, index=False) if sheet.endswith("csv") else frame.to_json(path, orient="records", lines=True)
    module = images()
    assert all((side == "test") == ("test/" in id) for id, side in sides(module).items())
    assert all(label == NAMES[int(Path(id).stem) % 2] for id, label in labels(module).items())
    assert (len(labels(module)), notes(module)) == (36, {})


def test_a_sheet_of_captions_leaves_the_class_folders_be():
    write_table(image_folders() / "metadata.csv", [["file_name", "caption"], ["cat/1.png", "a cat"]])
    assert (images().classes, list(notes(images()))) == (NAMES, ["metadata.csv"])


def test_tables_beside_one_folder_of_files():
    files("photos/clips", 40)
    for name, numbers in {
        "train": range(28),
        "dev": range(28, 34),
        "test": range(34, 39),
        "validated": range(39),
    }.items():
        write_table(f"photos/{name}.tsv", [["path", "label"], *([f"{n}.png", n % 2] for n in numbers)], delimiter="\t")
    module = images()
    assert counts(module) == {"train": 28, "val": 6, "test": 5, "skipped": 2}
    assert set(notes(module)) == {"clips/39.png", "validated.tsv"}


@pytest.mark.slow
def test_one_hot_sheets_in_split_folders():
    for seed, part in enumerate(["train", "valid", "test"]):
        files(f"photos/{part}", 14, seed=seed)
        lines = [f"{n}.png, {1 - n % 2}, {n % 2}" for n in range(12)] + ["12.png, 0, 0", "13.png, 1, 1"]
        Path(f"photos/{part}/_classes.csv").write_text("\n".join(["filename, cat, dog", *lines]))
    advised("'filename', 'cat', 'dog'.*label_column to a list")
    run = train("--data.label_column", "[cat, dog]")
    lines = {line["id"]: line for line in read_csv(run / "split.csv")}
    assert [lines[f"valid/{n}.png"]["label"] for n in range(14)] == NAMES * 6 + ["", ""]
    assert (lines["test/13.png"]["note"], metrics(run)["test"]["rows"]) == ("marked for several classes", 12)


@pytest.mark.parametrize("line", ["my photos/{0} a.png {1}", "my photos/{0} a.png   {1} ", "my photos/{0} a.png {1} 9"])
def test_lines_of_a_path_and_a_label(line):
    files("my photos", 20, "{} a.png")
    Path("list.txt").write_text("".join(line.format(n, n % 2) + "\n" for n in range(20)))
    module = images("list.txt", input_column=0, label_column=1)
    assert labels(module) == {f"my photos/{n} a.png": str(n % 2) for n in range(20)}


@pytest.mark.slow
def test_pictures_inside_parquet_parts():
    def cell(seed):
        Image.fromarray(pixels(seed, seed % 2)).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": None}

    Path("photos/data").mkdir(parents=True)
    for at, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        cells = [cell(20 * at + n) for n in range(12)] + [None]
        pd.DataFrame({"img": cells, "label": [0, 1] * 6 + [0]}).to_parquet(f"photos/data/{name}.parquet")
    module = images(size=(20, 24), crop=1)
    assert (counts(module)["test"], counts(module)["skipped"]) == (12, 3)
    assert np.array_equal(stored(module, 13), pixels(20))
    command("predict", train() / "checkpoints/best.ckpt", "photos/data/test-00000-of-00001.parquet")
    assert [bool(line["prediction"]) for line in read_csv("predictions.csv")] == [True] * 12 + [False]


@pytest.mark.slow
def test_a_fold_column():
    files("photos", 50)
    write_table("photos/t.csv", [["path", "label", "fold"], *([f"{n}.png", n % 2, n // 10 + 1] for n in range(50))])
    advised("'1', '2'.*split_folders", "photos/t.csv", split_column="fold")
    folds = ["--data.split_column", "fold", "--data.split_folders", "{train: [1, 2, 3], val: 4, test: 5}"]
    lines = read_csv(train(*folds, root="photos/t.csv") / "split.csv")
    assert [line["split"] for line in lines] == ["train"] * 30 + ["val"] * 10 + ["test"] * 10


@pytest.mark.slow
def test_entries_that_match_two_files_ask_for_include():
    files("photos", 20, "{:03}.bmp"), files("photos", 20, "{:03}.png", seed=1)
    table = write_table("photos/sheet.csv", [["path", "label"], *([n, n % 2] for n in range(20))])
    for root, options in (("photos", {"table": table}), (table, {})):
        (glob,) = advised("Set include .* such as '(.*)'", root, **options)
        assert len(labels(images(root, include=glob, **options))) == 20
    for glob in ("*.BMP", "!*.png", '["00?.bmp", "01?.bmp"]'):
        command(
            "audit", "--data", "ImageDataModule", "--data.root", "photos", "--data.table", table, "--data.include", glob
        )
    for run in Path("runs").iterdir():
        assert {line["id"][-3:] for line in read_csv(run / "split.csv") if line["split"] == "skipped"} == {"png", "csv"}


def test_a_column_wins_over_the_name_of_its_table():
    files("photos", 30)
    given = ["train"] * 14 + [""] * 4 + ["val"] * 6 + ["test"] * 4 + ["skipped"] * 2
    write_table("photos/train.csv", [["path", "label", "split"], *([f"{n}.png", n % 2, given[n]] for n in range(30))])
    assert list(sides(images()).values()) == [name or "train" for name in given]


def test_tables_with_longer_names_are_used_or_listed():
    files("photos", 60)
    for at, name in enumerate(["train", "train_2", "eval", "test_set"]):
        write_table(f"photos/{name}.csv", [["path", "label"], *([f"{15 * at + n}.png", n % 2] for n in range(15))])
    module = images()
    assert counts(module)["test"] == 15
    assert {id for id, note in notes(module).items() if "split_folders" in note} == {"train_2.csv", "eval.csv"}
    named = images(split_folders={"train": ["train", "train_2"], "val": "eval"})
    assert counts(named) == {"train": 30, "val": 15, "test": 15}


@pytest.mark.parametrize("source", [{}, {"pattern": "(?P<label>[a-z]+)/"}])
def test_a_sheet_and_the_paths_that_disagree_on_a_label_stop_the_run(source):
    image_folders()
    rows = {f"{name}/{n}.png": name for name in NAMES for n in range(14)}
    table = write_table("t.csv", [["path", "label"], *(rows | {"cat/3.png": "dog"}).items()])
    ((first, second),) = advised(
        r"cat/3.png: 'dog' against 'cat'.*set conflicts to (\w+) or to (\w+)", table=table, **source
    )
    assert labels(images(table=table, conflicts=first, **source))["cat/3.png"] == "dog"
    assert labels(images(table=table, conflicts=second, **source)) == rows


def test_a_sheet_and_the_folders_that_disagree_on_a_split_stop_the_run():
    split_folders(splits=("train", "test"))
    rows = {path.relative_to("photos").as_posix(): "" for path in Path("photos").rglob("*.png")}
    write_table("t.csv", [["path", "split"], *(rows | {"train/cat/1.png": "val", "train/dog/1.png": "val"}).items()])
    assert counts(images(table="t.csv")) == {"train": 18, "val": 2, "test": 8}
    write_table("t.csv", [["path", "split"], *(rows | {"test/cat/1.png": "train"}).items()])
    advised("different splits", table="t.csv")
    assert sides(images(table="t.csv", conflicts="path"))["test/cat/1.png"] == "test"


@pytest.mark.parametrize("source", [{"table": "t.csv"}, {"pattern": "(?P<label>[a-z]+)/"}])
def test_train_may_be_the_vehicle_wherever_the_labels_come_from(source):
    names = ("bus", "car", "train")
    image_folders(counts=(8, 8, 8), names=names)
    write_table("t.csv", [["path", "label"], *([f"{name}/{n}.png", name] for name in names for n in range(8))])
    assert (images(**source).classes, notes(images(**source))) == (list(names), {})


@pytest.mark.parametrize(
    "folders",
    [
        ("training_set/training_set", "test_set/test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "test/images"),
        ("TrainImages", "TestImages"),
    ],
)
def test_split_folders_as_archives_unpack_them(folders):
    split_folders(splits=folders)
    module = images()
    assert module.classes == NAMES
    assert all((side == "test") == id.startswith(folders[1]) for id, side in sides(module).items())


@pytest.mark.parametrize("tops", [[f"fold{n}" for n in range(1, 6)], ["a_train", "b_train", "c_test", "d_val"]])
def test_classes_that_are_plainly_folds_or_splits_are_questioned(tops):
    split_folders(splits=tops, counts=[4] * 5)
    inner, outer = advised("set pattern to '(.*?)'")
    assert (images(pattern=inner).classes, images(pattern=outer).classes) == (NAMES, sorted(tops))


def test_a_label_column_of_splits_is_questioned():
    files("photos", 20)
    write_table("photos/t.csv", [["path", "label"], *([f"{n}.png", ["train", "test"][n % 2]] for n in range(20))])
    (name,) = advised(r"if these are the classes, to (\w+)", "photos/t.csv")
    assert images("photos/t.csv", label_column=name).classes == ["test", "train"]


@pytest.mark.parametrize("header", [["file", "class"], ["Bild", "Art"]])
def test_a_header_is_no_class(header):
    files("photos", 20)
    table = write_table("photos/t.csv", [header, *([f"{n}.png", NAMES[n % 2]] for n in range(20))])
    options = dict(advised(r"(\w+_column) to '(\w+)'", table, input_column=0, label_column=1))
    assert images(table, **options).classes == NAMES


@pytest.mark.parametrize("resplit", [False, True])
def test_a_held_out_part_that_shares_no_class_is_unlabelled(resplit):
    image_folders("photos/train"), files("photos/test/unknown", 5, seed=3)
    module = images(resplit=resplit)
    assert module.classes == NAMES
    assert [id for id, note in notes(module).items() if "no label" in note] == [
        f"test/unknown/{n}.png" for n in range(5)
    ]
    assert counts(module)["test"] == 4


def test_minus_one_may_be_a_class():
    for seed, part in enumerate(["train", "test"]):
        image_folders(f"photos/{part}", seed=seed, names=("-1", "1"))
    assert (images().classes, counts(images())["test"]) == (["-1", "1"], 28)


def test_a_column_option_with_no_table_is_not_ignored():
    rows = [[f"{name}/{n}.png", n // 2] for name in NAMES for n in range(14)]
    write_table(image_folders() / "patients.csv", [["path", "patient"], *rows])
    (table,) = advised("Set table to .* such as (.*), or", group_column="patient")
    prepared = images(group_column="patient", table=table).for_training()
    assert len(set(prepared.groups[prepared.samples.used])) == 7


@pytest.mark.parametrize("mask", ["{name}/{n}_mask.png", "{name}/{n}.png", "{name}/masks/{n}.jpg", "{name}/gt_{n}.png"])
def test_masks_beside_photos_are_no_samples(mask):
    for n in range(24):
        save(f"photos/{NAMES[n % 2]}/{n}.jpg", image := photo(n, (64, 48)))
        blobs = photo(100 + n, (8, 6)).resize(image.size, Image.Resampling.BICUBIC).getchannel(0)
        save(
            "photos/" + mask.format(name=NAMES[n % 2], n=n), blobs.point(lambda value: 255 * (value > 150)), quality=95
        )
    assert set(labels(images())) == {f"{NAMES[n % 2]}/{n}.jpg" for n in range(24)}
    (glob,) = set(re.findall("include to '(.*)'", " ".join(notes(images()).values()).replace(")", "\n")))
    assert len(labels(images(include=glob))) == 48


def test_a_class_of_flat_drawings_is_no_class_of_masks():
    for n in range(12):
        save(f"photos/photo/{n}.png", photo(n, (64, 48)))
        save(f"photos/drawing/{n}.png", photo(50 + n, (64, 48)).getchannel(0).point(lambda value: 255 * (value > 128)))
    assert len(labels(images())) == 24


@pytest.mark.slow
def test_a_class_folder_that_is_not_utf_8_trains_and_predicts():
    image_folders(names=(os.fsdecode(b"caf\xe9"), "tea"))
    command("predict", train() / "checkpoints/best.ckpt", "photos", "--probabilities")
    assert list(metrics("run")["test"]["per_class"]) == list(read_csv("predictions.csv")[0])[-2:] == ["caf\\xe9", "tea"]


@pytest.mark.slow
def test_predicting_nothing_fails_and_writes_nothing():
    image_folders()
    table = write_table("new.csv", [["path"], ["none.png"]])
    with pytest.raises(SystemExit, match=r"(?s)Nothing could be predicted.*none.png"):
        command("predict", train() / "checkpoints/best.ckpt", table)
    assert not Path("predictions.csv").exists()


@pytest.mark.parametrize("seed", range(24))
def test_rows_used_and_rows_listed_are_the_rows_put_in(seed):
    random, layout = np.random.default_rng(seed), ["folders", "tables", "sheet", "metadata"][seed % 4]
    parts = ["train", "test"] if layout == "tables" or random.random() < 0.5 else [""]
    put_in, good, sheet = [], set(), []
    for part in parts:
        rows = []
        for n in range(int(random.integers(22, 30))):
            fate = "good" if n < 20 else random.choice(["good", "unlabelled", "missing", "unnamed"])
            name = f"{part}{n}.png"
            path = Path(part, NAMES[n % 2] if layout == "folders" and fate == "good" else "", name).as_posix()
            if fate != "missing" or layout == "folders" or n > 21:
                save(f"photos/{path}", pixels([seed, len(put_in)], n % 2))
            if fate != "unnamed":
                rows.append([name, NAMES[n % 2] * (fate != "unlabelled")])
            put_in.append(name)
            good |= {name} if fate == "good" or (fate == "missing" and n > 21 and layout != "folders") else set()
        sheet += rows
        if layout == "tables":
            write_table(f"photos/{part}.csv", [["path", "label"], [], *rows])
        if layout == "metadata":
            lines = [json.dumps({"file_name": name, "label": label or None}) for name, label in rows]
            Path("photos", part, "metadata.jsonl").write_text("\n".join(lines))
    for name in random.choice(
        ["notes.pdf", ".secret.png", "other.csv", "empty/", ".old/", "docs/a.md"], 3, replace=False
    ):
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).mkdir() if name.endswith("/") else Path("photos", name).write_text("a,b\n")
        put_in.append(Path(name).name)
    for name in (".DS_Store", "Thumbs.db", "._1.png"):
        Path("photos", name).write_text("")
    table = write_table("t.csv", [["path", "label"], *sheet]) if layout == "sheet" else None
    module = ImageDataModule("photos", table=table, size=8, cache_dir=None)
    assert sorted(Path(id).name for id in column(module, "id")) == sorted(put_in)
    assert {Path(id).name for id, side in sides(module).items() if side != "skipped"} == good
    assert all(id in notes(module) for id, side in sides(module).items() if side == "skipped")


@pytest.mark.slow
def test_a_runs_sheet_is_never_applied_to_another_root():
    files("photos", 30), files("flat", 6, seed=1)
    for n in range(6):
        save(f"sorted/{NAMES[1 - n % 2]}/{n}.png", pixels([2, n], 1 - n % 2))
    table = write_table("t.csv", [["path", "label"], *([f"{n}.png", NAMES[n % 2]] for n in range(30))])
    checkpoint = train("--data.table", table) / "checkpoints/best.ckpt"
    for root in ("flat", "sorted"):
        with pytest.raises(SystemExit, match=r"set table to its own sheet, to that one if it covers both, or to null"):
            command("evaluate", checkpoint, "--data.root", root)
    command("evaluate", checkpoint, "--data.root", "sorted", "--data.table", "null", "--out", "by-folder")
    assert all(line["id"].startswith(line["label"]) for line in read_csv("by-folder/split.csv"))
    command("evaluate", checkpoint, "--data.root", "flat", "--data.table", table, "--out", "by-sheet")
    assert metrics("by-sheet")["test"]["rows"] == 6


def test_the_entries_of_a_table_need_be_no_files_for_a_read_of_your_own():
    class Mine(ImageDataModule):
        def read(self, id):
            return pixels(int(id))

    module = Mine(write_table("t.csv", [["path", "label"], *([n, n % 2] for n in range(20))]), size=8)
    assert len(labels(module)) == 20


@pytest.mark.parametrize("as_sheet", [False, True])
def test_a_rows_label_tells_namesakes_in_class_folders_apart(as_sheet):
    image_folders()
    rows = [[f"{n}.png", name] for name in ("Cat", "dog") for n in range(14)]
    table = write_table("photos/labels.csv", [["filename", "label"], *rows])
    module = images(table=table) if as_sheet else images(table)
    labels = {id: label for id, label in zip(column(module, "id"), column(module, "label"), strict=True) if label}
    assert labels == {f"{name.lower()}/{file}": name for file, name in rows}
    assert len(module.for_training().samples.used) == 28
