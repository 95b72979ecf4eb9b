"""Decode segmentation masks in the forms that people save them, and work out which pixel values are classes.

A pixel's "value" is either a number (a grey level or a palette index) or a colour, packed as `RGB + 0xRRGGBB`. Masks
are "soft" if anti-aliasing or lossy compression has blended the values along edges.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.samples.columns import legible, text
from feedline.engine.targets.packing import pack
from feedline.engine.unlabelled import IGNORE

# What a mask's table holds for each value: its number, its colour, its pixel count, and how many of those pixels are
# solid, which means equal to their neighbours.
NUMBER, COLOUR, PIXELS, SOLID = range(4)
RGB = 1 << 24  # a colour is RGB plus 0xRRGGBB
GREY = 0x010101  # a grey's 0xRRGGBB is its level times GREY
NO_NUMBER = -(1 << 40)  # the number of a colour that is neither a grey nor in a palette
MAX_VALUES = 4096
MOST_CLASSES = 255
NEAR = 40  # levels of 255 within which a soft mask's values are one class


def describe(raw: Any) -> Array:
    """Encode a mask, given as a PIL image or an array, for the cache.

    Returns a dict packed as `uint8`: `table` `[4,V]` describes the V distinct values, `lines` is each pixel's index
    into it (compressed), `shape` is `[H,W]`, and `lossy` says whether compression has blurred the values.
    """
    values, palette, lossy = _pixel_values(raw)
    low = int(values.min())
    if values.max() - low < 1 << 16:
        indices = np.bincount((values - low).ravel())
        distinct = np.flatnonzero(indices) + low
        indices = (np.cumsum(indices > 0) - 1).astype(np.uint16)[values - low]
    else:
        distinct = np.unique(values)
        if len(distinct) > MAX_VALUES and low >= RGB:  # JPEG noise. Keep each channel's upper four bits.
            values = values & 0x1F0F0F0 | (values & 0xF0F0F0) >> 4
            distinct = np.unique(values)
            lossy = True
        indices = np.searchsorted(distinct, values)
    if len(distinct) > MAX_VALUES:
        raise DataError(f"its mask has over {MAX_VALUES:,} values")
    indices = indices.astype(np.uint8 if len(distinct) <= 256 else np.uint16)
    corner = indices[1:, 1:]
    solid = corner[(corner == indices[:-1, 1:]) & (corner == indices[1:, :-1]) & (corner == indices[:-1, :-1])]
    if lossy:  # then even a filled area is a little uneven
        ranges = cv2.morphologyEx(
            points(distinct).astype(np.uint8)[indices], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)
        )
        solid = indices[ranges.max(axis=2) <= NEAR / 3]
    distinct = distinct.astype(np.int64)
    is_grey = (distinct >= RGB) & (distinct - RGB == (distinct & 255) * GREY)
    numbers = np.where(is_grey, distinct & 255, np.where(distinct >= RGB, NO_NUMBER, distinct))
    colours = np.where(distinct >= RGB, distinct, RGB + distinct.clip(0, 255) * GREY)
    if palette is not None:
        colours = palette[distinct]
    counts = (np.bincount(one.ravel(), minlength=len(distinct)) for one in (indices, solid))
    table = np.stack([numbers, colours, *counts])
    content = np.frombuffer(zlib.compress(indices.tobytes(), 1), np.uint8)
    return pack({"table": table, "shape": list(indices.shape), "lossy": lossy, "lines": content})


def table_indices(mask: dict[str, Any]) -> Array:
    """Each pixel's index into the table of a mask that `describe` encoded, as `[H,W]`."""
    dtype = np.uint8 if mask["table"].shape[1] <= 256 else np.uint16
    return np.frombuffer(zlib.decompress(mask["lines"]), dtype).reshape(mask["shape"])


