"""A label that can be had without the content is pointed out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from makers import command, image_folders, images, metrics, pixels, ready, save, train

from feedline import AudioDataModule, TextDataModule
from feedline.engine.shortcuts import find_shortcut

PHOTOS = {
    "the size in pixels": lambda n: (pixels(n, size=(20, 24 + 8 * (n % 2))), "png"),
    "the file format": lambda n: (pixels(n), ["png", "bmp"][n % 2]),
    "being grey or in colour": lambda n: (pixels(n)[..., 1] if n % 2 else pixels(n), "png"),
    None: lambda n: (pixels(n, n % 2, (20, 20 + n // 2 % 9)), ["png", "bmp"][n // 2 % 2]),
}


def columns(module):
    shortcut = find_shortcut(module.for_training())
    return shortcut and shortcut.columns


def photos(make):
    for n in range(100):
        array, ending = make(n)
        save(f"photos/{n % 2}/{n}.{ending}", array)


@pytest.mark.parametrize("name", PHOTOS)
def test_among_photos(name):
    photos(PHOTOS[name])
    assert columns(images()) == (name and [name])


@pytest.mark.parametrize("name", ["the length", "the sample rate", "the loudness", None])
def test_among_clips(name):
    random = np.random.default_rng(0)
    for n in range(100):
        seconds, rate, gain = (1 + n % 2 * (name == one) for one in ("the length", "the sample rate", "the loudness"))
        wave = random.normal(0, 0.05 * gain, int(8000 * rate * seconds * random.uniform(0.1, 0.15)))
        Path(f"clips/{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"clips/{n % 2}/{n}.wav", wave, 8000 * rate)
    assert columns(ready(AudioDataModule("clips"))) == (name and [name])


@pytest.mark.parametrize("target", ["class", "labels", "numbers"])
def test_among_texts_and_their_columns(target):
    random = np.random.default_rng(0)
    label = random.integers(0, 2, 300)
    table = pd.DataFrame({"label": np.array(["a", "b;c"])[label] if target == "labels" else label})
    table["age"], table["ward"] = random.normal(size=300), np.array(["x", "y"])[label]

    def found(lengths, **options):
        table["text"] = [" ".join(random.choice(list("abcdefghijklmnop"), length)) for length in lengths]
        table.to_csv("t.csv", index=False)
        return columns(ready(TextDataModule("t.csv", target=target, **options)))

    assert found(8 + 20 * label) == ["the length"]
    assert found(random.integers(8, 30, 300), feature_columns=["age"]) is None
    assert found(random.integers(8, 30, 300), feature_columns=["age", "ward"]) == ["ward"]


def test_a_large_class_is_no_shortcut():
    for n in range(200):
        save(f"photos/{int(n % 20 == 0)}/{n}.png", pixels(n, size=(20, 20 + n % 7)))
    assert columns(images()) is None


@pytest.mark.slow
def test_the_summary_and_the_report_begin_with_it_beside_the_models_score(capsys):
    photos(PHOTOS["the size in pixels"])
    train()
    first = capsys.readouterr().out.split("\n\n")[-1].splitlines()[0]
    beside = f"accuracy 100.0% on validation rows, where the model has {metrics('run')['val']['accuracy']:.1%}"
    assert first.startswith("Shortcut") and beside in first
    report = Path("run/report.html").read_text("utf-8")
    assert report.index(beside) < report.index("What needs attention")
    command("audit", "--config", "run/config.yaml", "--out", "audit")
    assert capsys.readouterr().out.strip().startswith("Shortcut")
    train(root=image_folders("fair"), out="fair_run")
    assert "hortcut" not in capsys.readouterr().out + Path("fair_run/report.html").read_text("utf-8")
