"""The collate for GlyphLab. Geometric augmentation moves each image and its mask together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from feedline.engine.cache import Sample
from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate, blame
from feedline.engine.loading.device import Transform, transformed, with_mask
from feedline.engine.loading.job import Job


@dataclass(frozen=True)
class Scenes(Collate):
    """Collate GlyphLab images and masks: corrupt, shift and rotate, transform, then normalise.

    Returns `input` as `float32` `[B,1,H,W]` and `mask` as `uint8` `[B,1,H,W]`. If the target is the mask, `label`
    `[B,H,W]` holds it too.

    Args:
        mean: The mean pixel value of the training split, from 0 to 1.
        std: The standard deviation of those pixels.
        shift: The largest random translation, in pixels either way.
        rotate: The largest random rotation, in degrees either way.
        transform: A torchvision v2 transform that takes an image from 0 to 1 and its `Mask`, and returns both.
        corrupt: A function of one image `[1,H,W]`, such as those in `CORRUPTIONS`.
        runs_user_code: Set it with `transform`, so that batches are not made in threads.
    """

    parts = ("input", "mask")
    most_workers = 2
    mean: float
    std: float
    shift: int = 0
    rotate: float = 0
    transform: Transform | None = None
    corrupt: Callable[[Array], Array] | None = None
    runs_user_code: bool = False

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        batch = self._augmented(samples, job)
        return batch | {"input": (batch["input"] - self.mean) / self.std}

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """One sample, not normalised: its values stay between 0 and 1."""
        return {key: values[0] for key, values in self._augmented(samples, job).items()}

    def _augmented(self, samples: Sequence[Sample], job: Job) -> Batch:
        """The batch before normalisation."""
        random = job.random()
        images, masks = [], []
        for position, sample in enumerate(samples):
            image = sample["input"]
            mask = sample["mask"].reshape(1, *image.shape[1:])
            if self.corrupt:
                image = self.corrupt(image)
            if self.shift or self.rotate:
                image, mask = self._shift_and_rotate(image, mask, random)
            if self.transform:
                with blame(position):
                    moved = with_mask(self.transform, torch.tensor(image), torch.tensor(mask))
                image = moved[0].numpy().astype(np.float32)
                mask = moved[1].numpy().astype(np.uint8)
            images.append(image)
            masks.append(mask)
        batch = {"input": torch.from_numpy(np.stack(images)), "mask": torch.from_numpy(np.stack(masks))}
        return batch | {"label": batch["mask"][:, 0]} if "label" in samples[0] else batch

    def _shift_and_rotate(self, image: Array, mask: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Apply one random rotation and shift to an image and its mask. The image is padded with its median."""
        height, width = image.shape[1:]
        centre = ((width - 1) / 2, (height - 1) / 2)
        matrix = cv2.getRotationMatrix2D(centre, random.uniform(-self.rotate, self.rotate), 1)
        matrix[:, 2] += random.integers(-self.shift, self.shift + 1, 2)

        def warp(planes: Array, fill: float) -> Array:
            return np.stack([cv2.warpAffine(plane, matrix, (width, height), borderValue=(fill,)) for plane in planes])

        return warp(image, float(np.median(image))), (warp(mask.astype(np.float32), 0) >= 0.5).astype(np.uint8)


def on_device(transform: Transform, statistics: Statistics, batch: Batch, draw: tuple[int, ...]) -> Batch:
    """Apply a user's `device_transform` to a batch's images and masks.

    The transform expects values from 0 to 1, so the loader's normalisation is undone first, and redone after.
    """
    (mean,), (std,) = statistics["mean"], statistics["std"]
    images, masks = transformed(transform, draw, (batch["input"] * std + mean).clamp(0, 1), batch["mask"])
    batch = batch | {"input": (images - mean) / std, "mask": masks}
    return batch | {"label": masks[:, 0].long()} if statistics.get("geometry") == "paired" else batch
