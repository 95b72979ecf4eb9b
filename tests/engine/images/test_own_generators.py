"""Transforms with random generators of their own, as those of Albumentations have, and what else a run says of one."""

import random

import numpy as np
import torch
from makers import image_folders, images, pixels, ready, same_batches, save
from torchvision.transforms import v2

from feedline import ImageDataModule


class Flips:
    """Has the interface of an Albumentations pipeline."""

    def __init__(self):
        self.py_random = random.Random()

    def set_random_state(self, random_generator, py_random):
        self.py_random = py_random

    def __call__(self, **data):
        step = self.py_random.choice([1, -1])
        return {name: array[:16, :16][:, ::step] for name, array in data.items()}


def findings(module):
    return " ".join(finding.text for finding in module.for_training().findings)


def epoch_by_row(loader):
    batches = list(loader)
    return torch.cat([batch["input"] for batch in batches])[torch.cat([batch["row"] for batch in batches]).argsort()]


def test_a_pipeline_is_seeded_and_varies():
    image_folders()
    one, other = (images(train_transform=Flips(), num_workers=workers) for workers in (0, 2))
    assert same_batches(list(one.train_dataloader()), list(other.train_dataloader()))
    assert "same seed" not in findings(one)
    loader = one.train_dataloader()
    first, second = epoch_by_row(loader), epoch_by_row(loader)
    kept = (first == second).flatten(1).all(dim=1)
    assert 0 < kept.sum() < len(kept)
    assert torch.equal(first[~kept], second[~kept].flip(-1))


def test_a_mask_follows_its_image():
    left = np.broadcast_to(np.arange(16) < 8, (16, 16)).copy()
    for n in range(20):
        image = np.array(pixels(n, size=(16, 16))) // 4 + np.uint8(190) * left[..., None]
        save(f"scans/images/{n}.png", image), save(f"scans/masks/{n}.png", left)
    module = images("scans", target="mask", masks="masks/{stem}.png", train_transform=Flips(), copies="exact")
    batches = list(module.train_dataloader())
    bright_left = torch.cat([batch["input"][:, 0, 0, 0] > 0 for batch in batches])
    marked_left = torch.cat([batch["label"][:, 0, 0] == 1 for batch in batches])
    assert torch.equal(bright_left, marked_left) and 0 < marked_left.sum() < len(marked_left)


def test_a_transform_that_does_not_repeat_is_named():
    image_folders()
    hidden = random.Random(0)
    module = images(train_transform=lambda image: image.crop((0, 0, 16, 16)).rotate(hidden.uniform(0, 90)))
    assert "other values under the same seed" in findings(module)
    assert "same seed" not in findings(images(train_transform=v2.RandomResizedCrop(16)))


def test_a_run_says_that_a_transform_leaves_its_own_target_behind():
    class Boxes(ImageDataModule):
        def read_target(self, id):
            return np.array([0.1, 0.2, 0.3, 0.4])

    image_folders()
    flip = v2.Compose([v2.RandomHorizontalFlip(), v2.CenterCrop(16)])
    assert "the input alone" in findings(ready(Boxes("photos", target="own", size=16, train_transform=flip)))
    assert "the input alone" not in findings(ready(Boxes("photos", target="own", size=16)))
    assert "the input alone" not in findings(images(target="own", train_transform=flip))
