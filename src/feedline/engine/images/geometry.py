"""Fit an image to the model's input, by a crop or a letterbox. Exported programs use this too, so it needs no torch.

A shape is a height and a width. A box is top, left, height and width.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from feedline.engine.digests import Array

Shape = tuple[int, int]

LONGEST = 16  # the limit on an image's long side, in multiples of the usual side
# A crop would lose over half of an image whose aspect ratio differs from the input's by more than this factor.
MAX_ASPECT_FACTOR = 2
MIN_ZOOM = 7 / 8  # the smallest random scale of a letterboxed image in training


def input_shape(shapes: Array, size: int) -> Shape:
    """Choose the model input's shape for images of these `shapes[:, :2]`.

    It is `size` square, unless the images are strips that mostly lie one way. Then it has their median aspect ratio.
    """
    low, median, high = np.quantile(shapes[:, 1] / shapes[:, 0], (0.25, 0.5, 0.75))
    if not ((median > MAX_ASPECT_FACTOR and low > 1) or (median < 1 / MAX_ASPECT_FACTOR and high < 1)):
        return size, size
    stretch = max(median, 1 / median)
    long = round(size * min(stretch, LONGEST))
    short = max(round(long / stretch), min(size, 8))
    return (short, long) if median > 1 else (long, short)


def plain_crop_sizes(shapes: Array, shape: Shape) -> Array:
    """The size `[N,2]` of a crop of `shape` from each image of `shapes` `[N,2]`. It shrinks to fit a small image."""
    zoom = (shapes / shape).min(axis=1, keepdims=True).clip(max=1)
    return np.asarray(np.rint(zoom * shape).clip(1, shapes))


def centred(sizes: Array, shapes: Array) -> Array:
    """Boxes `[N,4]` of these `sizes` `[N,2]`, each in the middle of its image."""
    return np.hstack([np.rint((shapes - sizes) / 2), sizes]).astype(np.int64)


def should_letterbox(shapes: Array, shape: Shape) -> Array:
    """Whether to letterbox each image of `shapes` `[N,2]` rather than crop it to `shape`.

    True if their aspect ratios are far apart, and for every image if `shape` is itself a long strip.
    """
    relative_aspect = shapes[:, 1] * shape[0] / (shapes[:, 0] * shape[1])
    is_strip = max(shape) > MAX_ASPECT_FACTOR * min(shape)
    return np.asarray((relative_aspect < 1 / MAX_ASPECT_FACTOR) | (relative_aspect > MAX_ASPECT_FACTOR) | is_strip)


def letterbox(own: Array | Shape, shape: Shape, random: np.random.Generator | None = None) -> list[int]:
    """The box in `shape` that a whole image of the shape `own` fills. With `random`, its scale and place vary."""
    zoom = np.divide(shape, own).min() * (random.uniform(MIN_ZOOM, 1) if random else 1)
    height, width = (max(1, round(side * zoom)) for side in own)
    room = np.subtract(shape, (height, width))
    top, left = random.integers(room + 1) if random else room // 2
    return [top, left, height, width]


def padded(image: Array, box: list[int], shape: Shape, colour: Sequence[float]) -> Array:
    """Resize an image into the `box` of a canvas of `shape`, whose `colour` is from 0 to 1."""
    top, left, height, width = box
    canvas = np.empty((*shape, *image.shape[2:]), np.uint8)
    canvas[:] = np.rint(255 * np.array(colour if image.ndim == 3 else np.mean(colour)))
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return canvas


def resized_crop(image: Array, box: list[int], out: Array) -> Array:
    """Crop an image to `box`, and give it the size and channels of the buffer `out` `[H,W,C]`, which may be used."""
    top, left, height, width = box
    pixels = with_channels(image[top : top + height, left : left + width], out.shape[2])
    return pixels if (height, width) == out.shape[:2] else cv2.resize(pixels, out.shape[1::-1], out)


def with_channels(pixels: Array, channels: int) -> Array:
    """Convert grey `[H,W]` or RGB `[H,W,3]` pixels to 1 or 3 channels."""
    if (pixels.ndim == 3) == (channels == 3):
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if channels == 1 else cv2.COLOR_GRAY2RGB)
