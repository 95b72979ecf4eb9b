"""Where a row's sample comes from, and what tells that an earlier decoding of it still holds."""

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
SETTLED_NS, COARSELY_SETTLED_NS = 50_000_000, 2_000_000_000


@dataclass(frozen=True)
class Reader:
    samples: Samples
    decode: Callable[[Any], Decoded]

    chunk: ClassVar[int] = 8  # rows that a thread takes at a time
    threaded: ClassVar[bool] = True

    def entries(self, rows: Array) -> list[Any]:
        """What the table has for each row, from which it is read."""
        return self.samples.texts("id", rows)

    def read(self, entry: Any) -> Any:
        return entry

    def identify(self, entry: Any) -> tuple[int, int | None]:
        """The cache key and, if that can be had without reading the sample, the digest of its raw input."""
        return (key := digest(entry)), key

    def file_statuses(self, rows: Array) -> Array:
        return np.zeros(len(rows), np.uint64)


@dataclass(frozen=True)
class Files(Reader):
    """Samples that are read from files. Each of `columns` holds a path, and the first is the input's."""

    folder: Path
    read_files: Callable[..., Any]
    max_bytes: int
    columns: tuple[str, ...] = ("id",)

    def entries(self, rows: Array) -> list[list[Path | bytes]]:
        names = zip(*(self._paths(column, rows) for column in self.columns), strict=True)
        entries: list[list[Path | bytes]] = [[self.folder / name for name in row] for row in names]
        if "embedded" in self.samples:
            for row, entry in zip(rows.tolist(), entries, strict=True):
                entry[0] = self.samples.cell("embedded", row) or entry[0]
        return entries

    def read(self, entry: list[Path | bytes]) -> Any:
        return _surely(self.read_files, *(io.BytesIO(file) if isinstance(file, bytes) else file for file in entry))

    def identify(self, entry: list[Path | bytes]) -> tuple[int, int]:
        digests = []
        for path in entry:
            if isinstance(path, bytes):
                digests.append(xxhash.xxh3_64_intdigest(path))
                continue
            if not os.path.isfile(path):
                raise DataError(f"there is no such file in {os.path.join(self.folder, '')}")
            if os.path.getsize(path) > self.max_bytes:
                raise DataError(f"past the limit of {self.max_bytes >> 20:,} MiB for a file")
            digests.append(digest_file(path))
        return digest(digests), digests[0]

    def file_statuses(self, rows: Array) -> Array:
        """Any write moves a file's change time, which a program cannot set back."""
        if os.name != "posix" or "embedded" in self.samples:  # Windows has no such time
            return super().file_statuses(rows)
        now, prefix = time.time_ns(), os.path.join(self.folder, "")

        def status_of(name: str) -> int:
            try:
                status = os.stat(name if name.startswith("/") else prefix + name)
            except (OSError, ValueError):
                return 0
            changed = status.st_ctime_ns
            if now - changed < (SETTLED_NS if changed % 10_000_000 else COARSELY_SETTLED_NS):
                return 0
            return digest(f"{name} {status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}")

        together, known = np.zeros(len(rows), np.uint64), np.ones(len(rows), bool)
        for column in self.columns:
            statuses = np.fromiter(map(status_of, self._paths(column, rows)), np.uint64, len(rows))
            together, known = mix(together, statuses), known & (statuses != 0)
        return together * known

    def _paths(self, column: str, rows: Array) -> list[str]:
        return self.samples.texts(self.samples.path_column if column == "id" else column, rows)


@dataclass(frozen=True)
class Cells(Reader):
    """Samples that lie in the table itself."""

    chunk = 256
    threaded = False  # there is no file to wait for, so threads would only fight over the interpreter

    def entries(self, rows: Array) -> list[str]:
        return self.samples.texts("inline", rows)


@dataclass(frozen=True)
class Calls(Reader):
    """Samples that a user's code reads by their ids."""

    read_id: Callable[[str], Any]
    fingerprint: Callable[[str], object] | None

    def read(self, entry: str) -> Any:
        return _surely(self.read_id, entry)

    def identify(self, entry: str) -> tuple[int, None]:
        return digest(f"{entry} {digest(self.fingerprint(entry))}" if self.fingerprint else entry), None


class Paired(NamedTuple):
    input: Any
    target: Array


@dataclass(frozen=True)
class WithTarget(Reader):
    """Another reader's samples, each with its target as one more part. `decode` is `decode_paired`."""

    inputs: Reader
    targets: Reader  # its `decode` gives the bytes to store

    def entries(self, rows: Array) -> list[tuple[Any, Any]]:
        return list(zip(self.inputs.entries(rows), self.targets.entries(rows), strict=True))

    def read(self, entry: tuple[Any, Any]) -> Paired:
        return Paired(self.inputs.read(entry[0]), self._target(entry[1]))

    def identify(self, entry: tuple[Any, Any]) -> tuple[int, int | None]:
        """Nothing tells what the user's code would give but to ask it."""
        key, raw = self.inputs.identify(entry[0])
        own = self.targets.identify(entry[1])[0] if isinstance(self.targets, Files) else digest(self._target(entry[1]))
        return digest([key, own]), raw

    def file_statuses(self, rows: Array) -> Array:
        one, other = self.inputs.file_statuses(rows), self.targets.file_statuses(rows)
        return np.asarray(mix(one, other) * ((one != 0) & (other != 0)))

    def _target(self, entry: Any) -> Any:
        try:
            return _surely(self.targets.decode, self.targets.read(entry))
        except Exception as error:
            raise DataError(f"its target: {cause(error)}") from error


def _surely(read: Callable[..., Any], *arguments: Any) -> Any:
    """NumPy reads a file's header with Python's parser, which in 3.11 can fail while another thread uses it too."""
    for _ in range(5):
        with suppress(SystemError):
            return read(*arguments)
        for file in arguments:
            if isinstance(file, io.BytesIO):
                file.seek(0)
    return read(*arguments)


def decode_paired(decode: Callable[[Any], Decoded], sample: Paired) -> Decoded:
    parts, facts = decode(sample.input)
    return Decoded(parts | {"target": sample.target}, facts | {"target_digest": digest(sample.target)})


def digest_raw(sample: Any) -> int:
    """The digest of what `read` returned."""
    if isinstance(sample, Paired):
        return digest_raw(sample.input)
    if isinstance(sample, tuple):
        return digest([digest_raw(part) for part in sample])
    return digest(sample if isinstance(sample, str) else np.asarray(sample))
