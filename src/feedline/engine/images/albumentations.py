"""Take an Albumentations pipeline where a torchvision transform is expected."""

import random
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image


@runtime_checkable
class AlbumentationsPipeline(Protocol):
    """What is used of Albumentations 2, whose pipelines have random generators of their own."""

    def set_random_state(self, random_generator: np.random.Generator, py_random: random.Random) -> None: ...

    def __call__(self, **data: Any) -> dict[str, Any]: ...


@dataclass(frozen=True)
class AsTorchvision:
    """Calls the pipeline on a PIL image, or on a `[C,H,W]` tensor and its mask, and returns tensors."""

    pipeline: AlbumentationsPipeline

    def __call__(self, image: Image.Image | torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        # Drawn from the global generator, which is seeded for each batch. `set_random_seed` would give every step
        # the same seed, so that two flips would always happen together.
        seed = random.getrandbits(64)
        self.pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        pixels = np.array(image) if isinstance(image, Image.Image) else image.permute(1, 2, 0).contiguous().numpy()
        if mask is None:
            return _channels_first(self.pipeline(image=pixels)["image"])
        outputs = self.pipeline(image=pixels, mask=mask.numpy())
        return _channels_first(outputs["image"]), torch.from_numpy(np.array(outputs["mask"]))


def _channels_first(image: Any) -> torch.Tensor:
    if isinstance(image, torch.Tensor):  # from ToTensorV2
        return image
    return torch.from_numpy(np.atleast_3d(image).copy()).permute(2, 0, 1)
