"""A DataLoader that makes whole batches, in threads or in processes."""

import copy
import operator
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from feedline.engine.cache import Store
from feedline.engine.errors import DataError
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.loading.device import DRAW, DeviceStep, select_keys
from feedline.engine.loading.job import Job
from feedline.engine.loading.trainer import calls_hooks_of, rank_among, running, takes_from
from feedline.engine.workers import thread_map

PREPARED_AT_ONCE = 32  # batches whose rows are looked up, and whose augmentations are drawn, together


class JobSampler(DistributedSampler[Any]):
    """Yields one process's batches as jobs. Lightning leaves a `DistributedSampler` alone, but reshuffles others."""

    def __init__(self, batch_sampler: BatchSampler, store: Store, module: LightningDataModule) -> None:
        self.batch_sampler = batch_sampler
        self.store = store
        self.module = module
        self.shuffle = batch_sampler.shuffle  # without it, every epoch is the first
        self.epoch = 0
        self.start = 0  # the step at which a resumed epoch begins
        self.raw = False
        self.pin_to: int | None = None

    def __len__(self) -> int:
        self._find_rank()
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Job]:
        seed, epoch = self.key()
        self._find_rank()
        batches = self.batch_sampler.batches(epoch, self.rank)[self.start :]
        for step, (rows, fetched) in enumerate(zip(batches, self.store.fetch_ahead(batches), strict=True), self.start):
            yield Job(rows, (seed, epoch, step, self.rank), self.raw, self.pin_to, fetched)

    def key(self) -> tuple[int, int]:
        """The seed and the epoch of the coming pass."""
        seed = self.batch_sampler.seed if self.batch_sampler.shuffle else 0
        return seed, self.epoch if self.shuffle else 0

    def _find_rank(self) -> None:
        """Look the rank up at each use, as a loader may be made before the processes that will share it exist."""
        self.rank, self.num_replicas = rank_among(self.module.trainer)
        self.batch_sampler.ranks = self.num_replicas


@dataclass
class LoaderSettings:
    """What a `Loader` needs beyond `DataLoader`'s arguments. Lightning passes it on when it rebuilds the loader."""

    sampler: JobSampler
    threads: bool
    normalize: str
    keys: tuple[str, ...] | None  # the option `batch_keys`
    withheld: Batch  # receives what those leave out of each evaluation batch
    device_step: DeviceStep | None  # it goes before normalisation, so runs in the loader if that does
    pins_once_used: bool = False  # pin only after CUDA is in use, as pinning would initialise it and spoil a fork
    waited: float = 0  # seconds that the caller has spent waiting for batches


class Loader(DataLoader[Any]):
    """A `DataLoader` in which each pass is a new epoch. A running Trainer sets the epoch and the step to resume at."""

    dataset: BatchDataset
    sampler: JobSampler

    def __init__(self, dataset: Any, settings: LoaderSettings, **options: Any) -> None:
        # For `overfit_batches` Lightning makes the loader again with this sampler, to get the same batches each epoch.
        if isinstance(options["sampler"], SequentialSampler):
            repeating = copy.copy(settings.sampler)
            repeating.shuffle = False
            options["sampler"] = repeating
        super().__init__(dataset, **options)
        self.settings = settings
        # Gives a Trainer other batches of the same rows, such as a frozen backbone's cached features.
        self.substitute: Callable[[JobSampler], Iterator[Batch]] | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._process: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what cannot be sent to a spawned process."""
        return vars(self) | dict.fromkeys(("_pool", "_iterator", "generator", "_process", "substitute"))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._batches(peeking=False)

    def first_batch(self) -> Any:
        """The first batch as the running Trainer would get it, made without starting any worker."""
        return next(self._batches(peeking=True))

    def _batches(self, peeking: bool) -> Iterator[Any]:
        # Being a generator, this starts at the first batch. Lightning calls iter() before it knows the epoch.
        began = time.perf_counter()
        sampler, settings = self.sampler, self.settings
        training = sampler.batch_sampler.shuffle
        trainer = running(sampler.module.trainer)
        by_trainer = trainer is not None and (peeking or takes_from(trainer, self))
        sampler.start = 0
        if trainer and by_trainer and training and trainer.training:
            sampler.epoch = trainer.current_epoch
            sampler.start = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        if by_trainer and self.substitute:
            yield from self.substitute(sampler)
            return

        # `on_after_batch_transfer` finishes a batch on the device. In a plain loop nothing calls it.
        reaches_hook = trainer is not None and by_trainer and calls_hooks_of(trainer, sampler.module)
        on_device = settings.normalize == "device" or (settings.normalize == "auto" and reaches_hook)
        sampler.raw = on_device or settings.device_step is not None
        if settings.pins_once_used:
            self.pin_memory = torch.cuda.is_initialized()
        sampler.pin_to = self._device_to_pin_for()
        seed, epoch = sampler.key()
        batches = map(self.dataset.__getitem__, sampler) if peeking else self._start_workers()
        for step, batch in enumerate(batches, sampler.start):
            if step == sampler.start and not by_trainer:
                sampler.epoch += 1
            if isinstance(batch, DataError):
                batches._shutdown_workers()  # type: ignore[attr-defined]
                self._iterator = None
                raise batch
            if settings.device_step:
                draw = (seed, epoch, step, sampler.rank)
                batch = batch | {DRAW: draw} if on_device else settings.device_step(batch, draw)
            if trainer and trainer.strategy.root_device.type == "mps":  # which has no float64
                batch = tree_map_only(torch.Tensor, _at_most_float32, batch)
            if sampler.pin_to is not None:
                batch = torch.utils.data._utils.pin_memory.pin_memory(batch)
            if not (settings.device_step and on_device):  # otherwise it stays a dict until that step has run
                batch = select_keys(batch, settings.keys, settings.withheld if by_trainer and not training else None)
            settings.waited += time.perf_counter() - began
            yield batch
            began = time.perf_counter()

    def check_worker_number_rationality(self) -> None:
        """Silence torch's warning: `num_workers` is either the user's own choice or already fits the cores."""

    @property
    def _uses_processes(self) -> bool:
        return self.num_workers > 0 and not self.settings.threads

    def _device_to_pin_for(self) -> int | None:
        """The GPU to pin batches for, or None. With worker processes, DataLoader's own thread does the pinning."""
        pins = self.pin_memory and not self._uses_processes and torch.cuda.is_available()
        return torch.cuda.current_device() if pins else None

    def _start_workers(self) -> Iterator[Any]:
        if self._process != os.getpid():  # workers belong to the process that started them
            self._pool = self._iterator = None
            self._process = os.getpid()
            self.generator = torch.Generator()  # or starting workers would draw from the model's generator
        if self._uses_processes:
            return super().__iter__()
        if not self.num_workers:
            return map(operator.call, self._prepared())
        if self.persistent_workers:
            self._pool = self._pool or ThreadPoolExecutor(self.num_workers)
        ahead = self.prefetch_factor or 1
        return thread_map(operator.call, self._prepared(), self.num_workers, ahead, self._pool)

    def _prepared(self) -> Iterator[Callable[[], Any]]:
        jobs = iter(self.sampler)
        at_once = PREPARED_AT_ONCE if self.sampler.store.blocks is None else 1  # a stream's jobs hold their bytes
        while group := list(islice(jobs, at_once)):
            yield from self.dataset.prepare(group)


def _at_most_float32(values: torch.Tensor) -> torch.Tensor:
    return values.float() if values.dtype == torch.float64 else values
