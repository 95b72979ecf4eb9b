"""The cache folder on disk: locking, integrity checks, compaction and eviction.

There is one folder for each data root and recipe. A recipe is a string that names all that decoding depends on. The
folder holds `data`, an append-only file of samples, and `index.npz`, which describes them.
"""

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

from feedline.engine.cache.index import PART_ALIGN
from feedline.engine.digests import Array, digest
from feedline.engine.files import atomic_path

SYNC_BYTES = 32 << 20  # the data file is flushed to the disk each time it has grown by this much
RECIPES_KEPT = 2  # for each root: this one and the one before, so that two configs can take turns
_ROOT_MARKER = "feedline-root"
_temporary_recipes: ContextVar[Iterator[str] | None] = ContextVar("temporary_recipes", default=None)


@dataclass
class Cache:
    """An open, append-only data file and the index of its entries."""

    file: IO[bytes]
    index: Array
    folder: Path | None = None  # None for a temporary file, which is deleted when the run ends
    stale: bool = False  # the index on disk does not describe the file

    def append(self, blobs: list[bytes]) -> Array:
        """Append entries to the file, and return their byte offsets. A failed write is rolled back."""
        end = self.file.seek(0, os.SEEK_END)
        padding = -end % PART_ALIGN  # a killed run may have left part of an entry
        content = b"".join([bytes(padding), *blobs])
        try:
            if self.file.write(content) != len(content):
                raise OSError(0, "the disk is full")
            if self.folder and (end + len(content)) // SYNC_BYTES > end // SYNC_BYTES:
                os.fsync(self.file.fileno())  # while the workers decode, rather than all of it after them
        except OSError:
            with suppress(OSError):
                self.file.truncate(end)
            raise
        return np.cumsum([end + padding, *map(len, blobs[:-1])])

    def commit(self, index: Array) -> None:
        """Save `index` as the cache's whole content, dropping all other entries.

        The data file is compacted once it is a fifth larger than its live entries. That updates `index["offset"]` in
        place.
        """
        if self.folder is None:
            return
        in_file = index["offset"] >= 0
        compared = ("file_status", "cache_key", "offset")
        if not self.stale and all(np.array_equal(index[name][in_file], self.index[name]) for name in compared):
            return
        offsets, first = np.unique(index["offset"][in_file], return_index=True)
        sizes = index["size"][in_file][first]
        if _size_and_times(self.file)[0] > 1.2 * sizes.sum():
            with suppress(OSError):  # there is no room for the copy or, on Windows, another run has the file open
                self._compact(self.folder / "data", offsets, sizes)
                moved = sizes.cumsum() - sizes
                index["offset"][in_file] = moved[np.searchsorted(offsets, index["offset"][in_file])]
        with suppress(OSError):  # the run has its samples, and the next one checks what it finds
            os.fsync(self.file.fileno())  # or after a power cut the index could point at blocks that were lost
            live = index if in_file.all() else index[in_file]
            save_arrays(self.folder / "index.npz", index=live, status=_size_and_times(self.file))

    def _compact(self, path: Path, offsets: Array, sizes: Array) -> None:
        """Copy the live entries to a new file, end to end. A run that has the old file open keeps reading from it."""
        try:
            with atomic_path(path) as draft, open(draft, "wb") as file:
                file.writelines(map(self.read, offsets, sizes))
                self.file.close()  # Windows can neither replace an open file nor rename one
        finally:
            self.file.close()
            self.file = open(path, "a+b", buffering=0)  # noqa: SIM115

    def read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)


@contextmanager
def shared_by(launch: str | None) -> Iterator[None]:
    """Let the processes of one distributed launch share the caches that have no recipe.

    Such a cache is normally private to a process. In this block it gets a temporary recipe, made of the id `launch` and
    a counter, and is deleted when the processes exit.
    """
    token = _temporary_recipes.set((f"{launch} {n}" for n in itertools.count()) if launch else None)
    try:
        yield
    finally:
        _temporary_recipes.reset(token)


@contextmanager
def open_cache(
    cache_dir: Path | None, root: Path, recipe: str | None, dtype: np.dtype[np.void], kept: int = RECIPES_KEPT
) -> Iterator[Cache]:
    """Lock and open the cache for a data root and recipe. Corrupt entries are dropped from its index.

    Args:
        cache_dir: The folder of all caches. If None, a temporary file is used, and nothing is kept between runs.
        root: The data root.
        recipe: Names all that decoding depends on. If None, nothing is kept between runs either.
        dtype: The structured dtype of the index. A saved index of another dtype is ignored.
        kept: How many recipes to keep for this root, counting this one.
    """
    if cache_dir is not None:
        cache_dir.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_recipes.get() if recipe is None else None
    recipe = next(temporary) if temporary else recipe
    if cache_dir is None or recipe is None:
        yield Cache(tempfile.TemporaryFile(dir=cache_dir, buffering=0), np.zeros(0, dtype))  # noqa: SIM115
        return
    root = root.resolve()
    folder = cache_dir / f"{digest(root):016x}-{digest(recipe):016x}"
    if temporary:
        atexit.register(Path(f"{folder}.lock").absolute().unlink, missing_ok=True)
        atexit.register(shutil.rmtree, folder.absolute(), ignore_errors=True)
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        (folder / _ROOT_MARKER).write_bytes(os.fsencode(root))  # its mtime says when the cache was last used
        for draft in folder.glob("*.new"):  # left by a run that was killed
            draft.unlink(missing_ok=True)
        _evict(folder, kept)
        cache = Cache(open(folder / "data", "a+b", buffering=0), np.zeros(0, dtype), folder)  # noqa: SIM115
        saved = load_arrays(folder / "index.npz")
        if "index" in saved and saved["index"].dtype == dtype:
            cache.index = saved["index"]
        cache.stale = not np.array_equal(saved.get("status", ()), _size_and_times(cache.file))
        if cache.stale:  # truncated, overwritten, or left by a killed run: keep the entries whose checksums match
            entries = cache.index[["offset", "size", "checksum"]].tolist()
            intact = [xxhash.xxh3_64_intdigest(cache.read(offset, size)) == check for offset, size, check in entries]
            cache.index = cache.index[np.array(intact, bool)]
        yield cache


def load_arrays(path: Path) -> dict[str, Array]:
    """Load the arrays of an `.npz` file, or return `{}` if it is missing or damaged."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception:  # damage shows as a fault of the zip file, of a checksum, or of a header
        return {}


def save_arrays(path: Path, **arrays: Array) -> None:
    """Write arrays to an `.npz` file atomically."""
    with atomic_path(path) as draft, open(draft, "wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _size_and_times(file: IO[bytes]) -> Array:
    status = os.fstat(file.fileno())
    return np.array([status.st_size, status.st_mtime_ns, status.st_ctime_ns])


def _evict(current: Path, kept: int) -> None:
    """Delete the caches whose data root is gone, and all but the `kept` most recently used ones of this root."""
    with suppress(OSError):  # another run may be evicting too
        others = [marker for marker in current.parent.glob(f"*-*/{_ROOT_MARKER}") if marker.parent != current]
        same_root = [marker for marker in others if marker.parent.name[:16] == current.name[:16]]
        older = sorted(same_root, key=os.path.getmtime, reverse=True)[kept - 1 :]
        for marker in others:
            if marker in older or not os.path.exists(marker.read_bytes()):
                with suppress(OSError), FileLock(f"{marker.parent}.lock", blocking=False):
                    shutil.rmtree(marker.parent)
