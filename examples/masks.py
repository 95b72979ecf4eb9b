"""Segmentation from run lengths, from polygons or from a file for each object, with the default model.

    python scripts/train.py --data examples.masks.RunLengths --data.root ships/masks.csv --data.target mask \
        --data.input_column ImageId --data.label_column EncodedPixels
    python scripts/train.py --data examples.masks.Polygons --data.root rooms/images --data.target mask \
        --data.table rooms/annotations.json
    python scripts/train.py --data examples.masks.ObjectFiles --data.root nuclei --data.target mask \
        --data.include '*/images/*' --data.masks '{stem}/masks/*.png'

`read_target` returns an array [H,W] with a number for each class. Name the numbers with --data.mask_classes.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from feedline import DataError, ImageDataModule, Samples


@dataclass(eq=False)
class RunLengths(ImageDataModule):
    """A table as Kaggle has them. An image has a row for each object, or one with no runs or -1."""

    relative: bool = False
    """Each run starts so many pixels after the end of the one before, as in SIIM's pneumothorax set."""

    def find_samples(self):
        rows = super().find_samples()  # the usual reader finds each row's file
        self.objects = defaultdict(list)
        for file, runs in zip(rows.texts(rows.path_column), rows.texts("label"), strict=True):
            self.objects[file].append([] if runs.strip() == "-1" else list(map(int, runs.split())))
        return Samples(id=list(self.objects))

    def read_target(self, id):
        """Runs are pairs of a start and a length. Pixels are counted from 1, down each column in turn."""
        with Image.open(self.base_folder / id) as image:
            width, height = image.size
        mask = np.zeros(width * height, np.uint8)
        for runs in self.objects[id]:
            starts, lengths = np.array(runs, int).reshape(-1, 2).T
            starts = np.cumsum(starts + lengths) - lengths if self.relative else starts - 1
            if np.any(np.diff(starts) <= 0) or np.any(starts + lengths > len(mask)):
                raise DataError("its runs go back, or past its end. If the starts are offsets, set relative to true")
            for start, length in zip(starts, lengths, strict=True):
                mask[start : start + length] = 1
        return mask.reshape(width, height).T


class Polygons(ImageDataModule):
    """A folder of images, and COCO's JSON as the table. A pixel gets its category's id, and 0 is the background."""

    def find_samples(self):
        if self.predicting:
            return super().find_samples()
        if self.table is None:
            raise DataError("Give the folder of the images as root, and COCO's JSON file as table.")
        coco = json.loads(self.table.read_bytes())
        self.images = {image["file_name"]: image for image in coco["images"]}
        self.objects = defaultdict(list)
        for one in coco["annotations"]:
            self.objects[one["image_id"]].append(one)
        return Samples(id=list(self.images))

    def read_target(self, id):
        image = self.images[id]
        height, width = image["height"], image["width"]
        mask = np.zeros((height, width), np.uint8)
        for one in sorted(self.objects[image["id"]], key=lambda one: -one.get("area", 0)):  # small objects go on top
            outline = one["segmentation"]  # polygons or, for a crowd, COCO's own run lengths
            is_encoded = isinstance(outline, dict) and isinstance(outline["counts"], str)
            pixels = coco_mask.decode(outline if is_encoded else coco_mask.frPyObjects(outline, height, width))
            mask[np.atleast_3d(pixels).any(axis=2)] = one["category_id"]
        return mask


class ObjectFiles(ImageDataModule):
    """An image's mask is the union of the files that the glob `masks` finds for it."""

    def find_samples(self):
        if not self.predicting and not (self.masks and self.include):
            raise DataError("Set include to a glob of the images, and masks to a glob of one image's masks.")
        return super().find_samples()

    def read_target(self, id):
        files = self.root.glob(self.masks.format(stem=Path(id).stem, folder=Path(id).parent))
        return np.any([np.array(Image.open(file).convert("L")) > 127 for file in files], axis=0).astype(np.uint8)
