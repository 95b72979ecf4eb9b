"""What the values of masks mean: none that fills areas is merged into another, and unclear ones are asked about."""

import re

import numpy as np
import pytest
import yaml
from makers import command, images, notes, pixels, save, sides
from PIL import Image, ImageDraw

from feedline import DataError


def squares(seed, values, background=0):
    pen = ImageDraw.Draw(mask := Image.new("L", (96, 96), background))
    for value, cell in zip(values, np.random.default_rng(seed).permutation(16), strict=False):
        left, top = 24 * (cell % 4) + seed % 3, 24 * (cell // 4)
        pen.rectangle((left, top, left + 20, top + 20), int(value))
    return mask


def blurred(mask):
    return mask.resize((150, 150), Image.Resampling.BILINEAR).resize((96, 96), Image.Resampling.BILINEAR)


def masked(masks, suffix="png", folder=lambda number: "", **options):
    for number, mask in enumerate(masks):
        save(f"set/images/{folder(number)}{number}.png", pixels(number, size=(96, 96)))
        save(f"set/masks/{number}.{suffix}", mask, quality=90)
    return images("set", target="mask", masks=f"masks/{{stem}}.{suffix}", size=96, **options)


def advised(masks, suffix="png"):
    with pytest.raises(DataError) as refusal:
        masked(masks, suffix)
    return masked(masks, suffix, mask_classes=yaml.safe_load(re.search(r"'(\{.*?\})'", str(refusal.value))[1]))


def labels(module):
    return np.stack([sample["label"] for sample in module.dataset("val")])


@pytest.mark.parametrize(("change", "suffix"), [(blurred, "png"), (lambda mask: mask, "jpg")])
@pytest.mark.parametrize("values", [[30, 60, 90, 120], [20, 235, 255]])
def test_close_values_that_fill_areas_stay_apart(values, change, suffix):
    module = masked([change(squares(n, values)) for n in range(14)], suffix)
    assert list(map(int, module.classes)) == pytest.approx([0, *values], abs=2)


def test_an_area_that_mask_classes_does_not_name_is_asked_about():
    with pytest.raises(DataError, match="also have 230"):
        masked([blurred(squares(n, [230, 255])) for n in range(14)], mask_classes={0: "sky", 255: "roof"})


def test_two_conventions_are_asked_about_and_the_answer_joins_them():
    module = advised([blurred(squares(n, [255])) if n % 3 else squares(n, [1]) for n in range(21)])
    assert module.classes == ["background", "object"]
    assert labels(module).sum(axis=(1, 2)) == pytest.approx(21 * 21, abs=25)


def test_jpegs_of_small_numbers_are_asked_about():
    assert advised([squares(n, [1, 2]) for n in range(14)], "jpg").num_classes == 3


@pytest.mark.parametrize("numbers", [lambda n: range(1, 3 + n % 6), lambda n: range(1 + 4 * n, 5 + 4 * n)])
def test_masks_that_number_their_objects_are_asked_about(numbers):
    module = advised([squares(n, numbers(n)) for n in range(20)])
    assert module.classes == ["background", "object"] and not notes(module)
    assert masked([squares(n, np.random.default_rng(n).choice(8, 4) + 1) for n in range(20)]).num_classes == 9


def test_several_values_can_be_ignored_and_one_that_no_mask_has_is_refused():
    masks = [squares(n, [1, 3, 24, 26], 7) for n in range(14)]
    assert masked(masks, mask_ignore=[1, 3, 7]).classes == ["24", "26"]
    assert masked(masks, mask_ignore=[1, 3]).classes == ["7", "24", "26"]
    with pytest.raises(DataError, match="mask_ignore has 255, which no mask has"):
        masked(masks, mask_ignore=255)


@pytest.mark.slow
@pytest.mark.parametrize("ignored", ["#e0e0c0", "[224, 224, 192]", "['#e0e0c0']"])
def test_a_colour_to_ignore_survives_the_command_line(ignored, capsys):
    colours = np.array([[0, 0, 0], [128, 0, 0], [224, 224, 192]], np.uint8)
    masked([colours[np.array(squares(n, [1, 2]))] for n in range(14)])
    line = ["--data", "ImageDataModule", "--data.root", "set", "--data.target", "mask", "--data.size", 16]
    command("audit", *line, "--data.masks", "masks/{stem}.png", "--data.mask_ignore", ignored)
    assert ": 2 classes" in capsys.readouterr().out


@pytest.mark.parametrize("placeholder", [[], [1, 3]])
def test_withheld_masks_are_listed_and_folders_are_no_classes(placeholder):
    masks = [squares(n, [1, 3, 24], 7) if n < 20 else squares(n, placeholder) for n in range(26)]
    module = masked(masks, folder=lambda n: "train/" if n < 20 else "test/", pattern=r"images/(?P<split>\w+)/")
    assert {id for id, note in notes(module).items() if "withheld" in note} == {
        f"images/test/{n}.png" for n in range(20, 26)
    }
    assert "test" in sides(module).values()
    assert not [
        one for one in module.for_training().findings if "only in validation" in one.text and "test." in one.text
    ]
