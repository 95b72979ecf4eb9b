"""What the store knows of each row without reading it, and how a decoded sample is laid out in bytes."""

from typing import Any, NamedTuple

import numpy as np
import xxhash

from feedline.engine.digests import Array, digest_each

Fields = list[tuple[Any, ...]]
Sample = dict[str, Array]  # named parts: always `input`, and any others of its kind, such as `mask`

FIELDS: Fields = [
    ("file_status", "u8"),  # stands in for `cache_key` as long as the files are untouched; 0 if there are none
    ("cache_key", "u8"),  # changes whenever reading the sample would give something else
    ("raw_digest", "u8"),  # of the input as it was read: the same under any options, on any machine
    ("decoded_digest", "u8"),  # of the decoded input: equal for exact copies
    ("checksum", "u8"),  # of the stored bytes
    ("size", "i8"),  # and how many they are
    ("offset", "i8"),  # in the data file; -1 for a sample that is not there
    ("readable", "?"),
]
PART: Fields = [("start", "u4"), ("dtype", "S3"), ("shape", "i4", 3)]  # the shape is filled up with zeros
PART_ALIGN = 8


class Decoded(NamedTuple):
    """A sample on its way into the store. Its input is not empty, and no part has over three axes."""

    parts: Sample
    facts: dict[str, Any]


def new_index(count: int, parts: tuple[str, ...], facts: Fields) -> Array:
    index = np.zeros(count, [*FIELDS, *((name, PART) for name in parts), *facts])
    index["offset"] = -1
    return index


def describe(index: Array, rows: list[int], samples: list[Decoded]) -> list[bytes]:
    """Fill in what these rows of the index say of their samples, and return the bytes to store for each."""
    blobs = [b""] * len(rows)
    for name in samples[0].parts:
        arrays, part = [sample.parts[name] for sample in samples], index[name]
        part["start"][rows] = list(map(len, blobs))
        part["dtype"][rows] = [array.dtype.str for array in arrays]
        part["shape"][rows] = [(*array.shape, 0, 0)[:3] for array in arrays]
        blobs = [
            blob + one.tobytes() + bytes(-one.nbytes % PART_ALIGN) for blob, one in zip(blobs, arrays, strict=True)
        ]
    for name in samples[0].facts:
        index[name][rows] = [sample.facts[name] for sample in samples]
    index["decoded_digest"][rows] = digest_each(sample.parts["input"] for sample in samples)
    index["checksum"][rows] = np.fromiter(map(xxhash.xxh3_64_intdigest, blobs), np.uint64)
    index["size"][rows], index["readable"][rows] = list(map(len, blobs)), True
    return blobs


def view(content: Any, start: int, dtype: Any, *shape: int) -> Array:
    """One part, where it lies among the stored bytes."""
    return np.ndarray(tuple(filter(None, shape)) or (0,), dtype, content, start)


def pool(counts: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and deviation of each feature over all parts, given [part] and two [part, feature] arrays.

    A constant feature gets a deviation of 1, so that dividing by it is safe.
    """
    weights = counts[:, None] / counts.sum()
    mean = np.sum(weights * means, axis=0)
    deviation = np.sqrt(np.sum(weights * (variances + (means - mean) ** 2), axis=0))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