def _pixel_values(raw: Any) -> tuple[Array, Array | None, bool]:
    """Each pixel's value `[H,W]`, the palette's colours `[256]` if there is one, and whether the format is lossy."""
    palette = None
    lossy = getattr(raw, "format", None) in ("JPEG", "MPO", "HEIF", "AVIF")
    if isinstance(raw, Image.Image):
        with raw:
            image = ImageOps.exif_transpose(raw)
        if image.mode == "P":
            palette = _pack_rgb(np.array([*(image.getpalette() or []), *[0] * 768][:768]).reshape(256, 3))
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
        values = values[..., 0] if values.shape[2] == 1 else _pack_rgb(values)
    return values, palette, lossy


def _pack_rgb(channels: Array) -> Array:
    return np.asarray(RGB | channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2])


def points(values: Array) -> Array:
    """Values `[N]` as points in RGB space `[N,3]`. A number is taken for a grey level."""
    channels = np.stack([values >> 16, values >> 8, values], axis=-1) & 255
    return np.where(values[..., None] >= RGB, channels, values[..., None])


def name_of(value: int) -> str:
    return f"#{value - RGB:06x}" if value >= RGB else str(value)


def value_of(written: Any) -> int | None:
    """Parse a value written as 255, '#ff0000' or [255, 0, 0]. None if it is in no such form."""
    written = ",".join(map(str, written)) if isinstance(written, list | tuple) else text(written).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return RGB + int(written[1:], 16)
    if channels := re.fullmatch(r"[\[(]?(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})[\])]?", written):
        return int(_pack_rgb(np.array(channels.groups(), np.int64)))
    return int(written) if re.fullmatch(r"-?\d+", written) else None


@dataclass(frozen=True)
class Found:
    """The distinct values in all the masks of a dataset, the commonest first. Each array has one entry for each."""

    column: int  # NUMBER or COLOUR: which of the two identifies a value in this dataset
    values: Array
    colours: Array
    pixels: Array
    solid: Array
    lossy: bool

    @classmethod
    def among(cls, masks: Iterable[dict[str, Any]]) -> "Found":
        """Sum the tables of masks that `describe` encoded."""
        sums: dict[tuple[int, int], Array] = {}
        lossy = repeated_colours = False
        for mask in masks:
            for number, colour, *counts in mask["table"].T.tolist():
                sums[number, colour] = sums.get((number, colour), 0) + np.array(counts)
            lossy |= mask["lossy"]
            repeated_colours |= len(set(mask["table"][COLOUR].tolist())) < mask["table"].shape[1]
        sums.pop((IGNORE, RGB), None)
        pairs = np.array(list(sums), np.int64).reshape(-1, 2)
        counts = np.array(list(sums.values())).reshape(-1, 2)
        # Go by numbers, unless they disagree with the colours: a program may reorder the palette in each file.
        agreeing = len(set(pairs[:, NUMBER])) == len(set(pairs[:, COLOUR])) == len(pairs)
        column = NUMBER if NO_NUMBER not in pairs[:, NUMBER] and (agreeing or repeated_colours) else COLOUR
        values, first, which = np.unique(pairs[:, column], return_index=True, return_inverse=True)
        pixels, solid = (np.bincount(which, one) for one in counts.T)
        order = np.argsort(-pixels, kind="stable")
        return cls(column, values[order], pairs[first, COLOUR][order], pixels[order], solid[order], lossy)

    @property
    def soft(self) -> bool:
        """Whether some values are only blends along edges. Those are many, and seldom fill a 2x2 block of pixels."""
        thin = int(np.sum(self.solid < self.pixels / 4))
        return (self.lossy or thin >= max(3, len(self.values) - thin)) and points(self.values).max() >= NEAR

    def classes(self) -> list[int]:
        """The values that stand for a class, rather than for a blend of classes along an edge."""
        if not self.soft:
            return sorted(self.values.tolist())
        colours = points(self.values)
        is_solid = self.solid >= self.pixels / 4
        chosen: list[int] = []
        for at in np.flatnonzero(is_solid & (self.solid >= 16)).tolist():
            if all(np.abs(colours[at] - colours[other]).max() > NEAR for other in chosen):
                chosen.append(at)
        # A thin line has no solid pixels. Its value is the far end of the blur, or a common one that is no blend of
        # others.
        distances = _distance_to_blends(colours, colours[chosen or [0]])
        if len(chosen) < 2:
            chosen = [*(chosen or [0]), int(distances.argmax())]
        for at in np.flatnonzero(~is_solid & (self.pixels >= self.pixels[~is_solid].sum() / 8)).tolist():
            if _distance_to_blends(colours[[at]], colours[chosen])[0] > NEAR:
                chosen.append(at)
        return sorted(self.values[chosen].tolist())


