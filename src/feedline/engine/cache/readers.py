"""Readers fetch a row's raw sample, and compute the keys that tell whether its cached decoding is still valid."""

import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xxhash

from feedline.engine.cache.index import Decoded
from feedline.engine.digests import Array, digest, digest_file, mix
from feedline.engine.errors import DataError, cause
from feedline.engine.samples import Samples

# A file changed this recently could change again within one tick of its file system's clock.
MIN_AGE_NS = 50_000_000
MIN_AGE_COARSE_NS = 2_000_000_000  # for file systems with coarse timestamps


@dataclass(frozen=True)
class Reader:
    """Base class of readers. A row goes through `entries`, then `read`, then `decode`.

    Args:
        samples: The table of samples.
        decode: Turns what `read` returns into a `Decoded` to cache, or for a reader of targets into one array.
    """

    samples: Samples
    decode: Callable[[Any], Any]

    chunk: ClassVar[int] = 16  # rows that a worker takes at a time
    threaded: ClassVar[bool] = True

    def entries(self, rows: Array) -> list[Any]:
        """Return each row's entry, such as its id or its paths: the argument of `read` and `identify`."""
        return self.samples.texts("id", rows)

    def read(self, entry: Any) -> Any:
        """Return the raw sample for one entry."""
        return entry

    def identify(self, entry: Any) -> tuple[int, int | None]:
        """Return an entry's cache key, and the digest of its raw input, or None if that takes reading the sample."""
        key = digest(entry)
        return key, key

    def file_statuses(self, rows: Array) -> Array:
        """Return a `uint64` hash of each row's file metadata, a cheap check for changes. 0 means unknown."""
        return np.zeros(len(rows), np.uint64)


@dataclass(frozen=True)
class Files(Reader):
    """Reads samples from files, or from the bytes that a table embeds in their place.

    Args:
        folder: What the paths are relative to.
        read_file: Called with a path or a `BytesIO`.
        max_bytes: A larger file counts as unreadable.
        column: The column of paths, if they are not the inputs' own.
    """

    folder: Path
    read_file: Callable[[Any], Any]
    max_bytes: int
    column: str = ""

    def entries(self, rows: Array) -> list[Any]:
        paths = [self.folder / name for name in self._names(rows)]
        if self.column or "embedded" not in self.samples:
            return paths
        return [self.samples.cell("embedded", row) or path for row, path in zip(rows, paths, strict=True)]

    def read(self, entry: Path | bytes) -> Any:
        return _with_retries(lambda: self.read_file(io.BytesIO(entry) if isinstance(entry, bytes) else entry))

    def identify(self, entry: Path | bytes) -> tuple[int, int]:
        if isinstance(entry, bytes):
            key = xxhash.xxh3_64_intdigest(entry)
        elif not os.path.isfile(entry):
            raise DataError(f"there is no such file in {os.path.join(self.folder, '')}")
        elif os.path.getsize(entry) > self.max_bytes:
            raise DataError(f"past the limit of {self.max_bytes >> 20:,} MiB for a file")
        else:
            key = digest_file(entry)
        return key, key

    def file_statuses(self, rows: Array) -> Array:
        """Hash each file's name, inode, size, mtime and ctime. Any write moves ctime, which cannot be set back."""
        if os.name != "posix" or "embedded" in self.samples:  # Windows has no change time
            return super().file_statuses(rows)
        now = time.time_ns()
        prefix = os.path.join(self.folder, "")

        def status_of(name: str) -> int:
            try:
                status = os.stat(name if name.startswith("/") else prefix + name)
            except (OSError, ValueError):
                return 0
            changed = status.st_ctime_ns
            min_age = MIN_AGE_NS if changed % 10_000_000 else MIN_AGE_COARSE_NS
            if now - changed < min_age:
                return 0
            return digest(f"{name} {status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}")

        return np.fromiter(map(status_of, self._names(rows)), np.uint64)

    def _names(self, rows: Array) -> list[str]:
        return self.samples.texts(self.column or self.samples.path_column, rows)


@dataclass(frozen=True)
class Cells(Reader):
    """Reads samples that the table itself holds, in its `inline` column."""

    chunk = 256
    threaded = False  # there is no file to wait for, so threads would only contend for the GIL

    def entries(self, rows: Array) -> list[str]:
        return self.samples.texts("inline", rows)


@dataclass(frozen=True)
class Calls(Reader):
    """Reads samples by calling the user's code.

    Args:
        read_id: Returns the raw sample for an id.
        fingerprint: Returns a value that changes whenever the sample does. Without it, the id alone is the cache key.
    """

    read_id: Callable[[str], Any]
    fingerprint: Callable[[str], object] | None

    def read(self, entry: str) -> Any:
        return _with_retries(lambda: self.read_id(entry))

    def identify(self, entry: str) -> tuple[int, None]:
        return digest(f"{entry} {digest(self.fingerprint(entry))}" if self.fingerprint else entry), None


class Paired(NamedTuple):
    """A raw input with its decoded target."""

    input: Any
    target: Array


@dataclass(frozen=True)
class WithTarget(Reader):
    """Wraps a reader to cache each sample's target as one more part. Its `decode` is built on `decode_paired`.

    Args:
        inputs: The reader of the inputs.
        targets: The reader of the targets. Its `decode` returns the array to store.
    """

    inputs: Reader
    targets: Reader

    def entries(self, rows: Array) -> list[tuple[Any, Any]]:
        return list(zip(self.inputs.entries(rows), self.targets.entries(rows), strict=True))

    def read(self, entry: tuple[Any, Any]) -> Paired:
        return Paired(self.inputs.read(entry[0]), self._target(entry[1]))

    def identify(self, entry: tuple[Any, Any]) -> tuple[int, int | None]:
        """Combine both cache keys. A target from the user's code has no file to hash, so it is read and hashed."""
        key, raw = self.inputs.identify(entry[0])
        if isinstance(self.targets, Files):
            target_key = self.targets.identify(entry[1])[0]
        else:
            target_key = digest(self._target(entry[1]))
        return digest([key, target_key]), raw

    def file_statuses(self, rows: Array) -> Array:
        inputs = self.inputs.file_statuses(rows)
        targets = self.targets.file_statuses(rows)
        return np.where(np.logical_and(inputs, targets), mix(inputs, targets), 0)

    def _target(self, entry: Any) -> Any:
        try:
            return _with_retries(lambda: self.targets.decode(self.targets.read(entry)))
        except Exception as error:
            raise DataError(f"its target: {cause(error)}") from error


def _with_retries(read: Callable[[], Any]) -> Any:
    """Call `read`, and retry on `SystemError`.

    NumPy reads a file's header with Python's parser, which in 3.11 can fail while another thread uses it too.
    """
    for _ in range(5):
        with suppress(SystemError):
            return read()
    return read()


def decode_paired(decode: Callable[[Any], Decoded], sample: Paired) -> Decoded:
    """Decode a pair's input, then add its target as the part `target` and its hash as the fact `target_digest`."""
    parts, facts = decode(sample.input)
    return Decoded(parts | {"target": sample.target}, facts | {"target_digest": digest(sample.target)})


def digest_raw(sample: Any) -> int:
    """Hash what `Reader.read` returned, leaving out any target."""
    if isinstance(sample, Paired):
        return digest_raw(sample.input)
    if isinstance(sample, tuple):
        return digest([digest_raw(part) for part in sample])
    return digest(sample if isinstance(sample, str) else np.asarray(sample))
