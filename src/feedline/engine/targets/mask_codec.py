"""Decode segmentation masks in the forms that people save them, and encode them for the cache.

A pixel's value is either a number (a grey level or a palette index) or a colour, packed as `RGB + 0xRRGGBB`.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.targets.packing import pack
from feedline.engine.unlabelled import IGNORE

RGB = 1 << 24  # a colour is RGB plus 0xRRGGBB
NO_NUMBER = -(1 << 40)  # the number of a colour that is neither a grey nor in a palette
MAX_VALUES = 4096
NEAR = 40  # levels of 255 within which a blend along an edge may be a class's value


@dataclass(frozen=True)
class StoredMask:
    """A mask as the cache has it: its V distinct values, and each pixel's index among them."""

    numbers: Array  # [V]
    colours: Array  # [V]
    pixels: Array  # [V]: how many have each value
    solid: Array  # [V]: how many of those are equal to their neighbours
    shape: list[int]
    lossy: bool  # compression has blurred the values
    compressed: Array

    @classmethod
    def of(cls, unpacked: dict[str, Any]) -> Self:
        numbers, colours, pixels, solid = unpacked["table"]
        return cls(numbers, colours, pixels, solid, unpacked["shape"], unpacked["lossy"], unpacked["lines"])

    def values(self, by_colour: bool) -> Array:
        return self.colours if by_colour else self.numbers

    def indices(self) -> Array:
        """Each pixel's index among the values, `[H,W]`."""
        return np.ndarray(self.shape, _index_dtype(self.numbers), zlib.decompress(self.compressed.data))


def encode_mask(raw: Any) -> Array:
    """Pack a mask, given as a PIL image or an array, into the bytes that `StoredMask` reads."""
    values, palette, lossy = _pixel_values(raw)
    flat, distinct = pd.factorize(values.ravel(), sort=True)
    if len(distinct) > MAX_VALUES and distinct[0] >= RGB:  # JPEG noise. Keep each channel's upper four bits.
        values = values & 0x1F0F0F0 | (values & 0xF0F0F0) >> 4
        flat, distinct = pd.factorize(values.ravel(), sort=True)
        lossy = True
    if len(distinct) > MAX_VALUES:
        raise DataError(f"its mask has over {MAX_VALUES:,} values")
    indices = flat.astype(_index_dtype(distinct)).reshape(values.shape)
    corner = indices[1:, 1:]
    solid = corner[(corner == indices[:-1, 1:]) & (corner == indices[1:, :-1]) & (corner == indices[:-1, :-1])]
    if lossy:  # then even a filled area is a little uneven
        ranges = cv2.morphologyEx(
            points(distinct).astype(np.uint8)[indices], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)
        )
        solid = indices[ranges.max(axis=2) <= NEAR / 3]
    distinct = distinct.astype(np.int64)
    numbers = np.where(distinct < RGB, distinct, np.where(distinct == grey(distinct & 255), distinct & 255, NO_NUMBER))
    colours = np.where(distinct < RGB, grey(distinct.clip(0, 255)), distinct) if palette is None else palette[distinct]
    counts = (np.bincount(one.ravel(), minlength=len(distinct)) for one in (indices, solid))
    table = np.stack([numbers, colours, *counts])
    content = np.frombuffer(zlib.compress(indices.tobytes(), 1), np.uint8)
    return pack({"table": table, "shape": list(indices.shape), "lossy": lossy, "lines": content})


def _index_dtype(distinct: Array) -> type[np.integer]:
    return np.uint8 if len(distinct) <= 256 else np.uint16


def _pixel_values(raw: Any) -> tuple[Array, Array | None, bool]:
    """Each pixel's value `[H,W]`, the palette's colours if there is one, and whether the format is lossy."""
    palette = None
    lossy = getattr(raw, "format", None) in ("JPEG", "MPO", "HEIF", "AVIF")
    if isinstance(raw, Image.Image):
        with raw:
            image = ImageOps.exif_transpose(raw)
        if image.mode == "P":
            palette = pack_rgb(np.array([*(image.getpalette() or []), *[0] * 768]).reshape(-1, 3))
        raw = image
        if image.mode in ("1", "CMYK", "PA"):
            raw = image.convert({"1": "L", "CMYK": "RGB", "PA": "RGBA"}[image.mode])
    values = np.asarray(raw)
    if values.ndim == 3 and values.shape[0] == 1 and values.shape[2] > 4:  # [1,H,W]
        values = values[0]
    if values.dtype.kind not in "buif" or not values.size or values.ndim not in (2, 3) or values.shape[2:] > (4,):
        raise DataError(f"a mask must have the shape [H,W] or [H,W,3], not {values.dtype} {list(values.shape)}")
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=IGNORE)
        values = np.rint(values * 255 if values.max() <= 1 and np.any(values % 1) else values)
    values = values.astype(np.int32)
    # Transparent counts as black, but a mask may be drawn in its alpha channel alone.
    if values.ndim == 3 and values.shape[2] in (2, 4):
        colour, alpha = values[..., :-1], values[..., -1:]
        drawn_in_alpha = alpha.min() < 255 and not colour[alpha[..., 0] > 0].any()
        values = alpha if drawn_in_alpha else (colour * alpha + 127) // 255
    if values.ndim == 3:
        values = values[..., 0] if values.shape[2] == 1 else pack_rgb(values)
    return values, palette, lossy


def pack_rgb(channels: Array) -> Array:
    return np.asarray(RGB | channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2])


def grey(level: Any) -> Any:
    """The colour of a grey level, or of an array of them."""
    return RGB + level * 0x010101


def points(values: Array) -> Array:
    """Values `[N]` as points in RGB space `[N,3]`. A number is taken for a grey level."""
    channels = np.stack([values >> 16, values >> 8, values], axis=-1) & 255
    return np.where(values[..., None] >= RGB, channels, values[..., None])
