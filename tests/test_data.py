"""The DataModules in `data/`: the split, the statistics, the transforms and the loaders."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image

from feedline import AudioDataModule, GlyphLabDataModule, ImageDataModule, SequenceDataModule, TextDataModule
from feedline.data.custom import CustomDataModule
from feedline.testing import check_datamodule

SPLITS = "train", "val", "test"
PATIENT = r"(?P<group>p\d+)_"


def set_up(module):
    module.prepare_data()
    module.setup("fit")
    return module


def images(root, **options):
    return set_up(ImageDataModule(root, **{"size": 16, "batch_size": 8} | options))


def delivered(module, split, column="id"):
    """A column of split.csv, for each row that this split's loader gives in one epoch."""
    rows = torch.cat([batch["row"] for batch in getattr(module, f"{split}_dataloader")()])
    return module.for_training().samples.texts(column, rows.numpy())


def inputs(loader):
    return torch.cat([batch["input"] for batch in loader])


def test_no_group_is_in_two_splits(photos):
    module = images(photos, pattern=PATIENT)
    train, val, test = (set(delivered(module, split, "group")) for split in SPLITS)
    assert train and val and test
    assert len(train) + len(val) + len(test) == len(train | val | test) == 20


def test_no_duplicate_is_in_two_splits(photos):
    for path in list(photos.rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    module = images(photos)
    train, val, test = ({id.replace("-copy", "") for id in delivered(module, split)} for split in SPLITS)
    assert len(train) + len(val) + len(test) == len(train | val | test) == 60


def test_each_file_comes_once_or_is_listed_with_a_reason(photos):
    (photos / "cat/broken.png").write_text("not an image")
    module = images(photos)
    ids = [id for split in SPLITS for id in delivered(module, split)]
    assert len(ids) == len(set(ids)) == 60
    assert any("cat/broken.png" in finding.text for finding in module.for_training().findings)


def test_statistics_come_from_the_training_rows_alone(photos):
    before = images(photos)
    for split in SPLITS:
        for id in delivered(before, split):
            path = Path("given", split, id)
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.array(Image.open(photos / id))
            Image.fromarray(pixels if split == "train" else pixels // 2).save(path)
    after = images("given")
    torch.testing.assert_close(after.mean, before.mean)
    torch.testing.assert_close(after.std, before.std)


def test_training_is_augmented_and_evaluation_is_not(photos):
    module = images(photos, flip=True, jitter=0.3)
    train, val = module.train_dataloader(), module.val_dataloader()
    assert inputs(train).abs().sum() != inputs(train).abs().sum()
    assert torch.equal(inputs(val), inputs(val))
    assert torch.equal(inputs(val), inputs(images(photos).val_dataloader()))


def test_a_batch_of_images_is_normalised(photos):
    module = images(photos)
    batch = next(iter(module.train_dataloader()))
    assert batch["input"].shape == (8, 3, 16, 16)
    assert batch["label"].shape == (8,)
    assert abs(inputs(module.train_dataloader()).mean()) < 0.1


def test_the_same_seed_gives_the_same_batches_with_any_workers(photos):
    def epoch(**options):
        return inputs(images(photos, jitter=0.3, **options).train_dataloader())

    assert torch.equal(epoch(num_workers=0), epoch(num_workers=2))
    assert not torch.equal(epoch(seed=0), epoch(seed=1))


def test_weighted_sampling_evens_out_the_classes(photos):
    for path in sorted((photos / "dog").iterdir())[9:]:
        path.unlink()
    labels = delivered(images(photos, balance="sampler"), "train", "label")
    assert labels.count("dog") / len(labels) == pytest.approx(0.5, abs=0.05)


def test_sequences_are_padded_with_zeros_and_have_their_lengths():
    random = np.random.default_rng(0)
    for number in range(30):
        Path(f"series/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"series/{number % 2}/{number}.npy", random.normal(size=(5 + number, 2)))
    batch = next(iter(set_up(SequenceDataModule("series")).train_dataloader()))
    assert batch["input"].shape[1:] == (batch["length"].max(), 2)
    for row, length in zip(batch["input"], batch["length"], strict=True):
        assert row[:length].all() and not row[length:].any()


def test_the_vocabulary_has_no_word_of_the_held_out_rows():
    splits = ["train"] * 4 + ["val"] * 2 + ["test"] * 2
    texts = ["red fox", "red hen", "blue fox", "blue hen", "red owl", "blue cat", "green fox", "pink hen"]
    pd.DataFrame({"text": texts, "label": ["a", "b"] * 4, "split": splits}).to_csv("texts.csv", index=False)
    assert set_up(TextDataModule("texts.csv")).vocab_size == 4 + 2  # with the ids for padding and unknown words


def test_clips_become_mel_frames():
    for number in range(20):
        Path(f"clips/{number % 2}").mkdir(parents=True, exist_ok=True)
        wave = np.random.default_rng(number).normal(0, 0.1, 4000)
        soundfile.write(f"clips/{number % 2}/{number}.wav", wave, 8000)
    batch = next(iter(set_up(AudioDataModule("clips", bands=20)).val_dataloader()))
    assert batch["input"].shape[1:] == (51, 20)  # half a second, at 100 frames a second


def test_the_views_of_a_glyphlab_scene_stay_in_one_split():
    module = set_up(GlyphLabDataModule())
    train, val, test = (set(delivered(module, split, "group")) for split in SPLITS)
    assert train and test and not (train & val or train & test or val & test)


def test_the_custom_datamodule_keeps_every_promise():
    """Copy this for a module of your own. It raises, and says what to mend, if a score could mislead."""
    check_datamodule(CustomDataModule(patients=20, size=16))
