"""Masks as people save them, and geometry that moves them with their images."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from makers import QUICK, command, images, metrics, needs, notes, photo, read_csv, save, sides, write_table
from PIL import Image, ImageDraw
from torchvision.transforms import v2

from feedline import DataError

COLOURS = np.array([[0, 0, 0], [200, 30, 30], [20, 60, 220]], np.uint8)


def classes(n, zoom=1):
    image, random = Image.new("L", (64 * zoom, 48 * zoom)), np.random.default_rng(n)
    for value in (1, 2):
        x, y = random.integers(0, 14) + 28 * (value - 1), random.integers(0, 20)
        ImageDraw.Draw(image).ellipse(np.multiply([x, y, x + 20, y + 24], zoom).tolist(), value)
    return np.array(image)


def with_palette(n, shuffled=False):
    order = np.random.default_rng(n).permutation(3) if shuffled else np.arange(3)
    image = Image.fromarray(order[classes(n)].astype(np.uint8))
    image.putpalette(COLOURS[np.argsort(order)].tobytes())
    return image


def scans(mask=classes, ending="png", **options):
    for n in range(12):
        save(f"photos/{n}.bmp", photo(n, (64, 48))), save(f"photos/{n}.{ending}", mask(n), quality=85)
    return segmented(**{"masks": "{folder}/{stem}." + ending} | options)


def segmented(**options):
    return images(**{"target": "mask", "size": (48, 64), "val_fraction": 0.3} | options)


def shrunk(pixels):
    return Image.fromarray(pixels).resize((64, 48), Image.Resampling.BOX)


@pytest.mark.parametrize(
    ("mask", "ending", "becomes", "agreeing"),
    [
        (classes, "png", [0, 1, 2], 1),
        (lambda n: classes(n) > 0, "png", [0, 1, 1], 1),
        (lambda n: np.uint8([0, 128, 255])[classes(n)], "png", [0, 1, 2], 1),
        (
            lambda n: (
                np.uint8([0, 128, 255])[classes(n)][..., None].repeat(3 + n % 2, 2)
                | np.uint8([0, 0, 0, 255])[: 3 + n % 2]
            ),
            "png",
            [0, 1, 2],
            1,
        ),
        (lambda n: np.uint16([0, 1000, 2000])[classes(n)], "tif", [0, 1, 2], 1),
        (with_palette, "png", [0, 1, 2], 1),
        (lambda n: with_palette(n, shuffled=True), "png", [0, 2, 1], 1),
        (lambda n: COLOURS[classes(n)], "png", [0, 2, 1], 1),
        (lambda n: np.dstack([0 * classes(n)] * 3 + [np.uint8(255) * (classes(n) > 0)]), "png", [0, 1, 1], 1),
        (lambda n: np.uint8(255) * (classes(n) > 0), "jpg", [0, 1, 1], 1),
        (lambda n: COLOURS[classes(n)], "jpg", [0, 2, 1], 0.98),
        (lambda n: shrunk(np.uint8(255) * (classes(n, 4) > 0)), "png", [0, 1, 1], 0.96),
        (lambda n: shrunk(COLOURS[classes(n, 4)]), "png", [0, 2, 1], 0.96),
    ],
)
def test_masks_as_people_save_them(mask, ending, becomes, agreeing):
    module = scans(mask, ending)
    assert (module.num_classes, len(sides(module))) == (max(becomes) + 1, 12)
    batch, ids = next(iter(module.val_dataloader())), list(sides(module))
    true = np.array(becomes)[np.stack([classes(int(Path(ids[row]).stem)) for row in batch["row"]])]
    assert batch["label"].dtype == torch.int64 and np.mean(batch["label"].numpy() == true) >= agreeing
    assert any("soft edges" in note for note in notes(module).values()) == (ending == "jpg" or agreeing < 1)


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_a_thin_antialiased_crack_is_a_class(ending):
    def crack(n):
        image = Image.new("L", (256, 192))
        ImageDraw.Draw(image).line([0, 10 * n, 255, 191 - 7 * n], 255, 5)
        return shrunk(np.array(image))

    module = scans(crack, ending)
    assert module.num_classes == 2
    assert 0.01 < next(iter(module.val_dataloader()))["label"].float().mean() < 0.04


def test_a_value_that_could_be_unlabelled_asks():
    with pytest.raises(DataError) as refusal:
        scans(lambda n: np.uint8([0, 1, 255])[classes(n)])
    ignore, named = re.search("mask_ignore to (.*), or mask_classes to '(.*)'", str(refusal.value)).groups()
    module = segmented(masks="{stem}.png", mask_ignore=int(ignore))
    assert next(iter(module.val_dataloader()))["label"].unique().tolist() == [-100, 0, 1]
    assert segmented(masks="{stem}.png", mask_classes=yaml.safe_load(named)).num_classes == 3
    assert segmented(masks="{stem}.png", mask_classes={0: "no", 1: "yes", 255: "yes"}).classes == ["no", "yes"]


@pytest.mark.parametrize("mask", [with_palette, lambda n: COLOURS[classes(n)]])
@pytest.mark.parametrize("names", [{"#000000": "sky", "#C81E1E": "roof"}, {"sky": [0, 0, 0], "roof": [200, 30, 30]}])
@pytest.mark.slow
def test_colours_are_named_and_predictions_have_them_at_the_inputs_size(mask, names):
    scans(mask)
    line = ["--data.masks", "{stem}.png", "--data.mask_classes", str(names), "--data.mask_ignore", "[20, 60, 220]"]
    command(
        "train",
        "--data",
        "ImageDataModule",
        "--data.root",
        "photos",
        "--data.target",
        "mask",
        "--data.size",
        16,
        *line,
        *QUICK,
        "--out",
        "run",
    )
    assert list(metrics("run")["test"]["per_class"]) == ["sky", "roof"]
    exif = Image.Exif()
    exif[274] = 6
    command("predict", "run/checkpoints/best.ckpt", save("new.jpg", photo(1, (1001, 803)), exif=exif))
    written = Image.open(read_csv("predictions.csv")[0]["prediction"])
    assert (written.size, written.mode) == ((803, 1001), Image.open("photos/1.png").mode)
    assert {colour for _, colour in written.convert("RGB").getcolors()} <= {(0, 0, 0), (200, 30, 30)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": (0.2, 1), "flip": True},
        {"train_transform": v2.Compose([v2.RandomRotation(30), v2.RandomVerticalFlip()])},
    ],
)
def test_geometry_moves_image_and_mask_together_and_blends_no_value(options):
    for n in range(12):
        (
            save(f"photos/images/{n}.png", np.uint8([0, 250, 120])[classes(n, 3)]),
            save(f"photos/masks/{n}.png", classes(n, 3)),
        )
    module = segmented(masks="masks/{name}", size=32, copies="exact", mean=(0,), std=(1,), **options)
    batch = next(iter(module.train_dataloader()))
    shown = torch.tensor([0, 250, 120])[batch["label"]]
    assert ((batch["input"][:, 0] * 255 - shown).abs() < 60).float().mean() > 0.95  # an image's edges are blended
    assert batch["label"].unique().tolist() == [0, 1, 2]


def test_odd_masks_are_listed_and_an_edited_one_is_noticed():
    before = scans()
    Path("photos/1.png").unlink(), save("photos/2.png", classes(2, 2)), save("photos/99.png", classes(1))
    save("photos/3.png", classes(3)[::-1].copy())
    module = segmented(masks="{stem}.png", val_fraction=0, test_fraction=0, crop=1)
    assert notes(module) == {
        "1.bmp": "its mask is missing",
        "2.bmp": "its target has another size: 128x96, for an image of 64x48",
        "99.png": "a mask with no image",
    }
    (edited,) = [one for one in module.dataset("train") if one["row"] == list(sides(module)).index("3.bmp")]
    assert np.array_equal(edited["label"], classes(3)[::-1])
    assert np.isin(before.for_training().run.record.row, module.for_training().run.record.row).sum() == 9


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("{}/{}.png", "{}annot/{}.png", {"masks": "{folder}annot/{name}"}),
        ("{}/images/{}.png", "{}/masks/{}_m.png", {"masks": "{folder}/../masks/{stem}_m.png"}),
        (
            "images/{}/{}_a.png",
            "gt/{}/{}_b.png",
            {"masks": "gt/{part}/{n}_b.png", "pattern": r"/(?P<part>\w+)/(?P<n>\d+)_a"},
        ),
        ("{}_{}.png", "m/{}_{}.png", {"label_column": "mask"}),
    ],
)
def test_layouts_of_masks_keep_their_given_split(image, mask, options):
    for part, numbers in {"train": range(10), "test": range(10, 13)}.items():
        for n in numbers:
            (
                save("photos/" + image.format(part, n), photo(n, (64, 48))),
                save("photos/" + mask.format(part, n), classes(n)),
            )
        if "label_column" in options:
            write_table(
                f"photos/{part}.csv",
                [["image", "mask"], *([image.format(part, n), mask.format(part, n)] for n in numbers)],
            )
    found = sides(segmented(**options))
    assert len(found) == 13 and all((side == "test") == ("test" in id) for id, side in found.items())


def test_without_masks_the_message_says_how_to_give_them():
    scans()
    for options in ({}, {"masks": "masks/{stem}.png"}):
        with pytest.raises(DataError, match="Set masks to"):
            segmented(**options)


@needs("shards")
@pytest.mark.slow
def test_shards_keep_the_default_size_and_a_model_of_tuples_is_scored_whole():
    scans()
    Path("mine.py").write_text("""
import torch
from lightning import LightningModule

class Pixels(LightningModule):
    def __init__(self, num_classes: int):
        super().__init__()
        self.net = torch.nn.Conv2d(3, num_classes, 1)

    def forward(self, input):
        return self.net(input)

    def training_step(self, batch):
        input, label = batch
        assert label.shape[1:] == (128, 128)
        return torch.nn.functional.cross_entropy(self(input), label)
""")
    command(
        "pack",
        "--data",
        "ImageDataModule",
        "--data.root",
        "photos",
        "--data.target",
        "mask",
        "--data.masks",
        "{stem}.png",
        "--out",
        "shards",
    )
    line = ["--data", "ShardDataModule", "--data.root", "shards", "--data.batch_keys", "[input, label]"]
    command("train", *line, "--model", "mine.Pixels", "--optimizer", "Adam", "--trainer.max_epochs", 1, "--out", "run")
    scores = metrics("run")["test"]
    assert sum(one["support"] for one in scores["per_class"].values()) == scores["rows"] * 64 * 48
