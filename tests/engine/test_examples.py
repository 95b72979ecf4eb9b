"""Each of `examples/`, run by the commands in its docstring on made-up data."""

import ast
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import soundfile
from makers import PROJECT, command, image_folders, metrics, photo, pixels, read_csv, ready, save, write_table

import feedline

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (PROJECT / "examples").exists(), reason="deleted")]
BEST = "run0/checkpoints/best.ckpt"


def example(name):
    return runpy.run_path(str(PROJECT / "examples" / f"{name}.py"))


def run(name, *further):
    """Run each command for one epoch, into run0, run1 and so on."""
    sys.path.append(str(PROJECT))
    lines = re.findall(r"python (\S+) (.*)", example(name)["__doc__"])
    for number, (script, rest) in enumerate(lines):
        if script == "scripts/train.py":
            command("train", *shlex.split(rest), "--trainer.max_epochs", 1, *further, "--out", f"run{number}")
        else:
            example(name)["main"]([*shlex.split(rest), *further])
    assert lines


def predicted(inputs, *further):
    command("predict", BEST, inputs, *further)
    return read_csv("predictions.csv")


def test_each_uses_public_names_alone_and_is_listed_and_tested():
    for path in (PROJECT / "examples").glob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        assert {node.module for node in imports if node.module.startswith("feedline")} <= {"feedline"}
        assert path.name in (PROJECT / "examples/README.md").read_text("utf-8") and f"test_{path.stem}" in globals()


def test_boxes():
    box = "<bndbox><xmin>5</xmin><ymin>9</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    for folder in ("Annotations", "ImageSets/Main"):
        Path("voc", folder).mkdir(parents=True)
    for n in range(6):
        save(f"voc/JPEGImages/{n}.jpg", photo(n, (64, 48)))
        things = f"<object><name>cell</name>{box}</object>" * (n % 3)
        Path(f"voc/Annotations/{n}.xml").write_text(f"<a><size><width>64</width><height>48</height></size>{things}</a>")
    for split, names in {"train": "0\n1\n2\n3", "val": "4", "test": "5"}.items():
        Path(f"voc/ImageSets/Main/{split}.txt").write_text(names)
    run("boxes")
    assert 0 <= metrics("run0")["test"]["test/map"] <= 1
    corners = np.array(json.loads(predicted("voc/JPEGImages/5.jpg")[0]["boxes"]))
    assert corners.max(axis=0)[2:].round().tolist() == [64, 48]


def test_columns():
    for n in range(40):
        save(f"houses/{n // 2 + 1}_{['front', 'back'][n % 2]}.jpg", pixels(n))
    Path("houses/HousesInfo.txt").write_text("".join(f"{n % 4} 1.5 {900 + n} {n % 3} {n + 1}000\n" for n in range(20)))
    run("columns", "--data.size", 16)
    assert metrics("run0")["test"]["rows"] == 2 * metrics("run0")["test"]["groups"] and len(predicted("houses")) == 40


def test_two_views():
    image_folders(), run("two_views")
    assert metrics("run0")["test"]["test/loss"] > 0
    lines = predicted("photos/cat/0.png", "--data.eval_transform", "examples.two_views.fixed_views")
    assert len(json.loads(lines[0]["embedding"])) == 256


def test_pk_sampler():
    image_folders(counts=(8, 8, 8)), run("pk_sampler", "--data.size", 16)
    assert "accuracy" in metrics("run0")["test"] and len(predicted("photos")) == 24
    module = ready(example("pk_sampler")["PKDataModule"]("photos", size=8, p=2, k=3))
    assert all(batch["label"].unique(return_counts=True)[1].tolist() == [3, 3] for batch in module.train_dataloader())


def test_conll():
    Path("sentences").mkdir()
    for name in ("a.train", "a.dev", "a.test"):
        sentences = [f"@{name}{n}\tB-person\nisn't\tO\nU.S.\tB-place\n" for n in range(6)]
        Path("sentences", name).write_text("-DOCSTART- O\n\n" + "\t\n".join(sentences))
    run("conll")
    assert [line["split"] for line in read_csv("run0/split.csv")] == ["val"] * 6 + ["test"] * 6 + ["train"] * 6
    assert [line["prediction"].count(";") for line in predicted("sentences/a.test")] == [2] * 6


