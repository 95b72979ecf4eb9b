"""Count usable CPU cores, lock work between processes, and map a function over threads or processes."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import joblib
import torch
from filelock import FileLock
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from feedline.engine.digests import digest
from feedline.engine.errors import DataError, cause

Job = TypeVar("Job")
Result = TypeVar("Result")
MIN_SAMPLES_TO_FORK = 400  # with fewer, starting the processes costs more than it saves
MAX_PROCESSES = 16  # the parent, which takes in all their results, could hardly keep up with more


def cores() -> int:
    """Count the cores that this process may use, given its CPU affinity and its container's limit."""
    return int(joblib.cpu_count())


def ranks_here() -> int:
    """Count the training processes on this machine, from the environment variables of torchrun or SLURM."""
    return _env_int("LOCAL_WORLD_SIZE") or _env_int("SLURM_NTASKS_PER_NODE") or 1


def cores_for_each(ranks: int) -> int:
    """Count the cores for one of the `ranks` processes on this machine.

    SLURM may already have bound the process to its share, which must not be divided again.
    """
    granted = _env_int("SLURM_CPUS_PER_TASK") * _env_int("SLURM_NTASKS_PER_NODE") or _env_int("SLURM_CPUS_ON_NODE")
    return max(1, min(cores(), (granted or cores()) // ranks))


def _env_int(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0


@contextmanager
def machine_lock(*work: object) -> Iterator[None]:
    """Hold a machine-wide file lock, named after `work`, for the duration of the block.

    Other processes that are about to do the same work wait, and then find it done.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # without a lock, the work is only done twice
            name = f"feedline-{digest([Path.home(), *work]):016x}.lock"
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), name)))
        yield


def thread_map(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    ahead: int = 2,
    pool: ThreadPoolExecutor | None = None,
) -> Iterator[Result]:
    """Like `map`, but in a thread pool. Results come in order, with bounded prefetching.

    Args:
        work: The function to call on each job.
        jobs: Its arguments, consumed lazily.
        threads: The number of threads.
        ahead: How many results for each thread may wait to be consumed.
        pool: An existing pool to use instead of a new one.
    """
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


def can_fork(samples: int) -> bool:
    """Whether `process_map` would use processes for work on so many samples. Only on Linux is a fork safe."""
    has_use = samples >= MIN_SAMPLES_TO_FORK and cores() > 1
    return has_use and sys.platform == "linux" and not multiprocessing.current_process().daemon


def process_map(work: Callable[[Job], Result], jobs: Iterable[Job], samples: int) -> Iterator[Result]:
    """Like `map`, but in forked processes if `can_fork(samples)`. It suits work that would contend for the GIL.

    Only the results are pickled. Consume them under `reporting_killed_workers`.
    """
    if not can_fork(samples):
        return map(work, jobs)
    dataset: Any = list(jobs)
    loader = DataLoader(
        dataset,
        batch_size=None,
        collate_fn=cast(Any, work),
        num_workers=min(cores(), MAX_PROCESSES, 2 * samples // MIN_SAMPLES_TO_FORK),
        prefetch_factor=4,
        worker_init_fn=_start_worker,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the model's
    )
    return iter(loader)


@contextmanager
def reporting_killed_workers() -> Iterator[None]:
    """Raise a `DataError` if a worker of `process_map` dies.

    torch raises from a signal handler, at whichever line is running, so the block must hold the consumer too.
    """
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker (pid"):
            raise
        raise DataError(
            f"A process died while decoding or comparing the samples. {cause(error)} Usually memory ran out. Free "
            "some, or allow fewer processes, as with LOKY_MAX_CPU_COUNT=1 in the environment."
        ) from None


def _start_worker(number: int) -> None:
    threadpool_limits(1, user_api="blas")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """End this worker when its parent dies. It would otherwise block for ever on a full pipe."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
