"""How many cores there are to work with, and work spread over threads."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import joblib
from filelock import FileLock

from feedline.engine.digests import digest
from feedline.engine.errors import DataError

Job = TypeVar("Job")
Result = TypeVar("Result")


class EchoError(DataError):
    """A fault that another process on this machine is reporting too."""


def cores() -> int:
    """The cores that this process may really use, given its affinity and its container's limit."""
    return int(joblib.cpu_count())


def ranks_here() -> int:
    """The training processes on this machine, as torchrun or SLURM state them."""
    return _stated("LOCAL_WORLD_SIZE") or _stated("SLURM_NTASKS_PER_NODE") or 1


def cores_for_each(ranks: int) -> int:
    """One process's share of this machine. SLURM may have bound it to its share, which must not be divided again."""
    granted = _stated("SLURM_CPUS_PER_TASK") * _stated("SLURM_NTASKS_PER_NODE") or _stated("SLURM_CPUS_ON_NODE")
    return max(1, min(cores(), (granted or cores()) // ranks))


def _stated(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0


@contextmanager
def one_at_a_time(*work: object) -> Iterator[None]:
    """Of the processes on this machine that are about to do this work, the later ones wait, and then find it done."""
    with ExitStack() as stack:
        with suppress(OSError):  # without a lock, the work is only done twice
            name = f"feedline-{digest([Path.home(), *work]):016x}.lock"
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), name)))
        yield


def in_threads(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    ahead: int = 2,
    pool: ThreadPoolExecutor | None = None,
) -> Iterator[Result]:
    """Like `map`, in order, with at most `ahead` results for each thread waiting to be taken."""
    pool = pool or ThreadPoolExecutor(threads)  # its threads end when nothing refers to it any more
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > threads * ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
