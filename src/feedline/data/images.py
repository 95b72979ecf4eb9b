"""The DataModule for images: its options, its statistics, and its training and evaluation transforms."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import FittedSplit, Statistics
from feedline.engine.datamodule.fitted_attribute import FittedAttribute
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.images.device import on_device
from feedline.engine.images.modality import Images, normalization, with_flips
from feedline.engine.loading.collate import Collate
from feedline.engine.loading.device import DeviceStep, Transform
from feedline.engine.options import pick


@dataclass(eq=False)
class ImageDataModule(DataModule):
    """Photos or other images, in class folders, split folders or a table of paths."""

    _: KW_ONLY
    size: int | tuple[int, int] | None = None
    """What the model sees: [height, width], or a side (for strips, the short one). By default 64, or 128 for masks."""
    scale: tuple[float, float] | None = None
    """The range of areas for a random resized crop, such as [0.5, 1]. By default, a plain random crop."""
    crop: float = 7 / 8
    """The share of the short side that a plain crop keeps. Images are stored at size / crop."""
    crop_mode: Literal["center", "squash", "border"] = "center"
    """As in timm: keep an image's shape and crop its middle, or first stretch or pad it. Not for masks or boxes."""
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"
    """How images are resized to be stored."""
    flip: bool = False
    """Mirror half of the training images. Off by default, as it can change a label."""
    vflip: bool = False
    """Turn half of the training images upside down, by mirroring them."""
    rotate: float = 0.0
    """Turn training images by up to so many degrees either way."""
    jitter: float = 0.0
    """How far to vary brightness and contrast in training: 0.2 is up to 20% either way."""
    color: float = 0.0
    """The same for saturation. Hue varies by a quarter as much of a full turn."""
    erase: float = 0.0
    """The share of training images in which a patch is erased."""
    train_transform: Transform | None = None
    """A pipeline written for ImageFolder, in place of the built-in one. It gets the resized PIL image."""
    eval_transform: Transform | None = None
    """The same for validation, test and prediction. It must not be random."""
    device_transform: Transform | None = None
    """A transform of each uint8 training image, once it is on the device. Normalisation follows it."""
    mean: tuple[float, ...] | None = FittedAttribute(tuple)  # type: ignore[assignment]
    """For each channel, from 0 to 1, in place of the one fitted on training rows."""
    std: tuple[float, ...] | None = FittedAttribute(tuple)  # type: ignore[assignment]
    """The same for the standard deviation."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep pixels that become black and white. By default their type's range, or 0 to 1."""
    normalize: Literal["auto", "loader", "device"] = "auto"
    """Where uint8 pixels are normalised. By default on the device under a Trainer, else in the loader."""

    extensions: ClassVar[tuple[str, ...]] = Images.extensions

    def make_modality(self) -> Images:
        """Each image is decoded once: rotated by its EXIF tag, and resized to a little more than `size`."""
        own_transform = bool(self.train_transform or self.eval_transform)
        is_paired = self.learns("mask") or self.user_code().has("read_target")  # then it is resized whole anyway
        crop_mode = "center" if is_paired else self.crop_mode
        return pick(
            Images, self, own_transform=own_transform, crop_mode=crop_mode, border=self.given_option("mean") or 0.5
        )

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """Each channel's mean and standard deviation, and the shape of the model's input."""
        images = self.make_modality()
        mean, std = images.channel_statistics(store, train_rows, self.given_option("mean"), self.given_option("std"))
        statistics: Statistics = {"mean": mean, "std": std}
        if not images.own_transform:  # which would do its own cropping
            statistics["shape"] = images.input_shape(store, train_rows)
        # To flag new inputs that are far darker, flatter or more tinted than any in training.
        return statistics | images.usual_ranges(store, train_rows, statistics)

    def make_train_transform(self, statistics: Statistics) -> Collate:
        """Random crop, flips, rotation, colour jitter and erasing, then normalisation."""
        images = self.make_modality()
        if self.train_transform:
            return images.pipeline("train_transform", self.train_transform, statistics)
        crops = replace(images.centre_crop(statistics), jitter=self.jitter, color=self.color, erase=self.erase)
        geometry = statistics.get("geometry")  # how the target is tied to the pixels: see engine/core/target.py
        if geometry == "still":  # a box of plain numbers would not follow a crop or a flip
            return crops
        if geometry == "moving":  # tv_tensors follow a flip. A crop or a rotation could lose them
            return with_flips(crops, self.flip, self.vflip)
        return replace(crops, random=True, scale=self.scale, flip=self.flip, vflip=self.vflip, rotate=self.rotate)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """Centre crop, then normalisation. An image with a mask or boxes is resized whole."""
        images = self.make_modality()
        if self.eval_transform:
            return images.pipeline("eval_transform", self.eval_transform, statistics)
        return images.centre_crop(statistics)

    def make_device_transform(self, statistics: Statistics) -> DeviceStep | None:
        """`device_transform`, then normalisation, for training batches that have reached the device."""
        if self.device_transform is None:
            return None
        if statistics.get("geometry") == "moving":
            raise DataError("device_transform would move an image without its tv_tensors. Give it as train_transform.")
        has_masks = statistics.get("geometry") == "paired"
        return partial(on_device, self.device_transform, normalization(statistics), has_masks)

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        """The options that would have no effect in this run, with the reason. Setting one is an error."""
        geometry = fitted.statistics.get("geometry")
        if self.train_transform:
            built_in = "scale", "flip", "vflip", "rotate", "jitter", "color", "erase"
            yield Idle(built_in, "train_transform takes the place of the built-in steps")
        if geometry in ("still", "moving"):
            moves = ("scale", "rotate", "flip", "vflip") if geometry == "still" else ("scale", "rotate")
            yield Idle(moves, "your target would not follow. Return tv_tensors, and move both in train_transform")
        if not fitted.decoded.store.index["range"].any():
            yield Idle(("pixel_range",), "no image has more than 8 bits")

    def check_options(self) -> None:
        super().check_options()
        if self.size is None:
            self.size = 128 if self.learns("mask") else 64
        sides = np.ravel(self.size)
        self.require("size", len(sides) <= 2 and 1 <= sides.min() <= sides.max() <= 4096, "from 1 to 4096")
        self.require("scale", not self.scale or 0 < self.scale[0] <= self.scale[1] <= 1, "a range within 0 to 1")
        self.require("crop", 0.25 <= self.crop <= 1, "from 0.25 to 1")
        self.require("rotate", 0 <= self.rotate <= 180, "from 0 to 180")
        for name in ("jitter", "color", "erase"):
            self.require(name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        self.require("pixel_range", not self.pixel_range or self.pixel_range[0] < self.pixel_range[1], "low, then high")
        if self.mean is not None:
            self.require("mean", np.size(self.mean) in (1, 3) and np.max(self.mean) <= 1, "1 or 3 numbers from 0 to 1")
        if self.std is not None:
            self.require("std", np.size(self.std) in (1, 3) and np.min(self.std) > 0, "1 or 3 numbers above 0")
