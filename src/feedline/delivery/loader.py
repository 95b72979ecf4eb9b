"""A DataLoader that makes the batches of a plan, in threads or in processes."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from feedline.delivery.job import Job
from feedline.errors import DataError
from feedline.store import Store
from feedline.workers import cores, in_threads, ranks_here

Plan = Any  # that of core/plan.py, which builds on this package


class Schedule(DistributedSampler[Any]):
    """The jobs of one process. Lightning leaves a sampler of this class alone, where it would reshuffle others."""

    def __init__(self, plan: Plan, rank: int, ranks: int, store: Store) -> None:
        self.plan, self.rank, self.num_replicas, self.store = plan, rank, ranks, store
        self.shuffle = plan.training
        self.epoch = self.start = 0
        self.raw = False
        self.pin_to: int | None = None

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[Job]:
        epoch = self.epoch if self.plan.training else 0
        seed = self.plan.seed if self.plan.training else 0
        batches = self.plan.batches(epoch, self.rank)[self.start :]
        for step, (rows, fetched) in enumerate(zip(batches, self.store.fetch_ahead(batches), strict=True), self.start):
            yield Job(rows, (seed, epoch, step, self.rank), self.raw, self.pin_to, fetched)


@dataclass
class Delivery:
    """How batches are made and handed over. Nothing here changes their values."""

    module: LightningDataModule
    threads: bool
    normalize: str
    keys: tuple[str, ...] | None
    waited: float = 0  # seconds that the caller has spent waiting for batches


class Loader(DataLoader[Any]):
    """Each pass is a new epoch. Under a Trainer, the Trainer says which, and at which step to begin."""

    sampler: Schedule

    def __init__(self, dataset: Any, delivery: Delivery, **options: Any) -> None:
        super().__init__(dataset, **options)
        self.delivery = delivery
        self._pool: ThreadPoolExecutor | None = None

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Being a generator, this starts at the first batch. Lightning calls iter() before it knows the epoch.
        began = time.perf_counter()
        schedule, delivery, trainer = self.sampler, self.delivery, self.delivery.module.trainer
        driven = self._is_driven()
        schedule.start = 0
        if driven and trainer and schedule.plan.training:
            schedule.epoch = trainer.current_epoch
            schedule.start = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        in_process = self.num_workers > 0 and not delivery.threads
        pin_to = (
            torch.cuda.current_device() if self.pin_memory and not in_process and torch.cuda.is_available() else None
        )
        schedule.pin_to = pin_to
        schedule.raw = delivery.normalize == "device" or (delivery.normalize == "auto" and driven)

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
            if pin_to is not None:
                batch = torch.utils.data._utils.pin_memory.pin_memory(batch)
            delivery.waited += time.perf_counter() - began
            yield _as_tuple(batch, delivery.keys) if delivery.keys else batch
            began = time.perf_counter()

    def check_worker_number_rationality(self) -> None:
        """`num_workers` is either the user's own choice or already fits the cores."""

    def _is_driven(self) -> bool:
        """Whether a running Trainer takes these batches, and will pass them through the module's hooks."""
        trainer: Any = self.delivery.module.trainer
        if trainer is None or trainer.datamodule is not self.delivery.module or trainer.state.status != "running":
            return False
        loop = trainer._active_loop
        return bool(loop and loop._combined_loader and any(self is one for one in loop._combined_loader.flattened))


def make_loader(module: Any, batches: Any, plan_for: Callable[[int], Plan], normalize: str) -> Loader:
    """`module` has the options, and `plan_for` gives the plan for so many processes."""
    trainer = module.trainer
    rank, ranks, sharing = 0, 1, ranks_here()
    if trainer:
        rank, ranks, sharing = trainer.global_rank, trainer.world_size, trainer.num_devices
    elif torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    plan = plan_for(ranks)

    user_code = batches.batcher.runs_user_code
    processes = module.worker_type == "process" or (module.worker_type == "auto" and user_code)
    workers = module.num_workers
    if workers == "auto":
        workers = min(max(1, cores() // sharing), batches.batcher.most_workers, len(plan))
    if user_code and not processes:  # threads would share its random generator with each other and the model
        workers = 0
    on_gpu = trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available()
    return Loader(
        batches,
        Delivery(module, not processes, normalize, module.batch_keys),
        sampler=Schedule(plan, rank, ranks, batches.store),
        batch_size=None,
        collate_fn=_unchanged,
        generator=torch.Generator(),  # or starting workers would draw from the model's generator
        num_workers=workers,
        pin_memory=on_gpu if module.pin_memory is None else module.pin_memory,
        prefetch_factor=module.prefetch_factor if workers else None,
        persistent_workers=module.persistent_workers and workers > 0,
    )


def _unchanged(batch: Any) -> Any:
    return batch


def _as_tuple(batch: dict[str, Any], keys: tuple[str, ...]) -> tuple[Any, ...]:
    if unknown := [key for key in keys if key not in batch]:
        raise DataError(f"batch_keys names {', '.join(unknown)}, but a batch has {', '.join(batch)}.")
    return tuple(batch[key] for key in keys)
