"""The DataModule for images, and their kind."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
import PIL
import pillow_heif
import torch
from PIL import Image

from feedline.data.base import DataModule
from feedline.engine.cache import Decoded, Fields, Sample, Store, pool
from feedline.engine.core import Modality, Statistics
from feedline.engine.digests import Array, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.errors import DataError
from feedline.engine.fitted_attribute import FittedAttribute
from feedline.engine.gallery import overlaid
from feedline.engine.images import decode, similarity, strays
from feedline.engine.images.augment import Normalize
from feedline.engine.images.crops import Crops, shape_for
from feedline.engine.images.depth import note_depth, refuse_depth
from feedline.engine.images.device import on_device
from feedline.engine.images.paired import PairedPipeline
from feedline.engine.images.pipeline import Pipeline
from feedline.engine.images.profile import of_images
from feedline.engine.images.strays import note_masks, variety
from feedline.engine.loading.collate import Batch, BatchDataset, Collate
from feedline.engine.loading.device import DeviceStep, Transform
from feedline.engine.loading.job import Job
from feedline.engine.options import pick
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.usual import Measures, note_unusual, usual_ranges

FRAMES = Reason("has several frames, of which only one is used", skips=False)
CODE = digest_code(__file__, decode.__file__, similarity.__file__, strays.__file__)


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
    """A transform of each training image as bytes, once it is on the device. Normalisation follows it."""
    mean: tuple[float, ...] | None = FittedAttribute(tuple)  # type: ignore[assignment]
    """For each channel, from 0 to 1, in place of the one fitted on training rows."""
    std: tuple[float, ...] | None = FittedAttribute(tuple)  # type: ignore[assignment]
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
        self.size = (128 if self.target == "mask" else 64) if self.size is None else self.size
        self.require(
            "size", np.size(self.size) <= 2 and 1 <= np.min(self.size) <= np.max(self.size) <= 4096, "from 1 to 4096"
        )
        self.require("scale", not self.scale or 0 < self.scale[0] <= self.scale[1] <= 1, "a range within 0 to 1")
        self.require("crop", 0.25 <= self.crop <= 1, "from 0.25 to 1")
        self.require("rotate", 0 <= self.rotate <= 180, "from 0 to 180")
        for name in ("jitter", "color", "erase"):
            self.require(name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        self.require("pixel_range", not self.pixel_range or self.pixel_range[0] < self.pixel_range[1], "low, then high")
        self.require(
            "mean",
            self.mean is None or (np.size(self.mean) in (1, 3) and np.max(self.mean) <= 1),
            "1 or 3 numbers from 0 to 1",
        )
        self.require(
            "std", self.std is None or (np.size(self.std) in (1, 3) and np.min(self.std) > 0), "1 or 3 numbers above 0"
        )

    def make_modality(self) -> "Images":
        return pick(Images, self)


@dataclass(frozen=True)
class Images(Modality):
    """`ImageDataModule` explains the fields."""

    size: int | tuple[int, int]
    scale: tuple[float, float] | None
    crop: float
    interpolation: str
    flip: bool
    vflip: bool
    rotate: float
    jitter: float
    color: float
    erase: float
    train_transform: Transform | None
    eval_transform: Transform | None
    device_transform: Transform | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    pixel_range: tuple[float, float] | None
    include: list[str] | str | None
    normalize: str

    parts = ("input", *similarity.PARTS)
    facts: ClassVar[Fields] = [
        ("original", "i4", 2),  # width and height
        ("pages", "?"),  # whether the file has more than the one that is read
        ("found", "f4", 2),  # the lowest and highest value of deep pixels
        ("range", "f4", 2),  # and the range of their type
        ("mean", "f4", 3),
        ("deviation", "f4", 3),
        ("variety", "f4"),
        *similarity.FACTS,
    ]

    @property
    def sides(self) -> tuple[int, int]:
        """`size` as a height and a width."""
        height, width = np.broadcast_to(self.size, 2).tolist()
        return height, width

    @property
    def covered(self) -> tuple[int, int]:
        """The least height and width of the stored images, which leave room to crop."""
        return round(self.sides[0] / self.crop), round(self.sides[1] / self.crop)

    def recognises(self, path: Path) -> bool:
        try:
            return path.is_file() and decode.open_image(path).close() is None  # type: ignore[func-returns-value]
        except (DataError, OSError, ValueError):
            return False

    def read_file(self, path: Path) -> Any:
        return decode.open_pixels(path)

    def read_whole(self, path: Path) -> Any:
        if not isinstance(image := self.read_file(path), Image.Image):
            return image
        with image:
            pixels = decode.load(image)
            return np.array(decode.flatten(pixels)) if isinstance(pixels, Image.Image) else pixels

    def decode(self, sample: Any) -> Decoded:
        image, facts = decode.upright(sample, max(*self.covered, similarity.NEEDED_SIDE), self.pixel_range)
        stored, facts["variety"] = decode.covering(image, self.covered, self.interpolation), variety(image)
        likeness_parts, likeness_facts = similarity.describe(image)
        facts["mean"], facts["deviation"] = (np.resize(values, 3) / 255 for values in cv2.meanStdDev(stored))
        return Decoded({"input": stored, **likeness_parts}, facts | likeness_facts)

    def recipe(self) -> object:
        options = self.covered, self.interpolation, self.pixel_range and tuple(self.pixel_range)
        return options, CODE, PIL.__version__, pillow_heif.__version__, cv2.__version__

    def refuse(self, samples: Samples, store: Store) -> None:
        if self.pixel_range is None:
            refuse_depth(samples, store.index)

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        rows, index = samples.used, store.index
        notes = [FRAMES.at(rows[index["pages"][rows]])]
        if not self.pixel_range:
            notes.append(note_depth(samples, index))
        if self.include not in ("*", ["*"]):
            notes.append(note_masks(samples, index))
        if "usual" in statistics:
            notes.append(note_unusual(rows, _measures(index, rows, statistics), statistics))
        return notes

    def similarity(self) -> Similarity:
        return similarity.Photos()

    def profile(self, store: Store, rows: Array) -> Array | None:
        return of_images(store, rows)

    def fit(self, store: Store, rows: Array) -> Statistics:
        shapes = store.index["input"]["shape"][rows].astype(np.int64)
        means, deviations = (store.index[name][rows].astype(np.float64) for name in ("mean", "deviation"))
        mean, std = pool(shapes[:, 0] * shapes[:, 1], means, deviations**2)
        given = {name: values for name, values in {"mean": self.mean, "std": self.std}.items() if values is not None}
        colour = shapes[:, 2].any() or self.train_transform or self.eval_transform or 3 in map(np.size, given.values())
        values = {"mean": mean[: 3 if colour else 1], "std": std[: 3 if colour else 1]}
        statistics = {name: np.broadcast_to(given.get(name, own), own.shape).tolist() for name, own in values.items()}
        if not (self.train_transform or self.eval_transform):  # these do their own cropping
            shape = shape_for(shapes, self.size, decode.LONGEST) if isinstance(self.size, int) else self.sides
            statistics["shape"] = list(shape)
        return statistics | usual_ranges(_measures(store.index, rows, statistics))

    def collate(self, statistics: Statistics, training: bool) -> Collate:
        option = "train_transform" if training else "eval_transform"
        geometry, transform = statistics.get("geometry"), copy.deepcopy(getattr(self, option))
        plain = Crops(self._shape(statistics), _normal(statistics), pads="shape" in statistics)
        plain = replace(plain, stretches=self.crop) if geometry else plain
        if transform and geometry == "paired":
            return PairedPipeline(option, transform, plain)
        if transform:
            return Pipeline(option, transform, max(self.sides), _normal(statistics))
        if not training:
            return plain
        painted = replace(plain, jitter=self.jitter, color=self.color, erase=self.erase)
        if geometry == "still":
            return painted
        return replace(painted, random=True, scale=self.scale, flip=self.flip, vflip=self.vflip, rotate=self.rotate)

    def _shape(self, statistics: Statistics) -> tuple[int, int]:
        """A square follows `size`, which may be changed for a finished run. The shape of strips is the run's."""
        height, width = statistics.get("shape", self.sides)
        return self.sides if height == width else (height, width)

    def check_batches(self, training: BatchDataset, scored: BatchDataset, rows: Array) -> None:
        if not (self.train_transform or self.eval_transform):
            return
        one, other = (batches.make(Job(rows[:1], (0,), raw=True))["input"] for batches in (training, scored))
        if one.is_floating_point() != other.is_floating_point():
            raise DataError(
                "Only one of train_transform and eval_transform gives floats, so training and evaluation would be "
                "scaled differently. Give both, with the same normalisation, or let neither convert to floats."
            )
        if one.shape[1] != other.shape[1]:
            raise DataError("train_transform and eval_transform give different numbers of channels. Give both.")

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["original"][rows, ::-1]

    def device_step(self, statistics: Statistics) -> DeviceStep | None:
        transform, masked = self.device_transform, statistics.get("geometry") == "paired"
        return None if transform is None else partial(on_device, transform, _normal(statistics), masked)

    def on_device(self, input: Any, statistics: Statistics) -> Any:
        return _normal(statistics)(input) if input.dtype == torch.uint8 else input

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Image.Image:
        values = fed["input"][0].float().numpy().transpose(1, 2, 0)
        if self.train_transform or self.eval_transform:  # their normalisation is unknown
            values = (values - values.min()) / (np.ptp(values) or 1)
        else:
            values = values * statistics["std"] + statistics["mean"]
        shades = np.rint(values.clip(0, 1) * 255).astype(np.uint8)
        image = Image.fromarray(shades if shades.shape[2] == 3 else shades[..., 0])
        return overlaid(image, fed["label"][0].numpy()) if statistics.get("geometry") == "paired" else image

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        return dict(zip(("Width in pixels", "Height in pixels"), store.index["original"][rows].T, strict=True))


def _measures(index: Array, rows: Array, statistics: Statistics) -> Measures:
    means, deviations = (index[name][rows].astype(np.float64) for name in ("mean", "deviation"))
    scale = np.mean(statistics["std"])
    tint = np.ptp(means, axis=1) / scale
    return {"brightness": means.mean(axis=1) / scale, "contrast": np.log(deviations.mean(axis=1) + 0.01), "tint": tint}


def _normal(statistics: Statistics) -> Normalize:
    return Normalize(tuple(statistics["mean"]), tuple(statistics["std"]))
