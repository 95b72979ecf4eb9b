"""The built-in batch step for images. The pixels are moved by OpenCV and NumPy, outside the interpreter lock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from feedline.core import Batch, Batcher
from feedline.delivery.job import Job, empty
from feedline.digests import Array
from feedline.images.augment import Normal, jitter
from feedline.store import Sample

ASPECTS = (3 / 4, 4 / 3)  # of a random resized crop, as in torchvision, relative to the input's
ODD = 2  # a crop would lose over half of an image whose shape is further than this from the input's
LEAST_ZOOM = 7 / 8  # of a whole image in training


@dataclass(frozen=True)
class Crops(Batcher):
    """Crop, resize, flip and jitter, with a separate draw for each image. Unless `random`, a centre crop."""

    shape: tuple[int, int]  # height and width
    normal: Normal
    random: bool = False
    scale: tuple[float, float] | None = None
    flip: bool = False
    jitter: float = 0
    pads: bool = False  # strips, and images of an odd shape, are shown whole
    stretches: float = 0  # if above 0, all of each image fills the input. Training keeps at least so much of a side.

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        images = [sample["input"] for sample in samples]
        count, shape, channels = len(images), self.shape, len(self.normal.mean)
        batch = empty((count, channels, *shape), torch.uint8 if job.raw else torch.float32, job)
        random, shapes = job.random(), np.array([image.shape[:2] for image in images])
        boxes = self.boxes(shapes, random)
        flips = (random.random(count) < 0.5) & self.flip
        factors = random.uniform(1 - self.jitter, 1 + self.jitter, (count, 2))
        for at in np.flatnonzero(shown_whole(shapes, shape)) if self.pads and not self.stretches else ():
            images[at], boxes[at] = self.padded(images[at], random), (0, 0, *shape)

        resized = np.empty((*shape, channels), np.uint8)
        scratch = np.empty((channels, *shape), np.uint8)
        for image, (top, left, height, width), flip, (brightness, contrast), out in zip(
            images, boxes.tolist(), flips.tolist(), factors.tolist(), batch.numpy(), strict=True
        ):
            pixels = image[top : top + height, left : left + width]
            if (pixels.ndim == 3) != (channels == 3):
                pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY)
            if (height, width) != shape:
                pixels = cv2.resize(pixels, shape[::-1], resized)
            planes = out if job.raw else scratch
            cv2.split(pixels, tuple(planes))
            stacked = planes.reshape(-1, shape[1])  # the planes one below the other, to treat them in one call
            if flip:
                cv2.flip(stacked, 1, stacked)
            if self.jitter:
                jitter(planes, brightness, contrast)
            if not job.raw:
                for plane, target, (gain, offset) in zip(planes, out, self.normal.affine, strict=True):
                    cv2.addWeighted(plane, gain, plane, 0, offset, target, cv2.CV_32F)
        if "label" not in samples[0]:
            return {"input": batch}
        masks = map(self.moved, (sample["label"] for sample in samples), boxes / np.tile(shapes, 2), flips)
        return {"input": batch, "label": torch.from_numpy(np.stack(list(masks)))}

    def moved(self, mask: Array, box: Array, flip: bool) -> Array:
        """A mask of any size, as its image is cropped to this share of itself. Values are picked, never blended."""
        rows, columns = (
            ((start + (np.arange(count) + 0.5) / count * length) * whole).astype(np.int64)
            for start, length, count, whole in zip(box[:2], box[2:], self.shape, mask.shape, strict=True)
        )
        return np.asarray(mask[rows][:, columns[::-1] if flip else columns])

    def boxes(self, shapes: Array, random: np.random.Generator) -> Array:
        """Top, left, height and width of the crop of each image."""
        crops = np.minimum(shapes, np.rint(np.outer((shapes / self.shape).min(axis=1).clip(max=1), self.shape)))
        if self.stretches:
            least, most = self.scale or (self.stretches**2, 1)
            area = random.uniform(least, most, (len(shapes), 1))
            skew = area ** random.uniform(-0.25, 0.25, area.shape)
            crops = np.rint(shapes * np.sqrt(area) * np.hstack([skew, 1 / skew])) if self.random else shapes
        elif self.scale:
            # Ten tries for each image at a crop that fits; failing that, the largest of an allowed shape.
            wide = self.shape[1] / self.shape[0]
            area = shapes.prod(axis=1)[:, None] * random.uniform(*self.scale, (len(shapes), 10))
            aspect = wide * np.exp(random.uniform(math.log(ASPECTS[0]), math.log(ASPECTS[1]), area.shape))
            tries = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=2))).clip(1)
            largest = np.minimum(shapes, np.rint(shapes[:, ::-1] * ASPECTS[1] * (1 / wide, wide)))
            tries = np.concatenate([tries, largest[:, None]], axis=1)
            crops = tries[np.arange(len(shapes)), (tries <= shapes[:, None]).all(axis=2).argmax(axis=1)]
        crops = crops.clip(1).astype(np.int64)
        room = shapes - crops
        corners = random.integers(room + 1) if self.random else np.rint(room / 2).astype(np.int64)
        return np.concatenate([corners, crops], axis=1)

    def padded(self, image: Array, random: np.random.Generator) -> Array:
        """All of an image in the input's shape, on the mean colour. In training, its size and place vary a little."""
        zoom = np.divide(self.shape, image.shape[:2]).min() * (random.uniform(LEAST_ZOOM, 1) if self.random else 1)
        height, width = (max(1, round(side * zoom)) for side in image.shape[:2])
        room = np.subtract(self.shape, (height, width))
        top, left = random.integers(room + 1) if self.random else room // 2
        whole = np.empty((*self.shape, *image.shape[2:]), np.uint8)
        whole[:] = np.rint(255 * np.array(self.normal.mean if image.ndim == 3 else np.mean(self.normal.mean)))
        whole[top : top + height, left : left + width] = cv2.resize(image, (width, height), None, 0, 0, cv2.INTER_AREA)
        return whole


def shown_whole(shapes: Array, shape: tuple[int, int]) -> Array:
    """Which images are too unlike the input's shape to crop. Where the input is itself a strip, all are."""
    stretch = shapes[:, 1] * shape[0] / (shapes[:, 0] * shape[1])
    return np.asarray((stretch > ODD) | (stretch < 1 / ODD) | (max(shape) > ODD * min(shape)))


def shape_for(shapes: Array, size: int, longest: int) -> tuple[int, int]:
    """The input's shape for a set of images: square, unless they are strips that mostly lie one way."""
    low, wide, high = np.quantile(shapes[:, 1] / shapes[:, 0], (0.25, 0.5, 0.75))
    if not ((wide > ODD and low > 1) or (wide < 1 / ODD and high < 1)):
        return size, size
    stretch = max(wide, 1 / wide)
    long = round(size * min(stretch, longest))
    short = max(round(long / stretch), min(size, 8))
    return (short, long) if wide > 1 else (long, short)
