"""Masks as people save them: which values one holds, and which of a set's values are its classes.

A value is a number, such as a grey level or a place in a palette, or else a colour.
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

NUMBER, COLOUR, PIXELS, SOLID = range(4)  # the columns of a mask's table. A solid pixel is like its neighbours.
RGB, GREY = 1 << 24, 0x010101  # a colour is RGB plus 0xRRGGBB; a grey is its level times GREY
NONE = -(1 << 40)  # the number of a colour that has none
MOST_VALUES, MOST_CLASSES = 4096, 255
NEAR = 40  # levels of 255 within which a soft mask's values are one class


def describe(raw: Any) -> Array:
    """A mask for the store: a table of its values, and each pixel's line in that."""
    values, palette, lossy = _pixels(raw)
    low = int(values.min())
    if values.max() - low < 1 << 16:
        lines = np.bincount((values - low).ravel())
        distinct, lines = np.flatnonzero(lines) + low, (np.cumsum(lines > 0) - 1).astype(np.uint16)[values - low]
    else:
        distinct = np.unique(values)
        if len(distinct) > MOST_VALUES and low >= RGB:  # the noise of a JPEG. Keep the upper half of each channel.
            values = values & 0x1F0F0F0 | (values & 0xF0F0F0) >> 4
            distinct, lossy = np.unique(values), True
        lines = np.searchsorted(distinct, values)
    if len(distinct) > MOST_VALUES:
        raise DataError(f"its mask has over {MOST_VALUES:,} values")
    lines = lines.astype(np.uint8 if len(distinct) <= 256 else np.uint16)
    corner = lines[1:, 1:]
    solid = corner[(corner == lines[:-1, 1:]) & (corner == lines[1:, :-1]) & (corner == lines[:-1, :-1])]
    if lossy:  # there, even a filled area is a little uneven
        ranges = cv2.morphologyEx(
            points(distinct).astype(np.uint8)[lines], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)
        )
        solid = lines[ranges.max(axis=2) <= NEAR / 3]
    distinct = distinct.astype(np.int64)
    is_grey = (distinct >= RGB) & (distinct - RGB == (distinct & 255) * GREY)
    numbers = np.where(is_grey, distinct & 255, np.where(distinct >= RGB, NONE, distinct))
    colours = np.where(distinct >= RGB, distinct, RGB + distinct.clip(0, 255) * GREY)
    colours = colours if palette is None else palette[distinct]
    table = np.stack([numbers, colours, *(np.bincount(one.ravel(), minlength=len(distinct)) for one in (lines, solid))])
    content = np.frombuffer(zlib.compress(lines.tobytes(), 1), np.uint8)
    return pack({"table": table, "shape": list(lines.shape), "lossy": lossy, "lines": content})


def lines_of(mask: dict[str, Any]) -> Array:
    dtype = np.uint8 if mask["table"].shape[1] <= 256 else np.uint16
    return np.frombuffer(zlib.decompress(mask["lines"]), dtype).reshape(mask["shape"])


def _pixels(raw: Any) -> tuple[Array, Array | None, bool]:
    """Each pixel's value, the colours of a palette, and whether the file's format blurs values."""
    palette, lossy = None, getattr(raw, "format", None) in ("JPEG", "MPO", "HEIF", "AVIF")
    if isinstance(raw, Image.Image):
        with raw:
            image = ImageOps.exif_transpose(raw)
        if image.mode == "P":
            palette = _packed(np.array([*(image.getpalette() or []), *[0] * 768][:768]).reshape(256, 3))
        raw = (
            image.convert({"1": "L", "CMYK": "RGB", "PA": "RGBA"}[image.mode])
            if image.mode in ("1", "CMYK", "PA")
            else image
        )
    values = np.asarray(raw)
    values = values[0] if values.ndim == 3 and values.shape[0] == 1 and values.shape[2] > 4 else values
    if values.dtype.kind not in "buif" or not values.size or values.ndim not in (2, 3) or values.shape[2:] > (4,):
        raise DataError(f"a mask must have the shape [H,W] or [H,W,3], not {values.dtype} {list(values.shape)}")
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=IGNORE)
        values = np.rint(values * 255 if values.max() <= 1 and np.any(values % 1) else values)
    values = values.astype(np.int32)
    if values.ndim == 3 and values.shape[2] in (2, 4):  # what is clear is black. A mask may be in its alpha alone.
        colour, alpha = values[..., :-1], values[..., -1:]
        drawn_in_alpha = alpha.min() < 255 and not colour[alpha[..., 0] > 0].any()
        values = alpha if drawn_in_alpha else (colour * alpha + 127) // 255
    if values.ndim == 3:
        values = values[..., 0] if values.shape[2] == 1 else _packed(values)
    return values, palette, lossy


