"""How many cores there are to work with, and work spread over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    """The cores that this process may really use, given its affinity and its container's limit."""
    return int(joblib.cpu_count())


def ranks_here() -> int:
    """The training processes on this machine, as torchrun or SLURM state them."""
    stated = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE", "")
    return int(stated) if stated.isdigit() else 1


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
