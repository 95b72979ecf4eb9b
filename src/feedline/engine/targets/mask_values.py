"""Work out which pixel values of a dataset's masks are classes.

Masks are soft if anti-aliasing or lossy compression has blended the values along edges.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from feedline.engine.digests import Array
from feedline.engine.targets.mask_codec import NEAR, NO_NUMBER, RGB, StoredMask, points
from feedline.engine.unlabelled import IGNORE

NOISE = 8  # levels by which lossy compression may move the value of an area
MIN_AREA = 16  # solid pixels


def distance(value: int, others: Iterable[int]) -> float:
    """The fewest levels by which a value differs from any of the others, in its most different channel."""
    gaps = np.abs(points(np.array(list(others), np.int64)) - points(np.array(value))).max(axis=1)
    return float(gaps.min()) if len(gaps) else np.inf


def name_of(value: int) -> str:
    return f"#{value - RGB:06x}" if value >= RGB else str(value)


@dataclass(frozen=True)
class MaskValues:
    """The distinct values in all the masks of a dataset, the commonest first. Each array has one entry for each."""

    by_colour: bool  # whether colours identify the values in this dataset, or numbers
    values: Array
    colours: Array
    pixels: Array
    solid: Array
    lossy: bool

    @classmethod
    def among(cls, masks: Iterable[StoredMask]) -> Self:
        sums: dict[tuple[int, int], Array] = {}  # the pixels and solid pixels of each number and colour
        lossy = repeated_colours = False
        for mask in masks:
            for number, colour, *counts in zip(mask.numbers, mask.colours, mask.pixels, mask.solid, strict=True):
                sums[number, colour] = np.add(sums.get((number, colour), 0), counts)
            lossy |= mask.lossy
            repeated_colours |= len(set(mask.colours)) < len(mask.colours)
        sums.pop((IGNORE, RGB), None)
        numbers, colours, *counts = np.array([(*key, *one) for key, one in sums.items()], np.int64).reshape(-1, 4).T
        # Go by numbers, unless they disagree with the colours: a program may reorder the palette in each file.
        agreeing = len(set(numbers)) == len(set(colours)) == len(sums)
        by_colour = NO_NUMBER in numbers or not (agreeing or repeated_colours)
        values, first, which = np.unique(colours if by_colour else numbers, return_index=True, return_inverse=True)
        pixels, solid = (np.bincount(which, one) for one in counts)
        order = np.argsort(-pixels, kind="stable")
        return cls(by_colour, values[order], colours[first][order], pixels[order], solid[order], lossy)

    @property
    def thin(self) -> Array:
        """Which values seldom fill a 2x2 block of pixels."""
        return self.solid < self.pixels / 4

    @property
    def filling(self) -> list[int]:
        """The values that have enough solid pixels for an area."""
        return list(self.values[~self.thin & (self.solid >= MIN_AREA)].tolist())

    @property
    def soft(self) -> bool:
        """Whether some values are only blends along edges. Those are many, and thin."""
        thin = self.thin.sum()
        return self.lossy or (thin >= max(3, len(self.values) - thin) and points(self.values).max() >= NEAR)

    def areas(self, masks: Iterable[StoredMask]) -> list[int]:
        """The values that fill areas. Each is a class, however close it is to another.

        Lossy compression makes nearly even patches of its own. So then only a value of wholly even blocks counts, and
        not one within `NOISE` of a commoner one.
        """
        if not self.lossy:
            return self.filling
        even: Counter[int] = Counter()
        for mask in masks:
            indices = mask.indices()
            is_even = cv2.morphologyEx(indices, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) == 0
            found, counts = np.unique(indices[is_even], return_counts=True)
            even.update(dict(zip(mask.values(self.by_colour)[found], counts, strict=True)))
        chosen: list[int] = []
        for value, pixels in zip(self.values.tolist(), self.pixels.tolist(), strict=True):
            if even[value] >= max(MIN_AREA, pixels / 50) and distance(value, chosen) > NOISE:
                chosen.append(value)
        return chosen

    def classes(self, areas: list[int]) -> list[int]:
        """The values that stand for a class, rather than for a blend of classes along an edge."""
        if not self.soft:
            return sorted(self.values.tolist())
        chosen = list(areas)
        for value in self.filling:
            if distance(value, chosen) > NEAR:
                chosen.append(value)
        # A thin line has no solid pixels. Its value is the far end of the blur, or a common one that is no blend of
        # others.
        chosen = chosen or [self.values[0]]
        if len(chosen) < 2:
            chosen.append(self.values[_distance_to_blends(self.values, chosen).argmax()])
        for value in self.values[self.thin & (self.pixels >= self.pixels[self.thin].sum() / 8)]:
            if _distance_to_blends(value[None], chosen)[0] > NEAR:
                chosen.append(value)
        return sorted(map(int, chosen))


def _distance_to_blends(values: Array, classes: list[int]) -> Array:
    """The distance from each of `values` `[N]` to the nearest blend of two of the classes' values."""
    colours = points(values)
    class_colours = points(np.array(classes))
    distances = np.full(len(colours), np.inf)
    for start in class_colours:
        for step in class_colours - start:
            share = np.clip((colours - start) @ step / max(step @ step, 1), 0, 1)
            distances = np.minimum(distances, np.abs(colours - start - share[:, None] * step).max(axis=1))
    return distances
