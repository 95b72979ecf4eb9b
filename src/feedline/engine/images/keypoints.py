"""SIFT-like keypoints: difference-of-Gaussians blobs, with descriptors invariant to scale, rotation and mirroring."""

import cv2
import numpy as np

from feedline.engine.digests import Array

MAX_KEYPOINTS = 50  # the strongest are kept
MIN_MATCHES = 5  # keypoint matches that must agree on how two images align
SIGMAS = 1.1 * 1.35 ** np.arange(7)  # the Gaussians of the scale space, in pixels
MIN_RESPONSE = 1.0  # the weakest response that counts, in levels of 255
# A descriptor samples rings around its keypoint, and keeps the first Fourier harmonics of each ring.
RINGS = np.array([1.0, 2.0, 3.1, 4.3])  # radii, in multiples of the keypoint's scale
ANGLES = 16  # samples on each ring
HARMONICS = 4
# `vector` is the descriptor, and `pose` the scale and orientation. The point and the pose are complex numbers, x + iy,
# so that rotating and scaling is a multiplication.
KEYPOINT = np.dtype([("vector", "i1", 2 * HARMONICS * len(RINGS)), ("point", "c8"), ("pose", "c8"), ("mirrored", "?")])

_KERNELS = [cv2.getGaussianKernel(int(5 * sigma) | 1, sigma, cv2.CV_32F) for sigma in SIGMAS]
_SQUARE = np.ones((3, 3), np.uint8)
_CIRCLES = RINGS[:, None] * np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)
_ORDERS = np.arange(HARMONICS + 1)
_FOURIER = np.exp(-2j * np.pi * np.outer(np.arange(ANGLES), _ORDERS) / ANGLES)


def find_keypoints(grey: Array) -> Array:
    """Detect and describe the keypoints of a greyscale image `[H,W]`. Returns a `KEYPOINT` record for each."""
    pixels = grey.astype(np.float32)
    blurred = np.empty((len(SIGMAS), *grey.shape), np.float32)
    for kernel, out in zip(_KERNELS, blurred, strict=True):
        cv2.sepFilter2D(pixels, -1, kernel, kernel, out)
    bands = blurred[:-1] - blurred[1:]
    level, position, scale = _peaks(bands)
    keypoints = np.zeros(len(level), KEYPOINT)
    if not len(keypoints):
        return keypoints

    height, width = grey.shape
    around = (position[:, None, None] + scale[:, None, None] * _CIRCLES).reshape(len(keypoints), -1)
    x = around.real.clip(0, width - 1)
    y = around.imag.clip(0, height - 1) + height * level[:, None]  # the levels are stacked into one tall image
    rings = cv2.remap(bands.reshape(-1, width), x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    harmonics = rings.reshape(len(keypoints), len(RINGS), ANGLES) @ _FOURIER

    # Make the descriptor invariant: rotate it so that its bright side is to the right, and mirror it so that its second
    # harmonic has a fixed sign.
    direction = -np.angle(harmonics[:, 1:3, 1].sum(axis=1))
    harmonics *= np.exp(1j * direction[:, None, None] * _ORDERS)
    keypoints["mirrored"] = harmonics[:, 1:3, 2].imag.sum(axis=1) < 0
    mirrored = keypoints["mirrored"][:, None, None]
    harmonics = np.where(mirrored, harmonics.conj(), harmonics)[..., 1:] * np.sqrt(_ORDERS[1:])
    descriptors = np.concatenate([harmonics.real, harmonics.imag], axis=1).reshape(len(keypoints), -1)
    keypoints["vector"] = np.rint(127 * descriptors / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-9))
    keypoints["point"] = position
    keypoints["pose"] = scale * np.exp(1j * direction)
    return keypoints


