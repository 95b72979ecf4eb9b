"""Name the values of a dataset's masks, by `mask_classes` and `mask_ignore`, and ask where they are unclear."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.samples.columns import legible, text
from feedline.engine.targets.mask_codec import NEAR, RGB, StoredMask, grey, pack_rgb, points
from feedline.engine.targets.mask_values import NOISE, MaskValues, distance, name_of

OTHER = "other"  # the key in `mask_classes` for all values that it does not name
MIN_OBJECTS = 4  # fewer values that count up from 1 may well be grades or nested classes


def named_values(found: MaskValues, masks: list[StoredMask], options: Options) -> dict[int, str | None]:
    """Map each mask value to the name of its class, or to None if it marks unlabelled pixels.

    Args:
        found: The values in all masks.
        masks: Some of those masks.
    """
    given = options.mask_classes
    areas = found.areas(masks)
    ignored = _ignored_values(found, options)

    def is_among(value: int, others: Any) -> bool:
        """Match within a tolerance: none in sharp masks, little for an area, and most for a blurred thin line."""
        tolerance = 0 if not found.soft else NEAR if value not in areas else NOISE * found.lossy
        return distance(value, others) <= tolerance

    values = [value for value in found.classes(areas) if not is_among(value, ignored)]
    if found.lossy and points(found.values).max() < NEAR:  # the noise is as large as the gaps between the classes
        values = []
        if not isinstance(given, Mapping):
            raise DataError(
                f"The masks are JPEGs or the like, with values up to {points(found.values).max()}. Their compression "
                "has mixed such close values up. Get the masks as PNG files or, to give each pixel the nearest of your "
                "classes all the same, set mask_classes to them, as in '{0: c0, 1: c1, 2: c2}'."
            )
    if isinstance(given, Mapping):
        names = _names_by_value(found, given)
        if (other := other_class(given)) is not None:
            names = dict.fromkeys((value for value in values if not is_among(value, names)), other) | names
    elif given:
        names = _names_in_order(found, given, values)
    else:
        _refuse_numbered_objects(masks, found.by_colour, values)
        _refuse_ambiguous([] if found.by_colour else values)
        names = {value: name_of(value) for value in values}
    if unnamed := [value for value in values if not is_among(value, names)]:
        raise DataError(f"The masks also have {_listed(unnamed)}. Add that to mask_classes or to mask_ignore.")
    return {**dict(sorted(names.items())), **dict.fromkeys(ignored)}


def _listed(values: list[int]) -> str:
    return some(map(name_of, values), 30)


def other_class(given: Any) -> str | None:
    """The class of all values that `mask_classes` does not name, if it has one."""
    is_by_value = isinstance(given, Mapping) and OTHER in given and value_of(given[OTHER]) is None
    return legible(text(given[OTHER])) if is_by_value else None


def _names_by_value(found: MaskValues, given: Mapping[Any, Any]) -> dict[int, str]:
    """Parse `mask_classes` given as a mapping, from values to names or from names to values."""
    given = {key: name for key, name in given.items() if key != OTHER or other_class(given) is None}
    by_value = all(value_of(name) is not None for name in given)
    pairs = given.items() if by_value else ((value, name) for name, value in given.items())
    return {_option_value(found, value, "mask_classes"): legible(text(name)) for value, name in pairs}


def _names_in_order(found: MaskValues, given: list[Any], values: list[int]) -> dict[int, str]:
    by_index = not found.by_colour and all(0 <= value < len(given) for value in values)
    if not by_index and len(given) != len(values):
        raise DataError(
            f"mask_classes has {len(given)} names, and the masks have the values {_listed(values)}. "
            "Name each, or give one as mask_ignore."
        )
    named = range(len(given)) if by_index else values
    return {value: legible(text(name)) for value, name in zip(named, given, strict=True)}


def _ignored_values(found: MaskValues, options: Options) -> list[int]:
    """The values of `mask_ignore`. Three numbers are one colour if the masks have colours, or that colour."""
    given = options.mask_ignore
    is_colour = (colour := value_of(given)) is not None and (found.by_colour or colour in found.colours)
    entries = given if isinstance(given, list | tuple) and not is_colour else [] if given is None else [given]
    ignored = [_option_value(found, entry, "mask_ignore") for entry in entries]
    absent = [value for value in ignored if distance(value, found.values) > NOISE * found.lossy]
    if absent and options.is_given("mask_ignore"):
        raise DataError(
            f"mask_ignore has {_listed(absent)}, which no mask has. Leave that out. Their values are "
            f"{_listed(sorted(found.values))}."
        )
    return ignored


def value_of(written: Any) -> int | None:
    """Parse a value written as 255, '#ff0000' or [255, 0, 0]. None if it is in no such form."""
    written = ",".join(map(str, written)) if isinstance(written, list | tuple) else text(written).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", written):
        return RGB + int(written[1:], 16)
    if channels := re.fullmatch(r"[\[(]?(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})[\])]?", written):
        return int(pack_rgb(np.array(channels.groups(), int)))
    return int(written) if re.fullmatch(r"-?\d+", written) else None


def _option_value(found: MaskValues, written: Any, option: str) -> int:
    """Parse an option's value into the form that this dataset uses: a colour as its number, or the reverse."""
    if (value := value_of(written)) is None:
        raise DataError(f"{option} has {written!r}, where a number or a colour such as '#ff0000' is expected.")
    if found.by_colour:
        return value if value >= RGB else grey(value)
    if value >= RGB and value in found.colours:
        return int(found.values[found.colours == value][0])
    return value & 255 if value == grey(value & 255) else value


