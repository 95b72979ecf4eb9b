"""Decode segmentation masks in the forms that people save them, and work out which pixel values are classes.

A pixel's "value" is either a number (a grey level or a palette index) or a colour, packed as `RGB + 0xRRGGBB`. Masks
are "soft" if anti-aliasing or lossy compression has blended the values along edges.
"""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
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
NEAR = 40  # levels of 255 within which a blend along an edge may be a class's value
NOISE = 8  # levels by which lossy compression may move the value of an area
MIN_AREA = 16  # solid pixels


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


def distance(value: int, others: Iterable[int]) -> float:
    """The fewest levels by which a value differs from any of the others, in its most different channel."""
    gaps = np.abs(points(np.array(list(others), np.int64)) - points(np.array(value))).max(axis=1)
    return float(gaps.min()) if len(gaps) else np.inf


def name_of(value: int) -> str:
    return f"#{value - RGB:06x}" if value >= RGB else str(value)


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
        return self.lossy or (thin >= max(3, len(self.values) - thin) and points(self.values).max() >= NEAR)

    def areas(self, masks: Iterable[dict[str, Any]]) -> list[int]:
        """The values that fill areas. Each is a class, however close it is to another.

        Lossy compression makes nearly even patches of its own. So then only a value of wholly even blocks counts, and
        not one within `NOISE` of a commoner one.
        """
        if not self.lossy:
            return list(self.values[(self.solid >= self.pixels / 4) & (self.solid >= MIN_AREA)].tolist())
        even: Counter[int] = Counter()
        for mask in masks:
            indices = table_indices(mask)
            is_even = cv2.morphologyEx(indices, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) == 0
            numbers, counts = np.unique(indices[is_even], return_counts=True)
            even.update(dict(zip(mask["table"][self.column, numbers].tolist(), counts.tolist(), strict=True)))
        chosen: list[int] = []
        for value, pixels in zip(self.values.tolist(), self.pixels.tolist(), strict=True):
            if even[value] >= max(MIN_AREA, pixels / 50) and distance(value, chosen) > NOISE:
                chosen.append(value)
        return chosen

    def classes(self, areas: list[int]) -> list[int]:
        """The values that stand for a class, rather than for a blend of classes along an edge."""
        if not self.soft:
            return sorted(self.values.tolist())
        colours = points(self.values)
        is_solid = self.solid >= self.pixels / 4
        chosen: list[int] = np.flatnonzero(np.isin(self.values, areas)).tolist()
        for at in np.flatnonzero(is_solid & (self.solid >= MIN_AREA)).tolist():
            if distance(self.values[at], self.values[chosen]) > NEAR:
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
