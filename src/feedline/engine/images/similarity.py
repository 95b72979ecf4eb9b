"""Near-duplicate detection for images: tell an altered copy of a photo from another photo that merely looks alike.

There are two searches. One looks up a perceptual hash (the "sketch") and compares thumbnails, which finds resized,
recompressed and brightened copies. The other matches keypoints, aligns the two images and compares their overlap, which
finds cropped, rotated and mirrored copies.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from feedline.engine.cache import Decoded, Fields
from feedline.engine.digests import Array, digest_code
from feedline.engine.duplicates.nearby import close_pairs, whitened
from feedline.engine.duplicates.similarity import Search, SearchRows, Similarity
from feedline.engine.images import keypoints, overlap

MIN_SIDE = 32  # below this there is too little to tell a copy from another digit or glyph
DETAILED_SIDE = 96  # from this size on, thumbnails have 64 pixels a side rather than 32
NEEDED_SIDE = 2 * DETAILED_SIDE  # a large JPEG is decoded no smaller than this
SKETCH = 96  # DCT coefficients in the perceptual hash
GREY_SIDE = 96  # the greyscale copy has about as many pixels as a square of this side
MAX_ZOOM = 1.3  # but a small image is enlarged no further, or its finest detail would be all noise
BLOCKY_LINES = 20  # an image that changes at no more rows and columns than this is blocky
# The cosine similarities from which a pair is worth comparing.
MIN_SKETCH_COSINE = 0.95
MIN_KEYPOINT_COSINE = 0.75
PARTS = ("thumbnail", "grey")
FACTS: Fields = [("sketch", "i1", SKETCH)]
# How far the thumbnails of near duplicates may differ.
MAX_LUMA_ERROR = 15  # in brightness at any one place, in levels of 255
MAX_COLOUR_ERROR = 16  # in colour, likewise
MAX_DETAIL_ERROR = 0.33  # as a fraction of their fine detail

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The lowest DCT frequencies, diagonal by diagonal, without the constant term.
_DCT_ROWS, _DCT_COLUMNS = np.array(sorted(np.ndindex(14, 14), key=sum)[1 : SKETCH + 1]).T


@dataclass(frozen=True)
class Photos(Similarity):
    """The near-duplicate searches for images. Their descriptors are the keypoints of the greyscale copy."""

    descriptor_part = "grey"
    code = digest_code(__file__, keypoints.__file__, overlap.__file__)

    def searches(self) -> list[Search]:
        """First for copies with the same framing, however plain, then for those with enough detail to be aligned."""
        altered = Search(_close_keypoints, _overlaps_differ, allowed=0.45, usual=_differ_as_framed)
        return [Search(_close_sketches, _thumbnails_differ), altered]

    def descriptors(self, part: Array) -> Array:
        return keypoints.find_keypoints(part) if part.size and not _is_blocky(part) else np.zeros(0, keypoints.KEYPOINT)


def _is_blocky(grey: Array) -> bool:
    """Whether an image changes at only a few rows and columns, as after nearest-neighbour upscaling of a tiny one."""
    changes = [np.linalg.norm(np.diff(lines, axis=0), axis=1) for lines in (grey.astype(float), grey.T.astype(float))]
    return all(change.sum() ** 2 <= BLOCKY_LINES * np.sum(change**2) for change in changes)


def _close_sketches(searched: SearchRows) -> Array:
    return close_pairs(searched.store.index["sketch"][searched.rows], MIN_SKETCH_COSINE)


def _thumbnails_differ(searched: SearchRows, one: int, other: int) -> float:
    ours, theirs = searched.parts("thumbnail", one, other)
    return 0.0 if ours.size and theirs.size and are_copies(ours, theirs) else 1.0


def _close_keypoints(searched: SearchRows) -> Array:
    return close_pairs(whitened(searched.descriptors["vector"]), MIN_KEYPOINT_COSINE, searched.owners)


def _overlaps_differ(searched: SearchRows, one: int, other: int) -> float:
    """Align two images by their keypoints, and return their difference from 0 to 1. It is 1 if they do not align."""
    matrix = keypoints.align(searched.descriptors_of(one), searched.descriptors_of(other))
    if matrix is None:
        return 1.0
    return overlap.difference(*searched.parts("grey", one, other), matrix)


def _differ_as_framed(searched: SearchRows, one: int, other: int) -> float:
    """The difference of two images laid edge to edge. On random pairs it reveals a background that the set shares."""
    ours, theirs = searched.parts("grey", one, other)
    if not (ours.size and theirs.size):
        return 1.0
    return overlap.difference(cv2.resize(ours, theirs.shape[::-1]), theirs, np.eye(2, 3))


def describe(image: Image.Image) -> Decoded:
    """What the cache keeps of a whole image for the search: a thumbnail, a greyscale copy and a perceptual hash."""
    thumb = thumbnail(image)
    return Decoded({"thumbnail": thumb, "grey": grey_copy(image)}, {"sketch": sketch(thumb)})


def grey_copy(image: Image.Image) -> Array:
    """A greyscale copy with the image's aspect ratio and a fixed area. Empty if the image is too small to compare."""
    if min(image.size) < MIN_SIDE:
        return np.zeros(0, np.uint8)
    zoom = min(GREY_SIDE / np.sqrt(image.width * image.height), MAX_ZOOM)
    size = [max(round(side * zoom), 1) for side in image.size]
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return cv2.resize(np.asarray(image.convert("L")), size, interpolation=interpolation)


