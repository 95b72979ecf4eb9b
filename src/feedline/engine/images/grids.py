"""Read and check arrays `[C,...]` at their full depth, for `data/arrays.py`."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image

from feedline.engine.cache import Fields, Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.npy import read_npy, refuse_large
from feedline.engine.samples import UNREADABLE, Note, Samples
from feedline.engine.samples.numbers import FILLS
from feedline.engine.samples.screen import note_filled
from feedline.engine.spikes import is_spike, note_spikes, spike_bounds

MAX_AXES = 4  # the channels and up to three more
MAX_VALUES = 1 << 27  # in one array
FILL_FACTS: Fields = [("fill", "f8"), ("value_range", "f8", 2)]
SAMPLED = 20_000  # values of each channel, from which its bounds are taken
LARGEST = 1e30  # a larger value is a mark for missing data, and its square would overflow


def read_array(path: Path, channels_last: bool) -> Array:
    """Read a .npy file or a TIFF. One that is past the limit is refused unread, and nothing is unpickled.

    A TIFF says which axis has its bands, so that is put where the caller expects it.
    """
    if not (isinstance(path, Path) and path.suffix.lower() in (".tif", ".tiff")):
        return read_npy(path)
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        refuse_large(series.shape, MAX_VALUES)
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
    refuse_large(array.shape, MAX_VALUES)
    array = np.moveaxis(array, -1, 0) if channel_axis == "last" else array
    array = np.ascontiguousarray(array, np.uint8 if array.dtype == bool else array.dtype.newbyteorder("="))
    if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        raise DataError("it has values that are NaN, infinite or a mark for no data. Fill them in your read_file")
    return array


def usual_shape(store: Store, rows: Array) -> list[int]:
    """The most common shape of these rows. The index pads each with zeros to `MAX_AXES`."""
    shapes, counts = np.unique(store.index["axes"][rows], axis=0, return_counts=True)
    return [size for size in shapes[counts.argmax()].tolist() if size] if len(rows) else []


def refuse_unclear_channels(samples: Samples, store: Store) -> None:
    """Ask for `channel_axis` unless the channels clearly come first.

    They do if the first axis is shorter than the last, or if the last two make a square of another size.
    """
    shape = usual_shape(store, samples.used)
    if shape and shape[0] >= shape[-1] and not shape[-2] == shape[-1] != shape[0]:
        raise DataError(
            f"Arrays such as {samples.cell('id', samples.used[0])} have the shape {shape}, which does not show where "
            "their channels are. Set channel_axis to first, to last, or to none if they have only one."
        )


def note_other_shapes(samples: Samples, store: Store, shape: list[int] | None) -> Note:
    """Skip the rows that do not have this shape or, for a new run, the most common one."""
    rows = samples.used
    shape = shape or usual_shape(store, rows)
    axes = store.index["axes"][rows]
    other = np.any(axes != np.pad(shape, (0, MAX_AXES - len(shape))), axis=1)
    details = (f"its shape is {one[one > 0].tolist()}, not {shape}. Crop or pad it in read_file" for one in axes[other])
    return UNREADABLE.at(rows[other], details)


def find_fill(array: Array, given: list[float] | None) -> dict[str, Any]:
    """Look for a no-data sentinel: one of `given`, or by default of `FILLS`.

    Returns:
        The `FILL_FACTS`: the sentinel or NaN as `fill`, and the range of all other values as `value_range`.
    """
    extremes = np.array([array.min(), array.max()], np.float64)
    if given is None:  # a customary sentinel can only be the lowest or the highest value
        given = extremes[np.isin(extremes.astype(np.float32), np.array(FILLS, np.float32))].tolist()
    sentinels = np.array(given, array.dtype if array.dtype.kind == "f" else None)
    if not given or not (is_fill := np.isin(array, sentinels)).any():
        return {"fill": np.nan, "value_range": extremes}
    others = array[~is_fill].astype(np.float64)
    return {"fill": array[is_fill].min(), "value_range": (others.min(initial=np.inf), others.max(initial=-np.inf))}


def note_fills(samples: Samples, store: Store, given: list[float] | None, asks: bool) -> Note:
    """Skip the rows with a sentinel. Unless it was `given`, it must lie far outside the range of all other values.

    With `asks`, a `DataError` is raised if that would skip over a tenth of the rows.
    """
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


def picture(array: Array) -> Image.Image:
    """An 8-bit picture of an array: the middle slice of a volume, with its channels averaged into at most three."""
    planes = array[:, array.shape[1] // 2] if array.ndim == 4 else array
    planes = planes[None] if planes.ndim == 2 else planes
    groups = np.array_split(planes, 3 if len(planes) >= 3 else 1)
    means = np.stack([group.mean(axis=0, dtype=np.float64) for group in groups], axis=2)
    return Image.fromarray(cv2.normalize(means, means, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
