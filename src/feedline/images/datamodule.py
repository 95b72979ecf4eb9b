"""The DataModule for images: their options. `kind.py` does the work."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from feedline.core.datamodule import DataModule, Learnt
from feedline.images.kind import Images
from feedline.images.pipeline import Transform
from feedline.options import pick


@dataclass(eq=False)
class ImageDataModule(DataModule):
    """Photos or other images, in class folders, split folders or a table of paths."""

    _: KW_ONLY
    size: int = 64
    """The side of the square that the model sees."""
    scale: tuple[float, float] | None = None
    """The range of areas for a random resized crop, such as [0.5, 1]. By default, a plain random crop."""
    crop: float = 7 / 8
    """The share of the short side that a plain crop keeps. Images are stored at size / crop."""
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    """How images are resized to be stored."""
    flip: bool = False
    """Mirror half of the training images. Off by default, as it can change a label."""
    jitter: float = 0.0
    """How far to vary brightness and contrast in training: 0.2 is up to 20% either way."""
    train_transform: Transform | None = None
    """A pipeline written for ImageFolder, in place of the built-in one. It gets the resized PIL image."""
    eval_transform: Transform | None = None
    """The same for validation, test and prediction. It must not be random."""
    mean: tuple[float, ...] | None = Learnt(tuple)  # type: ignore[assignment]
    """For each channel, from 0 to 1, in place of the one fitted on training rows."""
    std: tuple[float, ...] | None = Learnt(tuple)  # type: ignore[assignment]
    """The same for the deviation."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep pixels that become black and white. By default their type's range, or 0 to 1."""
    normalize: Literal["auto", "loader", "device"] = "auto"
    """Where bytes become normalised floats. By default on the device under a Trainer, else in the loader."""

    extensions: ClassVar[tuple[str, ...]] = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
        *(".avif", ".heic", ".heif", ".ppm", ".pgm"),
    )

    def check_options(self) -> None:
        super().check_options()
        self.require("size", 1 <= self.size <= 4096, "from 1 to 4096")
        self.require("scale", not self.scale or 0 < self.scale[0] <= self.scale[1] <= 1, "a range within 0 to 1")
        self.require("crop", 0.25 <= self.crop <= 1, "from 0.25 to 1")
        self.require("jitter", 0 <= self.jitter <= 1, "from 0 to 1")
        self.require("pixel_range", not self.pixel_range or self.pixel_range[0] < self.pixel_range[1], "low, then high")
        self.require(
            "mean",
            self.mean is None or (np.size(self.mean) in (1, 3) and np.max(self.mean) <= 1),
            "1 or 3 numbers from 0 to 1",
        )
        self.require(
            "std",
            self.std is None or (np.size(self.std) in (1, 3) and np.min(self.std) > 0),
            "1 or 3 numbers above 0",
        )

    def make_kind(self) -> Images:
        return pick(Images, self)