def thumbnail(image: Image.Image) -> Array:
    """A square RGB thumbnail that does not depend on `size`. Empty for an image too small to compare."""
    if min(image.size) < MIN_SIDE:
        return np.zeros(0, np.uint8)
    side = 64 if min(image.size) >= DETAILED_SIDE else 32
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR).convert("RGB"))


def sketch(thumb: Array) -> Array:
    """A perceptual hash, `int8` `[SKETCH]`: the lowest DCT frequencies of luma, weighted towards the higher of those.

    It is all zero for a blank image.
    """
    if not thumb.size:
        return np.zeros(SKETCH, np.int8)
    coefficients = cv2.dct(thumb.astype(np.float32) @ _LUMA)[_DCT_ROWS, _DCT_COLUMNS] / len(thumb)
    if np.linalg.norm(coefficients) < 1:
        return np.zeros(SKETCH, np.int8)
    coefficients *= np.sqrt(_DCT_ROWS + _DCT_COLUMNS)
    return np.asarray(np.rint(coefficients * (127 / np.abs(coefficients).max())), np.int8)


def are_copies(one: Array, other: Array) -> bool:
    """Whether two thumbnails agree, once exposure is matched, in local brightness, fine detail and colour."""
    side = min(len(one), len(other))
    dim, bright = sorted((_resized(thumb, side) for thumb in (one, other)), key=np.sum)
    # Fit bright = dim * gain + offset by least squares. Brightening saturates, so leave out the clipped pixels.
    unclipped = (bright < 235) & (bright > 3)
    x, y = dim[unclipped], bright[unclipped]
    gain, offset = 1.0, 0.0
    if len(x) > 8:
        x_mean, x_std = _mean_std(x)
        y_mean, _ = _mean_std(y)
        if x_std > 1:
            covariance = _mean_std((x - x_mean) * y)[0]
            gain = min(max(covariance / x_std**2, 0.8), 1.6)
            offset = min(max(y_mean - gain * x_mean, -20), 40)
    # A thumbnail pixel may average saturated and unsaturated pixels, so its expected value is a range.
    highest = np.minimum(dim * gain + offset, 255)
    lowest = np.minimum(highest, dim + (1 - dim / 255) * np.maximum(dim * (gain - 1) + offset, 0))
    beside_white = cv2.dilate(bright, np.ones((3, 3), np.uint8)) > 215
    residual = np.where(beside_white, bright.clip(lowest, highest), highest) - bright
    grey = residual @ _LUMA
    if np.abs(cv2.blur(grey, (2, 2))).max() >= MAX_LUMA_ERROR:
        return False
    detail, lost = (_mean_std(plane - cv2.blur(plane, (5, 5)))[1] for plane in (bright @ _LUMA, grey))
    colour = _resized(residual - grey[..., None], 16 if side == 64 else 4)  # a small JPEG keeps little colour
    return bool(lost < MAX_DETAIL_ERROR * (detail + 0.1) and np.abs(colour).max() < MAX_COLOUR_ERROR)


def _mean_std(values: Array) -> tuple[float, float]:
    """The mean and standard deviation. On so few values, NumPy's own take many times as long."""
    mean, std = cv2.meanStdDev(values.reshape(1, -1))
    return float(mean.item()), float(std.item())


def _resized(pixels: Array, side: int) -> Array:
    return cv2.resize(pixels.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
