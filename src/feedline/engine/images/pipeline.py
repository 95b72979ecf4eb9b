"""The collate that runs a user's torchvision transform in place of the built-in `Crops`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from feedline.engine.cache import Sample
from feedline.engine.errors import DataError
from feedline.engine.images.augment import Normalize
from feedline.engine.loading.collate import Batch, Collate, blame
from feedline.engine.loading.device import Transform
from feedline.engine.loading.job import Job
from feedline.engine.loading.per_sample import stack_inputs


@dataclass(frozen=True)
class Pipeline(Collate):
    """Collate images through a user's transform, one at a time. Returns `input` `[B,C,H,W]`, or a list of those.

    Args:
        option: "train_transform" or "eval_transform", for error messages.
        transform: Written as for `ImageFolder`. It takes the cached image as an RGB PIL image, and returns a PIL image
            or a `[C,H,W]` tensor, of the same size every time, or a tuple of such views.
        size: The longest side that the transform may return, as images are cached for that size.
        normal: The normalisation, applied if the transform returns `uint8`, unless `job.raw`.
    """

    option: str
    transform: Transform
    size: int
    normal: Normalize
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        images = []
        for position, sample in enumerate(samples):
            with blame(position):
                output = self.transform(Image.fromarray(sample["input"]).convert("RGB"))  # as ImageFolder hands it over
                has_views = isinstance(output, tuple | list)
                images.append(list(map(self._as_tensor, output)) if has_views else self._as_tensor(output))
        return {"input": stack_inputs(images, self.option, self.normal, job)}

    def _as_tensor(self, output: Any) -> torch.Tensor:
        if isinstance(output, Image.Image):
            output = torch.from_numpy(np.atleast_3d(np.array(output))).permute(2, 0, 1)
        if not isinstance(output, torch.Tensor) or output.ndim != 3:
            raise DataError(f"{self.option} must give a PIL image or a [C,H,W] tensor, or a tuple of them.")
        if max(output.shape[1:]) > self.size:
            raise DataError(
                f"{self.option} gives {output.shape[1]}x{output.shape[2]} pixels, but size is {self.size}, and images "
                "are stored for that size. Raise size, or end the transform with a crop."
            )
        return output
