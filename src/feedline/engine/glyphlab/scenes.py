"""The batch step for GlyphLab. Geometry moves image and mask together."""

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
        batch = self._views(samples, job)
        return batch | {"input": (batch["input"] - self.mean) / self.std}

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """A single sample keeps its values from 0 to 1."""
        return {key: values[0] for key, values in self._views(samples, job).items()}

    def _views(self, samples: Sequence[Sample], job: Job) -> Batch:
        random = job.random()
        images, masks = [], []
        for position, sample in enumerate(samples):
            image, mask = sample["input"], sample["mask"].reshape(1, *sample["input"].shape[1:])
            if self.corrupt:
                image = self.corrupt(image)
            if self.shift or self.rotate:
                image, mask = self._move(image, mask, random)
            if self.transform:
                with blame(position):
                    moved = with_mask(self.transform, torch.tensor(image), torch.tensor(mask))
                image, mask = moved[0].numpy().astype(np.float32), moved[1].numpy().astype(np.uint8)
            images.append(image)
            masks.append(mask)
        batch = {"input": torch.from_numpy(np.stack(images)), "mask": torch.from_numpy(np.stack(masks))}
        return batch | {"label": batch["mask"][:, 0]} if "label" in samples[0] else batch

    def _move(self, image: Array, mask: Array, random: np.random.Generator) -> tuple[Array, Array]:
        height, width = image.shape[1:]
        matrix = cv2.getRotationMatrix2D(
            ((width - 1) / 2, (height - 1) / 2), random.uniform(-self.rotate, self.rotate), 1
        )
        matrix[:, 2] += random.integers(-self.shift, self.shift + 1, 2)

        def warp(planes: Array, fill: float) -> Array:
            return np.stack([cv2.warpAffine(plane, matrix, (width, height), borderValue=(fill,)) for plane in planes])

        return warp(image, float(np.median(image))), (warp(mask.astype(np.float32), 0) >= 0.5).astype(np.uint8)


def on_device(transform: Transform, statistics: Statistics, batch: Batch, draw: tuple[int, ...]) -> Batch:
    """The loader has normalised the images, and a transform expects them from 0 to 1."""
    (mean,), (std,) = statistics["mean"], statistics["std"]
    images, masks = transformed(transform, draw, (batch["input"] * std + mean).clamp(0, 1), batch["mask"])
    batch = batch | {"input": (images - mean) / std, "mask": masks}
    return batch | {"label": masks[:, 0].long()} if statistics.get("geometry") == "paired" else batch
