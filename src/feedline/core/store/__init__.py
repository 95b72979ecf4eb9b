"""Each sample decoded once, packed into one memory-mapped file, and read back by row."""

import logging
import mmap
import multiprocessing.context
import multiprocessing.reduction
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
import xxhash
from tqdm import tqdm

from feedline.core.digests import Array, digest, find
from feedline.core.errors import DataError, cause
from feedline.core.store.cache import Shelf, open_shelf
from feedline.core.workers import cores, in_threads

log = logging.getLogger("feedline")

Fields = list[tuple[Any, ...]]
NOTHING = np.zeros(0, np.uint8)
DISK_RESERVE = 256 << 20
CHUNK = 8
FIELDS: Fields = [
    ("stamp", "u8"),  # stands for `key` as long as the file is untouched; 0 if there is none
    ("key", "u8"),  # changes whenever reading the sample would give something else
    ("content", "u8"),  # the sample as it was read: the same under any options, on any machine
    ("digest", "u8"),  # the decoded array: equal for exact copies
    ("check", "u8"),  # the stored bytes
    ("offset", "i8"),  # -1 for a sample that is decoded on the fly, or broken
    ("size", "i8"),
    ("dtype", "S3"),
    ("shape", "i4", 3),  # padded with zeros
]


class Entry(NamedTuple):
    """A stored sample: its array, and whatever bytes its kind keeps beside it."""

    array: Array
    extra: Array = NOTHING


@dataclass
class Decoded:
    """A sample on its way into the store."""

    array: Array
    extra: Array = field(default_factory=lambda: NOTHING)
    facts: dict[str, Any] = field(default_factory=dict)  # values for the kind's own columns of the index
    content: int = 0


class Decoder(Protocol):
    """What the store needs to know of the samples, by row."""

    ids: Array
    recipe: str | None  # all that affects decoding; None if nothing may be kept between runs
    facts: Fields

    def stamps(self, rows: Array) -> Array: ...
    def key(self, row: int) -> int: ...
    def decode(self, row: int, key: int | None) -> Decoded: ...


