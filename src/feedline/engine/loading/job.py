"""The description of one batch to make, with its random seed and its reusable memory."""

import math
import random
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from feedline.engine.digests import Array, digest


class Job(NamedTuple):
    """A request for one batch. It holds all that the batch depends on, so every worker makes the same one."""

    rows: Array
    draw: tuple[int, ...]  # seed, epoch, step and rank, which together seed its random numbers
    raw: bool = False  # leave uint8 as it is, to be normalised on the device
    pin_to: int | None = None  # the index of the GPU for which to use pinned memory
    fetched: Sequence[bytes] | None = None  # the rows' bytes, where a stream has already read them

    def random(self) -> np.random.Generator:
        return np.random.default_rng([*self.draw, 1])


class SampleRandom:
    """Vectorised random draws for the N samples of several jobs, which have `counts` samples each.

    Each job's numbers come from its own generator, and so do not depend on the others.
    """

    def __init__(self, jobs: Sequence[Job], counts: Sequence[int]) -> None:
        self.generators = [job.random() for job in jobs]
        self.counts = counts
        self.ends = list(accumulate(counts))

    def uniform(self, low: float = 0, high: float = 1, count: int = 1) -> Array:
        """Draw `[N,count]` numbers."""
        each = zip(self.generators, self.counts, strict=True)
        return low + (high - low) * np.concatenate([generator.random((samples, count)) for generator, samples in each])

    def integers(self, ends: Array) -> Array:
        """Draw whole numbers from 0 up to, but not including, `ends` `[N,K]`."""
        each = zip(self.generators, np.split(ends, self.ends[:-1]), strict=True)
        return np.concatenate([generator.integers(own_ends) for generator, own_ends in each])

    def generator_of(self, sample: int) -> np.random.Generator:
        return self.generators[bisect_right(self.ends, sample)]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators and limit torch to one thread, as in a worker. Both are restored afterwards."""
    before = random.getstate(), np.random.get_state(), torch.get_rng_state(), torch.get_num_threads()
    seed_generators(seed)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
        torch.set_rng_state(before[2])
        torch.set_num_threads(before[3])


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


_free_blocks: deque[Array] = deque(maxlen=16)


def empty(shape: tuple[int, ...], dtype: torch.dtype, job: Job) -> torch.Tensor:
    """Like `torch.empty`, but from a pool of freed blocks, as fresh memory costs a page fault for every 4 KiB."""
    if job.pin_to is not None:  # torch reuses pinned memory itself, after any copy from it has ended
        with torch.cuda.device(job.pin_to):
            return torch.empty(shape, dtype=dtype, pin_memory=True)
    size = math.prod(shape) * dtype.itemsize
    try:
        block = _free_blocks.pop()
    except IndexError:
        block = np.empty(0, np.uint8)
    if not size <= len(block) <= 8 * size:
        block = np.empty(size, np.uint8)
    # Every tensor and array made from this view keeps it alive, so the block returns only when all are gone.
    view = block[:size]
    weakref.finalize(view, _free_blocks.append, block).atexit = False
    return torch.from_numpy(view).view(dtype).view(shape)


def is_random(make: Callable[[Job], Any], rows: Array) -> bool:
    """Whether `make` gives different batches for the same rows under different seeds.

    It makes enough samples to catch an augmentation that is applied one time in ten.
    """
    probe_rows = np.resize(rows[:: max(1, len(rows) // 8)], 8)
    return len({digest_batch(make(Job(probe_rows, (seed,)))) for seed in range(12)}) > 1


def is_reproducible(make: Callable[[Job], Any], rows: Array) -> bool:
    """Whether `make` gives the same batch for the same rows under the same seed."""
    job = Job(np.resize(rows, 16), (0,))
    return digest_batch(make(job)) == digest_batch(make(job))


def digest_batch(batch: Any) -> int:
    """Hash the values of a batch, however they are nested."""
    leaves = tree_leaves(batch)
    return digest(
        [
            digest(np.asarray(leaf)) if hasattr(leaf, "__array_interface__") or torch.is_tensor(leaf) else leaf
            for leaf in leaves
        ]
    )