def _distance_to_blends(colours: Array, class_colours: Array) -> Array:
    """The distance from each RGB point `[N,3]` to the nearest blend of two of the class colours `[K,3]`."""
    distances = np.full(len(colours), np.inf)
    for start in class_colours:
        for step in class_colours - start:
            share = np.clip((colours - start) @ step / max(step @ step, 1), 0, 1)
            distances = np.minimum(distances, np.abs(colours - start - share[:, None] * step).max(axis=1))
    return distances


def named_values(found: Found, given: Any, ignored: Any) -> dict[int, str | None]:
    """Map each mask value to the name of its class, or to None if it marks unlabelled pixels.

    `given` is the option `mask_classes` (a mapping either way round, a list of names, or None), and `ignored` is
    `mask_ignore`. Raises `DataError` if they do not fit the values that were found.
    """
    ignored_values = [] if ignored is None else [_option_value(found, ignored, "mask_ignore")]
    near = NEAR if found.soft else 0
    values = [
        value
        for value in found.classes()
        if all(np.abs(np.diff(points(np.array([value, other])), axis=0)).max() > near for other in ignored_values)
    ]
    if isinstance(given, Mapping):
        by_value = all(value_of(name) is not None for name in given)
        pairs = given.items() if by_value else ((value, name) for name, value in given.items())
        names = {_option_value(found, value, "mask_classes"): legible(text(name)) for value, name in pairs}
    elif given:
        by_index = found.column == NUMBER and all(0 <= value < len(given) for value in values)
        if not by_index and len(given) != len(values):
            raise DataError(
                f"mask_classes has {len(given)} names, and the masks have the values {some(map(name_of, values), 30)}. "
                "Name each, or give one as mask_ignore."
            )
        names = {
            value: legible(text(name))
            for value, name in zip(range(len(given)) if by_index else values, given, strict=True)
        }
    else:
        _refuse_ambiguous(values if ignored is None and found.column == NUMBER else [])
        names = {value: name_of(value) for value in values}
    if not found.soft and (unnamed := [value for value in values if value not in names]):
        raise DataError(
            f"The masks also have {some(map(name_of, unnamed), 30)}. Add that to mask_classes or to mask_ignore."
        )
    return {**dict(sorted(names.items())), **dict.fromkeys(ignored_values)}


def _option_value(found: Found, written: Any, option: str) -> int:
    """Parse an option's value into the form that this dataset uses: a colour as its number, or the reverse."""
    if (value := value_of(written)) is None:
        raise DataError(f"{option} has {written!r}, where a number or a colour such as '#ff0000' is expected.")
    if found.column == COLOUR:
        return value if value >= RGB else RGB + value * GREY
    if value >= RGB and value in found.colours:
        return int(found.values[found.colours == value][0])
    return value & 255 if value >= RGB and value - RGB == (value & 255) * GREY else value


def _refuse_ambiguous(values: list[int]) -> None:
    """Raise `DataError` at a lone 255 or -1 beside classes counted from 0: it usually marks unlabelled pixels."""
    odd = [value for value in values if value < 0 or value in (255, 65535)]
    rest = [value for value in values if value not in odd]
    if odd and (odd[0] < 0 or (rest and 0 < max(rest) < max(NEAR, 2 * len(rest)))):
        named = ", ".join(f"{value}: c{value}" for value in values)
        raise DataError(
            f"The masks have the values {some(values, 30)}, and {odd[0]} could be a class or mark unlabelled pixels. "
            f"Set mask_ignore to {odd[0]}, or mask_classes to '{{{named}}}'. Two values may have one name."
        )
