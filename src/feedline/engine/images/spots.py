"""The spots of a picture: blobs that are found again after it is mirrored, turned, cropped or resized."""

import cv2
import numpy as np

from feedline.engine.digests import Array

MOST = 50  # of the strongest spots are kept
FEWEST = 5  # must agree on how two pictures lie
BLURS = 1.1 * 1.35 ** np.arange(7)  # in pixels; a spot stands out between two of them
FAINTEST = 1.0  # in levels of 255
RINGS, ANGLES, WAVES = np.array([1.0, 2.0, 3.1, 4.3]), 16, 4  # where a spot's surroundings are read, in its own size
# Places are complex numbers, x + iy, so that to turn and scale one is to multiply it.
SPOT = np.dtype([("look", "i1", 2 * WAVES * len(RINGS)), ("place", "c8"), ("arrow", "c8"), ("mirrored", "?")])

_CIRCLES = RINGS[:, None] * np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)
_ORDERS = np.arange(WAVES + 1)
_FOURIER = np.exp(-2j * np.pi * np.outer(np.arange(ANGLES), _ORDERS) / ANGLES)


def find_spots(grey: Array) -> Array:
    """Each has a place, an arrow that gives its size and direction, and a look that depends on neither."""
    pixels = grey.astype(np.float32)
    blurred = np.stack([cv2.GaussianBlur(pixels, (int(5 * blur) | 1,) * 2, blur) for blur in BLURS])
    bands = blurred[:-1] - blurred[1:]
    level, place, size = _peaks(bands)
    spots = np.zeros(len(level), SPOT)
    if not len(spots):
        return spots

    height, width = grey.shape
    around = (place[:, None, None] + size[:, None, None] * _CIRCLES).reshape(len(spots), -1)
    x, y = around.real.clip(0, width - 1), around.imag.clip(0, height - 1) + height * level[:, None]
    rings = cv2.remap(bands.reshape(-1, width), x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    waves = rings.reshape(len(spots), len(RINGS), ANGLES) @ _FOURIER

    # Turn each spot so that its bright side is to the right, and mirror it so that its next wave leans one way.
    direction = -np.angle(waves[:, 1:3, 1].sum(axis=1))
    waves *= np.exp(1j * direction[:, None, None] * _ORDERS)
    spots["mirrored"] = waves[:, 1:3, 2].imag.sum(axis=1) < 0
    waves = np.where(spots["mirrored"][:, None, None], waves.conj(), waves)[..., 1:] * np.sqrt(_ORDERS[1:])
    look = np.concatenate([waves.real, waves.imag], axis=1).reshape(len(spots), -1)
    spots["look"] = np.rint(127 * look / (np.linalg.norm(look, axis=1, keepdims=True) + 1e-9))
    spots["place"], spots["arrow"] = place, size * np.exp(1j * direction)
    return spots


def _peaks(bands: Array) -> tuple[Array, Array, Array]:
    """The level, place and size of the strongest blobs: stronger than their neighbours in place and in size."""
    strength = np.abs(bands)
    nearby = cv2.dilate(strength.reshape(-1, bands.shape[2]), np.ones((3, 3), np.uint8)).reshape(bands.shape)
    rivals = np.maximum(np.maximum(strength[:-2], strength[2:]), nearby[1:-1])
    level, y, x = np.unravel_index(np.flatnonzero(strength[1:-1] >= np.maximum(rivals, FAINTEST)), rivals.shape)
    level = level + 1
    margin = np.minimum(np.minimum(x, bands.shape[2] - 1 - x), np.minimum(y, bands.shape[1] - 1 - y))
    inside = np.flatnonzero(margin >= 3 * BLURS[level])
    level, y, x, margin = level[inside], y[inside], x[inside], margin[inside]

    def at(up: int, down: int, right: int) -> Array:
        return np.asarray(strength[level + up, y + down, x + right])

    # How sharply the strength falls each way. Along an edge it hardly does, so the place would be uncertain.
    peak = at(0, 0, 0)
    across, down = 2 * peak - at(0, 0, 1) - at(0, 0, -1), 2 * peak - at(0, 1, 0) - at(0, -1, 0)
    skew = (at(0, 1, 1) + at(0, -1, -1) - at(0, 1, -1) - at(0, -1, 1)) / 4
    roundness = (across * down - skew**2) / ((across + down) ** 2 + 1e-9)
    merit = peak * np.minimum(roundness, 0.2) * np.minimum(margin, 20)  # a crop would take those near the border
    usable = np.flatnonzero(roundness > 0.04)
    kept = usable[np.argsort(-merit[usable], kind="stable")[:MOST]]

    def top(before: Array, after: Array) -> Array:
        """Where between its neighbours the peak really lies."""
        return np.asarray((after - before) / (2 * (2 * peak - before - after) + 1e-6))

    place = x + top(at(0, 0, -1), at(0, 0, 1)) + 1j * (y + top(at(0, -1, 0), at(0, 1, 0)))
    size = BLURS[level] * (BLURS[1] / BLURS[0]) ** top(at(-1, 0, 0), at(1, 0, 0))
    return level[kept], place[kept], size[kept]


def align(one: Array, other: Array) -> Array | None:
    """The affine matrix that takes the places of one picture to the other's, if enough spots agree on it."""
    if min(len(one), len(other)) < FEWEST:
        return None
    alike = one["look"].astype(np.float32) @ other["look"].astype(np.float32).T / 127**2
    matched = alike.max(axis=1) > 0.8
    if matched.sum() < FEWEST:
        return None
    one, other = one[matched], other[alike.argmax(axis=1)[matched]]
    # Each match is a whole guess: mirror or not, turn and scale, then shift. Take the one that most others bear out.
    mirror = one["mirrored"] != other["mirrored"]
    start, end = np.where(mirror, one["place"].conj(), one["place"]), other["place"]
    turn = other["arrow"] / np.where(mirror, one["arrow"].conj(), one["arrow"])
    expected = turn[:, None] * (start - start[:, None])
    agrees = np.abs(expected - (end - end[:, None])) < 1.5 + 0.2 * np.abs(expected)
    agrees &= (mirror == mirror[:, None]) & (np.abs(turn / turn[:, None] - 1) < 0.4)
    best = agrees.sum(axis=1).argmax()
    if agrees[best].sum() < FEWEST:
        return None
    start, end = (places[agrees[best]].view(np.float32).reshape(-1, 2) for places in (start, end))
    matrix, _ = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=1.0, maxIters=30)
    return None if matrix is None else np.asarray(matrix * [1, -1 if mirror[best] else 1, 1])
