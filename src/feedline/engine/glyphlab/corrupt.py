"""Corruptions of `[C,H,W]` test images from 0 to 1. Each is seeded by the image, so every run sees the same."""

from collections.abc import Callable

import cv2
import numpy as np

from feedline.engine.digests import Array, digest


def noise(image: Array) -> Array:
    """Gaussian noise with a standard deviation of 0.15."""
    return (image + np.random.default_rng(digest(image)).normal(0, 0.15, image.shape)).clip(0, 1).astype(np.float32)


def blur(image: Array) -> Array:
    """Gaussian blur with a sigma of 1.5 pixels."""
    return np.stack([cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in image])


def occlusion(image: Array) -> Array:
    """Cover a patch near the middle, a third of each side in size, with the image's median shade."""
    sides = np.array(image.shape[1:])
    patch = np.maximum(sides // 3, 1)
    top, left = np.random.default_rng(digest(image)).integers(sides // 6, sides // 2 + 1)
    covered = image.copy()
    covered[:, top : top + patch[0], left : left + patch[1]] = np.median(image)
    return covered


CORRUPTIONS: dict[str, Callable[[Array], Array]] = {"noise": noise, "blur": blur, "occlusion": occlusion}
