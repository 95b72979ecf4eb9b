"""Stores give random access to decoded samples by row index."""

import mmap
import multiprocessing.context
import multiprocessing.reduction
import os
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedline.engine.cache.index import Sample, new_index, views
from feedline.engine.cache.readers import Reader
from feedline.engine.digests import Array, digest, digest_each
from feedline.engine.errors import DataError, cause
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import is_blank


class Store:
    """Base class of stores. `store[row]` returns one sample, as a dict of read-only arrays.

    Args:
        index: A structured array with one record for each row of the table of samples. See `new_index`.
        parts: The names of each sample's arrays.
    """

    folder: Path | None = None  # the cache folder, in which derived results may be kept between runs
    blocks: Array | None = None  # for streaming: each row's block number. A block is fetched as a whole.
    buffer = 0  # for streaming: how many rows may be held in memory at a time

    def __init__(self, index: Array, parts: tuple[str, ...]) -> None:
        self.index = index
        self.parts = parts

    def __getitem__(self, row: int) -> Sample:
        return self.read(np.array([row]), self.parts)[0]

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        """Read a batch of samples.

        Args:
            rows: Row indices `[B]`.
            parts: The parts that are needed. A store may return others too.
            fetched: What `fetch_ahead` yielded for these rows.

        Returns:
            A dict of read-only arrays for each row.
        """
        raise NotImplementedError

    def fetch_ahead(self, batches: list[Array]) -> Iterator[Sequence[bytes] | None]:
        """Prefetch for a streaming store: yield each batch's raw bytes, to pass to `read`. Others yield None."""
        return repeat(None, len(batches))

    def held(self) -> Array:
        """Return the indices of the rows that can be read."""
        return np.flatnonzero(self.index["readable"])

    def reads_views(self, rows: Array) -> bool:
        """Whether reading these rows only makes views of memory, and so is not worth a thread."""
        return False

    def decodes_on_the_fly(self) -> bool:
        """Whether some samples are not cached, and so are decoded again on every read."""
        return False

    def release_memory(self) -> None:
        """Release the memory of what has been read, which would otherwise pile up in a pass over all rows."""


class PositionStore(Store):
    """A store for samples that live elsewhere, as in a torch Dataset. A row's `input` is its id, an integer index."""

    def __init__(self, samples: Samples) -> None:
        super().__init__(new_index(len(samples), (), []), ("input",))
        ids = samples.texts("id")
        labels = samples.texts("label")
        self.positions = np.array(ids, np.int64)
        ids_with_labels = map(" ".join, zip(ids, labels, strict=True))
        self.index["raw_digest"] = self.index["decoded_digest"] = digest_each(ids_with_labels)
        if "inline" in samples:  # a digest of each sample's content, where that is known
            known = ~is_blank(samples["inline"])
            self.index["decoded_digest"][known] = digest_each(samples.texts("inline"))[known]
        self.index["readable"] = True

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        return [{"input": position} for position in self.positions[rows, None]]


class LocalStore(Store):
    """A store in one memory-mapped file. Samples that did not fit on the disk are decoded again on every read.

    Args:
        index: One record for each row, with its offset in the file, or -1.
        parts: The names of each sample's arrays.
        file: The open data file, or None if none could be written.
        reader: Decodes the samples that are not in the file.
        folder: The cache folder, if it is kept between runs.
    """

    def __init__(
        self, index: Array, parts: tuple[str, ...], file: IO[bytes] | None, reader: Reader, folder: Path | None = None
    ) -> None:
        super().__init__(index, parts)
        self.reader = reader
        self.folder = folder
        self._map_file(file)

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        if not self.reads_views(rows):
            return [self._read_one(row, parts) for row in rows.tolist()]
        offsets = self.index["offset"][rows]
        samples: list[Sample] = [{} for _ in range(len(rows))]
        for name in parts:
            for sample, array in zip(samples, views(self._mmap, offsets, self.index[name][rows]), strict=True):
                sample[name] = array
        return samples

    def reads_views(self, rows: Array) -> bool:
        return self._mmap is not None and -1 not in self.index["offset"][rows].tolist()

    def decodes_on_the_fly(self) -> bool:
        return bool(np.any(self.index["readable"] & (self.index["offset"] < 0)))

    def release_memory(self) -> None:
        if self._mmap is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._mmap.madvise(mmap.MADV_DONTNEED)

    def _read_one(self, row: int, parts: Sequence[str]) -> Sample:
        """Read one row from the file, or else decode it again and check that it has not changed."""
        if self._mmap is not None and self.index["offset"][row] >= 0:
            return self.read(np.array([row]), parts)[0]
        id = self.reader.samples.cell("id", row)
        try:
            sample: Sample = self.reader.decode(self.reader.read(*self.reader.entries(np.array([row])))).parts
        except Exception as error:
            raise DataError(f"{id} can no longer be read: {cause(error)}") from error
        if digest(sample["input"]) != self.index["decoded_digest"][row]:
            raise DataError(f"{id} has changed since the run began. Start it again.")
        return sample

    def __deepcopy__(self, memo: object) -> "LocalStore":
        """Return self: it is immutable, and a copy would lose the open file. ddp_spawn deep-copies the DataModule."""
        return self

    def _map_file(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._mmap: mmap.mmap | None = None
        if file and os.fstat(file.fileno()).st_size:
            self._mmap = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker gets the file descriptor, as the file's name may be gone. Other copies decode on the fly.
        state = {name: vars(self)[name] for name in ("index", "parts", "folder", "reader")}
        if not (self._file and multiprocessing.context.get_spawning_popen()):
            return state
        if hasattr(multiprocessing.reduction, "DupFd"):
            state["handle"] = multiprocessing.reduction.DupFd(self._file.fileno())
        elif self.folder:  # Windows, where no one can replace or delete a file that is open
            state["path"] = self.folder / "data"
        if state.keys() & {"handle", "path"} and not self.decodes_on_the_fly():
            state["reader"] = None  # not needed, and a user's module may not survive pickling
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        source = state.pop("handle").detach() if "handle" in state else state.pop("path", None)
        vars(self).update(state)
        self._map_file(None if source is None else open(source, "rb", buffering=0))  # noqa: SIM115

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()
