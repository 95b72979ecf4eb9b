"""Several views of an image, and targets of tv_tensors that follow it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from makers import command, image_folders, images, needs, notes, ready, same_batches
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import feedline
from feedline import DataError, ImageDataModule, Samples

CROP = v2.RandomCrop(12)


def two_views(image):
    return CROP(image), v2.functional.resize(CROP(image), 8)


def box_of(number):
    left, top = 4 * (number % 6), 4 * (number // 6)
    return left, top, left + 16, top + 8


class Boxes(ImageDataModule):
    """Black images of 40 by 64, each with a white box."""

    def find_samples(self):
        return Samples(range(24))

    def read(self, id):
        left, top, right, bottom = box_of(int(id))
        image = np.zeros((40, 64), np.uint8)
        image[top:bottom, left:right] = 255
        return image

    def read_target(self, id):
        box = box_of(int(id))
        return {
            "boxes": tv_tensors.BoundingBoxes([box], format="XYXY", canvas_size=(40, 64)),
            "points": tv_tensors.KeyPoints([[box[0] + 8, box[1] + 4]], canvas_size=(40, 64)),
            "masks": tv_tensors.Mask(self.read(id)[None] > 0),
            "labels": torch.tensor([1]),
        }


def boxes(kind=Boxes, **options):
    return ready(kind(**{"target": "own", "size": (20, 16), "mean": [0], "std": [1], "num_workers": 0} | options))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"device_transform": v2.RandomInvert()}])
def test_a_tuple_of_views_makes_a_list_of_batches(options):
    image_folders()
    module = images(target="own", train_transform=two_views, **options)
    large, small = next(iter(module.train_dataloader()))["input"]
    assert (large.shape, small.shape, small.dtype) == ((8, 3, 12, 12), (8, 3, 8, 8), torch.float32)
    assert [view.shape[1] for view in module.dataset("train")[0]["input"]] == [12, 8]
    assert len(module.show_batch().tiles) == 8


def test_with_no_target_the_built_in_crops_and_flips_apply():
    image_folders()
    unlabelled, labelled = (images(target=target, flip=True, scale=(0.3, 1)) for target in ("own", "class"))
    views = []
    for module in (unlabelled, labelled):
        row = module.for_training().samples.row_of["cat/0.png"]
        views.append(module.for_training().show(np.array([row] * 1), [""], "train", 3).tiles[0].shown)
    assert np.abs(np.subtract(*(np.asarray(view, int) for view in views))).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"flip": True, "vflip": True},
        {"train_transform": v2.Compose([v2.RandomHorizontalFlip(), v2.Pad(3), v2.RandomCrop((23, 19))])},
        {"train_transform": v2.RandomVerticalFlip(), "num_workers": 2},
    ],
)
def test_boxes_points_and_masks_follow_their_image(options):
    module = boxes(**options)
    moved = 0
    for batch in [*module.train_dataloader(), *module.val_dataloader()]:
        assert batch["original_size"].tolist() == [[40, 64]] * len(batch["row"])
        for image, target, row in zip(batch["input"], batch["label"], batch["row"].tolist(), strict=True):
            white = image[:1] > 0.5
            seen = masks_to_boxes(white) + torch.tensor([0, 0, 1, 1])
            assert isinstance(target["boxes"], tv_tensors.BoundingBoxes) and target["labels"].tolist() == [1]
            assert torch.equal(target["boxes"], seen) and torch.equal(target["masks"], white)
            assert (target["points"] - seen.reshape(2, 2).mean(dim=0)).abs().max() <= 1
            moved += seen[0].tolist() != (np.array(box_of(row)) / [4, 2, 4, 2]).tolist()
    assert bool(moved) == bool(options) and "input alone" not in str(module.for_training().findings)


def test_points_and_masks_of_one_count_are_stacked_and_an_image_may_have_no_object():
    class Points(Boxes):
        def read_target(self, id):
            target = super().read_target(id)
            return target["points"], target["masks"]

    class Empty(Boxes):
        def read_target(self, id):
            boxes = tv_tensors.BoundingBoxes(torch.zeros(0, 4), format="XYXY", canvas_size=(40, 64))
            return {"boxes": boxes, "masks": tv_tensors.Mask(torch.zeros(0, 40, 64))}

    module = boxes(Points, flip=True, batch_size=4)
    assert [part.shape for part in next(iter(module.train_dataloader()))["label"]] == [(4, 1, 2), (4, 1, 20, 16)]
    assert [part.shape for part in module.dataset("val")[0]["label"]] == [(1, 2), (1, 20, 16)]
    assert next(iter(boxes(Empty, flip=True).train_dataloader()))["label"][0]["masks"].shape == (0, 20, 16)


def test_what_would_part_them_from_their_image_is_refused():
    class Swapped(Boxes):
        def read_target(self, id):
            return tv_tensors.BoundingBoxes([box_of(0)], format="XYXY", canvas_size=(64, 40) if id < "2" else (40, 64))

    with pytest.raises(DataError, match="Give it as train_transform"):
        boxes(device_transform=v2.RandomHorizontalFlip())
    with pytest.raises(DataError, match=r"must take \(image, target\)"):
        boxes(train_transform=lambda image: image)
    assert "(64, 40), for an image of (40, 64)" in notes(boxes(Swapped))["1"]


@pytest.mark.slow
@needs("shards")
def test_shards_keep_them():
    Path("mine.py").write_text(Path(__file__).read_text())
    command("pack", "--data", "mine.Boxes", "--data.target", "own", "--data.size", "[20, 16]", "--out", "shards")
    streamed, local = (next(iter(one.val_dataloader())) for one in (ready(feedline.ShardDataModule("shards")), boxes()))
    assert same_batches(streamed["label"], local["label"])
