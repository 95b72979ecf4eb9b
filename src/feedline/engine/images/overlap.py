"""Confirm a near duplicate: warp one greyscale image onto another, and compare their fine detail tile by tile."""

import cv2
import numpy as np

from feedline.engine.digests import Array

TILE = 8  # pixels
MIN_CORRELATION = 0.75  # the correlation above which a tile counts as the same in both images
NOISE_VARIANCE = 1.0  # the variance of detail that compression may have put there
FLAT_VARIANCE = 0.1  # the variance below which a tile has hardly any detail
HARRIS_K = 0.1  # discounts detail that runs one way only, as any edge would match any other
MIN_TEXTURE = 3.5  # the texture that must match. A digit or a plain shape has less, and could match another by chance.


def difference(one: Array, other: Array, matrix: Array) -> float:
    """The fraction of the detail in two images' overlap that differs, or 1 if too little of it matches.

    The images are `uint8` `[H,W]`, and the `[2,3]` affine `matrix` maps `one` onto `other`.
    """
    if abs(np.linalg.det(matrix[:, :2])) > 1:  # compare at the coarser of the two scales
        one, other, matrix = other, one, cv2.invertAffineTransform(matrix)
    if min(other.shape) < 2 * TILE:
        return 1.0
    theirs = _band_pass(other)
    ours = _band_pass(_warp_onto(one, matrix, other))
    textured = np.minimum(_tile_means(ours**2), _tile_means(theirs**2)) > NOISE_VARIANCE
    if np.sum(_matching_tiles(ours, theirs)) < max(6, 0.3 * textured.sum()):  # most wrong pairs end here
        return 1.0
    matrix = _refine_alignment(ours, theirs, matrix)
    warped = _warp_onto(one, matrix, other)
    ours = _band_pass(warped)

    outside = _warp_onto(np.ones_like(one), matrix, other, cv2.BORDER_CONSTANT) == 0
    # Such as the corners that a rotation leaves.
    blacked_out = (np.minimum(warped, other) < 8) & (cv2.absdiff(warped, other) > 24)
    compared = _tile_means((outside | blacked_out).astype(np.float32)) == 0
    agrees = _matching_tiles(ours, theirs)
    compared &= agrees | (_tile_means((ours - theirs) ** 2) > NOISE_VARIANCE)
    texture = np.maximum(_texture(ours), _texture(theirs)) * compared
    same = float(texture[agrees].sum())
    return 1 - same / float(texture.sum()) if same >= MIN_TEXTURE else 1.0


def _warp_onto(image: Array, matrix: Array, over: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
    return cv2.warpAffine(image, matrix, over.shape[::-1], borderMode=border)


def _band_pass(image: Array) -> Array:
    """Band-pass filter an image with a difference of Gaussians."""
    pixels = image.astype(np.float32)
    return np.asarray(cv2.GaussianBlur(pixels, (5, 5), 0.7) - cv2.GaussianBlur(pixels, (9, 9), 1.4))


def _tile_means(values: Array) -> Array:
    """The mean of each whole tile."""
    down, across = values.shape[0] // TILE, values.shape[1] // TILE
    return cv2.resize(values[: down * TILE, : across * TILE], (across, down), interpolation=cv2.INTER_AREA)


def _matching_tiles(ours: Array, theirs: Array) -> Array:
    """Whether each tile is the same in two band-passed images, by normalised cross-correlation."""
    return np.asarray(
        _tile_means(ours * theirs) > MIN_CORRELATION * np.sqrt(_tile_means(ours**2) * _tile_means(theirs**2))
    )


def _texture(detail: Array) -> Array:
    """A Harris-like corner score for each tile: higher for finer texture, and 0 for a flat area or a single edge."""
    dx, dy = (cv2.Sobel(detail, -1, *way, ksize=1, scale=0.5) for way in ((1, 0), (0, 1)))
    xx, yy, xy = _tile_means(dx**2), _tile_means(dy**2), _tile_means(dx * dy)
    cornerness = np.sqrt(np.maximum(xx * yy - xy**2 - HARRIS_K * (xx + yy) ** 2, 0))
    return np.asarray(cornerness / (_tile_means(detail**2) + FLAT_VARIANCE))


def _refine_alignment(ours: Array, theirs: Array, matrix: Array) -> Array:
    """Refine the affine matrix by tracking a grid of points between two band-passed images (Lucas-Kanade).

    A few keypoints fix the matrix only to a pixel or so.
    """
    height, width = ours.shape
    grid = (np.indices((6, 6)).reshape(2, -1).T + 1) * [width / 7, height / 7]
    start = grid.astype(np.float32)
    before, after = (cv2.convertScaleAbs(detail, alpha=16, beta=128) for detail in (ours, theirs))
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03
    end, tracked, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, start.copy(), winSize=(16, 16), maxLevel=0, criteria=criteria
    )
    tracked = tracked.ravel() == 1
    if tracked.sum() < 6:
        return matrix
    correction, _ = cv2.estimateAffine2D(
        start[tracked], end[tracked], ransacReprojThreshold=0.5, maxIters=40, refineIters=2
    )
    return matrix if correction is None else np.asarray(correction @ np.vstack([matrix, [0, 0, 1]]))
