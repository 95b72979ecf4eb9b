"""Fill a store: decode what the cache lacks, and write it down for as long as the disk has room."""

import logging
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tqdm import tqdm

from feedline.engine.cache.disk import Cache, open_cache
from feedline.engine.cache.index import Fields, describe, new_index
from feedline.engine.cache.readers import Reader, digest_raw
from feedline.engine.cache.store import LocalStore
from feedline.engine.digests import Array, find
from feedline.engine.errors import cause
from feedline.engine.samples import UNREADABLE, Note
from feedline.engine.workers import cores, in_threads

log = logging.getLogger("feedline")
DISK_RESERVE = 256 << 20
Write = Callable[[list[bytes], int], Array | int]  # given entries and how many rows are left, returns their offsets


def build_store(
    reader: Reader, parts: tuple[str, ...], facts: Fields, recipe: str | None, cache_dir: Path | None, root: Path
) -> tuple[LocalStore, Note]:
    """The store of the rows that are not skipped, and those that cannot be read. With no recipe, nothing is kept."""
    index = new_index(len(reader.samples), parts, facts)
    with ExitStack() as stack:
        try:
            cache = stack.enter_context(open_cache(cache_dir, root, recipe, index.dtype))
        except OSError as error:
            log.warning(f"The cache in {cache_dir} cannot be written ({error.strerror}): decoding on the fly.")
            unreadable = _fill(index, reader, index[:0], lambda blobs, left: -1)
            return LocalStore(index, parts, None, reader), unreadable
        unreadable = _fill(index, reader, cache.index, _writer(cache, cache_dir))
        cache.commit(index)
        return LocalStore(index, parts, cache.file, reader, cache.folder), unreadable


def _fill(index: Array, reader: Reader, known: Array, write: Write) -> Note:
    rows = reader.samples.used
    statuses = reader.file_statuses(rows)
    untouched = np.where(statuses == 0, -1, find(statuses, known["file_status"]))
    for some in np.array_split(np.flatnonzero(untouched >= 0), 16):  # in parts, or a third index would be made
        index[rows[some]] = known[untouched[some]]
    by_key = np.argsort(known["cache_key"])
    keys, faults = known["cache_key"][by_key].data, {}
    cache_keys, raw_digests = index["cache_key"], index["raw_digest"]

    def decode(chunk: Array) -> dict[int, bytes]:
        """Fill in these rows, and return the bytes of those that are new."""
        new = {}
        for row, entry in zip(chunk.tolist(), reader.entries(chunk), strict=True):
            try:
                key, raw = reader.identify(entry)
                if (at := bisect_left(keys, key)) < len(keys) and keys[at] == key:
                    index[row] = known[by_key[at]]
                else:
                    sample = reader.read(entry)
                    cache_keys[row], raw_digests[row] = key, digest_raw(sample) if raw is None else raw
                    new[row] = reader.decode(sample)
            except Exception as error:  # decoders raise whatever they like at a broken file
                faults[row] = cause(error)
        return dict(zip(new, describe(index, list(new), list(new.values())), strict=True)) if new else {}

    rest = rows[untouched < 0]
    chunks = [rest[start : start + reader.chunk] for start in range(0, len(rest), reader.chunk)]
    results = in_threads(decode, chunks, cores()) if reader.threaded else map(decode, chunks)
    with tqdm(total=len(rest), desc="Decoding", unit="sample", delay=0.5, leave=False, disable=None) as progress:
        left = len(rest)
        for chunk, blobs in zip(chunks, results, strict=True):
            left -= len(chunk)
            if blobs:
                index["offset"][list(blobs)] = write(list(blobs.values()), left)
            progress.update(len(chunk))
    index["file_status"][rows] = statuses
    return UNREADABLE.at(np.array(sorted(faults), np.int64), (faults[row] for row in sorted(faults)))


def _writer(cache: Cache, cache_dir: Path | None) -> Write:
    """Appends entries until it is clear that the rest would not fit."""
    room = shutil.disk_usage(cache_dir or tempfile.gettempdir()).free - DISK_RESERVE
    count = written = 0
    full = False

    def write(blobs: list[bytes], left: int) -> Array | int:
        nonlocal count, written, full
        if full:
            return -1
        count, written = count + len(blobs), written + sum(map(len, blobs))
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
