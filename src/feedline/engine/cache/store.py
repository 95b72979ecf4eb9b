"""Reading decoded samples back by row."""

import mmap
import multiprocessing.context
import multiprocessing.reduction
import os
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np

from feedline.engine.cache.index import Sample, new_index, view
from feedline.engine.cache.readers import Reader
from feedline.engine.digests import Array, digest, digest_each
from feedline.engine.errors import DataError, cause
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import is_blank


class Store:
    """`index` describes every row of the table of samples."""

    folder: Path | None = None  # in which more may be kept between runs
    blocks: Array | None = None  # for a stream: a number shared by the rows that are read together
    buffer = 0  # and how many rows it may hold at a time

    def __init__(self, index: Array, parts: tuple[str, ...]) -> None:
        self.index, self.parts = index, parts

    def __getitem__(self, row: int) -> Sample:
        return self.read(np.array([row]), self.parts)[0]

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        """At least these parts of each row, read-only. `fetched` is what `fetch_ahead` gave for these rows."""
        raise NotImplementedError

    def fetch_ahead(self, batches: list[Array]) -> Iterator[Sequence[bytes] | None]:
        return repeat(None, len(batches))

    def held(self) -> Array:
        """The rows that can be read back."""
        return np.flatnonzero(self.index["readable"])

    def decodes_on_the_fly(self) -> bool:
        return False

    def let_go(self) -> None:
        """Give back the memory of what has been read, which a pass over all rows would otherwise pile up."""


class PositionStore(Store):
    """For samples that are kept elsewhere, by number. A row's input is that number, which is its id."""

    def __init__(self, samples: Samples) -> None:
        super().__init__(new_index(len(samples), (), []), ("input",))
        ids, labels = samples.texts("id"), samples.texts("label")
        self.positions = np.array(ids, np.int64)
        self.index["raw_digest"] = self.index["decoded_digest"] = digest_each(
            map(" ".join, zip(ids, labels, strict=True))
        )
        if "inline" in samples:  # what stands for each sample's content, where that is known
            known = ~is_blank(samples["inline"])
            self.index["decoded_digest"][known] = digest_each(samples.texts("inline"))[known]
        self.index["readable"] = True

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        return [{"input": position} for position in self.positions[rows, None]]


class LocalStore(Store):
    """One memory-mapped file. What is not in it, for want of a disk, is decoded again whenever it is needed."""

    def __init__(
        self, index: Array, parts: tuple[str, ...], file: IO[bytes] | None, reader: Reader, folder: Path | None = None
    ) -> None:
        super().__init__(index, parts)
        self.reader, self.folder = reader, folder
        self._map(file)

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        records = self.index.take(rows)
        if self._bytes is None or records["offset"].min(initial=0) < 0:
            return [self._read_one(row, parts) for row in rows.tolist()]
        samples: list[Sample] = [{} for _ in range(len(rows))]
        for name in parts:
            part = records[name]
            starts, shapes = (records["offset"] + part["start"]).tolist(), part["shape"].T.tolist()
            arrays = map(view, repeat(self._bytes), starts, part["dtype"].tolist(), *shapes)
            for sample, array in zip(samples, arrays, strict=True):
                sample[name] = array
        return samples

    def decodes_on_the_fly(self) -> bool:
        return bool(np.any(self.index["readable"] & (self.index["offset"] < 0)))

    def let_go(self) -> None:
        if self._bytes is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._bytes.madvise(mmap.MADV_DONTNEED)

    def _read_one(self, row: int, parts: Sequence[str]) -> Sample:
        if self._bytes is not None and self.index["offset"][row] >= 0:
            return self.read(np.array([row]), parts)[0]
        id = self.reader.samples.cell("id", row)
        try:
            sample = self.reader.decode(self.reader.read(*self.reader.entries(np.array([row])))).parts
        except Exception as error:
            raise DataError(f"{id} can no longer be read: {cause(error)}") from error
        if digest(sample["input"]) != self.index["decoded_digest"][row]:
            raise DataError(f"{id} has changed since the run began. Start it again.")
        return sample

    def __deepcopy__(self, memo: object) -> "LocalStore":
        """It never changes, and a copy would lose the open file. ddp_spawn copies a DataModule in each process."""
        return self

    def _map(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._bytes: mmap.mmap | None = None
        if file and os.fstat(file.fileno()).st_size:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is handed the open file, as its name may be gone. Other copies decode on the fly.
        state = {name: vars(self)[name] for name in ("index", "parts", "folder", "reader")}
        if self._file and os.name == "posix" and multiprocessing.context.get_spawning_popen():
            state["handle"] = multiprocessing.reduction.DupFd(self._file.fileno())
            if not self.decodes_on_the_fly():
                state["reader"] = None  # not needed, and a user's module may not survive pickling
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        handle = state.pop("handle", None)
        vars(self).update(state)
        self._map(handle and open(handle.detach(), "rb", buffering=0))  # noqa: SIM115

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()
