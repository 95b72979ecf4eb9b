"""The built-in batch step for images. The pixels are moved by OpenCV and NumPy, outside the interpreter lock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.images.augment import Normalize, jitter, recoloured
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job, empty
from feedline.engine.unlabelled import NO_CLASS

Range = tuple[float, float]

ASPECTS = (3 / 4, 4 / 3)  # of a random resized crop, as in torchvision, relative to the input's
PATCH_AREAS, PATCH_ASPECTS = (0.02, 0.33), (0.3, 3.3)  # and of an erased patch
HUE = 90  # degrees, for a `color` of 1. So 0.4 is the usual pair: saturation by 0.4, and hue by a tenth of a turn.
ODD = 2  # a crop would lose over half of an image whose shape is further than this from the input's
LEAST_ZOOM = 7 / 8  # of a whole image in training


class Draw(NamedTuple):
    """All that is random for one image."""

    box: list[int]  # top, left, height and width
    flip: bool
    light: list[float]  # the factors of brightness and contrast
    vflip: bool = False
    angle: float = 0  # in degrees, anticlockwise
    colour: Sequence[float] = (1, 0)  # the factor of saturation, and the hue's shift in degrees
    patch: Sequence[int] = (0, 0, 0, 0)  # the box to erase


@dataclass(frozen=True)
class Crops(Collate):
    """Crop, resize and augment, with a separate draw for each image. Unless `random`, a centre crop."""

    shape: tuple[int, int]  # height and width
    normal: Normalize
    random: bool = False
    scale: Range | None = None
    flip: bool = False
    vflip: bool = False
    rotate: float = 0
    jitter: float = 0
    color: float = 0
    erase: float = 0
    pads: bool = False  # strips, and images of an odd shape, are shown whole
    stretches: float = 0  # if above 0, all of each image fills the input. Training keeps at least so much of a side.

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        images, draws = self.drawn([sample["input"] for sample in samples], job.random())
        channels = len(self.normal.mean)
        batch = empty((len(images), channels, *self.shape), torch.uint8 if job.raw else torch.float32, job)
        resized = np.empty((*self.shape, channels), np.uint8)
        scratch = np.empty((channels, *self.shape), np.uint8)
        for image, draw, out in zip(images, draws, batch.numpy(), strict=True):
            pixels = self.moved(image, draw, resized)
            if self.color and channels == 3:
                pixels = recoloured(pixels, *draw.colour)
            planes = out if job.raw else scratch
            cv2.split(pixels, tuple(planes))
            if self.jitter:
                jitter(planes, *draw.light)
            if self.erase:
                top, left, height, width = draw.patch
                planes[:, top : top + height, left : left + width] = np.reshape(self.normal.fill, (-1, 1, 1))
            if not job.raw:
                for plane, target, (gain, offset) in zip(planes, out, self.normal.affine, strict=True):
                    cv2.addWeighted(plane, gain, plane, 0, offset, target, cv2.CV_32F)
        if "label" not in samples[0]:
            return {"input": batch}
        masks = map(self.moved_mask, (sample["label"] for sample in samples), images, draws)
        return {"input": batch, "label": torch.from_numpy(np.stack(list(masks)))}

    def drawn(self, images: list[Array], random: np.random.Generator) -> tuple[list[Array], list[Draw]]:
        """The images, padded where need be, and their draws. A new kind of draw goes last, or all batches change."""
        count, shapes = len(images), [image.shape[:2] for image in images]
        boxes = self.boxes(np.array(shapes), random).tolist()
        flips = [self.flip and share < 0.5 for share in random.random(count).tolist()]
        lights = random.uniform(1 - self.jitter, 1 + self.jitter, (count, 2)).tolist()
        for at, shape in enumerate(shapes) if self.pads and not self.stretches else ():
            if shown_whole(shape, self.shape):
                images[at] = padded(images[at], self.shape, self.normal.mean, random if self.random else None)
                boxes[at] = [0, 0, *self.shape]
        if not (self.vflip or self.rotate or self.color or self.erase):
            return images, list(map(Draw, boxes, flips, lights))
        vflips = (random.random(count) < 0.5) & self.vflip
        angles = random.uniform(-self.rotate, self.rotate, count)
        colours = random.uniform(-self.color, self.color, (count, 2)) * (1, HUE) + (1, 0)
        others = (values.tolist() for values in (vflips, angles, colours, self.patches(count, random)))
        return images, list(map(Draw, boxes, flips, lights, *others))

    def moved(self, image: Array, draw: Draw, out: Array) -> Array:
        """An image cropped, resized, flipped and turned. It is resampled only once, into `out` if at all."""
        top, left, height, width = draw.box
        pixels = image if self.rotate else image[top : top + height, left : left + width]
        if (pixels.ndim == 3) != (out.shape[2] == 3):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB)
        if self.rotate:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(pixels, self.warp(draw), self.shape[::-1], out, flags, borderValue=self.normal.fill)
        if (height, width) != self.shape:
            pixels = cv2.resize(pixels, self.shape[::-1], out)
        if draw.flip or draw.vflip:
            pixels = cv2.flip(pixels, -1 if draw.flip and draw.vflip else int(draw.flip), out)
        return pixels

    def moved_mask(self, mask: Array, image: Array, draw: Draw) -> Array:
        """A mask of any size, moved as its image is. Values are picked, never blended."""
        if self.rotate:
            matrix = self.warp(draw, mask.shape[0] / image.shape[0], mask.shape[1] / image.shape[1])
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(mask, matrix, self.shape[::-1], None, flags, borderValue=(NO_CLASS,))
        box = np.divide(draw.box, image.shape[:2] * 2)
        rows, columns = (
            ((start + (np.arange(count) + 0.5) / count * length) * whole).astype(np.int64)
            for start, length, count, whole in zip(box[:2], box[2:], self.shape, mask.shape, strict=True)
        )
        return np.asarray(mask[rows[::-1] if draw.vflip else rows][:, columns[::-1] if draw.flip else columns])

    def warp(self, draw: Draw, taller: float = 1, wider: float = 1) -> Array:
        """The matrix from a pixel of the input to its place in the image, or in a mask so many times as large."""
        top, left, height, width = draw.box
        across = width / self.shape[1] * (-wider if draw.flip else wider)
        down = height / self.shape[0] * (-taller if draw.vflip else taller)
        cos, sin = math.cos(math.radians(draw.angle)), math.sin(math.radians(draw.angle))
        matrix = np.array([[across * cos, -across * sin, 0], [down * sin, down * cos, 0]])
        middle = (left + width / 2) * wider - 0.5, (top + height / 2) * taller - 0.5
        matrix[:, 2] = middle - matrix @ ((self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2, 0)
        return matrix

    def boxes(self, shapes: Array, random: np.random.Generator) -> Array:
        """Top, left, height and width of the crop of each image."""
        if self.stretches:
            least, most = self.scale or (self.stretches**2, 1)
            area = random.uniform(least, most, (len(shapes), 1))
            skew = area ** random.uniform(-0.25, 0.25, area.shape)
            crops = np.rint(shapes * np.sqrt(area) * np.hstack([skew, 1 / skew])) if self.random else shapes
        elif self.scale:
            crops = self.sides(shapes, self.scale, ASPECTS, random)
        else:
            crops = np.minimum(shapes, np.rint(np.outer((shapes / self.shape).min(axis=1).clip(max=1), self.shape)))
        crops = np.maximum(crops, 1).astype(np.int64)
        room = shapes - crops
        corners = random.integers(room + 1) if self.random else np.rint(room / 2).astype(np.int64)
        return np.concatenate([corners, crops], axis=1)

    def patches(self, count: int, random: np.random.Generator) -> Array:
        """The same of the patch to erase in each input."""
        shapes = np.tile(self.shape, (count, 1))
        sides = self.sides(shapes, PATCH_AREAS, PATCH_ASPECTS, random)
        sides[random.random(count) >= self.erase] = 0
        return np.concatenate([random.integers(shapes - sides + 1), sides], axis=1)

    def sides(self, shapes: Array, areas: Range, aspects: Range, random: np.random.Generator) -> Array:
        """For each shape, the first of ten random heights and widths that fits, or else the largest allowed."""
        # In plain Python: a batch's pixels push NumPy's code out of the processor's cache, so each call is dear.
        wide, found = self.shape[1] / self.shape[0], []
        shares = random.uniform(*areas, (len(shapes), 10)).tolist()
        skews = random.uniform(math.log(aspects[0]), math.log(aspects[1]), (len(shapes), 10)).tolist()
        for (height, width), tries in zip(shapes.tolist(), map(zip, shares, skews), strict=True):
            for share, skew in tries:
                area, aspect = height * width * share, wide * math.exp(skew)
                down, across = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
                if down <= height and across <= width:
                    break
            else:
                down = min(height, round(width * aspects[1] * (1 / wide)))
                across = min(width, round(height * aspects[1] * wide))
            found.append((down, across))
        return np.array(found)


def padded(image: Array, shape: tuple[int, int], mean: Sequence[float], random: np.random.Generator | None) -> Array:
    """All of an image in the input's shape, on the mean colour. In training, its size and place vary a little."""
    zoom = np.divide(shape, image.shape[:2]).min() * (random.uniform(LEAST_ZOOM, 1) if random else 1)
    height, width = (max(1, round(side * zoom)) for side in image.shape[:2])
    room = np.subtract(shape, (height, width))
    top, left = random.integers(room + 1) if random else room // 2
    whole = np.empty((*shape, *image.shape[2:]), np.uint8)
    whole[:] = np.rint(255 * np.array(mean if image.ndim == 3 else np.mean(mean)))
    whole[top : top + height, left : left + width] = cv2.resize(image, (width, height), None, 0, 0, cv2.INTER_AREA)
    return whole


def shown_whole(own: tuple[int, ...], shape: tuple[int, int]) -> bool:
    """Whether an image is too unlike the input's shape to crop. Where the input is itself a strip, all are."""
    return not 1 / ODD <= own[1] * shape[0] / (own[0] * shape[1]) <= ODD or max(shape) > ODD * min(shape)


def shape_for(shapes: Array, size: int, longest: int) -> tuple[int, int]:
    """The input's shape for a set of images: square, unless they are strips that mostly lie one way."""
    low, wide, high = np.quantile(shapes[:, 1] / shapes[:, 0], (0.25, 0.5, 0.75))
    if not ((wide > ODD and low > 1) or (wide < 1 / ODD and high < 1)):
        return size, size
    stretch = max(wide, 1 / wide)
    long = round(size * min(stretch, longest))
    short = max(round(long / stretch), min(size, 8))
    return (short, long) if wide > 1 else (long, short)
