"""`ArrayDataModule`, and the images that need it."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from makers import (
    PROJECT,
    command,
    images,
    metrics,
    needs,
    notes,
    photo,
    read_csv,
    ready,
    round_trips,
    same_batches,
    sides,
    stored,
)

import feedline
from feedline import ArrayDataModule, DataError, ImageDataModule, Samples
from feedline.testing import check_datamodule


def bands(number, shape=(5, 6, 8)):
    """The last channel alone tells the class, by less than one level of 8 bits."""
    array = np.random.default_rng(number).integers(0, 60000, shape, np.uint16)
    array[-1] = 30000 + array[-1] % 20 + 40 * (number % 2)
    return array


def write(root, write_one, count=40, suffix=".npy"):
    for number in range(count):
        path = Path(root, "ab"[number % 2], f"{number:02}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_one(path, number)
    return root


def arrays(root="tiles", shape=(5, 6, 8)):
    return write(root, lambda path, number: np.save(path, bands(number, shape)))


def test_each_channel_is_standardised_by_the_training_rows_at_full_depth():
    module = ready(ArrayDataModule(arrays(), num_workers=2))
    by_split = {split: [id for id, side in sides(module).items() if side == split] for split in ("train", "test")}
    training, tested = (np.stack([np.load(f"tiles/{id}") for id in ids]).astype(float) for ids in by_split.values())
    mean, std = training.mean(axis=(0, 2, 3), keepdims=True), training.std(axis=(0, 2, 3), keepdims=True)
    assert np.allclose(next(iter(module.test_dataloader()))["input"], (tested - mean) / std, atol=1e-4)
    assert np.allclose(module.mean, mean.ravel())
    check_datamodule(module)


@pytest.mark.parametrize(
    ("write_one", "suffix", "options"),
    [
        (lambda path, array: tifffile.imwrite(path, array, photometric=1, planarconfig=2), ".tif", {}),
        (lambda path, array: tifffile.imwrite(path, array, photometric=1, compression="lzw"), ".TIFF", {}),
        (
            lambda path, array: tifffile.imwrite(path, np.moveaxis(array, 0, 2), photometric=1, planarconfig=1),
            ".tif",
            {},
        ),
        (lambda path, array: np.save(path, np.moveaxis(array, 0, 2)), ".npy", {"channel_axis": "last"}),
        (lambda path, array: np.save(path, np.asfortranarray(array.astype(">u2"))), ".npy", {}),
    ],
)
def test_every_way_to_save_bands_gives_the_same_values(write_one, suffix, options):
    other = ArrayDataModule(write("other", lambda path, n: write_one(path, bands(n)), suffix=suffix), **options)
    assert all(np.array_equal(stored(ready(other), row), bands(2 * row).reshape(5, -1)) for row in range(3))


@pytest.mark.parametrize(("shape", "axis", "fed"), [((8, 8, 3), "last", (3, 8, 8)), ((8, 8), "none", (1, 8, 8))])
def test_unclear_channels_are_asked_about(shape, axis, fed):
    with pytest.raises(DataError, match="Set channel_axis"):
        ready(ArrayDataModule(arrays(shape=shape)))
    assert ready(ArrayDataModule("tiles", channel_axis=axis)).dataset("val")[0]["input"].shape == fed


def test_an_odd_array_is_listed_and_a_near_duplicate_stays_with_its_original():
    def scene(path, number):
        pixels = np.array(photo(number // 2 if number < 8 else number, (48, 48)), np.float32).transpose(2, 0, 1)
        np.save(path, np.concatenate([pixels, pixels[:1]]) * (1 + number % 2 / 20))

    write("tiles", scene)
    np.save("tiles/a/small.npy", np.zeros((4, 3, 9))), np.save("tiles/a/holes.npy", np.full((4, 48, 48), np.nan))
    module = ready(ArrayDataModule("tiles"))
    assert "[4, 3, 9], not [4, 48, 48]" in notes(module)["a/small.npy"] and "NaN" in notes(module)["a/holes.npy"]
    decoded = module.decode_samples()
    family = dict(zip(decoded.samples.texts("id"), decoded.copies, strict=True))
    assert [family[f"a/{n:02}.npy"] == family[f"b/{n + 1:02}.npy"] for n in range(0, 12, 2)] == [True] * 4 + [False] * 2


def test_a_mask_is_flipped_with_its_bands_and_a_transform_gets_standardised_values():
    class Masked(ArrayDataModule):
        def read_target(self, id):
            return (np.load(self.root / id)[0] > 30000).astype(np.uint8)

    module = ready(Masked(arrays(), target="mask", flip=True, vflip=True))
    batch = next(iter(module.train_dataloader()))
    assert torch.equal(batch["input"][:, 0] > (30000.5 - module.mean[0]) / module.std[0], batch["label"] == 1)
    plain, negated = (ready(ArrayDataModule("tiles", eval_transform=one)) for one in (None, torch.neg))
    assert same_batches(
        [batch | {"input": -batch["input"]} for batch in plain.val_dataloader()], negated.val_dataloader()
    )
    assert not same_batches(plain.train_dataloader(), ready(ArrayDataModule("tiles", flip=True)).train_dataloader())


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5, 6, 8), (2, 3, 6, 8), (3, 20)])
def test_the_default_model_learns_from_the_last_band(shape):
    line = ["--config", PROJECT / "configs/arrays.yaml", "--data.root", arrays(shape=shape), "--data.batch_size", 8]
    command("train", *line, "--model.width", 8, "--model.lr", 0.01, "--trainer.max_epochs", 10, "--out", "run")
    command("predict", "run/checkpoints/best.ckpt", "tiles/b/01.npy")
    assert metrics("run")["test"]["accuracy"] == 1 and read_csv("predictions.csv")[0]["prediction"] == "b"
    assert list(feedline.load("run/checkpoints/best.ckpt").predict([bands(100, shape)]).prediction) == ["a"]


@pytest.mark.slow
@needs("shards")
def test_shards_keep_them():
    round_trips("arrays", "--data.root", arrays(shape=(2, 3, 6, 8)))


def with_band(number, count):
    return np.random.default_rng(number).integers(1, 255, (12, 12, count), np.uint8)


@pytest.mark.parametrize(
    ("count", "tags"),
    [
        (4, {"photometric": "rgb", "extrasamples": [0]}),
        (4, {"photometric": "rgb", "extrasamples": [2]}),
        (2, {"photometric": "minisblack", "planarconfig": 1}),
        (6, {"photometric": "minisblack", "planarconfig": 1}),
        (6, {"photometric": "rgb", "planarconfig": 1}),
    ],
)
def test_a_band_that_a_photo_has_no_place_for_stops_the_run(count, tags):
    class Mine(ImageDataModule):
        def find_samples(self):
            return Samples(range(20), [0, 1] * 10)

        def read(self, id):
            return with_band(int(id), count)

    write("photos", lambda path, number: tifffile.imwrite(path, with_band(number, count), **tags), 20, ".tif")
    for module in (ImageDataModule("photos"), Mine()):
        with pytest.raises(DataError, match="ArrayDataModule"):
            ready(module)
    assert ready(ArrayDataModule("photos")).dataset("val")[0]["input"].shape == (count, 12, 12)


def test_real_transparency_in_a_tiff_is_read_as_such():
    def cut_out(path, number):
        pixels = with_band(number, 4)
        pixels[..., 3] = [0] * 5 + [128] + [255] * 6
        tifffile.imwrite(path, pixels, photometric="rgb", extrasamples=[2])

    module = images(write("photos", cut_out, 20, ".tif"))
    assert not notes(module) and (stored(module, 0)[:, :4] == 128).all()


@pytest.mark.parametrize(("fill", "options"), [(-9999, {}), (0.5, {"fill_values": [0.5]})])
def test_a_mark_for_no_data_spoils_no_statistic(fill, options):
    def tile(path, number):
        array = np.random.default_rng(number).random((2, 6, 8), np.float32)
        array[0, : 2 * (number < 3)] = fill
        np.save(path, array)

    module = ready(ArrayDataModule(write("tiles", tile), **options))
    assert sorted(notes(module)) == ["a/00.npy", "a/02.npy", "b/01.npy"]
    assert module.std.tolist() == pytest.approx([0.29, 0.29], abs=0.02)
