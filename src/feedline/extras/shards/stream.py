"""A store that streams samples from shards, prefetching a block of neighbouring samples with each range request.

The batch sampler shuffles the blocks and shares them among processes, which all take equal steps. A missing shard is
reported by every process at the start, and later by the one that meets it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from feedline.engine.cache import Fields, Sample, Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.workers import thread_map
from feedline.extras.shards.remote import Remote

BLOCKS_PER_BUFFER = 16  # in one shuffle buffer
BUFFER_BYTES = 2 << 30  # caps the shuffle buffer, going by the mean row size, so fewer large rows are mixed
READERS = 4  # threads that wait on storage
# The index fields that locate a row: its shard, its byte range ("span") there, and the hash of those bytes.
PLACES: Fields = [("shard", "i4"), ("start", "i8"), ("end", "i8"), ("span_check", "u8")]


@dataclass(eq=False, repr=False)
class StreamStore(Store):
    """A `Store` that reads byte ranges of local or remote shards.

    Args:
        index: A record for each row, including the `PLACES` fields.
        parts: The names of the arrays that a sample has.
        remote: The folder of the shards.
        shards: The name and size in bytes of each shard.
        unpack: Makes a sample from a row's record, its bytes and the names of the parts wanted.
        buffer: The size of the shuffle buffer, in samples.
    """

    index: Array
    parts: tuple[str, ...]
    remote: Remote
    shards: list[tuple[str, int]]
    unpack: Callable[[Any, bytes, Sequence[str]], Sample]
    buffer: int

    def __post_init__(self) -> None:
        index = self.index
        mean_bytes = np.sum(index["end"] - index["start"]) // max(1, np.sum(index["shard"] >= 0))
        self.buffer = min(self.buffer, max(1, BUFFER_BYTES // max(1, int(mean_bytes))))
        # A block is a run of neighbours in one shard: one request, and the unit that an epoch shuffles.
        order = np.lexsort((index["start"], index["shard"]))
        shard = index["shard"][order]
        within = np.arange(len(order)) - np.searchsorted(shard, shard)
        self.blocks: Array = np.empty(len(order), np.int64)
        self.blocks[order] = np.cumsum(within % max(1, self.buffer // BLOCKS_PER_BUFFER) == 0) - 1

    def decodes_on_the_fly(self) -> bool:
        return True

    def held(self) -> Array:
        rows = super().held()
        return rows[self.index["shard"][rows] >= 0]  # a row that was skipped is in no shard

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        spans = [self._read(np.array([row]))[row] for row in rows.tolist()] if fetched is None else fetched
        return [self.unpack(self.index[row], span, parts) for row, span in zip(rows.tolist(), spans, strict=True)]

    def fetch_ahead(self, batches: list[Array]) -> Iterator[Sequence[bytes] | None]:
        """Yield the bytes of each batch's rows, prefetched in threads.

        Each block is read once, in order of first use, and each row is dropped after its last use.
        """
        needed = np.concatenate([np.zeros(0, np.int64), *batches])
        uses = np.bincount(needed, minlength=len(self.index))
        rows = np.flatnonzero(uses)
        rows = rows[np.argsort(self.blocks[rows], kind="stable")]
        blocks = np.split(rows, np.flatnonzero(np.diff(self.blocks[rows])) + 1)
        block_order = np.argsort(np.unique(self.blocks[needed], return_index=True)[1])
        arriving = thread_map(self._read, (blocks[block] for block in block_order), READERS)
        buffered: dict[int, bytes] = {}
        for batch in batches:
            spans = []
            for row in batch.tolist():
                while row not in buffered:
                    buffered.update(next(arriving))
                uses[row] -= 1
                spans.append(buffered[row] if uses[row] else buffered.pop(row))
            yield spans

    def _read(self, rows: Array) -> dict[int, bytes]:
        """Read rows of one shard in a single request, and check their hashes. Returns each row's bytes."""
        records = self.index[rows]
        name, size = self.shards[records["shard"][0]]
        first = int(records["start"].min())
        block = self.remote.read(name, first, int(records["end"].max()), size)
        places = records[["start", "end", "span_check"]].tolist()
        spans = {}
        for row, (start, end, check) in zip(rows.tolist(), places, strict=True):
            spans[row] = block[start - first : end - first]
            if xxhash.xxh3_64_intdigest(spans[row]) != check:
                raise DataError(f"{self.remote.place(name)} is damaged or changed at byte {start:,}. Copy it again.")
        return spans
