"""A user's own reading: nothing stale is served, and it can be debugged."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from makers import QUICK, command, image_folders, read_csv, ready, stored
from PIL import Image

from feedline import DataError, ImageDataModule

MINE = """
from feedline import ImageDataModule

class Mine(ImageDataModule):
    def read_file(self, path):
        from reading import load
        return load(path)
"""
READING = """
import numpy as np
from PIL import Image
import settings

def load(path):
    return np.asarray(Image.open(path)) // (settings.BY if path.match(settings.WHERE) else 1)
"""
WRAPPING = """
from torchvision import datasets, transforms
from feedline import DataModule

def photos(folder: str = "photos") -> DataModule:
    return DataModule.from_dataset(datasets.ImageFolder(folder, transforms.ToTensor()), num_workers=0)
"""


def test_an_edit_to_a_file_that_reading_imports_is_noticed_whichever_row_it_changes(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    image_folders(), Path("mine.py").write_text(MINE), Path("reading.py").write_text(READING)
    brightest = []
    for by in (1, 2):
        Path("settings.py").write_text(f"BY, WHERE = {by}, 'cat/1.png'")  # not among the rows that are read again
        brightest.append(stored(ready(__import__("mine").Mine("photos", size=16)), 1).max())
        for name in ("mine", "reading", "settings"):
            del sys.modules[name]
    assert brightest[0] > 200 > 128 > brightest[1]


def test_a_change_that_no_source_file_shows_is_noticed():
    class Scaled(ImageDataModule):
        def read_file(self, path):
            return np.asarray(Image.open(path)) // int(Path("by.txt").read_text())

    image_folders()
    means = []
    for by in (1, 2, 2):
        Path("by.txt").write_text(str(by))
        means.append(float(ready(Scaled("photos", size=16)).mean[2]))
    assert means[1] == means[2] == pytest.approx(means[0] / 2, rel=0.02)


def failing(error, rows):
    class Failing(ImageDataModule):
        def read_file(self, path):
            if int(path.stem) in rows:
                raise error
            return np.asarray(Image.open(path))

    return Failing(image_folders(), size=16, cache_dir=None)


def test_a_bug_in_reading_gives_its_traceback_and_a_broken_file_is_listed():
    with pytest.raises(KeyError, match="typo") as raised:
        ready(failing(KeyError("typo"), range(5, 9)))
    assert raised.traceback[-1].name == "read_file"
    assert len(ready(failing(KeyError("typo"), [5])).for_training().samples.used) == 26
    with pytest.raises(DataError, match="cannot be read"):
        ready(failing(OSError("truncated"), range(5, 9)))


def test_with_no_workers_reading_stays_in_the_main_thread():
    threads = set()

    class Watched(ImageDataModule):
        def read_file(self, path):
            threads.add(threading.current_thread())
            return np.asarray(Image.open(path))

    ready(Watched(image_folders(), size=16, num_workers=0))
    assert threads == {threading.main_thread()}


@pytest.mark.slow
def test_a_wrapped_dataset_predicts_its_input_or_refuses():
    image_folders(), image_folders("new", (2, 3), seed=1), Path("mine.py").write_text(WRAPPING)
    command("train", "--data", "mine.photos", *QUICK, "--out", "run")
    with pytest.raises(SystemExit, match="would not read new"):
        command("predict", "run/checkpoints/best.ckpt", "new", "--data", "mine.photos")
    command("predict", "run/checkpoints/best.ckpt", "new", "--data", "mine.photos", "--data.folder", "new")
    assert len(read_csv("predictions.csv")) == 5