class Store:
    """`store[row]` is a read-only view of a sample. `index` describes every row."""

    def __init__(self, index: Array, file: IO[bytes] | None, decoder: Decoder | None, folder: Path | None) -> None:
        self.index = index
        self.folder = folder
        self.decoder = decoder
        self._open(file)

    @classmethod
    def without_samples(cls, identities: Array) -> "Store":
        """An index alone, for a module that keeps its samples elsewhere."""
        index = np.zeros(len(identities), FIELDS)
        index["content"] = index["digest"] = identities
        index["offset"], index["size"] = -1, 1
        return cls(index, None, None, None)

    def __getitem__(self, row: int) -> Entry:
        offset, size, dtype, shape = self._places[row].item()
        if offset < 0 or self._bytes is None:
            return self._decode_again(row)
        array = np.ndarray(tuple(filter(None, shape.tolist())), dtype, self._bytes, offset)
        return Entry(array, self._bytes[offset + array.nbytes : offset + size])

    def held(self) -> Array:
        """The rows that can be read back."""
        return np.flatnonzero(self.index["size"])

    def entries(self, rows: Array, fetched: Sequence[bytes] | None) -> list[Entry]:
        return [self[row] for row in rows.tolist()]

    def fetch_ahead(self, batches: list[Array]) -> Iterator[Sequence[bytes] | None]:
        """For each batch in turn, what `entries` needs beside its rows. A local store needs nothing."""
        return repeat(None, len(batches))

    def _open(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._places = self.index[["offset", "size", "dtype", "shape"]]
        self._bytes = None
        if file and os.fstat(file.fileno()).st_size:
            self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def _decode_again(self, row: int) -> Entry:
        assert self.decoder is not None
        try:
            decoded = self.decoder.decode(row, None)
        except Exception as error:
            raise DataError(f"{self.decoder.ids[row]} can no longer be read: {cause(error)}") from error
        if digest(decoded.array) != self.index["digest"][row]:
            raise DataError(f"{self.decoder.ids[row]} has changed since the run began. Start it again.")
        return Entry(decoded.array, decoded.extra)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is handed the open file, as its name may be gone. Other copies decode on the fly.
        state: dict[str, Any] = {"index": self.index, "folder": self.folder, "decoder": self.decoder}
        if self._file and os.name == "posix" and multiprocessing.context.get_spawning_popen():
            state["handle"] = multiprocessing.reduction.DupFd(self._file.fileno())
            if np.all(self.index["offset"][self.index["size"] > 0] >= 0):
                state["decoder"] = None  # not needed, and a user's module may not survive pickling
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        handle = state.pop("handle", None)
        vars(self).update(state)
        self._open(handle and open(handle.detach(), "rb", buffering=0))  # noqa: SIM115

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()


def build_store(decoder: Decoder, rows: Array, cache_dir: Path | None, root: Path) -> tuple[Store, dict[int, str]]:
    """Store these rows, decoding only those that the cache lacks. Also returns why some are broken."""
    index = np.zeros(len(decoder.ids), FIELDS + decoder.facts)
    index["offset"] = -1
    with ExitStack() as stack:
        try:
            shelf = stack.enter_context(open_shelf(cache_dir, root, decoder.recipe, index.dtype))
        except OSError as error:
            log.warning(f"The cache in {cache_dir} cannot be written ({error.strerror}): decoding on the fly.")
            broken = _fill(index, rows, decoder, index[:0], lambda blob, left: -1)
            return Store(index, None, decoder, None), broken
        broken = _fill(index, rows, decoder, shelf.index, _writer(shelf, cache_dir))
        shelf.commit(index)
        return Store(index, shelf.file, decoder, shelf.folder), broken


def _fill(
    index: Array, rows: Array, decoder: Decoder, known: Array, write: Callable[[bytes, int], int]
) -> dict[int, str]:
    stamps = decoder.stamps(rows)
    untouched = np.where(stamps == 0, -1, find(stamps, known["stamp"]))
    for some in np.array_split(np.flatnonzero(untouched >= 0), 16):  # in parts, or a third index would be made
        index[rows[some]] = known[untouched[some]]
    rest = rows[untouched < 0]
    by_key = np.argsort(known["key"])
    keys = known["key"][by_key]

    def fetch(row: int) -> bytes | str | None:
        """Fill in the row, and return its bytes if they are new, or why it is broken."""
        try:
            key = decoder.key(row)
            at = int(keys.searchsorted(np.uint64(key)))
            if at < len(keys) and keys[at] == key:
                index[row] = known[by_key[at]]
                return None
            return describe(index[row], key, decoder.decode(row, key))
        except Exception as error:  # decoders raise whatever they like at a broken file
            return cause(error)

    broken = {}
    chunks = (rest[start : start + CHUNK].tolist() for start in range(0, len(rest), CHUNK))
    results = in_threads(lambda chunk: [(row, fetch(row)) for row in chunk], chunks, cores())
    with tqdm(total=len(rest), desc="Decoding", unit="sample", delay=0.5, leave=False) as progress:
        left = len(rest)
        for chunk in results:
            for row, result in chunk:
                if isinstance(result, str):
                    broken[row] = result
                elif result is not None:
                    index["offset"][row] = write(result, left)
                left -= 1
            progress.update(len(chunk))
    index["stamp"][rows] = stamps
    return broken


def describe(record: Any, key: int, decoded: Decoded) -> bytes:
    """Fill in a row of the index, and return the bytes to store."""
    array = decoded.array
    if not array.size or not 1 <= array.ndim <= 3:
        raise DataError(f"it decodes to an array of shape {array.shape}")
    blob = b"".join([np.ascontiguousarray(array).data, np.ascontiguousarray(decoded.extra).data])
    values = {
        "key": key,
        "content": decoded.content,
        "digest": digest(array),
        "check": xxhash.xxh3_64_intdigest(blob),
        "size": len(blob),
        "dtype": array.dtype.str,
        "shape": (*array.shape, 0, 0)[:3],
    }
    for name, value in (values | decoded.facts).items():
        record[name] = value
    return blob


def _writer(shelf: Shelf, cache_dir: Path | None) -> Callable[[bytes, int], int]:
    """Appends entries, given how many are left, until it is clear that the rest would not fit."""
    room = shutil.disk_usage(cache_dir or tempfile.gettempdir()).free - DISK_RESERVE
    count = written = 0
    full = False

    def write(blob: bytes, left: int) -> int:
        nonlocal count, written, full
        if full:
            return -1
        count, written = count + 1, written + len(blob)
        expected = written + (left - 1) * written // count if count >= 64 else written
        try:
            if expected > room:
                raise OSError(0, f"about {expected >> 20:,} MiB are needed")
            return shelf.append(blob)
        except OSError as error:
            full = True
            log.warning(f"The decoded samples do not fit on the disk ({error.strerror}): decoding on the fly.")
            return -1

    return write