def test_ctc():
    Path("speech").mkdir()
    for n in range(14):
        soundfile.write(f"speech/{n}.wav", np.random.default_rng(n).normal(0, 0.1, 3000 + 100 * n), 16000)
        Path(f"speech/{n}.txt").write_text(["Yes\n", "oh no"][n % 2])
    run("ctc")
    assert metrics("run0")["test"]["test/cer"] > 0 and "prediction" in predicted("speech/0.wav")[0]


def test_masks():
    for n in range(14):
        save(f"ships/images/{n}.png", pixels(n)), save(f"rooms/images/{n}.png", pixels(n))
    rows = [[f"{n}.png", runs] for n in range(14) for runs in (["1 3 21 3", "480 1"] if n else [""])]
    write_table("ships/masks.csv", [["ImageId", "EncodedPixels"], *rows])
    listed = [{"id": n, "file_name": f"{n}.png", "height": 20, "width": 24} for n in range(14)]
    objects = [
        {"image_id": n, "category_id": 7, "area": 40, "segmentation": [[2, 4, 12, 4, 12, 8, 2, 8]]} for n in range(14)
    ]
    Path("rooms/annotations.json").write_text(json.dumps({"images": listed, "annotations": objects}))
    for n in range(14):
        save(f"nuclei/{n}/images/{n}.png", pixels(n))
        for row in (2, 7):
            save(f"nuclei/{n}/masks/{row}.png", np.arange(480).reshape(20, 24) // 24 == row)
    run("masks", "--data.size", 16)
    assert [metrics(f"run{n}")["test"]["rows"] for n in range(3)] == [2] * 3 and predicted("ships/images/1.png")
    classes = example("masks")
    runs = classes["RunLengths"]("ships/masks.csv", target="mask", input_column="ImageId", label_column="EncodedPixels")
    polygons = classes["Polygons"]("rooms/images", table="rooms/annotations.json")
    with pytest.raises(feedline.DataError, match="masks to a glob"):
        classes["ObjectFiles"]("nuclei", target="mask", include="*/images/*").setup("fit")
    files = classes["ObjectFiles"]("nuclei", target="mask", masks="{stem}/masks/*.png", include="*/images/*")
    assert np.flatnonzero(files.read_target("3/images/3.png")[:, 0]).tolist() == [2, 7]
    runs.find_samples(), polygons.find_samples()
    places = [[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1], [19, 23]]
    assert np.argwhere(runs.read_target("images/1.png")).tolist() == places
    runs.objects["images/1.png"] = [[9, 2, 5, 1]]
    with pytest.raises(feedline.DataError, match="set relative"):
        runs.read_target("images/1.png")
    runs.relative = True
    assert np.argwhere(runs.read_target("images/1.png")).tolist() == [[9, 0], [10, 0], [16, 0]]
    assert polygons.read_target("1.png")[4:8, 2:12].sum() == polygons.read_target("1.png").sum() == 280


def test_dicom():
    for n in range(24):
        scan = pydicom.Dataset()
        scan.SOPClassUID, scan.PatientID = pydicom.uid.CTImageStorage, f"p{n // 3}"
        scan.set_pixel_data(pixels(n)[..., 0].astype(np.uint16) * 16, "MONOCHROME2", 12)
        scan.RescaleSlope, scan.RescaleIntercept = 1, -1024
        (path := Path(f"scans/{'ab'[n // 3 % 2]}/{n}.dcm")).parent.mkdir(parents=True, exist_ok=True)
        scan.save_as(path, enforce_file_format=True)
    run("dicom", "--data.side", 16)
    assert len({(line["group"], line["split"]) for line in read_csv("run0/split.csv")}) == 8
    assert len(predicted("scans")) == 24 and len(feedline.load(BEST).predict(["scans/a/0.dcm"])) == 1


def test_fasttext():
    lines = "".join(f"__label__a __label__{'bc'[n % 2]} word{n} two\n" for n in range(20))
    Path("questions.train").write_text(lines, "utf-8-sig")  # as Notepad may save it
    run("fasttext")
    assert {line["label"] for line in read_csv("run0/split.csv")} == {"a;b", "a;c"}


def test_sweep(capsys):
    image_folders(), run("sweep", "--trials", "2", "--epochs", "1")
    assert "Test accuracy" in capsys.readouterr().out


def test_plain_loop(capsys):
    random = np.random.default_rng(0)
    for n in range(60):
        (path := Path(f"notes/{'ab'[n % 2]}/{n}.txt")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(f"{'ab'[n % 2]}{word}" for word in random.integers(20, size=4 + n % 5)))
    run("plain_loop")
    assert "Test accuracy: 100.0%" in capsys.readouterr().out
