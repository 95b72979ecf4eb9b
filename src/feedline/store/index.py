"""What the store knows of each row without reading it, and how a decoded sample is laid out in bytes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from feedline.digests import Array, digest
from feedline.errors import DataError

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
PART: Fields = [("start", "i8"), ("dtype", "S3"), ("shape", "i4", 3)]  # the shape is filled up with zeros
PART_ALIGN = 8


@dataclass(frozen=True)
class Decoded:
    """A sample on its way into the store, with its parts and facts in the order in which its kind declares them."""

    parts: Sample
    facts: dict[str, Any] = field(default_factory=dict)


def new_index(count: int, parts: tuple[str, ...], facts: Fields) -> Array:
    index = np.zeros(count, [*FIELDS, *((name, PART) for name in parts), *facts])
    index["offset"] = -1
    return index


def describe(decoded: Decoded, cache_key: int, raw_digest: int) -> tuple[tuple[Any, ...], bytes]:
    """A sample's row of the index, and the bytes to store."""
    input = decoded.parts["input"]
    if not input.size or not 1 <= input.ndim <= 3:
        raise DataError(f"it decodes to an array of shape {input.shape}")
    blob, places = b"", []
    for array in decoded.parts.values():
        places.append((len(blob), array.dtype.str, (*array.shape, 0, 0)[:3]))
        blob += array.tobytes() + bytes(-array.nbytes % PART_ALIGN)
    known = 0, cache_key, raw_digest, digest(input), xxhash.xxh3_64_intdigest(blob), len(blob), -1, True
    return (*known, *places, *decoded.facts.values()), blob


def view(content: Any, start: int, dtype: Any, shape: list[int]) -> Array:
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
