"""`feedline.load` gives what the predict command writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import QUICK, command, image_folders, photo, save, train, write_table
from PIL import Image

import feedline

BEST = "run/checkpoints/best.ckpt"
OWN = """
import numpy as np
from PIL import Image
from feedline import ImageDataModule

class Negatives(ImageDataModule):
    def read_file(self, path):
        return 255 - np.array(Image.open(path))
"""


def written(*inputs):
    command("predict", BEST, *inputs, "--probabilities")
    return pd.read_csv("predictions.csv", keep_default_na=False)


def assert_same(said, expected):
    pd.testing.assert_frame_equal(said.drop(columns="id"), expected.drop(columns="id"), atol=1e-5)


@pytest.mark.slow
def test_paths_images_and_arrays_and_a_broken_one():
    image_folders()
    train()
    turned = Image.Exif()
    turned[274] = 6
    paths = [Path("photos/cat/1.png"), save("large.jpg", photo(0, (900, 600)), exif=turned), Path("photos/dog/2.png")]
    model, expected = feedline.load(BEST), written(*paths)
    assert_same(said := model.predict(paths, probabilities=True), expected)
    assert list(said.id) == list(map(str, paths))
    things = [np.array(Image.open(paths[0])), Image.open(paths[1]), Image.open(paths[2]).convert("RGB")]
    assert_same(model.predict(things, probabilities=True), expected)
    assert things[1].size == (900, 600) and things[1].getpixel((0, 0))
    said = model.predict(["absent.png", things[0], np.zeros(3)])
    assert list(said.prediction.isna()) == [True, False, True] and "unreadable" in said.note[0]
    assert model.predict(["absent.png"]).prediction.isna().all()
    assert list(model.predict([])) == ["id", "prediction", "confidence", "note"]
    with pytest.raises(feedline.DataError, match="a list of inputs"):
        model.predict(things[0])


@pytest.mark.slow
def test_a_path_goes_through_the_users_own_reading():
    Path("mine.py").write_text(OWN), image_folders()
    command("train", "--data", "mine.Negatives", "--data.root", "photos", "--data.size", 16, *QUICK, "--out", "run")
    assert_same(feedline.load(BEST).predict(["photos/cat/1.png"], True), written("photos/cat/1.png"))


@pytest.mark.slow
def test_a_string_is_a_text_where_the_samples_are_texts():
    rows = [[f"{['red', 'green'][n % 2]} {'x' * n}y", "ab"[n % 2]] for n in range(30)]
    write_table("t.csv", [["text", "label"], *rows])
    command("train", "--data", "TextDataModule", "--data.root", "t.csv", *QUICK, "--out", "run")
    assert_same(feedline.load(BEST).predict(pd.read_csv("t.csv").text, True), written("t.csv"))
