"""The built-in batch step for images. The pixels are moved by OpenCV and NumPy, outside the interpreter lock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from feedline.core import Batch, Batcher
from feedline.delivery.job import Job, empty
from feedline.digests import Array
from feedline.store import Sample

ASPECTS = (3 / 4, 4 / 3)  # of a random resized crop, as in torchvision


@dataclass(frozen=True)
class Normal:
    """Bytes to normalised floats, with a mean and deviation for each channel on a scale of 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @cached_property
    def affine(self) -> list[tuple[float, float]]:
        return [(1 / (255 * std), -mean / std) for mean, std in zip(self.mean, self.std, strict=True)]

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        gain, offset = _on_device(tuple(self.affine), pixels.device)
        if pixels.shape[-3] == 1:  # a user's transform may turn colour into grey
            gain, offset = gain.mean(), offset.mean()
        return pixels.float().mul_(gain).add_(offset)


_constants: dict[tuple[object, torch.device], torch.Tensor] = {}


def _on_device(affine: tuple[tuple[float, float], ...], device: torch.device) -> torch.Tensor:
    """Made once for each device, because copying them there would make the host wait at every batch."""
    if (affine, device) not in _constants:
        with torch.inference_mode(False):
            _constants[affine, device] = torch.tensor(affine).T[..., None, None].to(device)
    return _constants[affine, device]


@dataclass(frozen=True)
class Crops(Batcher):
    """Crop, resize, flip and jitter, with a separate draw for each image. Unless `random`, a centre crop."""

    size: int
    normal: Normal
    random: bool = False
    scale: tuple[float, float] | None = None
    flip: bool = False
    jitter: float = 0

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        images = [sample["input"] for sample in samples]
        count, size, channels = len(images), self.size, len(self.normal.mean)
        batch = empty((count, channels, size, size), torch.uint8 if job.raw else torch.float32, job)
        random = job.random()
        boxes = self.boxes(np.array([image.shape[:2] for image in images]), random)
        flips = (random.random(count) < 0.5) & self.flip
        factors = random.uniform(1 - self.jitter, 1 + self.jitter, (count, 2))

        resized = np.empty((size, size, channels), np.uint8)
        scratch = np.empty((channels, size, size), np.uint8)
        for image, (top, left, height, width), flip, (brightness, contrast), out in zip(
            images, boxes.tolist(), flips.tolist(), factors.tolist(), batch.numpy(), strict=True
        ):
            pixels = image[top : top + height, left : left + width]
            if (pixels.ndim == 3) != (channels == 3):
                pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY)
            if height != size or width != size:
                pixels = cv2.resize(pixels, (size, size), resized)
            planes = out if job.raw else scratch
            cv2.split(pixels, tuple(planes))
            stacked = planes.reshape(-1, size)  # the planes one below the other, to treat them in one call
            if flip:
                cv2.flip(stacked, 1, stacked)
            if self.jitter:
                jitter(planes, brightness, contrast)
            if not job.raw:
                for plane, target, (gain, offset) in zip(planes, out, self.normal.affine, strict=True):
                    cv2.addWeighted(plane, gain, plane, 0, offset, target, cv2.CV_32F)
        return {"input": batch}

    def boxes(self, shapes: Array, random: np.random.Generator) -> Array:
        """Top, left, height and width of the crop of each image."""
        crops = np.full(shapes.shape, self.size)
        if self.scale:
            # Ten tries for each image at a crop that fits; failing that, the largest of an allowed shape.
            area = shapes.prod(axis=1)[:, None] * random.uniform(*self.scale, (len(shapes), 10))
            aspect = np.exp(random.uniform(math.log(ASPECTS[0]), math.log(ASPECTS[1]), area.shape))
            tries = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=2))).clip(1)
            largest = np.minimum(shapes, np.rint(shapes[:, ::-1] * ASPECTS[1]))
            tries = np.concatenate([tries, largest[:, None]], axis=1).astype(np.int64)
            crops = tries[np.arange(len(shapes)), (tries <= shapes[:, None]).all(axis=2).argmax(axis=1)]
        room = shapes - crops
        corners = random.integers(room + 1) if self.random else np.rint(room / 2).astype(np.int64)
        return np.concatenate([corners, crops], axis=1)


def jitter(planes: Array, brightness: float, contrast: float) -> None:
    """Change [C,H,W] bytes in place: brightness, then contrast about the mean grey."""
    stacked = planes.reshape(-1, planes.shape[2])
    cv2.convertScaleAbs(stacked, stacked, brightness)
    weights = (0.299, 0.587, 0.114) if len(planes) == 3 else (1.0,)
    grey = sum(weight * cv2.sumElems(plane)[0] for weight, plane in zip(weights, planes, strict=True)) / planes[0].size
    cv2.addWeighted(stacked, contrast, stacked, 0, grey * (1 - contrast), stacked)
