"""The DataModule for images."""

import copy
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
import PIL
import pillow_heif
import torch
from PIL import Image

from feedline.core.batch import Batch, Batcher, Job, refuse_random
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError
from feedline.core.fit import pool
from feedline.core.samples import Samples
from feedline.core.store import Decoded, Entry, Fields
from feedline.images import decode, likeness
from feedline.images.augment import Crops, Normal
from feedline.images.depth import check_depth
from feedline.images.pipeline import Pipeline, Transform

LONGEST = 8  # times the short side; of a longer image only the middle is stored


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
    mean: tuple[float, ...] | None = None
    """For each channel, from 0 to 1, in place of the one fitted on training rows."""
    std: tuple[float, ...] | None = None
    """The same for the deviation."""
    pixel_range: tuple[float, float] | None = None
    """The values of deep pixels that become black and white. By default their type's range, or 0 to 1."""
    normalize: Literal["auto", "loader", "device"] = "auto"
    """Where bytes become normalised floats. By default on the device under a Trainer, else in the loader."""

    extensions: ClassVar[tuple[str, ...]] = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
        *(".avif", ".heic", ".heif", ".ppm", ".pgm"),
    )
    facts: ClassVar[Fields] = [
        ("original", "i4", 2),  # width and height
        ("pages", "?"),  # whether the file has more than the one that is read
        ("found", "f4", 2),  # the lowest and highest value of deep pixels
        ("range", "f4", 2),  # and the range of their type
        ("mean", "f4", 3),
        ("deviation", "f4", 3),
        ("sketch", "i1", likeness.SKETCH),
    ]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._given = {"mean": self.mean, "std": self.std}  # the attributes come to hold what is in use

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

    @property
    def short_side(self) -> int:
        """Of the stored images, which leaves room to crop."""
        return round(self.size / self.crop)

    @property
    def normalizes(self) -> str:
        return self.normalize

    def is_sample(self, folder: Path, name: str) -> bool:
        if super().is_sample(folder, name):
            return True
        try:
            return (folder / name).is_file() and decode.open_image(folder / name).close() is None  # type: ignore[func-returns-value]
        except (DataError, OSError, ValueError):
            return False

    def read_file(self, path: Path) -> Any:
        if path.suffix.lower() in (".tif", ".tiff") and (floats := decode.open_float_colour(path)) is not None:
            return floats
        image = decode.open_image(path)
        if not self.has_own_reader:
            return image  # still unread, so that a large JPEG can be decoded at reduced size
        with image:
            pixels = decode.load(image)
            return np.array(decode.flatten(pixels)) if isinstance(pixels, Image.Image) else pixels

    def decode(self, sample: Any) -> Decoded:
        facts: dict[str, Any] = {}
        if isinstance(sample, Image.Image):
            area = sample.width * sample.height
            with sample:
                facts["pages"] = sample.format != "MPO" and getattr(sample, "is_animated", False)
                pixels = decode.load(sample, max(self.short_side, 2 * likeness.DETAILED))
        else:
            pixels, area = decode.from_array(sample), 0
        if not isinstance(pixels, Image.Image):
            facts["range"] = decode.type_range(pixels.dtype)
            pixels, facts["found"] = decode.narrow(pixels, self.pixel_range or facts["range"])
        image = decode.flatten(pixels)
        width, height = image.size
        facts["original"] = np.rint(np.multiply(image.size, np.sqrt(area / (width * height)) or 1))

        short = min(width, height)
        kept = min(width, LONGEST * short), min(height, LONGEST * short)
        box = ((width - kept[0]) / 2, (height - kept[1]) / 2, (width + kept[0]) / 2, (height + kept[1]) / 2)
        target = (self.short_side * kept[0] // short, self.short_side * kept[1] // short)
        stored = np.asarray(image.resize(target, Image.Resampling[self.interpolation.upper()], box))
        thumb = likeness.thumbnail(image)
        facts["mean"], facts["deviation"] = (values[:, 0] / 255 for values in cv2.meanStdDev(stored))
        return Decoded(stored, thumb, facts | {"sketch": likeness.sketch(thumb)})

    def recipe(self) -> object:
        return (
            self.short_side,
            self.interpolation,
            self.pixel_range and tuple(self.pixel_range),
            PIL.__version__,
            pillow_heif.__version__,
            cv2.__version__,
        )

    def inspect(self, samples: Samples, rows: Array) -> None:
        if self.pixel_range is None:
            check_depth(samples, rows, self.store.index, stop=self._labelled)
        samples.remark(rows[self.store.index["pages"][rows]], "has several frames, of which only one is used")
        sides = self.store.index["original"][rows]
        samples.remark(
            rows[sides.max(axis=1, initial=0) > LONGEST * sides.min(axis=1, initial=1 << 30)],
            f"cut to {LONGEST} times its short side",
        )

    def are_copies(self, one: Entry, other: Entry) -> bool:
        return likeness.are_copies(one.extra, other.extra)

    def fit(self, rows: Array) -> dict[str, Any]:
        index = self.store.index
        shapes = index["shape"][rows].astype(np.int64)
        mean, std = pool(
            shapes[:, 0] * shapes[:, 1],
            *(index[name][rows].astype(np.float64) ** power for name, power in (("mean", 1), ("deviation", 2))),
        )
        given = {name: values for name, values in self._given.items() if values is not None}
        colour = shapes[:, 2].any() or self.train_transform or self.eval_transform or 3 in map(np.size, given.values())
        values = {"mean": mean[: 3 if colour else 1], "std": std[: 3 if colour else 1]}
        return {
            name: np.broadcast_to(given.get(name, fitted), fitted.shape).tolist() for name, fitted in values.items()
        }

    def adopt(self) -> None:
        self.mean, self.std = tuple(self.fitted["mean"]), tuple(self.fitted["std"])

    def batcher(self, training: bool) -> Batcher:
        option = "train_transform" if training else "eval_transform"
        if transform := getattr(self, option):
            return Pipeline(option, copy.deepcopy(transform), self.size, self.normal)
        if training:
            return Crops(self.size, self.normal, True, self.scale, self.flip, self.jitter)
        return Crops(self.size, self.normal)

    def check_batches(self, rows: Array) -> None:
        if not (self.train_transform or self.eval_transform):
            return
        job = Job(rows[:1], (0,), raw=True)
        train, scored = (self.batches(split).make(job)["input"] for split in ("train", "val"))
        if train.is_floating_point() != scored.is_floating_point():
            raise DataError(
                "Only one of train_transform and eval_transform gives floats, so training and evaluation would be "
                "scaled differently. Give both, with the same normalisation, or let neither convert to floats."
            )
        if train.shape[1] != scored.shape[1]:
            raise DataError("train_transform and eval_transform give different numbers of channels. Give both.")
        if self.eval_transform:
            refuse_random(
                self.batches("val"),
                rows,
                "eval_transform is random. Move its random steps to train_transform.",
            )

    def depict(self, sample: Batch) -> Image.Image:
        values = sample["input"].float().numpy().transpose(1, 2, 0)
        if self.train_transform or self.eval_transform:  # their normalisation is unknown
            values = (values - values.min()) / (np.ptp(values) or 1)
        else:
            values = values * self.normal.std + self.normal.mean
        shades = np.rint(values.clip(0, 1) * 255).astype(np.uint8)
        return Image.fromarray(shades if shades.shape[2] == 3 else shades[..., 0])

    def report_sizes(self, rows: Array) -> dict[str, Array]:
        return dict(zip(("Width in pixels", "Height in pixels"), self.store.index["original"][rows].T, strict=True))

    @property
    def normal(self) -> Normal:
        return Normal(tuple(self.fitted["mean"]), tuple(self.fitted["std"]))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        def normalised(key: str, values: torch.Tensor) -> torch.Tensor:
            return self.normal(values) if key == "input" and values.dtype == torch.uint8 else values

        if isinstance(batch, dict):
            return {key: normalised(key, values) for key, values in batch.items()}
        return tuple(map(normalised, self.batch_keys, batch)) if self.batch_keys else batch
