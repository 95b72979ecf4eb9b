"""Rows to tensors, a whole batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset

from feedline.engine.cache import Sample, Store
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause
from feedline.engine.loading.job import Job, seeded
from feedline.engine.samples import Samples

Batch = dict[str, torch.Tensor]


class Collate:
    """Turns stored samples into a batch. Each kind has its own, and all its random draws come from the job."""

    parts: ClassVar[tuple[str, ...]] = ("input",)  # that it needs of each sample
    most_workers: ClassVar[int] = 8  # more than this gain nothing
    runs_user_code = False  # which holds the interpreter lock and draws from global generators, so gets no threads

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        raise NotImplementedError

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        """The one sample of a job, as `dataset(split)` gives it."""
        return {key: values[0] for key, values in self(samples, job).items()}


class _SampleError(Exception):
    """Its argument is the position in the batch of the sample that its cause was raised for."""


@contextmanager
def blame(position: int) -> Iterator[None]:
    """Have an exception reach the user with the id of this sample of the batch."""
    try:
        yield
    except Exception as error:
        raise _SampleError(position) from error


@dataclass
class BatchDataset(Dataset[Any]):
    """What a worker holds. `batches[job]` is a batch."""

    samples: Samples
    store: Store
    collate: Collate
    columns: dict[str, Array]  # for every row: its label, its number, and whatever else a kind adds
    length: int = 0  # a loader's rows, as Lightning's Tuner and many a training loop ask `len(loader.dataset)`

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
        if not len(job.rows):  # with fewer rows than processes, some score an empty batch
            one = self.make(job._replace(rows=self.samples.used[:1], fetched=None))
            return tree_map_only(torch.Tensor, lambda values: values[:0], one)
        return self._run(self.collate, job, job.rows)

    def single(self, job: Job) -> Any:
        return self._run(self.collate.single, job, job.rows[0])

    def _run(self, step: Any, job: Job, rows: Array) -> Any:
        stored = self.store.read(job.rows, self.collate.parts, job.fetched)
        try:
            with seeded(int(job.random().integers(1 << 32))) if self.collate.runs_user_code else nullcontext():
                made = step(stored, job)
        except _SampleError as error:
            id, fault = self.samples.cell("id", job.rows[error.args[0]]), error.__cause__ or error
            raise DataError(f"{id}: {cause(fault)}") from fault
        for key, column in self.columns.items():
            made[key] = torch.as_tensor(column[rows])
        return made


@dataclass
class SplitDataset(Dataset[Batch]):
    """The samples of one split, one at a time. Augmentation draws from torch's generator, as is usual."""

    batches: BatchDataset
    rows: Array
    training: bool
    raw: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        draw = int(torch.randint(1 << 32, ())) if self.training else 0
        return self.batches.single(Job(self.rows[[index]], (draw,), self.raw))
