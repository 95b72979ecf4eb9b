"""The batches of an epoch as lists of rows: a pure function of seed, epoch and rank.

Shuffling, weighted sampling, length buckets, sharding between processes and resuming are all this one mechanism.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted

BUCKET_NOISE = 0.02  # lengths are blurred by this much, so that a row meets other rows in each epoch


@dataclass(frozen=True)
class BatchSampler:
    rows: Array
    batch_size: int
    ranks: int = 1  # the number of processes
    training: bool = False
    seed: int = 0
    weights: Array | None = None  # how often to draw each row, relative to the others
    lengths: Array | None = None  # to put rows of like length together
    drop_last: bool = False
    blocks: Array | None = None  # for a stream: rows that are read together, and so must be used close together
    window: int = 100  # rows are sorted by length, or mixed across blocks, within so many steps

    def streaming_from(self, store: Store) -> Self:
        """This sampler, but within the shuffle buffer if the store is a stream of shards."""
        if store.blocks is None:
            return self
        return replace(self, blocks=store.blocks[self.rows], window=max(1, store.buffer // self.batch_size))

    @cached_property
    def sizes(self) -> Array:
        """Rows in each batch, as [step, rank]. All ranks take the same steps, and no row is repeated."""
        count = len(self.rows)
        full_step = self.batch_size * self.ranks
        if self.training and count < (full_step if self.drop_last else self.ranks):
            advice = "Lower batch_size, or turn drop_last off." if self.drop_last else "Use fewer processes."
            raise DataError(f"{counted(count, 'training row')} cannot fill one step. {advice}")
        steps, left = divmod(count, full_step)
        last_steps = int(left > 0 and not (self.training and self.drop_last))
        fewest = (2 if self.training else 1) * self.ranks  # batch normalisation fails on one row, and most nets on none
        if last_steps and left < fewest and steps:  # so the last two steps share their rows out
            steps -= 1
            left += full_step
            last_steps = 2 if left >= 2 * fewest else 1
        batches = last_steps * self.ranks
        last = (left + np.arange(batches)[::-1]) // max(batches, 1)
        return np.concatenate([np.full(steps * self.ranks, self.batch_size), last]).reshape(-1, self.ranks)

    def __len__(self) -> int:
        return len(self.sizes)

    def batches(self, epoch: int, rank: int = 0) -> list[Array]:
        """The rows of each of one process's batches."""
        random = np.random.default_rng([self.seed, epoch])
        sizes = self.sizes[:, rank]
        order = self.order(random)[: self.sizes.sum()]
        if self.training and self.blocks is not None:
            block_order = random.permutation(self.blocks.max(initial=0) + 1)
            order = order[np.argsort(block_order[self.blocks[order]], kind="stable")]
        order = order[self.sizes[:, :rank].sum() :][: sizes.sum()]

        steps = np.arange(len(self))
        if self.training and (self.lengths is not None or self.blocks is not None):
            window_count = -(-len(self) // self.window)
            window = steps * window_count // len(self)
            steps = np.lexsort((random.random(len(self)), window))  # alike on all ranks, and so are the lengths
            sort_key = random.uniform(1 - BUCKET_NOISE, 1 + BUCKET_NOISE, len(order))
            sort_key *= 1 if self.lengths is None else self.lengths[order]
            order = order[np.lexsort((sort_key, np.repeat(window, sizes)))]
        ends = np.cumsum(sizes)
        return [self.rows[order[ends[step] - sizes[step] : ends[step]]] for step in steps]

    def order(self, random: np.random.Generator) -> Array:
        """Positions among the rows, in the order of this epoch."""
        count = len(self.rows)
        if not self.training:
            return np.arange(count)
        order = random.permutation(count)
        if self.weights is None:
            return order
        # Systematic resampling by sample weight: each row is drawn as near its due as whole numbers allow.
        order = order[np.argsort(self.weights[order], kind="stable")]
        cumulative = np.cumsum(self.weights[order])
        draws = (random.random() + np.arange(count)) * cumulative[-1] / count
        return random.permutation(order[np.minimum(np.searchsorted(cumulative, draws), count - 1)])
