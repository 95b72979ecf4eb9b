"""A DataLoader that makes the batches of a plan, in threads or in processes."""

import copy
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from feedline.engine.cache import Store
from feedline.engine.errors import DataError
from feedline.engine.loading.device import DRAW, DeviceStep, as_asked
from feedline.engine.loading.job import Job
from feedline.engine.loading.trainer import calls_hooks_of, rank_among, running, takes_from
from feedline.engine.workers import cores_for_each, in_threads, ranks_here

BatchSampler = Any  # that of core/plan.py, which builds on this package


class JobSampler(DistributedSampler[Any]):
    """The jobs of one process. Lightning leaves a sampler of this class alone, where it would reshuffle others."""

    def __init__(self, batch_sampler: BatchSampler, store: Store, module: LightningDataModule) -> None:
        self.batch_sampler, self.store, self.module = batch_sampler, store, module
        self.shuffle = batch_sampler.training  # without it, every epoch is the first
        self.epoch = self.start = 0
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
        return self.batch_sampler.seed if self.batch_sampler.training else 0, self.epoch if self.shuffle else 0

    def _find_rank(self) -> None:
        """Asked at each use, because a loader may be made before the processes that will share it exist."""
        self.rank, self.num_replicas = rank_among(self.module.trainer)
        if self.batch_sampler.ranks != self.num_replicas:
            self.batch_sampler = replace(self.batch_sampler, ranks=self.num_replicas)


@dataclass
class Delivery:
    """How batches are made and handed over. Nothing here changes their values."""

    schedule: JobSampler
    threads: bool
    normalize: str
    keys: tuple[str, ...] | None
    device_step: DeviceStep | None  # it goes before normalisation, so runs here if that does
    waited: float = 0  # seconds that the caller has spent waiting for batches


class Loader(DataLoader[Any]):
    """Each pass is a new epoch. Under a Trainer, the Trainer says which, and at which step to begin."""

    sampler: JobSampler

    def __init__(self, dataset: Any, delivery: Delivery, **options: Any) -> None:
        # For `overfit_batches` Lightning makes the loader again with this sampler, to get the same batches each epoch.
        if isinstance(options["sampler"], SequentialSampler):
            options["sampler"] = repeating = copy.copy(delivery.schedule)
            repeating.shuffle = False
        super().__init__(dataset, **options)
        self.delivery = delivery
        self._pool: ThreadPoolExecutor | None = None
        self._process: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """None of these can be sent to a spawned process."""
        return vars(self) | dict.fromkeys(("_pool", "_iterator", "generator", "_process"))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Being a generator, this starts at the first batch. Lightning calls iter() before it knows the epoch.
        began = time.perf_counter()
        if self._process != os.getpid():  # workers belong to the process that started them
            self._pool, self._iterator, self._process = None, None, os.getpid()
            self.generator = torch.Generator()  # or starting workers would draw from the model's generator
        schedule, delivery, trainer = self.sampler, self.delivery, running(self.sampler.module.trainer)
        driven = trainer is not None and takes_from(trainer, self)
        schedule.start = 0
        if trainer and driven and schedule.batch_sampler.training and trainer.training:
            schedule.epoch = trainer.current_epoch
            schedule.start = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        stored = trainer and driven and getattr(trainer.lightning_module, "stored_batches", None)
        if stored and (ready := stored(self)) is not None:  # the model has run its frozen body on these rows
            yield from ready
            return
        hooked = trainer is not None and driven and calls_hooks_of(trainer, schedule.module)
        in_process = self.num_workers > 0 and not delivery.threads
        pin_to = (
            torch.cuda.current_device() if self.pin_memory and not in_process and torch.cuda.is_available() else None
        )
        schedule.pin_to = pin_to
        on_device = delivery.normalize == "device" or (delivery.normalize == "auto" and hooked)
        schedule.raw, key = on_device or delivery.device_step is not None, schedule.key()

        batches: Iterator[Any]
        if in_process:
            batches = super().__iter__()
        elif self.num_workers:
            if self.persistent_workers:
                self._pool = self._pool or ThreadPoolExecutor(self.num_workers)
            ahead = self.prefetch_factor or 1
            batches = in_threads(self.dataset.__getitem__, schedule, self.num_workers, ahead, self._pool)
        else:
            batches = map(self.dataset.__getitem__, schedule)
        for step, batch in enumerate(batches):
            if step == 0 and not driven:
                schedule.epoch += 1
            if isinstance(batch, DataError):
                batches._shutdown_workers()  # type: ignore[attr-defined]
                self._iterator = None
                raise batch
            if delivery.device_step:
                draw = (*key, schedule.start + step, schedule.rank)
                batch = batch | {DRAW: draw} if on_device else delivery.device_step(batch, draw)
            if pin_to is not None:
                batch = torch.utils.data._utils.pin_memory.pin_memory(batch)
            delivery.waited += time.perf_counter() - began
            yield batch if delivery.device_step and on_device else as_asked(batch, delivery.keys)
            began = time.perf_counter()

    def check_worker_number_rationality(self) -> None:
        """`num_workers` is either the user's own choice or already fits the cores."""


def make_loader(
    module: Any, batches: Any, batch_sampler: BatchSampler, normalize: str, device_step: DeviceStep | None
) -> Loader:
    """`module` has the options."""
    trainer, schedule = running(module.trainer), JobSampler(batch_sampler, batches.store, module)
    user_code = batches.collate.runs_user_code
    processes = module.worker_type == "process" or (module.worker_type == "auto" and user_code)
    workers = module.num_workers
    if workers == "auto":
        cores = cores_for_each(trainer.num_devices if trainer else ranks_here())
        workers = min(cores, batches.collate.most_workers, len(schedule))
    if user_code and not processes:  # threads would share its random generator with each other and the model
        workers = 0
    on_gpu = trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available()
    return Loader(
        replace(batches, length=len(batch_sampler.rows)),
        Delivery(schedule, not processes, normalize, module.batch_keys, device_step),
        sampler=schedule,
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=on_gpu if module.pin_memory is None else module.pin_memory,
        prefetch_factor=module.prefetch_factor if workers else None,
        persistent_workers=module.persistent_workers and workers > 0,
    )


def _unchanged(batch: Any) -> Any:
    return batch
