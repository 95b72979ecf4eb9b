"""Notice when mapping deep pixels to 8 bits would clip them to white or crush them to black."""

import math

import numpy as np

from feedline.core.digests import Array
from feedline.core.errors import DataError
from feedline.core.samples import Samples

CRUSHED = 1 / 4  # of the type's range, which 14-bit data in a 16-bit file just fails to pass
OVERSHOOT = 0.01  # resampled floats pass 0 and 1 by a little


def check_depth(samples: Samples, rows: Array, index: Array, stop: bool) -> None:
    """Look at images mapped by their type's range. Stop for a whole set, and remark on odd ones."""
    rows = rows[index["range"][rows, 1] > index["range"][rows, 0]]
    if not len(rows):
        return
    found, (bottom, top) = index["found"][rows], index["range"][rows].T
    used = (found - bottom[:, None]) / (top - bottom)[:, None]
    clipped = (used[:, 0] < -OVERSHOOT) | (used[:, 1] > 1 + OVERSHOOT)
    dark = (used[:, 1] - used[:, 0] <= CRUSHED / 4) & (found[:, 1] > found[:, 0])
    for limit in np.unique(top) if stop else ():
        alike = top == limit
        # By most images rather than by the extremes, so that one hot pixel cannot hide 12-bit data.
        crushed = np.quantile(used[alike, 1], 0.9) - np.quantile(used[alike, 0], 0.1) <= CRUSHED
        if crushed or clipped[alike].any():
            low, high = found[alike, 0].min(), found[alike, 1].max()
            usual = np.quantile(found[alike, 1], 0.9, method="higher") if crushed else high
            example = samples.id[rows[alike][np.argmax(clipped[alike])]]
            raise DataError(
                f"{example} and images like it have pixels from {low:g} to {high:g}. The range of their type, "
                f"{bottom[alike][0]:g} to {limit:g}, would {'clip' if clipped[alike].any() else 'crush'} them. "
                f"Set pixel_range to {_suggest(low, usual)}, or to the range that they are meant to have."
            )
    odd = clipped | dark
    spans = [f"{low:g} to {high:g}" for low, high in found[odd]]
    samples.remark(rows[odd], "clipped or crushed for want of a fitting pixel_range", spans)


def _suggest(low: float, high: float) -> str:
    if low >= 0 and high > 16:
        return f"[0, {2 ** math.ceil(math.log2(high + 1)) - 1}]"
    return f"[{min(low, 0):g}, {high:g}]"
