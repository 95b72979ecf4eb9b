"""Checks and statistics over cached sequences: transposed axes, missing-value sentinels, and each one's level."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import Note, Samples
from feedline.engine.samples.numbers import FILLS
from feedline.engine.samples.screen import note_filled


class Block(NamedTuple):
    """Several sequences, concatenated."""

    rows: Array  # [N]
    starts: Array  # [N], the offset of each in `steps`
    lengths: Array  # [N]
    steps: Array  # [T,F]


def in_blocks(store: Store, rows: Array) -> Iterator[Block]:
    """Read these rows in blocks of about 4 MiB, or one at a time where a row is larger."""
    if not len(rows):
        return
    block_ids = np.cumsum(store.index["size"][rows]) >> 22
    for block in np.split(rows, np.flatnonzero(np.diff(block_ids)) + 1):
        arrays = [sample["input"] for sample in store.read(block, ["input"])]
        lengths = np.array(list(map(len, arrays)))
        steps = np.concatenate(arrays, axis=None).reshape(lengths.sum(), -1)
        yield Block(block, lengths.cumsum() - lengths, lengths, steps)
        store.release_memory()


def levels(store: Store, rows: Array, mean: Array, std: Array) -> dict[str, Array]:
    """Each row's highest and lowest feature mean, and the log of its spread, once standardised by `mean` and `std`."""
    found = [np.zeros((3, 0))]
    for block in in_blocks(store, rows):
        scaled = ((block.steps - mean) / std).clip(-1e9, 1e9)
        level, square = np.add.reduceat([scaled, scaled**2], block.starts, axis=1) / block.lengths[:, None]
        spread = np.sqrt((square - level**2).clip(0).mean(axis=1))
        found.append(np.stack([level.max(axis=1), level.min(axis=1), np.log(spread + 1e-3)]))
    return dict(zip(("highest level", "lowest level", "spread"), np.concatenate(found, axis=1), strict=True))


def refuse_transposed(samples: Samples, store: Store) -> None:
    """Raise `DataError` if the arrays look like `[F,T]` rather than `[T,F]`.

    The time axis is the one that is long, may vary in length, and along which the values change smoothly.
    """
    rows = samples.used
    first, last = store.index["input"]["shape"][rows, :2].T
    if not len(rows):
        return
    usual_first, usual_last = np.median(first), np.median(last)
    if np.mean(first == usual_first) < 0.9 or usual_last <= max(usual_first, 8):
        return
    probed = rows[last > 0]
    arrays = [store[row]["input"] for row in probed[:: len(probed) // 32 + 1].tolist()]
    along_first, along_last = (np.median([_roughness(array, axis) for array in arrays]) for axis in (0, 1))
    varying = np.mean(last == usual_last) < 0.9
    long = usual_last >= 8 * usual_first
    if varying or along_last < 0.5 * along_first or (long and along_first > 0.8 * along_last):
        raise DataError(
            f"{samples.cell('id', rows[0])} has the shape {list(store[rows[0]]['input'].shape)}, which looks like "
            "[features, steps]. Set time_axis to last if it is, or to first if the steps come first."
        )


def _roughness(array: Array, axis: int) -> float:
    """The mean absolute change along an axis."""
    return float(np.abs(np.diff(array, axis=axis)).mean()) if array.shape[axis] > 1 else np.inf


def note_sentinels(
    samples: Samples, store: Store, rows: Array, given: Sequence[float] | None, usual: Array | None
) -> Note:
    """Flag the rows that hold a missing-value sentinel, such as -9999.

    `given` lists the sentinels. If it is None, any of `FILLS` counts where it lies far outside its feature's range, so
    a real spike is not flagged. `usual` is each feature's range in a finished run. With neither, `DataError` is raised
    if over a tenth of the rows would be flagged.
    """
    low, high = np.inf, -np.inf
    found = []
    for block, starts, _, steps in in_blocks(store, rows):
        fills = np.abs(steps) >= 99 if given is None else np.ones(steps.shape, bool)
        fills[fills] = np.isin(steps[fills], np.array(FILLS if given is None else given, steps.dtype))
        low = np.minimum(low, steps.min(axis=0, where=~fills, initial=np.inf))
        high = np.maximum(high, steps.max(axis=0, where=~fills, initial=-np.inf))
        step, feature = np.nonzero(fills)
        owner = block[np.searchsorted(starts, step, "right") - 1]
        found += np.unique(np.stack([owner, feature, steps[fills]], axis=1), axis=0).tolist()
    lowest, highest = np.atleast_1d(low, high) if usual is None else usual
    values = {}
    for row, column, value in found:
        bottom, top = float(lowest[int(column)]), float(highest[int(column)])
        if given is not None or (bottom <= top and max(bottom - value, value - top) > top - bottom):
            values[int(row)] = f"{value:.10g}"
    return note_filled(samples, values, len(rows) if given is None and usual is None else None)
