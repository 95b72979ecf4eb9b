"""Lay one grey picture over another, and see how much of their fine detail is the same."""

import cv2
import numpy as np

from feedline.engine.digests import Array

TILE = 8  # pixels
AGREES = 0.75  # the correlation from which a tile is the same in both
NOISE = 1.0  # the variance of detail that compression may have put there
FLAT = 0.1  # and that below which a tile has hardly any
EDGE = 0.1  # where detail runs nearly one way only, it is an edge, and any other edge would match it
LEAST_DETAIL = 3.5  # that must agree. A digit or a plain shape has less, and another one could match it by chance.


def difference(one: Array, other: Array, matrix: Array) -> float:
    """The share of the overlap's detail that differs, or 1 if too little agrees. `matrix` takes one to the other."""
    if abs(np.linalg.det(matrix[:, :2])) > 1:  # compare at the coarser of the two scales
        one, other, matrix = other, one, cv2.invertAffineTransform(matrix)
    if min(other.shape) < 2 * TILE:
        return 1.0
    theirs = _detail(other)
    ours = _detail(_laid(one, matrix, other))
    busy = np.minimum(_tiles(ours**2), _tiles(theirs**2)) > NOISE
    if np.sum(_agreeing(ours, theirs)) < max(6, 0.3 * busy.sum()):  # most wrong pairs end here
        return 1.0
    matrix = _refined(ours, theirs, matrix)
    laid = _laid(one, matrix, other)
    ours = _detail(laid)

    outside = _laid(np.ones_like(one), matrix, other, cv2.BORDER_CONSTANT) == 0
    blacked_out = (np.minimum(laid, other) < 8) & (cv2.absdiff(laid, other) > 24)  # as the corners that a tilt leaves
    compared = _tiles((outside | blacked_out).astype(np.float32)) == 0
    agrees = _agreeing(ours, theirs)
    compared &= agrees | (_tiles((ours - theirs) ** 2) > NOISE)
    amount = np.maximum(_amount(ours), _amount(theirs)) * compared
    same = float(amount[agrees].sum())
    return 1 - same / float(amount.sum()) if same >= LEAST_DETAIL else 1.0


def _laid(picture: Array, matrix: Array, over: Array, border: int = cv2.BORDER_REPLICATE) -> Array:
    return cv2.warpAffine(picture, matrix, over.shape[::-1], borderMode=border)


def _detail(picture: Array) -> Array:
    pixels = picture.astype(np.float32)
    return np.asarray(cv2.GaussianBlur(pixels, (5, 5), 0.7) - cv2.GaussianBlur(pixels, (9, 9), 1.4))


def _tiles(values: Array) -> Array:
    """The mean of each whole tile."""
    down, across = values.shape[0] // TILE, values.shape[1] // TILE
    return cv2.resize(values[: down * TILE, : across * TILE], (across, down), interpolation=cv2.INTER_AREA)


def _agreeing(ours: Array, theirs: Array) -> Array:
    return np.asarray(_tiles(ours * theirs) > AGREES * np.sqrt(_tiles(ours**2) * _tiles(theirs**2)))


def _amount(detail: Array) -> Array:
    """How much there is to tell in each tile: more for finer texture, and nothing for a flat area or a single edge."""
    across, down = (cv2.Sobel(detail, -1, *way, ksize=1, scale=0.5) for way in ((1, 0), (0, 1)))
    xx, yy, xy = _tiles(across**2), _tiles(down**2), _tiles(across * down)
    both_ways = np.sqrt(np.maximum(xx * yy - xy**2 - EDGE * (xx + yy) ** 2, 0))
    return np.asarray(both_ways / (_tiles(detail**2) + FLAT))


def _refined(ours: Array, theirs: Array, matrix: Array) -> Array:
    """A few spots fix the matrix only to a pixel or so. Follow a grid of points from one detail to the other."""
    height, width = ours.shape
    grid = (np.indices((6, 6)).reshape(2, -1).T + 1) * [width / 7, height / 7]
    start = grid.astype(np.float32)
    before, after = (cv2.convertScaleAbs(detail, alpha=16, beta=128) for detail in (ours, theirs))
    until = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03
    end, followed, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, start.copy(), winSize=(16, 16), maxLevel=0, criteria=until
    )
    followed = followed.ravel() == 1
    if followed.sum() < 6:
        return matrix
    rest, _ = cv2.estimateAffine2D(
        start[followed], end[followed], ransacReprojThreshold=0.5, maxIters=40, refineIters=2
    )
    return matrix if rest is None else np.asarray(rest @ np.vstack([matrix, [0, 0, 1]]))
