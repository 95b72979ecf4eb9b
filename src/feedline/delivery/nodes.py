"""Have the processes of a run agree, so that none trains on other data or waits for one that has stopped."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment

from feedline.digests import digest
from feedline.errors import DataError, counted
from feedline.split.record import Record


def from_all(value: Any) -> list[Any]:
    """This value as each process has it, by rank."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def refuse_different_data(record: Record, names: tuple[str, ...]) -> None:
    seen = digest([digest(record.row), digest(record.split), names])
    views = from_all((seen, f"on {socket.gethostname()}, with {counted(len(record.row), 'row')}"))
    if others := [rank for rank, view in enumerate(views) if view[0] != views[0][0]]:
        raise DataError(
            f"The processes see different data or split it differently: rank 0 ({views[0][1]}) and rank {others[0]} "
            f"({views[others[0]][1]}). Give every node the same files and options."
        )


@contextmanager
def together(trainer: Trainer) -> Iterator[None]:
    """Raise any one process's DataError in all of them. The others would wait for it until a time-out."""
    # Lightning starts its own processes only later, and ends them all itself.
    if (
        isinstance(
            getattr(trainer.strategy, "cluster_environment", None) or LightningEnvironment(), LightningEnvironment
        )
        or trainer.world_size == 1
    ):
        yield
        return
    fault = ""
    try:
        yield
    except DataError as error:
        fault = f"{error} (Met by rank {trainer.global_rank}.)"
    trainer.strategy.setup_environment()
    if faults := list(filter(None, from_all(fault))):
        raise DataError(faults[0])
