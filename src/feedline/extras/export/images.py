"""Export for images. predict.py decodes and crops, as ONNX cannot match Pillow's rounding. The graph normalises."""

import itertools
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.images.crops import letterbox, padded, should_letterbox
from feedline.engine.images.decode import covering, open_pixels, upright
from feedline.engine.images.modality import Images
from feedline.engine.images.similarity import NEEDED_SIDE
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Model

RESIZING = "covered", "interpolation", "crop_mode", "border"
MASK_NUMBERS = itertools.count(1)


def decoded(path: Path, settings: dict[str, Any]) -> tuple[Image.Image, dict[str, Any]]:
    return upright(open_pixels(path), max(*settings["covered"], NEEDED_SIDE), settings["pixel_range"])


def score_image(path: Path, model: Model) -> Array:
    """Score an image. It is resized to a little over the input size, then centre-cropped, letterboxed or stretched."""
    settings = model.settings
    shape = tuple(settings["shape"])
    pixels = covering(decoded(path, settings)[0], *(settings[name] for name in RESIZING))
    size = np.array(pixels.shape[:2])
    if settings["pads"] and should_letterbox(size[None], shape)[0]:
        pixels = padded(pixels, shape, settings["mean"], letterbox(size, shape))
    elif not settings["stretches"]:
        height, width = np.rint(min((size / shape).min(), 1) * np.array(shape)).clip(1, size).astype(int)
        top, left = np.rint((size - (height, width)) / 2).astype(int)
        pixels = pixels[top : top + height, left : left + width]
    if (pixels.ndim == 3) != (len(settings["mean"]) == 3):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB)
    return np.asarray(model.scores([np.atleast_3d(cv2.resize(pixels, shape[::-1]))])[0])


def as_mask(scores: Array, source: Path, settings: dict[str, Any]) -> list[Any]:
    """Write the likeliest classes of `scores` `[K,H,W]` as a PNG, and return its path and the mean confidence.

    The PNG has the input's size and the training masks' pixel values. No file is overwritten.
    """
    size = decoded(source, settings)[1]["original"]
    best = np.full(size[::-1], -1, np.float32)
    predicted = np.zeros(size[::-1], np.uint8)
    for number, plane in enumerate(scores):
        plane = cv2.resize(plane, size)
        predicted[plane > best] = number
        best = np.maximum(best, plane)
    picture = Image.fromarray(np.array(settings["values"], settings["value_type"])[predicted])
    if settings["palette"]:
        picture.putpalette(settings["palette"])
    stem = re.sub(r"[^\w.-]+", "_", source.stem)[:50]
    paths = (Path("predictions-masks", f"{number:06}-{stem}.png") for number in MASK_NUMBERS)
    path = next(path for path in paths if not path.exists())
    path.parent.mkdir(exist_ok=True)
    picture.save(path)
    return [str(path), round(float(scores.max(axis=0).mean()), 6)]


def mask_settings(target: Any) -> dict[str, Any]:
    """The pixel value of each class and the palette, as `as_mask` needs them."""
    picture = target.picture_of(np.arange(len(target.names))[None])
    values = np.asarray(picture)[0]
    return {"values": values.tolist(), "value_type": values.dtype.name, "palette": picture.getpalette()}


def parts(modality: Images, statistics: Statistics) -> Parts:
    crops = modality.centre_crop(statistics)
    settings = {name: getattr(modality, name) for name in (*RESIZING, "pixel_range")}
    settings |= {"shape": crops.shape, "mean": crops.normal.mean, "endings": modality.extensions}
    settings |= {"pads": crops.pads and not crops.stretches, "stretches": bool(crops.stretches)}
    gain, offset = torch.tensor(crops.normal.affine).T[..., None, None]
    return Parts(
        front=lambda pixels: pixels.permute(0, 3, 1, 2).float() * gain + offset,
        example=lambda steps: torch.zeros(2, *crops.shape, len(crops.normal.mean), dtype=torch.uint8),
        score=score_image,
        settings=settings,
        trials=_trials,
    )


def _trials(folder: Path, lengths: list[int]) -> None:
    """Write one test image for each path through decoding and cropping: rotated, transparent, elongated and 16-bit."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12, 4), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation tag: rotated by 90 degrees
    image.convert("RGB").resize((1900, 1300)).save(folder / "turned.jpg", exif=exif)
    image.resize((151, 110)).save(folder / "transparent.png")
    image.convert("RGB").resize((500, 21)).save(folder / "strip.png")
    Image.fromarray(np.asarray(image.convert("L").resize((40, 53))).astype(np.uint16) * 257).save(folder / "deep.png")