def _packed(channels: Array) -> Array:
    return np.asarray(RGB | channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2])


def points(values: Array) -> Array:
    """[values, 3]: where each lies among the colours. A number lies among the greys."""
    channels = np.stack([values >> 16, values >> 8, values], axis=-1) & 255
    return np.where(values[..., None] >= RGB, channels, values[..., None])


def name_of(value: int) -> str:
    return f"#{value - RGB:06x}" if value >= RGB else str(value)


def value_of(written: Any) -> int | None:
    """Of 255, '#ff0000' or [255, 0, 0]."""
    written = ",".join(map(str, written)) if isinstance(written, list | tuple) else text(written).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return RGB + int(written[1:], 16)
    if channels := re.fullmatch(r"[\[(]?(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})[\])]?", written):
        return int(_packed(np.array(channels.groups(), np.int64)))
    return int(written) if re.fullmatch(r"-?\d+", written) else None


@dataclass(frozen=True)
class Found:
    """The values of a whole set, the commonest first."""

    column: int  # of the masks' tables, that tells values apart
    values: Array
    colours: Array
    pixels: Array
    solid: Array
    lossy: bool

    @classmethod
    def among(cls, masks: Iterable[dict[str, Any]]) -> "Found":
        sums: dict[tuple[int, int], Array] = {}
        lossy = twins = False
        for mask in masks:
            for number, colour, *counts in mask["table"].T.tolist():
                sums[number, colour] = sums.get((number, colour), 0) + np.array(counts)
            lossy |= mask["lossy"]
            twins |= len(set(mask["table"][COLOUR].tolist())) < mask["table"].shape[1]
        sums.pop((IGNORE, RGB), None)
        pairs, counts = np.array(list(sums), np.int64).reshape(-1, 2), np.array(list(sums.values())).reshape(-1, 2)
        # Numbers, unless they and the colours disagree: a program that saves a palette may sort it anew each time.
        agreeing = len(set(pairs[:, NUMBER])) == len(set(pairs[:, COLOUR])) == len(pairs)
        column = NUMBER if NONE not in pairs[:, NUMBER] and (agreeing or twins) else COLOUR
        values, first, which = np.unique(pairs[:, column], return_index=True, return_inverse=True)
        pixels, solid = (np.bincount(which, one) for one in counts.T)
        order = np.argsort(-pixels, kind="stable")
        return cls(column, values[order], pairs[first, COLOUR][order], pixels[order], solid[order], lossy)

    @property
    def soft(self) -> bool:
        """Whether some values are only the blur at edges. Those are many, and seldom fill four pixels together."""
        thin = int(np.sum(self.solid < self.pixels / 4))
        return (self.lossy or thin >= max(3, len(self.values) - thin)) and points(self.values).max() >= NEAR

    def classes(self) -> list[int]:
        """The values that stand for something."""
        if not self.soft:
            return sorted(self.values.tolist())
        places, filling = points(self.values), self.solid >= self.pixels / 4
        chosen: list[int] = []
        for at in np.flatnonzero(filling & (self.solid >= 16)).tolist():
            if all(np.abs(places[at] - places[other]).max() > NEAR for other in chosen):
                chosen.append(at)
        # A thin line fills nothing. Its value is the far end of the blur, or a common one that is no blend of others.
        distances = _from_blends(places, places[chosen or [0]])
        if len(chosen) < 2:
            chosen = [*(chosen or [0]), int(distances.argmax())]
        for at in np.flatnonzero(~filling & (self.pixels >= self.pixels[~filling].sum() / 8)).tolist():
            if _from_blends(places[[at]], places[chosen])[0] > NEAR:
                chosen.append(at)
        return sorted(self.values[chosen].tolist())


