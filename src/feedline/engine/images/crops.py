"""The built-in collate for images: crop, resize, augment and normalise.

OpenCV and NumPy do the pixel work and release the GIL, so batches can be made in threads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.digests import Array
from feedline.engine.images import geometry
from feedline.engine.images.augment import Normalize, jitter, recoloured
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job, SampleRandom, empty
from feedline.engine.unlabelled import NO_CLASS

Range = tuple[float, float]

ASPECTS = (3 / 4, 4 / 3)  # aspect ratios of a random resized crop, as in torchvision, relative to the model input's
PATCH_AREAS = (0.02, 0.33)  # of the patch in random erasing, as a fraction of the input
PATCH_ASPECTS = (0.3, 3.3)
# Degrees of hue shift for a `color` of 1. So 0.4 gives the usual pair: saturation by 0.4, hue by a tenth of a turn.
HUE_DEGREES = 90


class Draw(NamedTuple):
    """The random augmentation parameters of one image."""

    box: list[int]  # top, left, height and width
    flip: bool
    light: Sequence[float]  # the factors of brightness and contrast
    letterbox: list[int] | None  # the box into which the whole image is first fitted, if any
    vflip: bool = False
    angle: float = 0  # in degrees, anticlockwise
    colour: Sequence[float] = (1, 0)  # the factor of saturation, and the hue's shift in degrees
    patch: Sequence[int] = (0, 0, 0, 0)  # the box to erase


@dataclass(frozen=True)
class Crops(Collate):
    """Collate images: crop, resize, augment and normalise, with separate random parameters for each image.

    Takes samples whose `input` is `uint8` `[H,W]` or `[H,W,3]`, of any size. Returns `input` as normalised floats
    `[B,C,*shape]`, or as `uint8` if `job.raw`. If the samples have a mask as `label`, it gets the same geometry as its
    image and is returned as `label` `[B,*shape]`: pixels rotated in from beyond its edge are ignored, and an erased
    patch keeps its labels. The defaults give a centre crop.

    Args:
        shape: The height and width of the model's input.
        normal: The normalisation. The length of its mean sets the number of channels, 1 or 3.
        random: Place the crop at random rather than in the centre.
        scale: The range of areas for a random resized crop, as fractions of the image. None for a plain crop.
        flip: Flip horizontally with probability 0.5.
        vflip: Flip vertically with probability 0.5.
        rotate: The largest rotation, in degrees either way.
        jitter: Scale brightness and contrast by factors from `1 - jitter` to `1 + jitter`.
        color: Scale saturation likewise, and shift hue by up to `90 * color` degrees.
        erase: The probability of random erasing, which fills a patch with the mean colour.
        pads: Letterbox rather than crop the images that `should_letterbox` picks. Not together with `stretches`.
        stretches: If above 0, resize the whole image to `shape`, ignoring its aspect ratio, as segmentation needs. With
            `random` and no `scale`, a crop first keeps at least `stretches ** 2` of the area.
    """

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
    pads: bool = False
    stretches: float = 0

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return Crops.prepare(self, [samples], [job])[0]()

    def prepare(self, batches: list[Sequence[Sample]], jobs: list[Job]) -> list[Callable[[], Batch]]:
        sides = [side for samples in batches for sample in samples for side in sample["input"].shape[:2]]
        draws = iter(self.draws(np.array(sides).reshape(-1, 2), SampleRandom(jobs, list(map(len, batches)))))
        return [
            partial(self._apply, samples, list(islice(draws, len(samples))), job)
            for samples, job in zip(batches, jobs, strict=True)
        ]

    def _apply(self, samples: Sequence[Sample], draws: list[Draw], job: Job) -> Batch:
        """Each line between two OpenCV calls holds the GIL and stalls the other threads, so the loop has few."""
        channels = len(self.normal.mean)
        batch = empty((len(samples), channels, *self.shape), torch.uint8 if job.raw else torch.float32, job)
        resized = np.empty((*self.shape, channels), np.uint8)
        scratch = np.empty((channels, *self.shape), np.uint8)
        scratch_planes = tuple(scratch)
        outputs = batch.numpy()
        output_planes = list(zip(*outputs.swapaxes(0, 1), strict=True))
        masks = []
        for at, (sample, draw) in enumerate(zip(samples, draws, strict=True)):
            image = sample["input"]
            if draw.letterbox:
                image = geometry.padded(image, draw.letterbox, self.shape, self.normal.mean)
            pixels = self.transform_image(image, draw, resized)
            if self.color and channels == 3:
                pixels = recoloured(pixels, *draw.colour)
            cv2.split(pixels, output_planes[at] if job.raw else scratch_planes)
            planes = outputs[at] if job.raw else scratch
            if self.jitter:
                jitter(planes, *draw.light)
            if self.erase:
                top, left, height, width = draw.patch
                planes[:, top : top + height, left : left + width] = np.reshape(self.normal.fill, (-1, 1, 1))
            if not job.raw:
                for plane, target, (gain, offset) in zip(scratch_planes, output_planes[at], self.normal.affine):  # noqa: B905
                    cv2.addWeighted(plane, gain, plane, 0, offset, target, cv2.CV_32F)
            if "label" in sample:
                masks.append(self.transform_mask(sample["label"], image, draw))
        return {"input": batch, "label": torch.from_numpy(np.stack(masks))} if masks else {"input": batch}

    def draws(self, shapes: Array, random: SampleRandom) -> list[Draw]:
        """Draw the augmentation parameters of images of these heights and widths, `[N,2]`.

        Add any new random draw after the existing ones, or every seeded batch changes.
        """
        boxes = self.crop_boxes(shapes, random)
        flips = (random.uniform()[:, 0] < 0.5) & self.flip
        lights = random.uniform(1 - self.jitter, 1 + self.jitter, 2)
        letterboxes: list[list[int] | None] = [None] * len(shapes)
        if self.pads:
            for at in np.flatnonzero(geometry.should_letterbox(shapes, self.shape)).tolist():
                generator = random.generator_of(at) if self.random else None
                letterboxes[at] = geometry.letterbox(shapes[at], self.shape, generator)
                boxes[at] = 0, 0, *self.shape
        usual = boxes.tolist(), flips.tolist(), lights.tolist(), letterboxes
        if not (self.vflip or self.rotate or self.color or self.erase):  # drawing holds the GIL, so skip the rest
            return list(map(Draw, *usual))
        vflips = (random.uniform()[:, 0] < 0.5) & self.vflip
        angles = random.uniform(-self.rotate, self.rotate)[:, 0]
        colours = random.uniform(-self.color, self.color, 2) * (1, HUE_DEGREES) + (1, 0)
        patches = self.erase_boxes(len(shapes), random)
        return list(map(Draw, *usual, *(values.tolist() for values in (vflips, angles, colours, patches))))

    def transform_image(self, image: Array, draw: Draw, out: Array) -> Array:
        """Crop, resize, flip and rotate one image. It is resampled at most once, into the buffer `out` `[H,W,C]`."""
        if self.rotate:
            pixels = geometry.with_channels(image, out.shape[2])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(
                pixels, self.affine_matrix(draw), self.shape[::-1], out, flags, borderValue=self.normal.fill
            )
        pixels = geometry.resized_crop(image, draw.box, out)
        if draw.flip or draw.vflip:
            pixels = cv2.flip(pixels, -1 if draw.flip and draw.vflip else int(draw.flip), out)
        return pixels

    def transform_mask(self, mask: Array, image: Array, draw: Draw) -> Array:
        """Give a mask `[H,W]` of any size the same geometry as its image, by nearest-neighbour sampling."""
        if self.rotate:
            matrix = self.affine_matrix(draw, mask.shape[0] / image.shape[0], mask.shape[1] / image.shape[1])
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(mask, matrix, self.shape[::-1], None, flags, borderValue=(NO_CLASS,))
        box = np.divide(draw.box, image.shape[:2] * 2)
        rows, columns = (
            ((start + (np.arange(count) + 0.5) / count * length) * whole).astype(np.int64)
            for start, length, count, whole in zip(box[:2], box[2:], self.shape, mask.shape, strict=True)
        )
        return np.asarray(mask[rows[::-1] if draw.vflip else rows][:, columns[::-1] if draw.flip else columns])

    def affine_matrix(self, draw: Draw, y_scale: float = 1, x_scale: float = 1) -> Array:
        """The `[2,3]` affine matrix from output pixels to image pixels.

        For a mask, `y_scale` and `x_scale` are its height and width divided by the image's.
        """
        top, left, height, width = draw.box
        x_step = width / self.shape[1] * (-x_scale if draw.flip else x_scale)
        y_step = height / self.shape[0] * (-y_scale if draw.vflip else y_scale)
        cos, sin = math.cos(math.radians(draw.angle)), math.sin(math.radians(draw.angle))
        matrix = np.array([[x_step * cos, -x_step * sin, 0], [y_step * sin, y_step * cos, 0]])
        centre = (left + width / 2) * x_scale - 0.5, (top + height / 2) * y_scale - 0.5
        matrix[:, 2] = centre - matrix @ ((self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2, 0)
        return matrix

    def crop_boxes(self, shapes: Array, random: SampleRandom) -> Array:
        """The crop box of each image, `[B,4]` as top, left, height and width, from heights and widths `[B,2]`."""
        if self.stretches:
            area = random.uniform(*(self.scale or (self.stretches**2, 1)))
            skew = area ** random.uniform(-0.25, 0.25)
            sizes = np.rint(shapes * np.sqrt(area) * np.hstack([skew, 1 / skew])) if self.random else shapes
        elif self.scale:
            sizes = self.sample_box_sizes(shapes, self.scale, ASPECTS, random)
        else:
            sizes = geometry.plain_crop_sizes(shapes, self.shape)
        return _placed_at_random(sizes.clip(1), shapes, random) if self.random else geometry.centred(sizes, shapes)

    def erase_boxes(self, count: int, random: SampleRandom) -> Array:
        """The box to erase in each output, `[count,4]` as top, left, height and width. Empty where none is erased."""
        shapes = np.tile(self.shape, (count, 1))
        sides = self.sample_box_sizes(shapes, PATCH_AREAS, PATCH_ASPECTS, random)
        sides[random.uniform()[:, 0] >= self.erase] = 0
        return _placed_at_random(sides, shapes, random)

    def sample_box_sizes(self, shapes: Array, areas: Range, aspects: Range, random: SampleRandom) -> Array:
        """Sample a box's height and width `[B,2]` within each of `shapes`, as `RandomResizedCrop` does.

        The first of ten tries that fits is taken, or else the largest box with an allowed aspect ratio.
        """
        input_aspect = self.shape[1] / self.shape[0]
        area = shapes.prod(axis=1, keepdims=True) * random.uniform(*areas, 10)
        aspect = input_aspect * np.exp(random.uniform(math.log(aspects[0]), math.log(aspects[1]), 10))
        heights, widths = np.rint(np.sqrt(area / aspect)), np.rint(np.sqrt(area * aspect))
        fits = (heights <= shapes[:, :1]) & (widths <= shapes[:, 1:])
        first = np.arange(len(shapes)), fits.argmax(axis=1)
        largest = np.minimum(shapes, np.rint(shapes[:, ::-1] * aspects[1] * (1 / input_aspect, input_aspect)))
        return np.where(fits[first][:, None], np.stack([heights[first], widths[first]], 1), largest)


def _placed_at_random(sizes: Array, shapes: Array, random: SampleRandom) -> Array:
    """Boxes `[N,4]` of these heights and widths `[N,2]`, each anywhere within its image."""
    sizes = sizes.astype(np.int64)
    return np.hstack([random.integers(shapes - sizes + 1), sizes])
