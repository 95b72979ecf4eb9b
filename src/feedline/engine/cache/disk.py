"""The folder in which a store is kept between runs: locked, checked when opened, and kept small."""

import atexit
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from filelock import FileLock

from feedline.engine.digests import Array, digest
from feedline.engine.files import drafted

ALIGN = 64
RECIPES_KEPT = 2  # for each root: this one and the one before, so that two configs can take turns
_MARK = "feedline-root"
_stand_in_recipes: ContextVar[Iterator[str] | None] = ContextVar("stand_in_recipes", default=None)


@dataclass
class Cache:
    """An open data file, to which entries are only ever added, and the index of those in it."""

    file: IO[bytes]
    index: Array
    folder: Path | None = None  # None for a file that goes when the run ends
    stale: bool = False  # the index on disk does not describe the file

    def append(self, blobs: list[bytes]) -> Array:
        """Write entries at the end, and return where."""
        end = self.file.seek(0, os.SEEK_END)
        padded = [blob + bytes(-len(blob) % ALIGN) for blob in blobs]
        content = b"".join([bytes(-end % ALIGN), *padded])
        try:
            if self.file.write(content) != len(content):
                raise OSError(0, "the disk is full")
        except OSError:
            with suppress(OSError):
                self.file.truncate(end)
            raise
        return np.cumsum([end + -end % ALIGN, *map(len, padded[:-1])])

    def commit(self, index: Array) -> None:
        """Make these rows all that the cache holds. Reclaiming space changes their offsets in place."""
        if self.folder is None:
            return
        held = index["offset"] >= 0
        if not self.stale and all(
            np.array_equal(index[name][held], self.index[name]) for name in ("file_status", "cache_key", "offset")
        ):
            return
        offsets, first = np.unique(index["offset"][held], return_index=True)
        sizes = index["size"][held][first]
        if _status(self.file)[0] > 1.2 * np.sum(sizes + -sizes % ALIGN):
            with suppress(OSError):  # there is no room for the copy or, on Windows, another run has the file open
                moved = self._compact(self.folder / "data", offsets, sizes)
                index["offset"][held] = moved[np.searchsorted(offsets, index["offset"][held])]
        with suppress(OSError):  # the run has its samples, and the next one checks what it finds
            os.fsync(self.file.fileno())  # or after a power cut the index could vouch for blocks that were lost
            save_arrays(
                self.folder / "index.npz", index=index if held.all() else index[held], status=_status(self.file)
            )

    def _compact(self, path: Path, offsets: Array, sizes: Array) -> Array:
        """Copy the live entries to a new file. A run that has the old one open reads on from that."""
        try:
            with drafted(path) as draft, open(draft, "a+b", buffering=0) as file:
                fresh = Cache(file, self.index)
                moved = [fresh.append([self.read(at, size)])[0] for at, size in zip(offsets, sizes, strict=True)]
                self.file.close()  # Windows can neither replace an open file nor rename one
        finally:
            self.file.close()
            self.file = open(path, "a+b", buffering=0)  # noqa: SIM115
        return np.array(moved, np.int64)

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


@contextmanager
def shared_by(launch: str | None) -> Iterator[None]:
    """In this block, a store with no recipe is kept for the processes of this launch, until they end."""
    token = _stand_in_recipes.set((f"{launch} {n}" for n in itertools.count()) if launch else None)
    try:
        yield
    finally:
        _stand_in_recipes.reset(token)


@contextmanager
def open_cache(
    cache_dir: Path | None, root: Path, recipe: str | None, dtype: np.dtype[np.void], kept: int = RECIPES_KEPT
) -> Iterator[Cache]:
    """Lock and open the cache of this root as decoded by this recipe. With no recipe, nothing is kept."""
    if cache_dir is not None:
        cache_dir.mkdir(parents=True, exist_ok=True)
    stand_ins = _stand_in_recipes.get() if recipe is None else None
    recipe = next(stand_ins) if stand_ins else recipe
    if cache_dir is None or recipe is None:
        yield Cache(tempfile.TemporaryFile(dir=cache_dir, buffering=0), np.zeros(0, dtype))  # noqa: SIM115
        return
    root = root.resolve()
    folder = cache_dir / f"{digest(root):016x}-{digest(recipe):016x}"
    if stand_ins:
        atexit.register(Path(f"{folder}.lock").absolute().unlink, missing_ok=True)
        atexit.register(shutil.rmtree, folder.absolute(), ignore_errors=True)
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        (folder / _MARK).write_bytes(os.fsencode(root))  # its time says when the cache was last used
        for draft in folder.glob("*.new"):  # left by a run that was killed
            draft.unlink(missing_ok=True)
        _reclaim(folder, kept)
        cache = Cache(open(folder / "data", "a+b", buffering=0), np.zeros(0, dtype), folder)  # noqa: SIM115
        saved = load_arrays(folder / "index.npz")
        if "index" in saved and saved["index"].dtype == dtype:
            cache.index = saved["index"]
        cache.stale = not np.array_equal(saved.get("status", ()), _status(cache.file))
        if cache.stale:  # cut short, written over, or left by a killed run: keep the entries that are whole
            entries = cache.index[["offset", "size", "checksum"]].tolist()
            whole = [xxhash.xxh3_64_intdigest(cache.read(offset, size)) == check for offset, size, check in entries]
            cache.index = cache.index[np.array(whole, bool)]
        yield cache


def load_arrays(path: Path) -> dict[str, Array]:
    """The arrays in a file, or none if it is missing or damaged."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception:  # damage shows as a fault of the zip file, of a checksum, or of a header
        return {}


def save_arrays(path: Path, **arrays: Array) -> None:
    """Write arrays whole or not at all."""
    with drafted(path) as draft, open(draft, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _status(file: IO[bytes]) -> Array:
    status = os.fstat(file.fileno())
    return np.array([status.st_size, status.st_mtime_ns, status.st_ctime_ns])


def _reclaim(current: Path, kept: int) -> None:
    """Delete the caches of roots that are gone, and this root's older recipes."""
    with suppress(OSError):  # another run may be reclaiming too
        marks = sorted(current.parent.glob(f"*-*/{_MARK}"), key=lambda mark: -mark.stat().st_mtime_ns)
        others = [mark for mark in marks if mark.parent != current]
        older = [mark for mark in others if mark.parent.name[:16] == current.name[:16]][kept - 1 :]
        for mark in others:
            if mark in older or not os.path.exists(mark.read_bytes()):
                with suppress(OSError), FileLock(f"{mark.parent}.lock", blocking=False):
                    shutil.rmtree(mark.parent)
