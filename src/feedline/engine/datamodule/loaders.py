"""Build a DataLoader, with what `auto` means for its workers and its pinned memory."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import torch

from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.loader import JobSampler, Loader, LoaderSettings
from feedline.engine.loading.start_method import why_no_processes
from feedline.engine.loading.trainer import rank_among, running
from feedline.engine.workers import cores_for_each, ranks_here

log = logging.getLogger("feedline")


@dataclass(frozen=True)
class Workers:
    count: int
    threads: bool  # otherwise they are processes


def choose_workers(module: ManagedData, dataset: BatchDataset, batch_sampler: BatchSampler) -> Workers:
    """Resolve `num_workers` and `worker_type`: threads for the built-in transforms, processes for Python ones."""
    processes = module.worker_type == "process" or (module.worker_type == "auto" and dataset.runs_user_code)
    if dataset.runs_user_code and not processes:  # threads would share its random generator with the model
        return Workers(0, threads=True)
    if processes and module.num_workers and (why := why_no_processes(dataset.collate, dataset.collate_fn)):
        if module.num_workers != "auto":
            raise DataError(f"The workers cannot start, as {why}. Or leave out num_workers.")
        log.warning(f"Batches are made in the training process, as {why}.")
        return Workers(0, threads=True)
    if module.num_workers != "auto":
        return Workers(module.num_workers, threads=not processes)
    if not processes and _has_small_batches(dataset, batch_sampler):
        return Workers(0, threads=True)
    trainer = running(module.trainer)
    cores = cores_for_each(trainer.num_devices if trainer else ranks_here())
    steps = len(replace(batch_sampler, ranks=rank_among(trainer)[1]))
    return Workers(min(cores, dataset.collate.most_workers, steps), threads=not processes)


def _has_small_batches(dataset: BatchDataset, batch_sampler: BatchSampler) -> bool:
    rows = batch_sampler.rows
    if not (len(rows) and dataset.collate.min_values_for_thread and dataset.store.reads_views(rows)):
        return False
    values = dataset.store.index["input"]["shape"][rows].clip(min=1).prod(axis=1).mean()
    return bool(values * batch_sampler.batch_size < dataset.collate.min_values_for_thread)


def uses_gpu(module: ManagedData) -> bool:
    """Unlike `is_available`, counting the devices does not initialise CUDA, after which no process could fork."""
    trainer = running(module.trainer)
    return trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.device_count() > 0


def build_loader(
    module: ManagedData,
    split: str,
    dataset: BatchDataset,
    *,
    batch_sampler: BatchSampler,
    workers: Workers,
    pin_memory: bool,
    prefetch_factor: int,
    persistent_workers: bool,
) -> Loader:
    """A DataLoader that is seeded for each epoch, shared among processes, and resumed in mid-epoch."""
    prepared = module.prepared_for(split)
    sampler = JobSampler(batch_sampler, dataset.store, module)
    if split == "train":
        module.continue_epochs(sampler)
    module.withheld_keys().clear()
    settings = LoaderSettings(
        sampler,
        threads=workers.threads,
        normalize=prepared.normalize,
        keys=module.batch_keys,
        withheld=module.withheld_keys(),
        pins_once_used=pin_memory and module.pin_memory is None,
        device_step=prepared.transforms.device if split == "train" else None,
    )
    return Loader(
        replace(dataset, length=len(batch_sampler.rows)),
        settings,
        sampler=sampler,  # not `batch_sampler`, which Lightning would wrap and reshuffle
        batch_size=None,
        collate_fn=_already_collated,
        num_workers=workers.count,
        pin_memory=pin_memory,
        prefetch_factor=prefetch_factor if workers.count else None,
        persistent_workers=persistent_workers and workers.count > 0,
    )


def _already_collated(batch: Any) -> Any:
    return batch