def _from_blends(places: Array, corners: Array) -> Array:
    """How far each place is from the nearest mixture of two corners."""
    distances = np.full(len(places), np.inf)
    for start in corners:
        for step in corners - start:
            share = np.clip((places - start) @ step / max(step @ step, 1), 0, 1)
            distances = np.minimum(distances, np.abs(places - start - share[:, None] * step).max(axis=1))
    return distances


def named_values(found: Found, given: Any, ignored: Any) -> dict[int, str | None]:
    """The name of each value's class, or None where it is unlabelled, from the options and from the masks."""
    ignored_values = [] if ignored is None else [_own_value(found, ignored, "mask_ignore")]
    near = NEAR if found.soft else 0
    values = [
        v
        for v in found.classes()
        if all(np.abs(np.diff(points(np.array([v, i])), axis=0)).max() > near for i in ignored_values)
    ]
    if isinstance(given, Mapping):
        by_value = all(value_of(name) is not None for name in given)
        pairs = given.items() if by_value else ((value, name) for name, value in given.items())
        names = {_own_value(found, value, "mask_classes"): legible(text(name)) for value, name in pairs}
    elif given:
        counting = found.column == NUMBER and all(0 <= value < len(given) for value in values)
        if not counting and len(given) != len(values):
            raise DataError(
                f"mask_classes has {len(given)} names, and the masks have the values {some(map(name_of, values), 30)}. "
                "Name each, or give one as mask_ignore."
            )
        names = {
            value: legible(text(name))
            for value, name in zip(range(len(given)) if counting else values, given, strict=True)
        }
    else:
        _refuse_unclear(values if ignored is None and found.column == NUMBER else [])
        names = {value: name_of(value) for value in values}
    if not found.soft and (unnamed := [value for value in values if value not in names]):
        raise DataError(
            f"The masks also have {some(map(name_of, unnamed), 30)}. Add that to mask_classes or to mask_ignore."
        )
    return {**dict(sorted(names.items())), **dict.fromkeys(ignored_values)}


def _own_value(found: Found, written: Any, option: str) -> int:
    """A value as this set has it: a palette's colour as its number, or a grey level as a colour."""
    if (value := value_of(written)) is None:
        raise DataError(f"{option} has {written!r}, where a number or a colour such as '#ff0000' is expected.")
    if found.column == COLOUR:
        return value if value >= RGB else RGB + value * GREY
    if value >= RGB and value in found.colours:
        return int(found.values[found.colours == value][0])
    return value & 255 if value >= RGB and value - RGB == (value & 255) * GREY else value


def _refuse_unclear(values: list[int]) -> None:
    """Beside classes that are counted from 0, a lone 255 or -1 is mostly for what nobody labelled."""
    odd = [value for value in values if value < 0 or value in (255, 65535)]
    rest = [value for value in values if value not in odd]
    if odd and (odd[0] < 0 or (rest and 0 < max(rest) < max(NEAR, 2 * len(rest)))):
        named = ", ".join(f"{value}: c{value}" for value in values)
        raise DataError(
            f"The masks have the values {some(values, 30)}, and {odd[0]} could be a class or mark unlabelled pixels. "
            f"Set mask_ignore to {odd[0]}, or mask_classes to '{{{named}}}'. Two values may have one name."
        )
