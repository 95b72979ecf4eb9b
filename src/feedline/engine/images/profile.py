"""Cheap global features of images, for finding undeclared groups: images taken in the same way have similar ones."""

import cv2
import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array

SIDE, CELLS = 24, 3
RANKS = np.linspace(0, SIDE * SIDE - 1, 7).astype(int)


def image_features(store: Store, rows: Array) -> Array:
    """The feature vectors `[N,D]` of these rows."""
    return np.array([_of_image(store.read(row, ["input"])[0]["input"]) for row in rows[:, None]], np.float32)


def _of_image(pixels: Array) -> Array:
    """Colour layout on a 3x3 grid, colour quantiles, edge strength, graininess and aspect ratio, as one vector."""
    small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32).reshape(SIDE, SIDE, -1)
    red, green, blue = np.broadcast_to(small, (SIDE, SIDE, 3)).transpose(2, 0, 1)
    planes = np.stack([red + green + blue, red - green, red + green - 2 * blue])
    layout = planes.reshape(3, CELLS, SIDE // CELLS, CELLS, SIDE // CELLS).mean(axis=(2, 4))
    spread = np.sort(planes.reshape(3, -1))[:, RANKS]
    edges = [np.abs(np.diff(planes, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)]
    grain = cv2.norm(cv2.Laplacian(pixels, cv2.CV_16S), cv2.NORM_L1) / pixels.size
    return np.concatenate([layout, spread, *edges, [np.log1p(grain), pixels.shape[0] / pixels.shape[1]]], axis=None)
