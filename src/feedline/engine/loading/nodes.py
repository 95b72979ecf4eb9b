"""Have the processes of a run agree, so that none trains on other data or waits for one that has stopped."""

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
from feedline.engine.errors import DataError, counted
from feedline.engine.loading.trainer import connected, running
from feedline.engine.split.record import Record
from feedline.engine.workers import AlreadyReportedError

PATIENCE = timedelta(days=30)  # a first decoding can take far longer than the half hour that DDP waits
LAUNCH = "FEEDLINE_LAUNCH"


def all_gather(value: Any, group: Any = None) -> list[Any]:
    """This value as each process has it, by rank."""
    if not connected():
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value, group)
    return values


def refuse_different_data(record: Record, names: tuple[str, ...]) -> None:
    seen = digest([digest(record.row), digest(record.split), names])
    views = all_gather((seen, f"on {socket.gethostname()}, with {counted(len(record.row), 'row')}"))
    if others := [rank for rank, view in enumerate(views) if view[0] != views[0][0]]:
        raise DataError(
            f"The processes see different data or split it differently: rank 0 ({views[0][1]}) and rank {others[0]} "
            f"({views[others[0]][1]}). Give every node the same files and options."
        )


@contextmanager
def together(trainer: Trainer | None, long: bool = True) -> Iterator[None]:
    """Wait for every process to finish the block, which may be `long`. Any one's DataError is raised in all."""
    if trainer is None or not _connect(trainer):
        yield
        return
    group, fault = torch.distributed.new_group(backend="gloo", timeout=PATIENCE) if long else None, ""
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
    """Have a run's processes share even those samples that may not be kept for a later run."""
    if trainer.world_size == 1:
        yield
        return
    if trainer.local_rank == 0:  # processes that Lightning starts later inherit this. The others can be told.
        os.environ[LAUNCH] = uuid.uuid4().hex
    with shared_by(all_gather(os.environ.get(LAUNCH))[0]):
        yield


def _connect(trainer: Trainer) -> bool:
    """Whether there are other processes yet. Those that Lightning starts itself come only with `fit` or `test`."""
    if trainer.world_size == 1:
        return False
    launcher = getattr(trainer.strategy, "cluster_environment", None)
    if launcher and not isinstance(launcher, LightningEnvironment) and not (connected() or running(trainer)):
        trainer.strategy.setup_environment()
    return connected()
