"""Read, check and standardise arrays `[C,...]` at their full depth, for `data/arrays.py`."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image

from feedline.engine.cache import Fields, Store, pool
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import UNREADABLE, Note, Samples
from feedline.engine.samples.numbers import FILLS
from feedline.engine.samples.screen import note_filled
from feedline.engine.spikes import is_spike, note_spikes, spike_bounds, z_bounds
from feedline.engine.workers import cores, thread_map

MAX_AXES = 4  # the channels and up to three more
MAX_VALUES = 1 << 27  # in one array
FILL_FACTS: Fields = [("fill", "f8"), ("value_range", "f8", 2)]
AT_ONCE = 1 << 18  # values that are standardised at a time, which stay in the CPU's cache
SAMPLED = 20_000  # values of each channel, from which its bounds are taken
LARGEST = 1e30  # a larger value is a mark for missing data, and its square would overflow


def read_array(path: Path, channels_last: bool) -> Array:
    """Read a .npy file or a TIFF. One that is past the limit is refused unread, and nothing is unpickled.

    A TIFF says which axis has its bands, so that is put where the caller expects it.
    """
    if not isinstance(path, Path):  # the bytes in a table's cell
        return np.asarray(np.load(path, allow_pickle=False))
    if path.suffix.lower() not in (".tif", ".tiff"):
        return np.lib.format.open_memmap(path, "r")
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        _refuse_large(series.shape)
        array = series.asarray()
    bands = [axis for axis, name in enumerate(series.axes) if name in "CS"]
    if not bands and array.ndim == 2:
        array, bands = array[None], [0]
    return np.moveaxis(array, bands[0], -1 if channels_last else 0) if bands else array


def channels_first(array: Array, channel_axis: str | None) -> Array:
    """Check an array, and return it as contiguous `[C,...]`."""
    if channel_axis == "none" and array.shape[:1] != (1,):
        array = array[None]
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= MAX_AXES or not array.size:
        raise DataError(f"expected numbers with channels and 1 to 3 more axes, not {array.dtype} {list(array.shape)}")
    _refuse_large(array.shape)
    array = np.moveaxis(array, -1, 0) if channel_axis == "last" else array
    array = np.ascontiguousarray(array, np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="))
    if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        raise DataError("it has values that are NaN, infinite or a mark for no data. Fill them in your read_file")
    return array


def _refuse_large(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=np.float64) > MAX_VALUES:
        raise DataError(f"{list(shape)} is past the limit of {MAX_VALUES:,} values in a row; cut it into tiles")


def _usual_shape(store: Store, rows: Array) -> list[int]:
    shapes, counts = np.unique(store.index["axes"][rows], axis=0, return_counts=True)
    return [size for size in shapes[counts.argmax()].tolist() if size] if len(rows) else []


def refuse_unclear_channels(samples: Samples, store: Store) -> None:
    """Channels come first if that axis is shorter than the last, or if the last two make a square of another size."""
    shape = _usual_shape(store, samples.used)
    if shape and shape[0] >= shape[-1] and not shape[-2] == shape[-1] != shape[0]:
        raise DataError(
            f"Arrays such as {samples.cell('id', samples.used[0])} have the shape {shape}, which does not show where "
            "their channels are. Set channel_axis to first, to last, or to none if they have only one."
        )


def note_other_shapes(samples: Samples, store: Store, shape: list[int] | None) -> Note:
    """Skip the rows that do not have this shape or, for a new run, the most common one."""
    rows = samples.used
    shape = shape or _usual_shape(store, rows)
    axes = store.index["axes"][rows]
    other = np.any(axes != np.pad(shape, (0, MAX_AXES - len(shape))), axis=1)
    details = (f"its shape is {one[one > 0].tolist()}, not {shape}. Crop or pad it in read_file" for one in axes[other])
    return UNREADABLE.at(rows[other], details)


def find_fill(array: Array, given: list[float] | None) -> dict[str, Any]:
    """`FILL_FACTS`: a value that may mark no data, or NaN, and the range of all other values."""
    extremes = np.array([array.min(), array.max()], np.float64)
    sought = np.array(given if given is not None else extremes[np.isin(extremes.astype("f4"), np.array(FILLS, "f4"))])
    is_fill = np.isin(array, sought if array.dtype.kind != "f" else sought.astype(array.dtype)) if len(sought) else None
    if is_fill is None or not is_fill.any():
        return {"fill": np.nan, "value_range": extremes}
    others = array[~is_fill].astype(np.float64)
    return {"fill": array[is_fill].min(), "value_range": (others.min(initial=np.inf), others.max(initial=-np.inf))}


def note_fills(samples: Samples, store: Store, given: list[float] | None, asks: bool) -> Note:
    """Skip the rows with a value that the user named, or with a customary one far outside the range of all others."""
    rows = samples.used
    fills, ranges = store.index["fill"][rows], store.index["value_range"][rows]
    low, high = ranges[:, 0].min(initial=np.inf), ranges[:, 1].max(initial=-np.inf)
    found = ~np.isnan(fills) if given is not None else np.maximum(low - fills, fills - high) > high - low
    values = {row: f"{fill:.10g}" for row, fill in zip(rows[found].tolist(), fills[found], strict=True)}
    return note_filled(samples, values, len(rows) if asks and given is None else None)


def channel_bounds(store: Store, rows: Array) -> Array:
    """Each channel's bounds for spikes, `[2,C]`, from a sample of these rows' values."""
    rows = rows[:: len(rows) // 500 + 1]
    random = np.random.default_rng(0)
    arrays = (store[row]["input"] for row in rows.tolist())
    values = [array[:, random.integers(array.shape[1], size=SAMPLED // len(rows))] for array in arrays]
    return spike_bounds(np.concatenate(values, axis=1).T)


def note_clipped(store: Store, rows: Array, bounds: list[list[float]]) -> Note:
    """Flag the rows with spikes. Only those whose range exceeds some channel's bounds are read."""
    low, high = store.index["value_range"][rows].T
    rows = rows[(low < max(bounds[0])) | (high > min(bounds[1]))]
    counts = np.array([is_spike(store[row]["input"].T, bounds).sum() for row in rows.tolist()], np.int64)
    store.release_memory()
    return note_spikes(rows[counts > 0], int(counts.sum()))


