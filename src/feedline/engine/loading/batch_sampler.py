"""The batches of an epoch as lists of rows: a pure function of seed, epoch and rank.

Shuffling, weighted sampling, length buckets, sharding between processes and resuming are all this one mechanism.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted
from feedline.engine.loading.seeded_sampler import SeededSampler
from feedline.engine.loading.trainer import rank_among

BUCKET_NOISE = 0.02  # lengths are blurred by this much, so that a row meets other rows in each epoch


@dataclass(eq=False)
class BatchSampler(torch.utils.data.BatchSampler):
    """Shuffled, weighted and bucketed batches, for `DataLoader(batch_sampler=…)`. Each pass is a new epoch.

    Under `torch.distributed` each process gets its own share and the same number of steps, and no row is repeated to
    even them out.

    Args:
        size: The length of the dataset. Or an array of the indices to draw from.
        batch_size: For each process.
        weights: How often to draw each row, relative to the others. An epoch still has as many draws as rows.
        lengths: Each row's length, so that rows of like length share a batch.
        seed: With the epoch, it decides the order.
        shuffle: Without it, each row comes once, in order.
        drop_last: Leave out a shuffled epoch's last, short batch.

    Example:
        `DataLoader(dataset, batch_sampler=BatchSampler(len(dataset), 32, lengths=lengths), collate_fn=pad_collate)`
    """

    size: int | Array
    batch_size: int
    weights: Any = None
    lengths: Any = None
    seed: int = 0
    _: KW_ONLY
    shuffle: bool = True
    drop_last: bool = False
    ranks: int | None = None  # the number of processes. By default, as torch.distributed has it at each use
    own_sampler: SeededSampler | None = None  # a user's sampler, in place of the shuffle
    blocks: Array | None = None  # for a stream: each row's block. A block is fetched whole, so its rows stay close
    window: int = 100  # rows are sorted by length, or mixed across blocks, within so many steps
    sampler: Any = field(default=None, repr=False)  # Lightning puts a DistributedSampler here, which is not needed

    def __post_init__(self) -> None:
        given: object = self.size
        if isinstance(given, torch.utils.data.Sampler):  # Lightning is rebuilding it, without its options
            raise DataError(
                "BatchSampler takes the dataset's length, not a sampler. It shares the rows among processes itself, "
                "so give the Trainer use_distributed_sampler=False."
            )
        self.rows: Array = np.asarray(self.size) if np.ndim(self.size) else np.arange(int(self.size))
        self.sampler = self  # on which Lightning calls `set_epoch`
        self.epoch = 0
        if self.batch_size < 1:
            raise DataError(f"batch_size is {self.batch_size}, but must be at least 1.")
        for name in ("weights", "lengths"):
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values := np.asarray(values))
                if values.shape != self.rows.shape or not np.all(np.isfinite(values) & (values >= 0)):
                    raise DataError(f"{name} must have a number of 0 or more for each of the {len(self.rows):,} rows.")
        if self.weights is not None and not self.weights.any():
            raise DataError("All weights are 0, so no row can be drawn.")

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        batches = self.batches(self.epoch, rank_among(None)[0])
        self.epoch += 1
        for batch in batches:
            if len(batch):  # with fewer rows than processes, some have nothing to evaluate
                yield batch.tolist()

    def streaming_from(self, store: Store) -> Self:
        """Return a copy that shuffles within the store's buffer, if the store is a stream of shards."""
        if store.blocks is None:
            return self
        return replace(self, blocks=store.blocks[self.rows], window=max(1, store.buffer // self.batch_size))

    @property
    def processes(self) -> int:
        return self.ranks or rank_among(None)[1]

    @property
    def sizes(self) -> Array:
        """Rows in each batch, as [step, rank]. All ranks take the same steps, and no row is repeated."""
        count = self.own_sampler.count if self.own_sampler else len(self.rows)
        full_step = self.batch_size * self.processes
        if self.shuffle and count < (full_step if self.drop_last else self.processes):
            advice = "Lower batch_size, or turn drop_last off." if self.drop_last else "Use fewer processes."
            raise DataError(f"{counted(count, 'training row')} cannot fill one step. {advice}")
        steps, left = divmod(count, full_step)
        last_steps = int(left > 0 and not (self.shuffle and self.drop_last))
        min_batch_size = 2 if self.shuffle else 1  # batch normalisation fails on one row, and most nets on none
        fewest = min_batch_size * self.processes
        if last_steps and left < fewest and steps:  # so the last two steps share their rows out
            steps -= 1
            left += full_step
            last_steps = 2 if left >= 2 * fewest else 1
        batches = last_steps * self.processes
        last = (left + np.arange(batches)[::-1]) // max(batches, 1)
        return np.concatenate([np.full(steps * self.processes, self.batch_size), last]).reshape(-1, self.processes)

    def __len__(self) -> int:
        if self.own_sampler and self.own_sampler.makes_batches:
            return -(-self.own_sampler.count // self.processes)
        return len(self.sizes)

    def batches(self, epoch: int, rank: int = 0) -> list[Array]:
        """Return the row indices of each batch that one process takes in an epoch."""
        if self.own_sampler and self.own_sampler.makes_batches:
            drawn = self.own_sampler.draw(epoch)
            # All processes must take the same number of steps, so the last step may take batches from the start.
            return [self.rows[drawn[(step * self.processes + rank) % len(drawn)]] for step in range(len(self))]
        random = np.random.default_rng([self.seed, epoch])
        all_sizes = self.sizes
        sizes = all_sizes[:, rank]
        order = self.own_sampler.draw(epoch)[0] if self.own_sampler else self.order(random)
        order = order[: all_sizes.sum()]
        if self.shuffle and self.blocks is not None:
            block_order = random.permutation(self.blocks.max(initial=0) + 1)
            order = order[np.argsort(block_order[self.blocks[order]], kind="stable")]
        order = order[all_sizes[:, :rank].sum() :][: sizes.sum()]

        step_count = len(sizes)
        steps = np.arange(step_count)
        if self.shuffle and (self.lengths is not None or self.blocks is not None):
            window_count = -(-step_count // self.window)
            window = steps * window_count // step_count
            steps = np.lexsort((random.random(step_count), window))  # alike on all ranks, and so are the lengths
            sort_key = random.uniform(1 - BUCKET_NOISE, 1 + BUCKET_NOISE, len(order))
            sort_key *= 1 if self.lengths is None else self.lengths[order]
            order = order[np.lexsort((sort_key, np.repeat(window, sizes)))]
        ends = np.cumsum(sizes)
        return [self.rows[order[ends[step] - sizes[step] : ends[step]]] for step in steps]

    def order(self, random: np.random.Generator) -> Array:
        """Shuffle or resample positions in `rows`, for one epoch."""
        count = len(self.rows)
        if not self.shuffle:
            return np.arange(count)
        order = random.permutation(count)
        if self.weights is None:
            return order
        # Systematic resampling by sample weight: each row's count is its expected count, rounded up or down.
        order = order[np.argsort(self.weights[order], kind="stable")]
        cumulative = np.cumsum(self.weights[order])
        draws = (random.random() + np.arange(count)) * cumulative[-1] / count
        return random.permutation(order[np.minimum(np.searchsorted(cumulative, draws), count - 1)])
