"""The store's index, a structured array with one record per row, and the byte layout of a decoded sample."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import xxhash

from feedline.engine.digests import Array, digest_each

Fields = list[tuple[Any, ...]]  # fields of a NumPy structured dtype
Sample = dict[str, Array]  # named parts: always `input`, and any others of its modality, such as `mask`

FIELDS: Fields = [
    ("file_status", "u8"),  # stands in for `cache_key` as long as the files are untouched; 0 if there are none
    ("cache_key", "u8"),  # changes whenever reading the sample would give something else
    ("raw_digest", "u8"),  # of the input as it was read: the same under any options, on any machine
    ("decoded_digest", "u8"),  # of the decoded input: equal for exact duplicates
    ("checksum", "u8"),  # of the stored bytes
    ("size", "i8"),  # the number of stored bytes
    ("offset", "i8"),  # in the data file; -1 for a sample that is not there
    ("readable", "?"),
]
PART: Fields = [("start", "u4"), ("dtype", "S3"), ("shape", "i4", 3)]  # the shape is padded with zeros
PART_ALIGN = 8


class Decoded(NamedTuple):
    """A decoded sample, ready to be stored.

    Args:
        parts: Arrays by name. `input` must be there and not be empty, and no array may have over three axes.
        facts: Per-sample metadata: a value for each of the modality's own fields in the index.
    """

    parts: Sample
    facts: dict[str, Any]


def new_index(count: int, parts: tuple[str, ...], facts: Fields) -> Array:
    """Allocate an empty index of `count` records: `FIELDS`, a `PART` for each name in `parts`, then `facts`."""
    index = np.zeros(count, [*FIELDS, *((name, PART) for name in parts), *facts])
    index["offset"] = -1
    return index


def describe(index: Array, rows: list[int], samples: list[Decoded]) -> list[bytes]:
    """Serialise decoded samples, and fill in their records at `rows` of the index in place.

    Returns:
        The bytes to store for each sample: its parts in order, each padded to `PART_ALIGN`.
    """
    pieces: list[list[Any]] = [[] for _ in rows]
    starts = np.zeros(len(rows), np.int64)
    for name in samples[0].parts:
        arrays = [sample.parts[name] for sample in samples]
        part = index[name]
        part["start"][rows] = starts
        part["dtype"][rows] = [array.dtype.str for array in arrays]
        part["shape"][rows] = [(*array.shape, 0, 0)[:3] for array in arrays]
        for own, array in zip(pieces, arrays, strict=True):
            own += [np.ascontiguousarray(array), bytes(-array.nbytes % PART_ALIGN)]
        starts += [array.nbytes + -array.nbytes % PART_ALIGN for array in arrays]
    blobs = list(map(b"".join, pieces))
    for name in samples[0].facts:
        index[name][rows] = [sample.facts[name] for sample in samples]
    index["decoded_digest"][rows] = digest_each(sample.parts["input"] for sample in samples)
    index["checksum"][rows] = np.fromiter(map(xxhash.xxh3_64_intdigest, blobs), np.uint64)
    index["size"][rows] = list(map(len, blobs))
    index["readable"][rows] = True
    return blobs


def view(content: Any, start: int, dtype: Any, *shape: int) -> Array:
    """Return a zero-copy array over the buffer `content` from byte `start`. Zeros in `shape` are padding."""
    return np.ndarray(tuple(filter(None, shape)) or (0,), dtype, content, start)


def views(content: Any, offsets: Array, parts: Array) -> Iterator[Array]:
    """Apply `view` to one part of several samples, given the samples' `offsets` and the part's `PART` records."""
    starts = (offsets + parts["start"]).tolist()
    dtypes = parts["dtype"].tolist()
    shapes = parts["shape"].T.tolist()
    axes = [lengths for lengths in shapes if any(lengths)]
    if not axes or len(set(dtypes)) > 1 or not all(map(all, axes)):
        return map(view, repeat(content), starts, dtypes, *shapes)
    # With one dtype and number of axes, which is usual, no Python code need run for each sample.
    return map(np.ndarray, zip(*axes, strict=True), repeat(np.dtype(dtypes[0])), repeat(content), starts)


def pool(counts: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Combine per-sample means and variances into overall ones (the law of total variance).

    Args:
        counts: The number of values behind each mean, `[N]`.
        means: `[N,F]`, for F features.
        variances: `[N,F]`.

    Returns:
        The mean `[F]` and standard deviation `[F]`. A constant feature gets a standard deviation of 1, so that dividing
            by it is safe.
    """
    weights = counts[:, None] / counts.sum()
    mean = np.sum(weights * means, axis=0)
    std = np.sqrt(np.sum(weights * (variances + (means - mean) ** 2), axis=0))
    return mean, np.where(std > 1e-12 * np.abs(mean), std, 1.0)
