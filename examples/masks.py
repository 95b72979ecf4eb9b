"""Segmentation from run lengths or from polygons, with the default model.

    python scripts/train.py --data examples.masks.RunLengths --data.root ships --data.target mask
    python scripts/train.py --data examples.masks.Polygons --data.root rooms --data.target mask

`read_target` returns an array [H,W] with a number for each class. Name the numbers with --data.mask_classes.
"""

import json
from collections import defaultdict

import numpy as np
import pandas as pd
from PIL import Image
from pycocotools import mask as coco_mask

from feedline import ImageDataModule, Samples


class RunLengths(ImageDataModule):
    """images/ and masks.csv, with Kaggle's columns ImageId and EncodedPixels. An image has a row for each object."""

    def find_samples(self):
        if not (self.root / "masks.csv").is_file():  # new images, to predict
            return super().find_samples()
        table = pd.read_csv(self.root / "masks.csv", dtype=str, keep_default_na=False)
        self.runs = table.groupby("images/" + table.ImageId).EncodedPixels.agg(" ".join).to_dict()
        return Samples(id=list(self.runs))

    def read_target(self, id):
        """Runs are pairs of a start and a length. Pixels are counted from 1, down each column in turn."""
        with Image.open(self.root / id) as image:
            width, height = image.size
        mask = np.zeros(width * height, np.uint8)
        for start, length in np.array(self.runs[id].split(), int).reshape(-1, 2):
            mask[start - 1 : start - 1 + length] = 1
        return mask.reshape(width, height).T


class Polygons(ImageDataModule):
    """images/ and COCO's annotations.json. A pixel gets its category's id, and 0 is the background."""

    def find_samples(self):
        if not (self.root / "annotations.json").is_file():
            return super().find_samples()
        coco = json.loads((self.root / "annotations.json").read_text("utf-8"))
        self.images = {f"images/{image['file_name']}": image for image in coco["images"]}
        self.objects = defaultdict(list)
        for one in coco["annotations"]:
            self.objects[one["image_id"]].append(one)
        return Samples(id=list(self.images))

    def read_target(self, id):
        image = self.images[id]
        height, width = image["height"], image["width"]
        mask = np.zeros((height, width), np.uint8)
        for one in sorted(self.objects[image["id"]], key=lambda one: -one["area"]):  # small objects go on top
            outline = one["segmentation"]  # polygons or, for a crowd, COCO's own run lengths
            is_encoded = isinstance(outline, dict) and isinstance(outline["counts"], str)
            pixels = coco_mask.decode(outline if is_encoded else coco_mask.frPyObjects(outline, height, width))
            mask[np.atleast_3d(pixels).any(axis=2)] = one["category_id"]
        return mask
