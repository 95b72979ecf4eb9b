"""Fit and apply the standardisation of measurements: the features of sequences, and the channels of arrays."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.engine.cache import pool
from feedline.engine.digests import Array
from feedline.engine.workers import cores, thread_map

CHUNK = 1 << 17  # values that are standardised at a time, so that they stay in the CPU's cache


def mean_and_std(blocks: Iterable[Array], bounds: Array | None = None) -> tuple[Array, Array]:
    """Compute each feature's mean and standard deviation, `[F]`, over blocks of values `[N,F]`.

    The values are first clipped to any `bounds` `[2,F]`.
    """

    def moments(values: Array) -> tuple[int, Array, Array]:
        if bounds is not None:
            values = values.clip(*bounds)
        origin = values[0].astype(np.float64)  # measured from it, a constant feature has a variance of exactly 0
        centred = values - origin
        return len(values), origin + centred.mean(axis=0), centred.var(axis=0)

    counts, means, variances = map(np.array, zip(*thread_map(moments, blocks, cores()), strict=True))
    mean, std = pool(counts, means - means[0], variances)
    return mean + means[0], std


class Standardizer:
    """Computes `(item - mean) / std`, clipped to `bounds`, for many items of one `shape`.

    An item is a sequence's step `[F]` or a whole array `[C,...]`. `mean`, `std` and both `bounds`, which are in
    standard deviations, must broadcast against it.

    It computes in `float32`, which is twice as fast, unless the statistics need `float64` or `exact` asks for it.
    """

    def __init__(self, shape: tuple[int, ...], mean: Array, std: Array, bounds: Any, exact: bool = False) -> None:
        float32_is_enough = not exact and np.all((np.abs(mean) < 100 * std) & (std > 1e-30) & (std < 1e30))
        constants = np.array(np.broadcast_arrays(mean, std, *bounds), np.float32 if float32_is_enough else np.float64)
        self.constants = constants[:, None]
        self.items_at_once = max(1, CHUNK // math.prod(shape))
        if self.items_at_once > 1:  # NumPy is twice as fast where it need not broadcast along a short axis
            self.constants = np.broadcast_to(self.constants, (4, self.items_at_once, *shape)).copy()
        self.shape = shape
        self.safe_low, self.safe_high = constants[2].max(), constants[3].min()  # no feature is clipped between these

    def __call__(self, items: Array | list[Array], out: Array | None = None) -> Array:
        """Standardise `items` into `float32` `[N,*shape]`, using `out` if it is given."""
        if out is None:
            out = np.empty((len(items), *self.shape), np.float32)
        needs_float64 = np.result_type(items[0], self.constants) == np.float64
        for start in range(0, len(items), self.items_at_once):
            rows = slice(start, start + self.items_at_once)
            chunk = np.empty(out[rows].shape) if needs_float64 else out[rows]
            mean, std, low, high = self.constants[:, : len(chunk)]
            if len(chunk) == 1:  # one pass less over a large array
                np.subtract(items[start], mean, out=chunk)
            else:
                chunk[:] = items[rows]
                chunk -= mean
            chunk /= std
            if chunk.min() < self.safe_low or chunk.max() > self.safe_high:  # looking is faster than clipping
                chunk.clip(low, high, out=chunk)
            out[rows] = chunk
        return out
