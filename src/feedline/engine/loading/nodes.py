"""Synchronise distributed processes, so that none trains on different data or waits for one that has failed."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from feedline.engine.cache.disk import shared_by
from feedline.engine.digests import digest
from feedline.engine.errors import AlreadyReportedError, DataError, counted
from feedline.engine.loading.trainer import connected, running
from feedline.engine.split.record import Record

DECODING_TIMEOUT = timedelta(days=30)  # a first decoding can take far longer than the half hour that DDP waits
LAUNCH_ID = "FEEDLINE_LAUNCH"  # the environment variable with an id that all processes of a run share


def is_launched() -> bool:
    """Whether torchrun, SLURM or the like has started several processes."""
    counts = (os.environ.get(name, "") for name in ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"))
    return any(count.isdigit() and int(count) > 1 for count in counts)


def all_gather(value: Any, group: Any = None) -> list[Any]:
    """Gather a picklable value from every process, in rank order. Without a process group, return `[value]`."""
    if not connected():
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value, group)
    return values


def refuse_different_data(record: Record, names: tuple[str, ...]) -> None:
    """Raise a `DataError` unless every process has the same rows, split and target names."""
    data_digest = digest([digest(record.row), digest(record.split), names])
    views = all_gather((data_digest, f"on {socket.gethostname()}, with {counted(len(record.row), 'row')}"))
    if differing := [rank for rank, view in enumerate(views) if view[0] != views[0][0]]:
        raise DataError(
            f"The processes see different data or split it differently: rank 0 ({views[0][1]}) and rank {differing[0]} "
            f"({views[differing[0]][1]}). Give every node the same files and options."
        )


@contextmanager
def together(trainer: Trainer | None, long: bool = True) -> Iterator[None]:
    """A barrier at the end of the block. A `DataError` in any process is raised in all of them.

    With `long`, the wait uses a temporary Gloo group, so that DDP's timeout does not apply.
    """
    if trainer is None or not _connect(trainer):
        yield
        return
    group = torch.distributed.new_group(backend="gloo", timeout=DECODING_TIMEOUT) if long else None
    fault = ""
    try:
        yield
    except DataError as error:
        fault = f"{error} (Met by rank {trainer.global_rank}.)"
    faults = list(filter(None, all_gather(fault, group)))
    if group:
        torch.distributed.destroy_process_group(group)
    if faults:
        raise (AlreadyReportedError if trainer.local_rank else DataError)(faults[0])


@contextmanager
def decoding_once(trainer: Trainer) -> Iterator[None]:
    """Let a run's processes share decoded samples, even those that cannot be cached for a later run."""
    if trainer.world_size == 1:
        yield
        return
    if trainer.local_rank == 0:  # processes that Lightning starts later inherit this. Others get it by all_gather.
        os.environ[LAUNCH_ID] = uuid.uuid4().hex
    with shared_by(all_gather(os.environ.get(LAUNCH_ID))[0]):
        yield


def _connect(trainer: Trainer) -> bool:
    """Join the process group under an external launcher, and return whether this process is in one.

    Processes that Lightning launches itself exist only once `fit` or `test` has begun.
    """
    if trainer.world_size == 1:
        return False
    launcher = getattr(trainer.strategy, "cluster_environment", None)
    if launcher and not isinstance(launcher, LightningEnvironment) and not (connected() or running(trainer)):
        trainer.strategy.setup_environment()
    return connected()
