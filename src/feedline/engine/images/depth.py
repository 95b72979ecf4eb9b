"""Notice when mapping deep pixels to 8 bits would clip them to white or crush them to black."""

import math

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import Note, Reason, Samples

CRUSHED = 1 / 4  # of the type's range, which 14-bit data in a 16-bit file just fails to pass
OVERSHOOT = 0.01  # resampled floats pass 0 and 1 by a little
ODD_DEPTH = Reason("clipped or crushed for want of a fitting pixel_range", skips=False)


def refuse_depth(samples: Samples, index: Array) -> None:
    """Stop where a whole set would suffer."""
    rows, used, clipped = _deep(samples, index)
    found, (bottom, top) = index["found"][rows], index["range"][rows].T
    for limit in np.unique(top):
        alike = top == limit
        # By most images rather than by the extremes, so that one hot pixel cannot hide 12-bit data.
        crushed = np.quantile(used[alike, 1], 0.9) - np.quantile(used[alike, 0], 0.1) <= CRUSHED
        if crushed or clipped[alike].any():
            low, high = found[alike, 0].min(), found[alike, 1].max()
            usual = np.quantile(found[alike, 1], 0.9, method="higher") if crushed else high
            example = samples.cell("id", rows[alike][np.argmax(clipped[alike])])
            raise DataError(
                f"{example} and images like it have pixels from {low:g} to {high:g}. The range of their type, "
                f"{bottom[alike][0]:g} to {limit:g}, would {'clip' if clipped[alike].any() else 'crush'} them. "
                f"Set pixel_range to {_suggest(low, usual)}, or to the range that they are meant to have."
            )


def note_depth(samples: Samples, index: Array) -> Note:
    """The odd images that do."""
    rows, used, clipped = _deep(samples, index)
    span = used[:, 1] - used[:, 0]
    odd = rows[clipped | ((span > 0) & (span <= CRUSHED / 4))]
    return ODD_DEPTH.at(odd, (f"{low:g} to {high:g}" for low, high in index["found"][odd]))


def _deep(samples: Samples, index: Array) -> tuple[Array, Array, Array]:
    """The rows with deep pixels, from where to where they reach in their type's range, and which pass it."""
    rows = np.flatnonzero(~samples.skipped & (index["range"][:, 1] > index["range"][:, 0]))
    bottom, top = index["range"][rows].T
    used = (index["found"][rows] - bottom[:, None]) / (top - bottom)[:, None]
    return rows, used, (used[:, 0] < -OVERSHOOT) | (used[:, 1] > 1 + OVERSHOOT)


def _suggest(low: float, high: float) -> str:
    if low >= 0 and high > 16:
        return f"[0, {2 ** math.ceil(math.log2(high + 1)) - 1}]"
    return f"[{min(low, 0):g}, {high:g}]"
