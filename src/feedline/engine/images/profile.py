"""Cheap global features of images, for finding undeclared groups: images taken in the same way have similar ones."""

import cv2
import numpy as np

from feedline.engine.cache import Sample, Store
from feedline.engine.digests import Array

SIDE, CELLS = 24, 3
RANKS = np.linspace(0, SIDE * SIDE - 1, 7).astype(int)
CHUNK = 256  # rows at a time


def image_features(store: Store, rows: Array) -> Array:
    """The feature vectors `[N,D]` of these rows."""
    chunks = (store.read(rows[start : start + CHUNK], ["input", "thumbnail"]) for start in range(0, len(rows), CHUNK))
    return np.concatenate(list(map(_features, chunks)), dtype=np.float32)


def _features(samples: list[Sample]) -> Array:
    """Colour layout on a 3x3 grid, colour quantiles, edge strength, graininess and aspect ratio."""
    count = len(samples)
    small = np.empty((count, SIDE, SIDE, 3), np.float32)
    grain_and_aspect = np.empty((count, 2))
    for at, sample in enumerate(samples):
        pixels = sample["input"]
        source = sample["thumbnail"] if sample["thumbnail"].size else pixels
        small[at] = cv2.resize(source, (SIDE, SIDE), interpolation=cv2.INTER_AREA).reshape(SIDE, SIDE, -1)
        strip = pixels[max(0, len(pixels) // 2 - 32) :][:64]
        grain = cv2.norm(cv2.Laplacian(strip, cv2.CV_16S), cv2.NORM_L1) / strip.size
        grain_and_aspect[at] = np.log1p(grain), pixels.shape[0] / pixels.shape[1]
    red, green, blue = np.moveaxis(small, 3, 0)
    planes = np.stack([red + green + blue, red - green, red + green - 2 * blue], axis=1)
    layout = planes.reshape(count, 3, CELLS, SIDE // CELLS, CELLS, SIDE // CELLS).mean(axis=3).mean(axis=4)
    spread = np.sort(planes.reshape(count, 3, -1))[..., RANKS]
    edges = [np.abs(np.diff(planes, axis=axis)).mean(axis=(2, 3)) for axis in (2, 3)]
    return np.hstack([part.reshape(count, -1) for part in (layout, spread, *edges, grain_and_aspect)])
