"""Rotation, vertical flips, colour and erasing."""

import numpy as np
import pytest
import torch
from makers import image_folders, images, photo, same_batches, save
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from feedline import DataError
from feedline.engine.images.augment import Normalize, recoloured
from feedline.engine.images.crops import Crops
from feedline.engine.loading.job import Job, SampleRandom

NORMAL = Normalize((0.2, 0.4, 0.6), (1, 1, 1))
FILL = [51, 102, 153]
STRONG = {"vflip": True, "rotate": 30, "color": 0.5, "erase": 0.5}


def made(crops, sample, count=16):
    """A batch of one sample many times, and each one's draw."""
    job = Job(np.arange(count), (0,), raw=True)
    return crops([sample] * count, job), crops.draws(
        np.tile(sample["input"].shape[:2], (count, 1)), SampleRandom([job], [count])
    )


def levels(one, other):
    return (one.float() - other.float()).abs()


def moved_by_torchvision(image, draw, shape, fill):
    image = functional.resized_crop(image, *draw.box, shape, antialias=False)
    image = functional.horizontal_flip(image) if draw.flip else image
    image = functional.vertical_flip(image) if draw.vflip else image
    return functional.rotate(image, draw.angle, v2.InterpolationMode.BILINEAR, fill=fill)


@pytest.mark.parametrize("rotate", [0, 180])
def test_geometry_agrees_with_torchvision(rotate):
    image, shape = np.array(photo(0, (150, 110))), (96, 128)
    crops = Crops(shape, NORMAL, True, (0.2, 1), flip=True, vflip=True, rotate=rotate)
    batch, draws = made(crops, {"input": image})
    assert len({(draw.flip, draw.vflip) for draw in draws}) == 4
    for ours, draw in zip(batch["input"], draws, strict=True):
        theirs = moved_by_torchvision(functional.to_image(image), draw, shape, 0)
        inside = moved_by_torchvision(torch.ones(1, 110, 150), draw, shape, 0)[0] > 0.999
        assert levels(ours, theirs)[:, inside].mean() < 1


def test_what_is_turned_in_from_outside_is_the_mean_colour_and_has_no_class():
    image = np.array(photo(0, (64, 48)))
    mask = np.kron(np.random.default_rng(0).integers(0, 5, (6, 8)) * 7, np.ones((24, 24))).astype(np.uint8)
    crops = Crops((48, 64), NORMAL, True, (1, 1), flip=True, vflip=True, rotate=45, stretches=1)
    batch, draws = made(crops, {"input": image, "label": mask})
    assert min(draw.angle for draw in draws) < -30 and 30 < max(draw.angle for draw in draws) <= 45
    assert batch["label"].unique().tolist() == [0, 7, 14, 21, 28, 255]
    for ours, label, draw in zip(batch["input"], batch["label"], draws, strict=True):
        whole = draw._replace(box=[0, 0, *mask.shape])
        theirs = moved_by_torchvision(tv_tensors.Mask(mask), whole, mask.shape, 255)[1::3, 1::3]
        assert (label == theirs).float().mean() > 0.995
        assert levels(ours, moved_by_torchvision(functional.to_image(image), draw, (48, 64), FILL)).mean() < 1.5


@pytest.mark.parametrize(("saturation", "hue"), [(1, 0), (0, 40), (0.6, -36), (1.4, 36), (2, 90), (1, -0.5)])
def test_colour_agrees_with_torchvision(saturation, hue):
    pixels = np.random.default_rng(0).integers(0, 256, (61, 67, 3), np.uint8)
    floats = functional.adjust_saturation(functional.to_image(pixels) / 255, saturation)
    expected = functional.adjust_hue(floats, hue / 360) * 255
    assert levels(functional.to_image(recoloured(pixels, saturation, hue)), expected).max() <= 2


def test_each_image_is_given_its_own_colour_within_the_range():
    image = np.array(photo(0, (16, 16)))
    batch, draws = made(Crops((16, 16), NORMAL, True, color=0.4), {"input": image}, 200)
    colours = np.array([draw.colour for draw in draws])
    assert [*colours.min(axis=0), *colours.max(axis=0)] == pytest.approx([0.6, -36, 1.4, 36], rel=0.05)
    for ours, colour in zip(batch["input"], colours, strict=True):
        assert torch.equal(ours, functional.to_image(recoloured(image, *colour)))


def test_patches_are_drawn_and_erased_as_torchvision_does():
    image, mask = np.array(photo(0, (40, 40))), np.ones((40, 40), np.uint8)
    batch, draws = made(Crops((40, 40), NORMAL, True, erase=0.75), {"input": image, "label": mask}, 1200)
    for ours, draw in zip(batch["input"][:20], draws, strict=False):
        expected = functional.erase(functional.to_image(image), *draw.patch, torch.tensor(FILL)[:, None, None])
        assert torch.equal(ours, expected)
    assert batch["label"].all()
    ours = np.array([draw.patch for draw in draws if draw.patch[2]])
    torch.manual_seed(0)
    drawn = [v2.RandomErasing().make_params([torch.zeros(3, 40, 40)]) for _ in range(900)]
    theirs = np.array([[draw[key] for key in "ijhw"] for draw in drawn])
    assert len(ours) == pytest.approx(900, abs=50)
    assert np.abs([ours.mean(axis=0) - theirs.mean(axis=0), ours.std(axis=0) - theirs.std(axis=0)]).max() < 1.2


@pytest.mark.parametrize("option", STRONG)
def test_an_option_is_off_unless_asked_for_and_changes_training_alone(option):
    image_folders()
    plain, changed = images(), images(**{option: STRONG[option]})
    assert same_batches(plain.train_dataloader(), images(**{option: 0}).train_dataloader())
    assert not same_batches(images().train_dataloader(), changed.train_dataloader())
    assert same_batches(plain.val_dataloader(), changed.val_dataloader())


def test_the_released_draws_of_a_seed_stay():
    shapes = [(30, 40), (40, 30), (10, 90)]
    crops = Crops((16, 16), NORMAL, True, (0.3, 1), flip=True, jitter=0.3, pads=True)
    samples = [{"input": (np.indices((*shape, 3)).sum(axis=0) * 2).astype(np.uint8)} for shape in shapes]
    batch = crops(samples, Job(np.arange(3), (5, 1, 2, 0), raw=True))["input"]
    assert batch[:, 0, 7, [1, 14]].flatten().tolist() == pytest.approx([48, 82, 62, 36, 50, 50], abs=1)


@pytest.mark.parametrize("colour", [True, False])
def test_grey_images_and_strips_take_every_step(colour):
    for n in range(12):
        image = photo(n, (90, 9) if n % 5 == 0 else (24, 20))
        save(f"photos/{n % 2}/{n}.png", image if colour and n % 3 else image.convert("L"))
    floats, raw = images(**STRONG), images(**STRONG, normalize="device")
    for one, other in zip(floats.train_dataloader(), raw.train_dataloader(), strict=True):
        assert one["input"].shape[1:] == (3 if colour else 1, 16, 16)
        torch.testing.assert_close(one["input"], raw.on_after_batch_transfer(other, 0)["input"])


@pytest.mark.parametrize("option", [{"rotate": -1}, {"rotate": 181}, {"color": 1.5}, {"erase": 25}])
def test_values_out_of_range_are_refused(option):
    with pytest.raises(DataError, match="must be from 0 to"):
        images(**option)
