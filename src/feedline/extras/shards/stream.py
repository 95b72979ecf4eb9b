"""A store whose samples lie in shards, and are read ahead a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from feedline.engine.cache import Fields, Sample, Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.workers import in_threads
from feedline.extras.shards.remote import Remote

BLOCKS_MIXED = 16  # in one shuffle buffer
BUFFER_BYTES = 2 << 30  # of rows of the usual size. Where they are long, fewer are mixed.
READERS = 4  # threads that wait on storage
# Where each row's members lie: a span of bytes in a shard, and its digest.
PLACES: Fields = [("shard", "i4"), ("start", "i8"), ("end", "i8"), ("span_check", "u8")]


class StreamStore(Store):
    """`unpack` turns a row of the index and the bytes of its span into these parts of the sample."""

    blocks: Array

    def __init__(
        self,
        index: Array,
        parts: tuple[str, ...],
        remote: Remote,
        shards: list[tuple[str, int]],
        unpack: Callable[[Any, bytes, tuple[str, ...]], Sample],
        buffer: int,
    ) -> None:
        super().__init__(index, parts)
        usual = np.sum(index["end"] - index["start"]) // max(1, np.sum(index["shard"] >= 0))
        buffer = min(buffer, max(1, BUFFER_BYTES // max(1, int(usual))))
        self.remote, self.shards, self.unpack, self.buffer = remote, shards, unpack, buffer
        # A block is a run of neighbours in one shard: one request, and the unit that an epoch shuffles.
        order = np.lexsort((index["start"], index["shard"]))
        shard = index["shard"][order]
        within = np.arange(len(order)) - np.searchsorted(shard, shard)
        self.blocks = np.empty(len(order), np.int64)
        self.blocks[order] = np.cumsum(within % max(1, buffer // BLOCKS_MIXED) == 0) - 1

    def decodes_on_the_fly(self) -> bool:
        return True

    def held(self) -> Array:
        rows = super().held()
        return rows[self.index["shard"][rows] >= 0]  # a row that was skipped is in no shard

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        spans = [self._read(np.array([row]))[row] for row in rows.tolist()] if fetched is None else fetched
        return [
            self.unpack(self.index[row], span, tuple(parts)) for row, span in zip(rows.tolist(), spans, strict=True)
        ]

    def fetch_ahead(self, batches: list[Array]) -> Iterator[Sequence[bytes] | None]:
        """Reads each block once, in the order of first need, and drops each row after its last use."""
        needed = np.concatenate([np.zeros(0, np.int64), *batches])
        uses = np.bincount(needed, minlength=len(self.index))
        rows = np.flatnonzero(uses)
        rows = rows[np.argsort(self.blocks[rows], kind="stable")]
        blocks = np.split(rows, np.flatnonzero(np.diff(self.blocks[rows])) + 1)
        turns = np.argsort(np.unique(self.blocks[needed], return_index=True)[1])
        arriving = in_threads(self._read, (blocks[turn] for turn in turns), READERS, BLOCKS_MIXED // READERS // 2)
        held: dict[int, bytes] = {}
        for batch in batches:
            spans = []
            for row in batch.tolist():
                while row not in held:
                    held.update(next(arriving))
                uses[row] -= 1
                spans.append(held[row] if uses[row] else held.pop(row))
            yield spans

    def _read(self, rows: Array) -> dict[int, bytes]:
        places = self.index[rows]
        name, size = self.shards[places["shard"][0]]
        first = int(places["start"].min())
        block = self.remote.read(name, first, int(places["end"].max()), size)
        spans = {}
        for row, (start, end, check) in zip(
            rows.tolist(), places[["start", "end", "span_check"]].tolist(), strict=True
        ):
            spans[row] = block[start - first : end - first]
            if xxhash.xxh3_64_intdigest(spans[row]) != check:
                raise DataError(f"{self.remote.place(name)} is damaged or changed at byte {start:,}. Copy it again.")
        return spans
