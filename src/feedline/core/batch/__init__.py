"""Rows to tensors, a whole batch at a time."""

import math
import random
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import Dataset

from feedline.core.digests import Array, digest
from feedline.core.errors import DataError, cause
from feedline.core.store import Entry, Store

Batch = dict[str, torch.Tensor]


class Job(NamedTuple):
    """One batch to make. It holds all that the result depends on, so any worker makes the same."""

    rows: Array
    draw: tuple[int, ...]  # seed, epoch, step and rank: the key of its random numbers
    raw: bool = False  # leave bytes as they are, for the device to normalise
    pin_to: int | None = None  # the GPU for which to make it in pinned memory
    fetched: Sequence[bytes] | None = None  # the rows' bytes, where a stream has already read them

    def random(self) -> np.random.Generator:
        return np.random.default_rng([*self.draw, 1])


class Batcher:
    """Turns the stored samples of one split into a batch. Each kind of data has its own."""

    most_workers: ClassVar[int] = 8
    """More workers than this gain nothing."""

    @property
    def runs_user_code(self) -> bool:
        """User code holds the interpreter lock and draws from global generators, so it gets no threads."""
        return False

    def __call__(self, entries: Sequence[Entry], job: Job) -> Batch:
        raise NotImplementedError

    def sample(self, entry: Entry, job: Job) -> Batch:
        """One sample on its own, for `dataset(split)`."""
        return {key: values[0] for key, values in self([entry], job).items()}


class _EntryError(Exception):
    """Its argument is the position in the batch of the sample that its cause was raised for."""


@contextmanager
def blame(position: int) -> Iterator[None]:
    """Have an exception reach the user with the id of this sample of the batch."""
    try:
        yield
    except Exception as error:
        raise _EntryError(position) from error


@dataclass
class Batches(Dataset[Any]):
    """What a worker holds. `batches[job]` is a batch."""

    store: Store
    batcher: Batcher
    ids: Array
    columns: dict[str, Array]  # for every row: its label, and whatever else a kind adds

    def __getitem__(self, job: Job) -> Any:
        try:
            return self.make(job)
        except DataError as error:
            if torch.utils.data.get_worker_info() is None:
                raise
            return error  # DataLoader would wrap a raised one in its traceback

    def make(self, job: Job) -> Any:
        if not len(job.rows):  # with fewer rows than processes, some score an empty batch
            one = self.make(job._replace(rows=np.flatnonzero(self.columns["row"] >= 0)[:1]))
            return tree_map_only(torch.Tensor, lambda values: values[:0], one)
        with self.guard(job):
            return self.gather(job)

    def gather(self, job: Job) -> Any:
        batch = self.batcher(self.store.entries(job.rows, job.fetched), job)
        return batch | {key: torch.from_numpy(column[job.rows]) for key, column in self.columns.items()}

    def sample(self, job: Job) -> Batch:
        (row,) = job.rows
        with self.guard(job):
            sample = self.batcher.sample(self.store[row], job)
        return sample | {key: torch.tensor(column[row]) for key, column in self.columns.items()}

    @contextmanager
    def guard(self, job: Job) -> Iterator[None]:
        try:
            if self.batcher.runs_user_code:
                with seeded(int(job.random().integers(1 << 32))):
                    yield
            else:
                yield
        except _EntryError as error:
            fault = error.__cause__ or error
            raise DataError(f"{self.ids[job.rows[error.args[0]]]}: {cause(fault)}") from fault


@dataclass
class SplitDataset(Dataset[Batch]):
    """The samples of one split, one at a time. Augmentation draws from torch's generator, as is usual."""

    batches: Batches
    rows: Array
    training: bool
    raw: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        draw = int(torch.randint(1 << 32, ())) if self.training else 0
        return self.batches.sample(Job(self.rows[[index]], (draw,), self.raw))


def refuse_random(batches: Batches, rows: Array, message: str) -> None:
    """Make the same rows under several seeds. There are enough tries to catch a step taken one time in ten."""
    some = np.resize(rows[:: max(1, len(rows) // 8)], 8)
    made = {digest_batch(batches.make(Job(some, (seed,)))) for seed in range(12)}
    if len(made) > 1:
        raise DataError(message)


def digest_batch(batch: Any) -> int:
    """Equal for batches with equal values, however they are nested."""
    leaves = tree_leaves(batch)
    return digest(
        [
            digest(np.asarray(leaf)) if hasattr(leaf, "__array_interface__") or torch.is_tensor(leaf) else leaf
            for leaf in leaves
        ]
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run user code as any worker would, on one thread and from this seed, then put all back."""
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


_spare: deque[Array] = deque(maxlen=16)


def empty(shape: tuple[int, ...], dtype: torch.dtype, job: Job) -> torch.Tensor:
    """Memory for a batch. Fresh memory costs a page fault for every 4 KiB, so it is used again once free."""
    if job.pin_to is not None:  # torch reuses pinned memory itself, after any copy from it has ended
        with torch.cuda.device(job.pin_to):
            return torch.empty(shape, dtype=dtype, pin_memory=True)
    size = math.prod(shape) * dtype.itemsize
    try:
        block = _spare.pop()
    except IndexError:
        block = np.empty(0, np.uint8)
    if not size <= len(block) <= 8 * size:
        block = np.empty(size, np.uint8)
    # Every tensor and array made from this view keeps it alive, so the block returns only when all are gone.
    view = block[:size]
    weakref.finalize(view, _spare.append, block).atexit = False
    return torch.from_numpy(view).view(dtype).view(shape)