def channel_statistics(store: Store, rows: Array, bounds: Array | None) -> tuple[Array, Array]:
    """Compute each channel's mean and standard deviation, `[C]`, over all values of these rows."""
    low, high = (-np.inf, np.inf) if bounds is None else bounds[..., None]
    # Measured from one value, so that a constant channel's variance is exactly 0.
    origin = store[int(rows[0])]["input"][:, :1].astype(np.float64).clip(low, high)

    def moments(row: int) -> Array:
        centred = store[row]["input"] - origin
        centred.clip(low - origin, high - origin, out=centred)
        return np.stack([centred.mean(axis=1), centred.var(axis=1)])

    means, variances = np.stack(list(thread_map(moments, rows.tolist(), cores())), axis=1)
    store.release_memory()
    mean, std = pool(np.ones(len(rows)), means, variances)
    return mean + origin[:, 0], std


class Standardizer:
    """Writes `(array - mean) / std`, clipped to any `bounds`, by the statistics of arrays `[C,...]`."""

    def __init__(self, statistics: dict[str, Any]) -> None:
        shape, mean, std = (statistics[name] for name in ("array_shape", "mean", "std"))
        by_channel = (-1, *[1] * (len(shape) - 1))
        self.bounds = z_bounds(statistics).reshape(2, *by_channel).astype(np.float32)
        self.mean = np.reshape(mean, by_channel)
        self.at_once = (AT_ONCE - 1) // math.prod(shape)  # arrays
        # NumPy is twice as fast where it need not broadcast along short rows.
        whole = shape if self.at_once else self.mean.shape
        self.offset = np.broadcast_to(self.mean, whole).astype(np.float32, order="C")
        self.gain = np.broadcast_to(1 / np.reshape(std, by_channel), whole).astype(np.float32, order="C")

    def __call__(self, arrays: list[Array], out: Array) -> None:
        """`out` is float32 `[B,C,...]`."""
        is_exact = all(np.can_cast(dtype, np.float32) for dtype in {array.dtype for array in arrays})
        if is_exact and self.at_once:
            for start in range(0, len(arrays), self.at_once):
                chunk = np.stack(arrays[start : start + self.at_once], out=out[start : start + self.at_once])
                chunk -= self.offset
                chunk *= self.gain
                self._clip(chunk)
            return
        for array, row in zip(arrays, out, strict=True):
            np.subtract(array, self.offset if is_exact else self.mean, out=row, casting="same_kind")
            row *= self.gain
            self._clip(row)

    def _clip(self, values: Array) -> None:
        low, high = self.bounds
        if values.min() < low.max() or values.max() > high.min():  # looking is several times faster than clipping
            values.clip(low, high, out=values)


def picture(array: Array) -> Image.Image:
    """An 8-bit picture of an array: the middle slice of a volume, with its channels averaged into at most three."""
    planes = array[:, array.shape[1] // 2] if array.ndim == 4 else array
    planes = planes[None] if planes.ndim == 2 else planes
    groups = np.array_split(planes, 3 if len(planes) >= 3 else 1)
    means = np.stack([group.mean(axis=0, dtype=np.float64) for group in groups], axis=2)
    return Image.fromarray(cv2.normalize(means, means, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
