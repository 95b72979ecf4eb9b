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
    deep = _deep_rows(samples, index)
    for bottom, top in np.unique(index["range"][deep], axis=0):  # each dtype
        rows = deep[index["range"][deep, 1] == top]
        lows, highs = index["found"][rows].T
        clipped = _is_clipped(index[rows])
        # Quantiles rather than extremes, so that one hot pixel cannot hide 12-bit data.
        crushed = np.quantile(highs, 0.9) - np.quantile(lows, 0.1) <= CRUSHED * (top - bottom)
        if crushed or clipped.any():
            usual_high = np.quantile(highs, 0.9 if crushed else 1, method="higher")
            raise DataError(
                f"{samples.cell('id', rows[clipped.argmax()])} and images like it have pixels from {lows.min():g} to "
                f"{highs.max():g}. The range of their type, {bottom:g} to {top:g}, would "
                f"{'clip' if clipped.any() else 'crush'} them. Set pixel_range to "
                f"{_suggest_range(lows.min(), usual_high)}, or to the range that they are meant to have."
            )


def note_depth(samples: Samples, index: Array) -> Note:
    """Flag the individual images that are clipped or crushed."""
    rows = _deep_rows(samples, index)
    deep = index[rows]
    span = np.ptp(deep["found"], axis=1) / np.ptp(deep["range"], axis=1)
    odd = rows[_is_clipped(deep) | ((span > 0) & (span <= CRUSHED / 4))]
    return ODD_DEPTH.at(odd, (f"{low:g} to {high:g}" for low, high in index["found"][odd]))


def _deep_rows(samples: Samples, index: Array) -> Array:
    return np.flatnonzero(~samples.skipped & index["range"].any(axis=1))


def _is_clipped(index: Array) -> Array:
    """Whether each image has pixels outside its dtype's range. Only floats can, and their range is 0 to 1."""
    outside = index["found"] - index["range"]
    return np.asarray((outside[:, 0] < -OVERSHOOT) | (outside[:, 1] > OVERSHOOT))


def _suggest_range(low: float, high: float) -> str:
    """A `pixel_range` for a message: that of the smallest bit depth that fits, if the values look like integers."""
    if low >= 0 and high > 16:
        return f"[0, {2 ** math.ceil(math.log2(high + 1)) - 1}]"
    return f"[{min(low, 0):g}, {high:g}]"
