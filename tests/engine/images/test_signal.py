"""The model sees what tells the classes apart."""

import numpy as np
import pytest
import torch
from makers import command, image_folders, images, photo, pixels, read_csv, save, train


def strip(seed, shape):
    """A dim photo, with a bright mark at each end."""
    array = np.array(photo(seed, shape[::-1]).convert("L")) // 3
    lying = array if shape[1] > shape[0] else array.T
    lying[:, : max(shape) // 16] = lying[:, -max(shape) // 16 :] = 255
    return array


def marks(image):
    """How many bright stretches an input has along its length."""
    bright = image.amax(0) > (image.max() + image.median()) / 2
    runs = [int((torch.diff(torch.cat([torch.zeros(1), bright.any(axis).float()])) > 0).sum()) for axis in (0, 1)]
    return max(runs)


@pytest.mark.parametrize(("shape", "seen"), [((40, 160), (16, 64)), ((160, 40), (64, 16)), ((20, 640), (8, 256))])
def test_a_set_of_strips_is_seen_whole_in_its_own_shape(shape, seen):
    for n in range(20):
        save(f"photos/{'ab'[n % 2]}/{n}.png", strip(n, shape))
    module = images(scale=(0.3, 1))
    for loader in (module.train_dataloader(), module.val_dataloader()):
        inputs = torch.cat([batch["input"] for batch in loader])
        assert inputs.shape[2:] == seen
        assert set(map(marks, inputs)) == {2}


@pytest.mark.slow
def test_strips_train_and_predict_beside_a_square():
    for n in range(20):
        save(f"photos/{'ab'[n % 2]}/{n}.png", strip(n, (40, 160)))
    command("predict", train() / "checkpoints/best.ckpt", "photos", save("one.png", pixels(1)))
    assert all(line["prediction"] for line in read_csv("predictions.csv"))


def test_an_odd_image_is_padded_and_not_cut():
    save(image_folders() / "cat/wide.png", strip(0, (40, 160)))
    module = images(size=32, val_fraction=0, test_fraction=0)
    (image,) = [one["input"] for one in module.dataset("train") if one["row"] == 14]
    assert (image.shape, marks(image)) == ((3, 32, 32), 2)


@pytest.mark.parametrize("scale", [None, (0.5, 1)])
def test_size_may_be_a_height_and_a_width(scale):
    image_folders()
    module = images(size=(12, 20), scale=scale)
    assert {
        next(iter(loader))["input"].shape[2:] for loader in (module.train_dataloader(), module.val_dataloader())
    } == {(12, 20)}


@pytest.mark.slow
def test_an_input_unlike_all_in_training_gets_a_note():
    image_folders(), image_folders("new", (3, 3), seed=5)
    save("new/cat/dark.png", pixels(7) // 20)
    checkpoint = train("--data.size", "[16, 20]") / "checkpoints/best.ckpt"
    command("predict", checkpoint, "new"), command("evaluate", checkpoint, "--data.root", "new", "--out", "scored")
    for lines in map(read_csv, ("predictions.csv", "scored/split.csv")):
        assert [line["id"] for line in lines if "far outside" in line["note"]] == ["cat/dark.png"]
