"""Tell a copy of a photo, however it was altered, from another photo that merely looks alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from feedline.engine.cache import Decoded, Fields
from feedline.engine.digests import Array, digest_code
from feedline.engine.duplicates.nearby import close_pairs, whitened
from feedline.engine.duplicates.similarity import Search, Searched, Similarity
from feedline.engine.images import overlap, spots

SMALLEST = 32  # below this there is too little to tell a copy from another digit or glyph
DETAILED = 96  # from this size on, thumbnails have 64 pixels a side rather than 32
NEEDED_SIDE = 2 * DETAILED  # a large JPEG is decoded no smaller than this
SKETCH = 96
GREY = 96  # the grey picture has about as many pixels as a square of this side
MOST_ZOOM = 1.3  # but a small one is enlarged no further, or its finest detail would be all noise
FEWEST_LINES = 20
CLOSE_SKETCH, CLOSE_SPOT = 0.95, 0.75  # the cosines from which a pair is worth comparing
PARTS = ("thumbnail", "grey")
FACTS: Fields = [("sketch", "i1", SKETCH)]
WORST_SPOT, WORST_COLOUR = 15, 16  # the levels of 255 by which copies may differ
DETAIL_LOST = 0.33  # and the share of their fine detail

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Photos(Similarity):
    marked = "grey"
    code = digest_code(__file__, spots.__file__, overlap.__file__)

    def searches(self) -> list[Search]:
        """Copies of the same view, however plain; then those with enough detail to be laid over each other."""
        altered = Search(_close_spots, _overlaps_differ, allowed=0.45, usual=_differ_as_framed)
        return [Search(_close_sketches, _views_differ), altered]

    def marks(self, part: Array) -> Array:
        return spots.find_spots(part) if part.size and not _is_blocky(part) else np.zeros(0, spots.SPOT)


def _is_blocky(grey: Array) -> bool:
    """Whether it changes at only a few rows and columns, as a tiny image does whose pixels were enlarged to squares."""
    changes = [np.linalg.norm(np.diff(lines, axis=0), axis=1) for lines in (grey.astype(float), grey.T.astype(float))]
    return all(change.sum() ** 2 <= FEWEST_LINES * np.sum(change**2) for change in changes)


def _close_sketches(searched: Searched) -> Array:
    return close_pairs(searched.store.index["sketch"][searched.rows], CLOSE_SKETCH)


def _views_differ(searched: Searched, one: int, other: int) -> float:
    thumbs = searched.part(one, "thumbnail"), searched.part(other, "thumbnail")
    return 0.0 if thumbs[0].size and thumbs[1].size and are_copies(*thumbs) else 1.0


def _close_spots(searched: Searched) -> Array:
    return close_pairs(whitened(searched.marks["look"]), CLOSE_SPOT, searched.owners)


def _overlaps_differ(searched: Searched, one: int, other: int) -> float:
    matrix = spots.align(searched.marks_of(one), searched.marks_of(other))
    if matrix is None:
        return 1.0
    return overlap.difference(searched.part(one, "grey"), searched.part(other, "grey"), matrix)


def _differ_as_framed(searched: Searched, one: int, other: int) -> float:
    """Edge to edge, which shows a background that the set shares."""
    ours, theirs = searched.part(one, "grey"), searched.part(other, "grey")
    if not (ours.size and theirs.size):
        return 1.0
    return overlap.difference(cv2.resize(ours, theirs.shape[::-1]), theirs, np.eye(2, 3))


def describe(image: Image.Image) -> Decoded:
    """What the store keeps of a whole, upright image for the search."""
    thumb = thumbnail(image)
    return Decoded({"thumbnail": thumb, "grey": grey_picture(image)}, {"sketch": sketch(thumb)})


def grey_picture(image: Image.Image) -> Array:
    """The image in its own proportions, at a fixed area. Empty if it is too small to compare."""
    if min(image.size) < SMALLEST:
        return np.zeros(0, np.uint8)
    zoom = min(GREY / np.sqrt(image.width * image.height), MOST_ZOOM)
    size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    return cv2.resize(
        np.asarray(image.convert("L")), size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    )


def thumbnail(image: Image.Image) -> Array:
    """A square RGB thumbnail that does not depend on `size`. Empty for an image too small to compare."""
    if min(image.size) < SMALLEST:
        return np.zeros(0, np.uint8)
    side = 64 if min(image.size) >= DETAILED else 32
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR).convert("RGB"))


def sketch(thumb: Array) -> Array:
    """The coarsest waves of brightness, the finer ones stressed. All zero for a blank image."""
    if not thumb.size:
        return np.zeros(SKETCH, np.int8)
    waves = cv2.dct(thumb.astype(np.float32) @ _LUMA)[_DOWN, _ACROSS] / len(thumb)
    if np.linalg.norm(waves) < 1:
        return np.zeros(SKETCH, np.int8)
    waves *= np.sqrt(_DOWN + _ACROSS)
    return np.asarray(np.rint(waves * (127 / np.abs(waves).max())), np.int8)


def are_copies(one: Array, other: Array) -> bool:
    """Whether two thumbnails agree once exposure is matched: at the worst spot, in detail, and in colour."""
    side = min(len(one), len(other))
    dim, bright = sorted((_resized(thumb, side) for thumb in (one, other)), key=np.sum)
    # Brightening saturates, so only pixels that are not white tell by how much.
    free = (bright < 235) & (bright > 3)
    x, y = dim[free], bright[free]
    gain, offset = 1.0, 0.0
    if len(x) > 8:
        (x_mean, x_std), (y_mean, _) = _moments(x), _moments(y)
        if x_std > 1:
            gain = min(max(_moments((x - x_mean) * y)[0] / x_std**2, 0.8), 1.6)
            offset = min(max(y_mean - gain * x_mean, -20), 40)
    # A thumbnail's pixel may stand for some that saturated and some that did not, so it has a range.
    highest = np.minimum(dim * gain + offset, 255)
    lowest = np.minimum(highest, dim + (1 - dim / 255) * np.maximum(dim * (gain - 1) + offset, 0))
    beside_white = cv2.dilate(bright, np.ones((3, 3), np.uint8)) > 215
    rest = np.where(beside_white, np.minimum(np.maximum(bright, lowest), highest), highest) - bright
    grey = rest @ _LUMA
    if np.abs(cv2.blur(grey, (2, 2))).max() >= WORST_SPOT:
        return False
    detail, lost = (_moments(plane - cv2.blur(plane, (5, 5)))[1] for plane in (bright @ _LUMA, grey))
    colour = _resized(rest - grey[..., None], 16 if side == 64 else 4)  # a small JPEG keeps little colour
    return bool(lost < DETAIL_LOST * (detail + 0.1) and np.abs(colour).max() < WORST_COLOUR)


def _moments(values: Array) -> tuple[float, float]:
    """The mean and the deviation. On so few values, NumPy's own take many times as long."""
    mean, deviation = cv2.meanStdDev(values.reshape(1, -1))
    return float(mean.item()), float(deviation.item())


def _resized(pixels: Array, side: int) -> Array:
    return cv2.resize(pixels.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)


_DOWN, _ACROSS = np.array(sorted(np.ndindex(14, 14), key=sum)[1 : SKETCH + 1]).T
