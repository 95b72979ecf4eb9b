"""The image modality: decoding, checks, and the parts that `data/images.py` makes its transforms from."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import PIL
import pillow_heif
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves, tree_map_only

from feedline.engine.cache import Decoded, Fields, Sample, Store, pool
from feedline.engine.core import Metadata, Modality, Statistics
from feedline.engine.digests import Array, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.errors import DataError
from feedline.engine.gallery import overlay_mask
from feedline.engine.images import bands, decode, geometry, similarity, strays
from feedline.engine.images.albumentations import AlbumentationsPipeline, AsTorchvision
from feedline.engine.images.augment import Normalize
from feedline.engine.images.crops import Crops
from feedline.engine.images.depth import note_depth, refuse_depth
from feedline.engine.images.pipeline import Pipeline
from feedline.engine.images.profile import image_features
from feedline.engine.images.strays import note_masks, variety
from feedline.engine.loading.collate import Batch, BatchDataset, Collate
from feedline.engine.loading.device import Transform
from feedline.engine.loading.job import Job
from feedline.engine.loading.per_sample import PerSample
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.usual import Measures, note_unusual, usual_ranges

FRAMES = Reason("has several frames, of which only one is used", skips=False)
CODE = digest_code(__file__, bands.__file__, decode.__file__, geometry.__file__, similarity.__file__, strays.__file__)


@dataclass(frozen=True)
class Images(decode.ImageDecoder, Modality):
    """The image modality. `ImageDataModule` documents the fields."""

    include: list[str] | str | None
    own_transform: bool  # the user gave `train_transform` or `eval_transform`
    normalize: str

    extensions: ClassVar[tuple[str, ...]] = (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
        *(".avif", ".heic", ".heif", ".ppm", ".pgm"),
    )
    parts = ("input", *similarity.PARTS)
    facts: ClassVar[Fields] = [
        ("original", "i4", 2),  # width and height
        ("pages", "?"),  # whether the file has more frames than the one that is read
        ("extra_band", "?"),  # whether it has a band that is neither colour nor transparency
        ("found", "f4", 2),  # the lowest and highest pixel value, in an image of more than 8 bits
        ("range", "f4", 2),  # the range of that image's dtype
        ("mean", "f4", 3),
        ("deviation", "f4", 3),
        ("variety", "f4"),
        *similarity.FACTS,
    ]

    def recognises(self, path: Path) -> bool:
        try:
            if is_file := path.is_file():  # opening a named pipe would wait for ever
                decode.open_image(path).close()
        except (DataError, OSError, ValueError):
            return False
        return is_file

    def read_file(self, path: Path) -> Any:
        try:
            return decode.open_pixels(path)
        except DataError:
            if isinstance(path, Path) and (count := bands.tiff_bands(path)) not in (0, 1, 3):
                raise DataError(f"a TIFF of {count} bands. {bands.USE_ARRAYS}") from None
            raise

    def read_whole(self, path: Path) -> Any:
        if not isinstance(image := self.read_file(path), Image.Image):
            return image
        with image:
            pixels = decode.load(image)
            return np.array(decode.flatten(pixels)) if isinstance(pixels, Image.Image) else pixels

    def decode(self, sample: Any) -> Decoded:
        """Orient an image and resize it to cover `covered`. Also record its channel statistics and descriptors."""
        image, facts = self.upright(sample)
        stored = self.resize(image)
        facts["variety"] = variety(image)
        descriptor_parts, descriptor_facts = similarity.describe(image)
        facts["mean"], facts["deviation"] = (np.resize(values, 3) / 255 for values in cv2.meanStdDev(stored))
        return Decoded({"input": stored, **descriptor_parts}, facts | descriptor_facts)

    def recipe(self) -> object:
        border = self.crop_mode == "border" and self.border
        options = self.covered, self.interpolation, self.crop_mode, border, self.pixel_range and tuple(self.pixel_range)
        return options, CODE, PIL.__version__, pillow_heif.__version__, cv2.__version__

    def refuse(self, samples: Samples, store: Store) -> None:
        if self.pixel_range is None:
            refuse_depth(samples, store.index)

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        rows = samples.used
        index = store.index
        notes = [FRAMES.at(rows[index["pages"][rows]]), bands.note_bands(samples, index, new_run=not statistics)]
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
        return image_features(store, rows)

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        index = store.index[rows]
        width, height = index["original"].T
        return Metadata(
            {
                "the size in pixels": np.stack([width, height, width / np.maximum(height, 1)], axis=1),
                "being grey or in colour": np.ptp(index["mean"], axis=1) < 1e-3,
                "the bit depth": index["range"][:, 1],
            }
        )

    def channel_statistics(
        self, store: Store, rows: Array, mean: Sequence[float] | None, std: Sequence[float] | None
    ) -> tuple[list[float], list[float]]:
        """Compute the per-channel mean and standard deviation of these rows' pixels, on a scale of 0 to 1.

        A `mean` or `std` that is given takes the place of the computed one.

        Returns:
            The mean and the standard deviation, each for three channels, or for one if all images are grey.
        """
        shapes = store.index["input"]["shape"][rows].astype(np.int64)
        means = store.index["mean"][rows].astype(np.float64)
        variances = store.index["deviation"][rows].astype(np.float64) ** 2
        data_mean, data_std = pool(shapes[:, 0] * shapes[:, 1], means, variances)
        is_colour = shapes[:, 2].any() or self.own_transform or 3 in (np.size(mean), np.size(std))  # type: ignore[arg-type]
        channels = 3 if is_colour else 1
        return (
            np.broadcast_to(data_mean[:channels] if mean is None else mean, channels).tolist(),
            np.broadcast_to(data_std[:channels] if std is None else std, channels).tolist(),
        )

    def input_shape(self, store: Store, rows: Array) -> list[int]:
        """The model's input height and width: `size`, or an elongated shape if most of these images are elongated."""
        shapes = store.index["input"]["shape"][rows].astype(np.int64)
        return list(geometry.input_shape(shapes, self.size) if isinstance(self.size, int) else self.sides)

    def usual_ranges(self, store: Store, rows: Array, statistics: Statistics) -> Statistics:
        """Fit the ranges of brightness, contrast and tint, by which out-of-distribution images are flagged."""
        return usual_ranges(_measures(store.index, rows, statistics))

    def centre_crop(self, statistics: Statistics) -> Crops:
        """The built-in transform with no augmentation. For a spatial target, such as a mask, it only resizes."""
        height, width = statistics.get("shape", self.sides)
        # A square follows `size`, which may be changed for a finished run. An elongated shape stays as fitted.
        shape = self.sides if height == width else (height, width)
        if statistics.get("geometry"):
            return Crops(shape, normalization(statistics), stretches=self.crop)
        return Crops(shape, normalization(statistics), pads="shape" in statistics)

    def pipeline(self, option: str, transform: Transform, statistics: Statistics) -> Collate:
        """Wrap a user's transform as a collate. It is applied to each image, and to any mask or tv_tensors."""
        transform = copy.deepcopy(transform)
        target_geometry = statistics.get("geometry")
        if isinstance(transform, AlbumentationsPipeline):
            if target_geometry == "moving":
                raise DataError(
                    f"Albumentations does not move tv_tensors. As {option}, give a torchvision v2 transform."
                )
            transform = AsTorchvision(transform)
        if target_geometry in ("paired", "moving"):
            return PerSample(
                option, transform, self.centre_crop(statistics), target_geometry, normalization(statistics)
            )
        return Pipeline(option, transform, max(self.sides), normalization(statistics))

    def check_batches(self, training: BatchDataset, scored: BatchDataset, rows: Array) -> None:
        if not self.own_transform:
            return
        train_input, eval_input = (
            tree_leaves(batches.make(Job(rows[:1], (0,), raw=True))["input"])[0] for batches in (training, scored)
        )
        if train_input.is_floating_point() != eval_input.is_floating_point():
            raise DataError(
                "Only one of train_transform and eval_transform gives floats, so training and evaluation would be "
                "scaled differently. Give both, with the same normalisation, or let neither convert to floats."
            )
        if train_input.shape[1] != eval_input.shape[1]:
            raise DataError("train_transform and eval_transform give different numbers of channels. Give both.")

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["original"][rows, ::-1]

    def on_device(self, input: Any, statistics: Statistics) -> Any:
        normal = normalization(statistics)
        return tree_map_only(torch.Tensor, lambda view: normal(view) if view.dtype == torch.uint8 else view, input)

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Image.Image:
        values = fed["input"][0].float().numpy().transpose(1, 2, 0)
        mean, std = (np.resize(statistics[name], values.shape[2]) for name in ("mean", "std"))
        levels = 255 * (values * std + mean)
        if self.own_transform and not np.allclose(levels, np.rint(levels), atol=0.01):
            # The transform gave floats, and its normalisation is unknown. Fit each channel into 0 to 1.
            lowest = values.min(axis=(0, 1), initial=0)
            levels = 255 * (values - lowest) / (values.max(axis=(0, 1), initial=1) - lowest)
        pixels = np.rint(levels.clip(0, 255)).astype(np.uint8)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        return overlay_mask(image, fed["label"][0].numpy()) if statistics.get("geometry") == "paired" else image

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        return dict(zip(("Width in pixels", "Height in pixels"), store.index["original"][rows].T, strict=True))


def _measures(index: Array, rows: Array, statistics: Statistics) -> Measures:
    """Each row's brightness, log contrast and tint (the spread of its channel means), each `[N]`."""
    means, stds = (index[name][rows].astype(np.float64) for name in ("mean", "deviation"))
    scale = np.mean(statistics["std"])
    tint = np.ptp(means, axis=1) / scale
    return {"brightness": means.mean(axis=1) / scale, "contrast": np.log(stds.mean(axis=1) + 0.01), "tint": tint}


def normalization(statistics: Statistics) -> Normalize:
    return Normalize(tuple(statistics["mean"]), tuple(statistics["std"]))


def with_flips(crops: Crops, flip: bool, vflip: bool) -> Collate:
    """Add random flips that move a target of tv_tensors with its image."""
    if not (flip or vflip):
        return crops
    from torchvision.transforms import v2

    flips = v2.Compose([v2.RandomHorizontalFlip(0.5 * flip), v2.RandomVerticalFlip(0.5 * vflip)])
    return PerSample("flip", flips, crops, "moving", crops.normal)
