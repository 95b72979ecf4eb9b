import io
import os
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from makers import PROJECT, image_folders, metrics, pixels, read_csv, runs_and_predicts, save, script
from PIL import Image


@pytest.mark.slow
@pytest.mark.parametrize("config", ["images", "digits"])
def test_config_runs(config):
    runs_and_predicts(config, image_folders(), *(["--data.root", "photos"] if config == "images" else []))


@pytest.mark.slow
def test_a_first_day_folder_trains_with_defaults_and_accounts_for_every_file():
    names = ["Ana/IMG_{:04}.JPG", "bo photos/{} (1).jpeg", "Çem/2024/scan-{}.png"]
    labels = ["common"] * 2000 + ["usual"] * 1988 + ["rare"] * 12
    book = openpyxl.Workbook()
    for row in (["Our labels"], [], ["Path ", "LABEL"]):
        book.active.append(row)
    for n, label in enumerate(labels):
        image = Image.fromarray(pixels(n, ["common", "usual", "rare"].index(label), (24 + n % 9, 28)))
        path = save(f"photos/{names[n % 3].format(n)}", image.convert("RGBA") if n % 30 == 2 else image)
        book.active.append(
            [[path.name, path.stem, str(path.relative_to("photos")).replace("/", "\\")][n % 5 % 3], label]
        )
    book.active.append(["lost.jpg", "rare"])
    book.save("photos/labels.xlsx")
    Path("photos/Ana/IMG_0000.JPG").write_bytes(b"")
    cut = Path("photos/Ana/IMG_0003.JPG")
    cut.write_bytes(io.BytesIO(cut.read_bytes()).read(700))
    Path("photos/Ana/Thumbs.db").write_text("x")
    save("photos/Ana/forgotten.jpg", pixels(9999))
    before = {path: path.read_bytes() for path in Path("photos").rglob("*") if path.is_file()}
    for path in [Path("photos"), *Path("photos").rglob("*")]:
        os.chmod(path, 0o555)

    data = ["--data.root", "photos", "--data.table", "photos/labels.xlsx"]
    done = script(
        "train", "--config", PROJECT / "configs/images.yaml", *data, "--trainer.max_epochs", 1, "--out", "run"
    )
    lines = read_csv("run/split.csv")
    assert {line["id"] for line in lines} == {str(path.relative_to("photos")) for path in before} - {
        "Ana/Thumbs.db"
    } | {"lost.jpg"}
    skipped = {line["id"] for line in lines if line["split"] == "skipped" and line["note"]}
    assert skipped == {"Ana/IMG_0000.JPG", "Ana/IMG_0003.JPG", "Ana/forgotten.jpg", "labels.xlsx", "lost.jpg"}
    assert set(Counter(line["split"] for line in lines if line["label"] == "rare")) == {
        "train",
        "val",
        "test",
        "skipped",
    }
    assert "2 rows skipped: unreadable" in done.stdout
    assert metrics("run")["test"]["accuracy"] > 0.95
    assert {path: path.read_bytes() for path in Path("photos").rglob("*") if path.is_file()} == before
