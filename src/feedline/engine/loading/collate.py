"""Collation: read a whole batch of stored samples, and turn them into tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset

from feedline.engine.cache import Sample, Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause
from feedline.engine.loading.job import Job, seeded
from feedline.engine.loading.samples import CollateFn, collate_again, sample_at
from feedline.engine.samples import Samples

Batch = dict[str, torch.Tensor]


class RowValues(Protocol):
    """Gives the values `[B,...]` of any rows, as an array with a value for every row does."""

    def __getitem__(self, rows: Array, /) -> Array: ...


class Collate:
    """Base class of the transforms that turn stored samples into a batch. Each modality has its own.

    Override `__call__`. Draw all random numbers from `job.random()`, so that every worker makes the same batch.
    """

    parts: ClassVar[tuple[str, ...]] = ("input",)  # the stored arrays to read for each sample
    most_workers: ClassVar[int] = 8  # more workers than this are no faster
    min_values_for_thread: ClassVar[int] = 0  # a smaller batch takes less time to make than to hand over
    runs_user_code = False  # user code holds the GIL and uses the global generators, so it never runs in threads

    def __init_subclass__(cls) -> None:
        """Reset an inherited `prepare` where a subclass or mixin overrides `__call__`, which it would bypass."""
        nearest = next(base for base in cls.__mro__ if vars(base).keys() & {"__call__", "prepare"})
        if "prepare" not in vars(nearest):
            cls.prepare = Collate.prepare  # type: ignore[method-assign]

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        """Make one batch.

        Args:
            samples: For each row, a dict with the stored arrays that `parts` names.
            job: The batch's row indices and random seed.

        Returns:
            Tensors `[B,...]` by key, with at least `input`. `BatchDataset` adds `label` and `row`.
        """
        raise NotImplementedError

    def prepare(self, batches: list[Sequence[Sample]], jobs: list[Job]) -> list[Callable[[], Batch]]:
        """Return the calls that make several batches, in worker threads. Override this to vectorise across them."""
        return [partial(self, samples, job) for samples, job in zip(batches, jobs, strict=True)]

    def copy_settings_from(self, wrapped: "Collate") -> None:
        """For a collate that wraps another: read the same parts, and use workers in the same way."""
        settings = "parts", "most_workers", "min_values_for_thread", "runs_user_code"
        vars(self).update({name: getattr(wrapped, name) for name in settings})

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """Collate a job's one sample and drop the batch axis, for `dataset(split)`."""
        return sample_at(self(samples, job), 0)


class _SampleError(Exception):
    """Wraps an exception raised for one sample. Its argument is that sample's position in the batch."""


@contextmanager
def blame(position: int) -> Iterator[None]:
    """Report an exception in this block as a `DataError` with the id of the batch's sample at `position`."""
    try:
        yield
    except Exception as error:
        raise _SampleError(position) from error


@dataclass
class BatchDataset(Dataset[Any]):
    """The dataset that each worker holds. It is indexed by a `Job`, and returns a whole collated batch."""

    samples: Samples
    store: Store
    collate: Collate
    columns: dict[str, RowValues]  # further batch keys: label, row, features, and any that the modality adds
    collate_fn: CollateFn | None = None  # the user's, which makes the batch anew from its samples
    length: int = 0  # the loader's row count, as Lightning's Tuner and many training loops call `len(loader.dataset)`

    @property
    def runs_user_code(self) -> bool:
        return self.collate.runs_user_code or self.collate_fn is not None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, job: Job) -> Any:
        try:
            return self.make(job)
        except DataError as error:
            if torch.utils.data.get_worker_info() is None:
                raise
            return error  # DataLoader would wrap a raised one in its traceback

    def make(self, job: Job) -> Any:
        """Read and collate the job's rows. Unlike indexing, this raises a `DataError` in a worker too."""
        if not len(job.rows):  # with fewer rows than processes, some score an empty batch
            one = self.make(job._replace(rows=self.samples.used[:1], fetched=None))
            return tree_map_only(torch.Tensor, lambda values: values[:0], one)
        batch = self._run(self.collate, job, job.rows)
        if self.collate_fn is None:
            return batch
        with seeded(int(job.random().spawn(1)[0].integers(1 << 32))):
            return collate_again(batch, self.collate_fn)

    def prepare(self, jobs: list[Job]) -> list[Callable[[], Any]]:
        """Return a call of `make` for each job, for worker threads. What holds the GIL is done now, for all at once."""
        counts = [len(job.rows) for job in jobs]
        rows = np.concatenate([job.rows for job in jobs])
        if self.runs_user_code or 0 in counts or not self.store.reads_views(rows):
            return [partial(self.make, job) for job in jobs]
        samples = iter(self.store.read(rows, self.collate.parts))
        collates = self.collate.prepare([list(islice(samples, count)) for count in counts], jobs)
        return [partial(self._finish, collate, job, job.rows) for collate, job in zip(collates, jobs, strict=True)]

    def single(self, job: Job) -> Any:
        return self._run(self.collate.single, job, job.rows[0])

    def _run(self, collate: Any, job: Job, rows: Array) -> Any:
        stored = self.store.read(job.rows, self.collate.parts, job.fetched)
        with seeded(int(job.random().integers(1 << 32))) if self.collate.runs_user_code else nullcontext():
            return self._finish(partial(collate, stored, job), job, rows)

    def _finish(self, collate: Callable[[], Batch], job: Job, rows: Array) -> Batch:
        """Call `collate`, naming any sample at which it fails, and add each of `columns` at `rows`."""
        try:
            batch = collate()
        except _SampleError as error:
            id = self.samples.cell("id", job.rows[error.args[0]])
            fault = error.__cause__ or error
            raise DataError(f"{id}: {cause(fault)}") from fault
        for key, column in self.columns.items():
            batch[key] = torch.from_numpy(np.asarray(column[rows]))
        return batch


@dataclass
class SplitDataset(Dataset[Batch]):
    """A map-style dataset of one split's single samples. Augmentation is seeded from torch's global generator."""

    batches: BatchDataset
    rows: Array
    training: bool
    raw: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        seed = int(torch.randint(1 << 32, ())) if self.training else 0
        return self.batches.single(Job(self.rows[[index]], (seed,), self.raw))