def _refuse_numbered_objects(masks: list[StoredMask], by_colour: bool, values: list[int]) -> None:
    """Raise if each mask counts up from 1, to varying ends, or if most values are in one mask alone."""
    held = [set(mask.values(by_colour).tolist()).intersection(values) - {values[0]} for mask in masks if values]
    counts = [len(one) for one in held if one]
    counting = sum(one == set(values[1 : len(one) + 1]) for one in held if one)
    counts_up = counting >= 0.8 * len(counts) and len(set(counts)) > 2 and max(counts) >= MIN_OBJECTS
    masks_of_value = Counter(value for one in held for value in one)
    own_values = sum(count == 1 for count in masks_of_value.values())
    if counts_up or own_values > max(2 * MIN_OBJECTS, len(masks), 0.8 * len(masks_of_value)):
        background = json.dumps(name_of(values[0])) if values[0] >= RGB else values[0]
        raise DataError(
            f"The masks have the values {some(map(name_of, values), 8)}, which look like the numbers of objects, and "
            f"not like classes. To make them one class, set mask_classes to '{{{background}: background, {OTHER}: "
            "object}'. If they are classes, give it a list of their names."
        )


def _refuse_ambiguous(values: list[int]) -> None:
    """Raise at a lone 255 or -1 beside classes counted from 0. It marks unlabelled pixels, or a second convention."""
    odd = [value for value in values if value < 0 or value in (255, 65535)]
    rest = [value for value in values if value not in odd]
    if odd and (odd[0] < 0 or (rest and 0 < max(rest) < max(NEAR, 2 * len(rest)))):
        named = ", ".join(f"{value}: c{value}" for value in values)
        mixed = f"If some masks write 1 where others write {odd[0]}, set mask_classes to '{{0: background, 1: object, "
        mixed = f"{mixed}{odd[0]}: object}}'. Otherwise set" if rest == [0, 1] and odd[0] > 0 else "Set"
        raise DataError(
            f"The masks have the values {_listed(values)}, and {odd[0]} could be a class or mark unlabelled pixels. "
            f"{mixed} mask_ignore to {odd[0]}, or mask_classes to '{{{named}}}'. Two values may have one name."
        )
