"""The docs' examples, run on made-up data. Those of the other kinds are with their tests."""

import inspect
import re
import runpy
import subprocess
import sys
import zipfile
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from makers import PROJECT, follow_docs, image_folders, metrics, pixels, read_csv, save, split_folders, write_table

import feedline
from feedline.testing import check_datamodule

PAGES = [PROJECT / "README.md", *PROJECT.glob("examples/*.md"), *sorted(PROJECT.glob("docs/*.md"))]


@pytest.fixture
def photos():
    image_folders(), image_folders("new-photos", seed=1)


def change(*headings):
    for heading in headings:
        follow_docs("docs/change.md", heading)


@pytest.mark.slow
def test_the_readme(photos):
    follow_docs("README.md", "Train on your files")
    assert len(read_csv("predictions.csv")) == 28

    Path("clinic").mkdir()
    for n in range(24):
        np.save(f"clinic/s{n}.npy", pixels(n, n % 2))
    visits = [[f"s{n}", ["well", "ill"][n % 2], n // 4] for n in range(24)]
    write_table("clinic/visits.csv", [["scan", "diagnosis", "patient"], *visits])
    follow_docs("README.md", "A DataModule in twenty lines")
    assert len({(line["group"], line["split"]) for line in read_csv("runs/xrays/split.csv")}) == 6


@pytest.mark.slow
def test_the_layouts(photos):
    split_folders("fotos", ("treino", "teste"))
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    for n in range(24):
        save(f"visits/{['benign', 'other'][n % 2]}_{'abcdef'[n // 4]}_{n}.png", pixels(n))
        book.active.append([save(f"inbox/{n}.png", pixels(n)).name, n % 2])
    book.save("labels.xlsx")
    rows = [[f"{c}/{n}.png", c, f"{n + 10}/01/2024"] for c in ("cat", "dog") for n in range(14)]
    write_table("photos/lista.csv", [["caminho", "etiqueta", "dia"], *rows], delimiter=";")
    for heading in (
        "Class folders",
        "Split folders",
        "Labels and groups in file names",
        "A table of paths",
        "A sheet beside the files",
    ):
        follow_docs("docs/data.md", heading)
    assert [metrics(run)["test"]["rows"] > 0 for run in Path("runs").iterdir()] == [True] * 6


@pytest.mark.slow
def test_the_commands(photos):
    for heading in ("Train", "Evaluate and predict", "Predict in Python", "Audit and cross-validate"):
        follow_docs("docs/commands.md", heading)
    follow_docs("docs/commands.md", "Loggers, debugging and experiments")
    assert metrics("runs/first") == metrics("runs/again")
    assert metrics("runs/new")["test"]["rows"] == metrics("runs/folds")["test"]["rows"] == 28


@pytest.mark.slow
def test_what_follows_the_first_score(photos):
    for heading in ("Comparing runs", "Warm start"):
        follow_docs("docs/improving.md", heading)
    assert "data.flip" in Path("runs/comparison/comparison.json").read_text() and metrics("runs/later")


@pytest.mark.slow
def test_groups_from_inside_the_files():
    for n in range(24):
        folder = Path("rooms", ["kitchen", "hall"][n % 2])
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{n}.npz", pixels=pixels(n, n % 2), house=n // 4)
    Path("rooms/hall/broken.npz").write_text("not an archive")
    follow_docs("docs/own-datamodule.md", "Groups from inside the files")
    lines = read_csv("runs/rooms/split.csv")
    assert len({(line["group"], line["split"]) for line in lines if line["split"] != "skipped"}) == 6
    assert [line["id"] for line in lines if line["split"] == "skipped"] == ["hall/broken.npz"]
    assert len(read_csv("predictions.csv")) == 1


@pytest.mark.slow
def test_scans_in_hdf5():
    Path("hospital").mkdir()
    visits = pd.DataFrame(
        {"scan": [f"s{n}" for n in range(40)], "diagnosis": ["well", "ill"] * 20, "patient": sorted([*range(10)] * 4)}
    )
    visits.to_parquet("hospital/visits.parquet")
    with h5py.File("hospital/scans.h5", "w") as scans:
        for n, name in enumerate(visits.scan):
            scans[name] = pixels(n, n % 2)[..., 0].astype("uint16") * 16
    follow_docs("docs/own-datamodule.md", "Scans in an HDF5 file, grouped by patient")
    follow_docs("docs/own-datamodule.md", "Checking a module")
    runpy.run_path("test_scans.py")["test_scans"]()
    assert len({(line["group"], line["split"]) for line in read_csv(next(Path("runs").glob("*/split.csv")))}) == 10


@pytest.mark.slow
def test_an_existing_dataset_a_model_and_plain_python(photos):
    for heading in ("An existing Dataset", "In Python"):
        follow_docs("docs/own-datamodule.md", heading)
    change("Network", "Transform")
    assert len(list(Path("runs").glob("*/metrics.json"))) == 4
    check_datamodule(runpy.run_path("existing.py")["photos"]())


@pytest.mark.slow
def test_another_loss_metric_and_model(photos):
    change("Loss", "Metric", "Monitor", "Optimiser", "Logger")
    follow_docs("docs/models.md", "An example")
    assert "poly.PolyLoss" in Path("runs/loss/config.yaml").read_text()
    assert "test/recall" in metrics("runs/metric")["test"]
    assert "momentum" in torch.load("runs/optimiser/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][0]
    assert list(Path("logs").rglob("metrics.csv"))
    assert sum("val/ranking" in metrics(run)["val"] for run in Path("runs").iterdir()) == 1
    assert "accuracy" in metrics("runs/embedder")["test"] and len(read_csv("predictions.csv")) == 28


@pytest.mark.slow
def test_a_sampler_and_the_parts(photos):
    change("Sampler")
    follow_docs("docs/parts.md", "Parts for any PyTorch project")
    assert torch.load(next(Path("runs").glob("*/checkpoints/last.ckpt")))["global_step"] == 2


@pytest.mark.slow
def test_columns_a_collate_and_arrays(photos):
    rows = [[f"{name}/{n}.png", name, 30 + n, "mf"[n % 2], 1000 + n % 3] for name in ("cat", "dog") for n in range(14)]
    write_table("photos/visits.csv", [["path", "label", "age", "sex", "postcode"], *rows])
    for n in range(20):
        Path(f"tiles/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"tiles/{n % 2}/{n}.npy", pixels(n).T)
    follow_docs("docs/data.md", "Columns as features"), follow_docs("docs/data.md", "Bands, volumes and video")
    change("Collate")
    assert len(list(Path("runs").glob("*/metrics.json"))) == 3


@pytest.mark.slow
def test_another_split_format_modality_and_target(photos):
    rows = [[f"{name}/{n}.png", name, n] for name in ("cat", "dog") for n in range(14)]
    write_table("photos/visits.csv", [["path", "label", "patient"], *rows])
    for n in range(20):
        Path(f"shapes/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.savetxt(f"shapes/{n % 2}/{n}.xyz", np.random.default_rng(n).normal(n % 2, 1, (25 + n, 3)))
    change("Split", "A new file format", "A new modality", "A new target")
    split = read_csv("runs/split/split.csv")
    assert len({(line["group"], line["split"]) for line in split}) == 14
    assert sum(line["split"] == "test" for line in split) == 8
    assert metrics("runs/format")["test"]["rows"] == metrics("runs/modality")["test"]["rows"] > 0
    assert "kappa" in metrics("runs/target")["test"]


def test_every_option_is_in_the_docs():
    page = (PROJECT / "docs/options.md").read_text()
    for kind in (
        getattr(feedline, name)
        for name in feedline.__all__
        if name.endswith(("Module", "Classifier")) or "Pretrained" in name
    ):
        names = (
            [field.name for field in fields(kind)]
            if issubclass(kind, feedline.DataModule)
            else inspect.signature(kind).parameters
        )
        assert [name for name in names if f"| `{name}` |" not in page] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_links_to_a_heading_find_it():
    for page in (*PAGES, PROJECT / "CHANGELOG.md"):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            if linked.exists():  # the changelog may name the page of a deleted extra
                headings = re.findall(r"^#+ (.+)", linked.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"


@pytest.mark.slow
def test_a_wheel_has_the_configs_and_the_template_and_its_help_loads_no_torch():
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").absolute()],
        cwd=PROJECT,
        check=True,
    )
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        wheel.extractall("installed")
    assert {path.name for path in Path("installed/feedline/configs").iterdir()} == {
        path.name for path in PROJECT.glob("configs/*")
    }
    assert Path("installed/feedline/engine/report/page.html.jinja").exists()
    code = "import sys, feedline.engine.program as p; p.main(['--help'])\n"
    code += "assert 'installed' in p.__file__ and 'torch' not in sys.modules"
    assert "crossval" in subprocess.check_output([sys.executable, "-c", code], cwd="installed", text=True)