def _peaks(bands: Array) -> tuple[Array, Array, Array]:
    """The level, position and scale of the strongest local extrema of differences of Gaussians `[levels,H,W]`."""
    strength = np.abs(bands)
    _, height, width = bands.shape
    inner = strength[1:-1]
    highest = cv2.dilate(inner.reshape(-1, width), _SQUARE).reshape(inner.shape)
    for neighbours in (strength[:-2], strength[2:]):
        np.maximum(highest, neighbours, out=highest)
    # Positions in the flattened `strength`, where each neighbour is at a fixed offset.
    extrema = np.flatnonzero((inner >= highest) & (inner >= MIN_RESPONSE)) + height * width
    level, y, x = np.unravel_index(extrema, bands.shape)
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    inside = margin >= 3 * SIGMAS[level]
    extrema, level, y, x, margin = (values[inside] for values in (extrema, level, y, x, margin))

    def at(up: int, down: int, right: int) -> Array:
        return np.asarray(strength.take(extrema + ((up * height + down) * width + right)))

    # Reject edges by the Hessian: along an edge the response hardly falls, so the position would be uncertain.
    peak = at(0, 0, 0)
    dxx = 2 * peak - at(0, 0, 1) - at(0, 0, -1)
    dyy = 2 * peak - at(0, 1, 0) - at(0, -1, 0)
    dxy = (at(0, 1, 1) + at(0, -1, -1) - at(0, 1, -1) - at(0, -1, 1)) / 4
    roundness = (dxx * dyy - dxy**2) / ((dxx + dyy) ** 2 + 1e-9)
    score = peak * np.minimum(roundness, 0.2) * np.minimum(margin, 20)  # a crop would remove those near the border
    usable = np.flatnonzero(roundness > 0.04)
    kept = usable[np.argsort(-score[usable], kind="stable")[:MAX_KEYPOINTS]]

    def peak_offset(before: Array, after: Array) -> Array:
        """The peak's sub-pixel offset, from a parabola through it and its two neighbours."""
        return np.asarray((after - before) / (2 * (2 * peak - before - after) + 1e-6))

    position = x + peak_offset(at(0, 0, -1), at(0, 0, 1)) + 1j * (y + peak_offset(at(0, -1, 0), at(0, 1, 0)))
    scale = SIGMAS[level] * (SIGMAS[1] / SIGMAS[0]) ** peak_offset(at(-1, 0, 0), at(1, 0, 0))
    return level[kept], position[kept], scale[kept]


def align(one: Array, other: Array) -> Array | None:
    """Estimate the `[2,3]` similarity transform, perhaps mirrored, that maps one image's keypoints onto another's.

    Returns None if too few matches agree on one.
    """
    if min(len(one), len(other)) < MIN_MATCHES:
        return None
    cosines = one["vector"].astype(np.float32) @ other["vector"].astype(np.float32).T / 127**2
    matched = cosines.max(axis=1) > 0.8
    if matched.sum() < MIN_MATCHES:
        return None
    one = one[matched]
    other = other[cosines.argmax(axis=1)[matched]]
    # Each match implies a whole transform: mirror or not, rotation and scale, then shift. Take the one with the most
    # inliers.
    mirror = one["mirrored"] != other["mirrored"]
    start = np.where(mirror, one["point"].conj(), one["point"])
    end = other["point"]
    rotation = other["pose"] / np.where(mirror, one["pose"].conj(), one["pose"])
    expected = rotation[:, None] * (start - start[:, None])
    inliers = np.abs(expected - (end - end[:, None])) < 1.5 + 0.2 * np.abs(expected)
    inliers &= (mirror == mirror[:, None]) & (np.abs(rotation / rotation[:, None] - 1) < 0.4)
    best = inliers.sum(axis=1).argmax()
    if inliers[best].sum() < MIN_MATCHES:
        return None
    start, end = (points[inliers[best]].view(np.float32).reshape(-1, 2) for points in (start, end))
    matrix, _ = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=1.0, maxIters=30)
    return None if matrix is None else np.asarray(matrix * [1, -1 if mirror[best] else 1, 1])
