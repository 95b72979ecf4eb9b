"""Export for images. predict.py decodes and crops, as ONNX cannot match Pillow's rounding. The graph normalises."""

import itertools
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.images.decode import ImageDecoder, open_pixels
from feedline.engine.images.geometry import centred, letterbox, padded, plain_crop_sizes, resized_crop, should_letterbox
from feedline.engine.images.modality import Images
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings

MASK_NUMBERS = itertools.count(1)


def prepare_image(path: Path, settings: Settings) -> Array:
    """Decode an image as for the cache, then stretch, letterbox or centre-crop it to `uint8` `[H,W,C]`."""
    decoder = ImageDecoder(**settings["decoder"])
    pixels = decoder.resize(decoder.upright(open_pixels(path))[0])
    shape = settings["shape"]
    shapes = np.array([pixels.shape[:2]])
    if settings["pads"] and should_letterbox(shapes, shape):
        pixels = padded(pixels, letterbox(shapes[0], shape), shape, settings["mean"])
        shapes[0] = shape
    (box,) = centred(shapes if settings["stretches"] else plain_crop_sizes(shapes, shape), shapes)
    return np.atleast_3d(resized_crop(pixels, box, np.empty((*shape, len(settings["mean"])), np.uint8)))


def as_mask(scores: Array, source: Path, settings: Settings) -> list[Any]:
    """Write the likeliest classes of `scores` `[K,H,W]` as a PNG, and return its path and the mean confidence.

    The PNG has the input's size and the training masks' pixel values. No file is overwritten.
    """
    size = ImageDecoder(**settings["decoder"]).upright(open_pixels(source))[1]["original"]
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


def mask_settings(target: Any) -> Settings:
    """The pixel value of each class and the palette, as `as_mask` needs them."""
    picture = target.picture_of(np.arange(len(target.names))[None])
    values = np.asarray(picture)[0]
    return {"values": values.tolist(), "value_type": values.dtype.name, "palette": picture.getpalette()}


def parts(modality: Images, statistics: Statistics) -> Parts:
    crops = modality.centre_crop(statistics)
    settings: Settings = {
        "shape": crops.shape,
        "mean": crops.normal.mean,
        "pads": crops.pads,
        "stretches": bool(crops.stretches),
    }
    settings["decoder"] = {field.name: getattr(modality, field.name) for field in fields(ImageDecoder)}
    gain, offset = torch.tensor(crops.normal.affine).T[..., None, None]
    return Parts(
        prepare_image, lambda pixels: pixels.permute(0, 3, 1, 2).float() * gain + offset, settings, _write_images
    )


def _write_images(folder: Path, length: int) -> None:
    """Write one test image for each path through decoding and cropping: rotated, transparent, elongated and 16-bit."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 12, 4), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation tag: rotated by 90 degrees
    image.convert("RGB").resize((1900, 1300)).save(folder / "turned.jpg", exif=exif)
    image.resize((151, 110)).save(folder / "transparent.png")
    image.convert("RGB").resize((500, 21)).save(folder / "strip.png")
    Image.fromarray(np.asarray(image.convert("L").resize((40, 53))).astype(np.uint16) * 257).save(folder / "deep.png")
