import shutil

import numpy as np
import pytest
from makers import column, image_folders, images, notes, photo, ready, save, sides, split_folders, write_table
from PIL import Image, ImageDraw, ImageEnhance
from sklearn.datasets import load_digits

from feedline.images.digits import DigitsDataModule
from feedline.split.copies import close_pairs


def test_resized_recompressed_and_brightened_copies_share_a_group():
    for n in range(20):
        image, name = photo(n), f"photos/{n % 2}/{n}"
        save(f"{name}-original.png", image)
        save(f"{name}-half.png", image.resize((100, 80)))
        save(f"{name}-poor.jpg", image, quality=40)
        save(f"{name}-bright.png", ImageEnhance.Brightness(image).enhance(1.1))
    for _ in ("searched", "remembered"):
        module = images()
        originals = [id.split("-")[0] for id in column(module, "id")]
        assert (
            len(set(zip(originals, module.for_training().groups, module.for_training().split, strict=True)))
            == len(set(module.for_training().groups))
            == 20
        )


def test_a_copy_joins_the_declared_groups_that_it_touches():
    root = image_folders()
    Image.open(root / "cat/0.png").save(root / "cat/same.bmp")
    rows = [[f"{c}/{n}.png", c, n] for c in ("cat", "dog") for n in range(14)] + [["cat/same.bmp", "cat", 9]]
    table = write_table(root / "t.csv", [["path", "label", "group"], *rows])
    for seed in range(12):
        found = sides(images(table, split_seed=seed))
        assert found["dog/0.png"] == found["dog/9.png"]


def test_copies_under_conflicting_labels_are_listed():
    root = image_folders()
    shutil.copy(root / "cat/0.png", root / "dog/stray.png")
    module = images()
    assert notes(module)["cat/0.png"].endswith("conflicting label: dog/stray.png is labelled dog")
    assert "conflicting" in module.for_training().findings[0].text


def test_across_a_given_split_the_copy_in_test_stays_else_the_one_in_validation():
    root = split_folders()
    for source, target in [("test/cat/0", "train/cat/a"), ("test/cat/0", "val/cat/a"), ("val/dog/0", "train/dog/a")]:
        shutil.copy(root / f"{source}.png", root / f"{target}.png")
    module = images()
    assert {id for id, side in sides(module).items() if side == "skipped"} == {
        "train/cat/a.png",
        "val/cat/a.png",
        "train/dog/a.png",
    }
    assert notes(module)["train/dog/a.png"].endswith("val/dog/0.png stays in val")


@pytest.mark.parametrize("radius", [12, 40])
def test_different_objects_on_a_plain_background_are_not_copies(radius):
    random = np.random.default_rng(0)
    for n in range(60):
        image = Image.new("RGB", (200, 200), "white")
        colour = [(200, 30, 30), (30, 160, 40), (240, 170, 20), (60, 60, 60)][n % 4]
        draw = ImageDraw.Draw(image)
        draw.regular_polygon((100, 100, radius), [3, 4, 40][n // 4 % 3], fill=colour)
        x, y = 100 + radius * 1.2 * np.array([np.cos(n // 12), np.sin(n // 12)])
        draw.line([100, 100, x, y], tuple(random.integers(0, 30, 3)), width=3)
        save(f"photos/{n % 2}/{n}.jpg", image, quality=90)
    assert len(set(images().for_training().groups)) == 60


def test_digits_are_not_copies_at_any_size():
    assert len(set(ready(DigitsDataModule()).for_training().groups)) == 1797
    digits = load_digits()
    for n in np.flatnonzero(np.isin(digits.target, (0, 1))):
        image = Image.fromarray((digits.images[n] * 15).astype(np.uint8))
        save(f"photos/{digits.target[n]}/{n}.png", image.resize((64, 64), Image.Resampling.BICUBIC))
    assert not notes(images())


def test_close_sketches_are_found_among_many():
    random = np.random.default_rng(0)
    sketches = random.normal(0, 30, (5000, 96))
    sketches[-200:] = sketches[:200] + random.normal(0, 2.5, (200, 96))
    pairs = close_pairs(sketches.clip(-127, 127).astype(np.int8), 0.97)
    assert sorted(pairs.tolist()) == [[n, 4800 + n] for n in range(200)]
