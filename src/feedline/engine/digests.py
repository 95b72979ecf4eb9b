"""64-bit hashes (XXH3) of names and content, equal on every machine."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Array = NDArray[Any]


def digest(value: object) -> int:
    """Hash an array's shape, dtype and values, or the `str` of any other value, to an unsigned 64-bit integer."""
    if not isinstance(value, np.ndarray):
        return xxhash.xxh3_64_intdigest(str(value).encode(errors="surrogatepass"))
    return xxhash.xxh3_64_intdigest(f"{value.shape}{value.dtype.str}".encode() + value.tobytes())


def digest_each(values: Iterable[object]) -> Array:
    """Apply `digest` to each value. Returns `uint64` `[N]`."""
    return np.fromiter(map(digest, values), np.uint64)


def digest_file(path: str | Path) -> int:
    """Hash a file's content, reading it in blocks."""
    with open(path, "rb", buffering=0) as file:
        return int(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest(), 16)


def digest_code(*files: str | None) -> int:
    """Hash source files for a cache key. Call it at import time: a file edited later is not the code that runs."""
    return digest([digest_file(str(file)) for file in files])


def mix(digests: Array, salt: Array | int) -> Array:
    """Rehash `uint64` digests with a salt (the SplitMix64 finaliser). The salt is broadcast against the digests."""
    salts = np.atleast_1d(np.asarray(salt, np.uint64))
    mixed = digests + (salts + 1) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return np.asarray(mixed ^ (mixed >> 31))


def find(wanted: Array, among: Array) -> Array:
    """For each value in `wanted`, return the index of its first occurrence in the 1-D array `among`, or -1."""
    if not len(among):
        return np.full(np.shape(wanted), -1)
    order = np.argsort(among, kind="stable")
    nearest = order[np.minimum(np.searchsorted(among[order], wanted), len(among) - 1)]
    return np.where(among[nearest] == wanted, nearest, -1)
