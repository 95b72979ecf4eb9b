"""Detect when mapping 16-bit or float ("deep") pixels to 8 bits would clip them or crush them to black."""

import math

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import Note, Reason, Samples

CRUSHED = 1 / 4  # using no more of the dtype's range is too little, as with 14-bit data in a 16-bit file
OVERSHOOT = 0.01  # resampled floats overshoot 0 and 1 a little
ODD_DEPTH = Reason("clipped or crushed for want of a fitting pixel_range", skips=False)


def refuse_depth(samples: Samples, index: Array) -> None:
    """Raise `DataError`, suggesting a `pixel_range`, if any deep image would be clipped or most would be crushed."""
    rows, used, clipped = _deep_images(samples, index)
    found = index["found"][rows]
    bottom, top = index["range"][rows].T
    for limit in np.unique(top):
        same_type = top == limit
        # Quantiles rather than extremes, so that one hot pixel cannot hide 12-bit data.
        crushed = np.quantile(used[same_type, 1], 0.9) - np.quantile(used[same_type, 0], 0.1) <= CRUSHED
        if crushed or clipped[same_type].any():
            low, high = found[same_type, 0].min(), found[same_type, 1].max()
            usual = np.quantile(found[same_type, 1], 0.9, method="higher") if crushed else high
            example = samples.cell("id", rows[same_type][np.argmax(clipped[same_type])])
            raise DataError(
                f"{example} and images like it have pixels from {low:g} to {high:g}. The range of their type, "
                f"{bottom[same_type][0]:g} to {limit:g}, would {'clip' if clipped[same_type].any() else 'crush'} them. "
                f"Set pixel_range to {_suggest_range(low, usual)}, or to the range that they are meant to have."
            )


def note_depth(samples: Samples, index: Array) -> Note:
    """Flag the individual images that are clipped or crushed."""
    rows, used, clipped = _deep_images(samples, index)
    span = used[:, 1] - used[:, 0]
    odd = rows[clipped | ((span > 0) & (span <= CRUSHED / 4))]
    return ODD_DEPTH.at(odd, (f"{low:g} to {high:g}" for low, high in index["found"][odd]))


def _deep_images(samples: Samples, index: Array) -> tuple[Array, Array, Array]:
    """Find the images with deep pixels.

    Returns their rows `[N]`, their minima and maxima as fractions of the dtype's range `[N,2]`, and whether each
    exceeds that range `[N]`.
    """
    rows = np.flatnonzero(~samples.skipped & (index["range"][:, 1] > index["range"][:, 0]))
    bottom, top = index["range"][rows].T
    used = (index["found"][rows] - bottom[:, None]) / (top - bottom)[:, None]
    return rows, used, (used[:, 0] < -OVERSHOOT) | (used[:, 1] > 1 + OVERSHOOT)


def _suggest_range(low: float, high: float) -> str:
    """A `pixel_range` for a message: that of the smallest bit depth that fits, if the values look like integers."""
    if low >= 0 and high > 16:
        return f"[0, {2 ** math.ceil(math.log2(high + 1)) - 1}]"
    return f"[{min(low, 0):g}, {high:g}]"
