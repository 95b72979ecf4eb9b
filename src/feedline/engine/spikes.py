"""Winsorise numbers, so that one spike cannot inflate a standard deviation and flatten all other values.

A spike lies beyond the middle 98% of the training values by `MARGIN` times their range. That range widens for a heavy
tail with `MANY_PEAKS` distinct peaks.
"""

import math
from typing import Any

import numpy as np

from feedline.engine.cache import pool
from feedline.engine.digests import Array
from feedline.engine.errors import counted
from feedline.engine.samples import Note, Reason

MAX_Z_SCORE = 1e4  # where there is no bound, so that an outlier cannot overflow the model
MARGIN = 10
MIN_OTHERS = 3
MANY_PEAKS = 10
MAX_TAIL = 1e4  # times that range
MAX_SAMPLE = 100_000  # values of a feature from which its bounds are taken
UNBOUNDED = 1e100


def spike_bounds(values: Array) -> Array:
    """The lowest and highest value `[2,...]` that is no spike, for each feature of the training values `[N,...]`."""
    sample = values[:: len(values) // MAX_SAMPLE + 1]
    bounds = [_bounds_of(np.sort(column).astype(np.float64)) for column in sample.reshape(len(sample), -1).T]
    return np.transpose(bounds).reshape(2, *values.shape[1:])


def _bounds_of(ascending: Array) -> tuple[float, float]:
    """Return one feature's bounds from its sorted values.

    A feature that nearly always has one value, such as rain, is judged by its other values, if it has a few.
    """
    low, high = _middle_range(ascending)
    if high <= low:
        others = ascending[ascending != low]
        if len(others) < MIN_OTHERS:
            return -UNBOUNDED, UNBOUNDED
        low, high = min(low, _middle_range(others)[0]), max(high, _middle_range(others)[1])
    # Peaks that come in many heights are a signal, such as a heavy tail, unless they dwarf all else.
    reach = MAX_TAIL * (high - low)
    distinct = np.unique(ascending[(ascending > low - reach) & (ascending < high + reach)])
    if len(distinct) >= MANY_PEAKS:
        low, high = min(low, distinct[MANY_PEAKS - 1]), max(high, distinct[-MANY_PEAKS])
    return low - MARGIN * (high - low), high + MARGIN * (high - low)


def _middle_range(ascending: Array) -> tuple[float, float]:
    """The 1st and 99th percentile, rounded inwards."""
    outer = math.ceil((len(ascending) - 1) / 100)
    return ascending[outer], ascending[-1 - outer]


def clipped_moments(values: Array, clip: bool) -> tuple[float, float, list[float]]:
    """The mean, standard deviation and bounds of one feature's training values `[N]`, which have no NaN."""
    bounds = spike_bounds(values).tolist() if clip else [-UNBOUNDED, UNBOUNDED]
    clipped = values.astype(np.float64).clip(*bounds)
    mean, std = pool(np.ones(1), clipped.mean().reshape(1, 1), clipped.var().reshape(1, 1))
    return mean.item(), std.item(), bounds


def z_bounds(statistics: dict[str, Any]) -> Array:
    """The `bounds` of fitted statistics in standard deviations from their `mean`, `[2,...]`."""
    mean, std = np.array(statistics["mean"]), np.array(statistics["std"])
    low, high = statistics.get("bounds") or (-UNBOUNDED, UNBOUNDED)
    return np.stack([(low - mean) / std, (high - mean) / std]).clip(-MAX_Z_SCORE, MAX_Z_SCORE)


def is_spike(values: Array, bounds: Any) -> Array:
    low, high = np.array(bounds, np.float64)
    return np.asarray((values < low) | (values > high))


def note_spikes(rows: Array, count: int, of: str = "") -> Note:
    """Flag the `rows` that hold some of `count` spikes. `of` may name their feature."""
    values = counted(count, "value") + (f" of {of}" if of else "")
    text = f"has a spike, far outside the training values: {values} clipped. If such are real, set clip_spikes to false"
    return Reason(text, skips=False, grave=True).at(rows)
