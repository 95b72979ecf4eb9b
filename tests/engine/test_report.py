import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from makers import command, image_folders, images, pixels, save, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from feedline import ImageDataModule, Samples
from feedline.engine.evaluation.scorer import metrics_of
from feedline.engine.report.page import write_report
from feedline.engine.report.scores import about_scores
from feedline.engine.runs.data import prepared_for

HOSTILE = '<script>document.title="ran"<', '"><img src=x onerror=alert(1)>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile_run():
    root = image_folders(names=HOSTILE)
    (root / HOSTILE[0] / "<b>broken.png").write_text("x")
    shutil.copy(root / HOSTILE[0] / "0.png", root / HOSTILE[1] / "<i>copy.png")
    return train("--data.pattern", r"/(?P<group>[^/]*)\.png")


def is_inert(page):
    addresses = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    injected = [tag for tag, attributes in page.tags if tag in ("script", "b") or "onerror" in attributes]
    return addresses and all(address.startswith("data:") for address in addresses) and not injected


@pytest.mark.slow
def test_the_report_is_one_file_with_the_worst_first_and_users_text_as_text(hostile_run):
    page = Page((hostile_run / "report.html").read_text())
    assert is_inert(page) and all(name in page.text for name in (*HOSTILE, "<b>broken.png"))
    order = ["What needs attention", "unreadable", "conflicting", "fewer than 20", "95% interval", "waiting for data"]
    order += ["after augmentation", "Groups:", "Width in pixels", "near duplicates", "Loss", "Confusion", "weakest"]
    assert sorted(order, key=page.text.index) == order
    boards = EventAccumulator(str(hostile_run / "tensorboard")).Reload().Tags()["images"]
    assert sorted(boards) == ["batch/train", "confusion/test"]


def test_the_largest_families_are_shown_first_as_pictures():
    root = image_folders(counts=(30, 30))
    for n, count in enumerate([1] * 14 + [8, 3]):
        for k in range(count):
            shutil.copy(root / f"dog/{n}.png", root / f"dog/{n}-{k}.png")
    command("audit", "--data", "ImageDataModule", "--data.root", root, "--data.size", 16, "--out", "audit")
    page = Page(Path("audit/report.html").read_text().split("<h2>Copies")[1])
    shown = [attributes["alt"].split("-")[0].removesuffix(".png") for tag, attributes in page.tags if tag == "img"]
    assert shown[:10] == ["dog/14"] * 6 + ["dog/15"] * 4 and len(set(shown)) == 12
    assert "41 rows make 16" in page.text and "9 rows, of which 6 are shown" in page.text


def test_an_audit_of_clean_data_says_that_nothing_needs_attention():
    command("audit", "--data", "ImageDataModule", "--data.root", image_folders(counts=(30, 30)), "--out", "audit")
    assert "Nothing needs attention" in Path("audit/report.html").read_text()


def test_show_batch_is_the_reports_picture_of_what_the_model_gets():
    for n in range(20):
        save(f"photos/{n % 2}/{n}.png", pixels(n, size=(18, 18)))
    module = images()
    write_report(Path(), "", [], prepared_for("fit", module).report())
    assert all(module.show_batch(split)._repr_html_() in Path("report.html").read_text() for split in ("train", "val"))
    tile = module.show_batch("val").tiles[0]
    assert np.array_equal(tile.shown, pixels(int(Path(tile.name).stem), size=(18, 18))[1:17, 1:17])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_opens_it_with_no_error_and_no_request(hostile_run):
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    quiet += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"] + ["--no-sandbox"] * (
        os.geteuid() == 0
    )
    line = [
        "chromium",
        "--headless",
        *quiet,
        "--user-data-dir=profile",
        "--enable-logging=stderr",
        "--log-net-log=net.json",
    ]
    done = subprocess.run(
        [*line, "--dump-dom", (hostile_run / "report.html").absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    page = Page(done.stdout)
    assert is_inert(page) and HOSTILE[0] in page.text and "Feedline report" in page.text
    assert "CONSOLE" not in done.stderr  # where a script's error or a blocked request would show
    requests = [
        event["params"]
        for event in json.loads(Path("net.json").read_text())["events"]
        if "initiator" in event.get("params", {})
    ]
    assert not [request for request in requests if request["initiator"] != "not an origin"]


class Many(ImageDataModule):
    def find_samples(self):
        return Samples(range(100_000), np.arange(100_000) % 1000, np.arange(100_000) // 2)

    def read(self, id):
        return np.frombuffer(int(id).to_bytes(4, "big"), np.uint8).reshape(2, 2)


@pytest.mark.slow
def test_the_page_stays_small_with_1000_classes_and_100000_rows():
    data, random = prepared_for("fit", Many(size=2, crop=1)), np.random.default_rng(0)
    rows = data.prepared.rows_in("test")
    labels, sure = data.prepared.labels[rows], random.random(len(rows))
    guesses = np.where(random.random(len(rows)) < 0.7, labels, random.integers(0, 1000, len(rows)))
    results = {
        "row": rows,
        "label": labels,
        "prediction": guesses,
        "confidence": sure,
        "raw_confidence": sure,
        "loss": sure,
        "probabilities": random.random((len(rows), 1000), np.float32),
    }
    training = about_scores(
        data.prepared.target, {"test": results}, {"test": metrics_of(data.prepared.target, results)}
    )
    write_report(Path(), data.name, [], data.report(), training)
    html = Path("report.html").read_text()
    assert len(html) < 1_000_000 and len(Page(html).tags) < 20_000
    assert "Most often confused" in html


def test_no_class_name_puts_a_curve_into_the_loss_or_accuracy_chart():
    image_folders(counts=(8, 8, 8), names=("raccoon", "blossom", "loss"))
    page = Page((train() / "report.html").read_text())
    assert "Loss: train/loss val/loss" in page.text and "Accuracy: val/accuracy\n" in page.text
    assert "macro_f1: val/macro_f1\n" in page.text
    assert [tag for tag, _ in page.tags].count("polyline") == 4
