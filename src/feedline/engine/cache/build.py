"""Build a store: decode the samples that the cache lacks, and write them while the disk has room."""

import logging
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from tqdm import tqdm

from feedline.engine.cache.disk import Cache, open_cache
from feedline.engine.cache.index import Fields, describe, new_index
from feedline.engine.cache.readers import Reader, digest_raw
from feedline.engine.cache.store import LocalStore
from feedline.engine.digests import Array, find
from feedline.engine.errors import cause
from feedline.engine.samples import UNREADABLE, Note
from feedline.engine.workers import can_fork, cores, process_map, thread_map

log = logging.getLogger("feedline")
DISK_RESERVE = 256 << 20  # bytes to leave free
# Takes serialised samples and the number of rows still to come. Returns their offsets, or -1 if they were not written.
Write = Callable[[list[bytes], int], Array | int]
Workers = Literal["processes", "threads"] | None


@dataclass
class _Chunk:
    """What decoding a few rows gives."""

    records: Array  # for the index
    blobs: dict[int, bytes]  # by row, of those that the cache lacks
    errors: dict[int, str]  # by row


def build_store(
    reader: Reader,
    parts: tuple[str, ...],
    facts: Fields,
    recipe: str | None,
    cache_dir: Path | None,
    root: Path,
    *,
    workers: Workers = "threads",
    reuse: bool = True,
) -> tuple[LocalStore, Note]:
    """Decode every row that is not skipped, reusing the cache where it is still valid.

    Args:
        reader: Reads and decodes the rows.
        parts: The names of each sample's arrays.
        facts: The modality's own fields in the index.
        recipe: Names all that decoding depends on. If None, nothing is kept between runs.
        cache_dir: The folder of all caches. If None, nothing is kept between runs either.
        root: The data root, which identifies the cache together with the recipe.
        workers: Where to read. A user's open files and connections do not survive a fork. None reads in the calling
            thread, as a debugger needs.
        reuse: Whether what the cache holds may be used.

    Returns:
        The store, and a note of the rows that cannot be read.
    """
    index = new_index(len(reader.samples), parts, facts)
    with ExitStack() as stack:
        try:
            cache = stack.enter_context(open_cache(cache_dir, root, recipe, index.dtype))
        except OSError as error:
            log.warning(f"The cache in {cache_dir} cannot be written ({error.strerror}): decoding on the fly.")
            unreadable = _fill_index(index, reader, index[:0], lambda blobs, left: -1, workers)
            return LocalStore(index, parts, None, reader), unreadable
        if not reuse and cache.folder:  # what the search for duplicates has kept is as stale as the samples
            for path in set(cache.folder.glob("*.npz")) - {cache.folder / "index.npz"}:
                path.unlink(missing_ok=True)
        unreadable = _fill_index(index, reader, cache.index if reuse else index[:0], _writer(cache, cache_dir), workers)
        cache.commit(index)
        return LocalStore(index, parts, cache.file, reader, cache.folder), unreadable


def _fill_index(index: Array, reader: Reader, cached: Array, write: Write, workers: Workers) -> Note:
    """Fill `index` in place, and return a note of the unreadable rows.

    A row reuses a record of `cached`, the previous index, if its file status matches (no read), or else if its cache
    key does (no decoding). Any other row is decoded and passed to `write`.
    """
    rows = reader.samples.used
    statuses = reader.file_statuses(rows)
    status_match = np.where(statuses == 0, -1, find(statuses, cached["file_status"]))
    for batch in np.array_split(np.flatnonzero(status_match >= 0), 16):  # in batches, or a third index would be made
        index[rows[batch]] = cached[status_match[batch]]
    by_key = np.argsort(cached["cache_key"])
    sorted_keys = cached["cache_key"][by_key].data

    def decode(chunk: Array) -> _Chunk:
        result = _Chunk(index[chunk], {}, {})
        new = {}
        for position, entry in enumerate(reader.entries(chunk)):
            try:
                key, raw = reader.identify(entry)
                at = bisect_left(sorted_keys, key)
                if at < len(sorted_keys) and sorted_keys[at] == key:
                    result.records[position] = cached[by_key[at]]
                else:
                    sample = reader.read(entry)
                    result.records["raw_digest"][position] = digest_raw(sample) if raw is None else raw
                    result.records["cache_key"][position] = key
                    new[position] = reader.decode(sample)
            except Exception as error:  # decoders raise whatever they like at a broken file
                result.errors[int(chunk[position])] = cause(error)
        if new:
            blobs = describe(result.records, list(new), list(new.values()))
            result.blobs.update(zip(chunk[list(new)].tolist(), blobs, strict=True))
        return result

    pending = rows[status_match < 0]
    left = len(pending)
    chunks = [pending[start : start + reader.chunk] for start in range(0, left, reader.chunk)]
    if workers == "processes" and can_fork(left):
        results = process_map(decode, chunks, left)
    else:
        results = thread_map(decode, chunks, cores()) if workers and reader.threaded else map(decode, chunks)
    errors: dict[int, str] = {}
    with tqdm(total=left, desc="Decoding", unit="sample", delay=0.5, leave=False, disable=None) as progress:
        for chunk, result in zip(chunks, results, strict=True):
            left -= len(chunk)
            index[chunk] = result.records
            errors |= result.errors
            if result.blobs:
                index["offset"][list(result.blobs)] = write(list(result.blobs.values()), left)
            progress.update(len(chunk))
    index["file_status"][rows] = statuses
    return UNREADABLE.at(np.array(list(errors), np.int64), errors.values())


def _writer(cache: Cache, cache_dir: Path | None) -> Write:
    """Return a function that appends to the cache until the projected total size exceeds the free disk space."""
    room = shutil.disk_usage(cache_dir or tempfile.gettempdir()).free - DISK_RESERVE
    count = written = 0
    full = False

    def write(blobs: list[bytes], left: int) -> Array | int:
        nonlocal count, written, full
        if full:
            return -1
        count += len(blobs)
        written += sum(map(len, blobs))
        expected = written + left * written // count if count >= 64 else written
        try:
            if expected > room:
                raise OSError(0, f"about {expected >> 20:,} MiB are needed")
            return cache.append(blobs)
        except OSError as error:
            full = True
            log.warning(f"The decoded samples do not fit on the disk ({error.strerror}): decoding on the fly.")
            return -1

    return write
