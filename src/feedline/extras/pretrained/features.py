"""Compute a frozen backbone's features once for each row, and cache them on disk."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from lightning import Trainer
from tqdm import tqdm

from feedline.engine.cache import Decoded, LocalStore, Store, describe, new_index
from feedline.engine.cache.disk import Cache, open_cache
from feedline.engine.cache.readers import Reader
from feedline.engine.core import DecodedDataset
from feedline.engine.digests import Array, digest, digest_each, find
from feedline.engine.files import WriteError, writing_to
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.loading.job import Job
from feedline.engine.loading.nodes import together
from feedline.engine.options import Options
from feedline.engine.workers import cores_for_each, thread_map

log = logging.getLogger("feedline")
PARTS = ("input",)
BATCH_ROWS = 4  # rows in a backbone batch: few enough to stay in a CPU's cache
BATCH_STEPS = 4096  # the same limit for sequences, in steps
GPU_FACTOR = 16  # batches are this many times as large on a GPU
MAX_THREADS = 8  # that make batches for a GPU
PENDING_SECONDS = 60  # new features are written to the cache after this long,
PENDING_BYTES = 256 << 20  # or once they take this much memory
BACKBONES_KEPT = 4  # backbones whose features are kept for each data root


@dataclass(frozen=True)
class Features:
    """A cache of backbone features.

    A row's key is the hash of the tensor that the backbone is fed, so it covers the content and all preprocessing.
    """

    backbone: Callable[[Batch], list[torch.Tensor]]  # runs the backbone, and returns each row's features
    recipe: str  # all else that they depend on: the weights, the architecture and the code
    batches: BatchDataset  # with no augmentation
    decoded: DecodedDataset
    options: Options
    trainer: Trainer

    def of(self, rows: Array) -> Store:
        """Return a store whose `input` is the features of each of these rows. Those not yet cached are computed."""
        jobs = self._jobs(rows)
        trainer = self.trainer
        if self.options.cache_dir:
            folder = self.options.cache_dir / "features"
            with together(trainer):  # the processes of a machine share the work, and then each finds all of it done
                if trainer.num_devices > 1:
                    self._try_to_fill(folder, jobs[trainer.local_rank :: trainer.num_devices])
            if store := self._try_to_fill(folder, jobs):
                return store
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:  # the open file outlasts its name
            return self._fill(Path(temporary), jobs)

    def _jobs(self, rows: Array) -> list[Array]:
        """Divide rows into batches. Rows of similar length go together, as do those that a stream reads together."""
        store = self.decoded.store
        lengths = self.decoded.modality.lengths(store, rows)
        factor = 1 if self.trainer.strategy.root_device.type == "cpu" else GPU_FACTOR
        if lengths is None:
            rows = rows if store.blocks is None else rows[np.argsort(store.blocks[rows], kind="stable")]
            return np.split(rows, range(BATCH_ROWS * factor, len(rows), BATCH_ROWS * factor))
        order = np.lexsort([lengths] if store.blocks is None else [lengths, store.blocks[rows]])
        batch_number = np.cumsum(np.maximum(lengths[order], BATCH_STEPS // 128)) // (BATCH_STEPS * factor)
        return np.split(rows[order], np.flatnonzero(np.diff(batch_number)) + 1)

    def _try_to_fill(self, folder: Path, jobs: list[Array]) -> Store | None:
        try:
            return self._fill(folder, jobs)
        except WriteError as error:
            log.warning(f"The backbone's features are not kept for later runs. {error}")
            return None

    def _fill(self, folder: Path, jobs: list[Array]) -> Store:
        """Run the backbone on the rows that the cache in `folder` lacks, and return a store of all the jobs' rows."""
        index = new_index(len(self.decoded.samples), PARTS, [])
        store = self.decoded.store
        index["raw_digest"] = store.index["raw_digest"]
        with self._cache(folder) as cache, closing(cache.file):
            known = set(cache.index["cache_key"].tolist())
        pending: dict[int, bytes] = {}
        pending_bytes = 0
        last_write = time.monotonic()
        progress = tqdm(jobs, "Running the backbone", unit="batch", delay=0.5, leave=False, disable=None)
        for rows, (keys, new, batch) in zip(progress, self._prefetch_batches(jobs, known), strict=True):
            index["cache_key"][rows] = keys
            if new:
                features = self.backbone(batch)
                blobs = describe(index, rows[new].tolist(), [Decoded({"input": one.numpy()}, {}) for one in features])
                pending.update(zip(rows[new].tolist(), blobs, strict=True))
                pending_bytes += sum(map(len, blobs))
            if pending and (pending_bytes > PENDING_BYTES or time.monotonic() - last_write > PENDING_SECONDS):
                with self._cache(folder) as cache, closing(cache.file):
                    _add(cache, index, pending)
                pending = {}
                pending_bytes = 0
                last_write = time.monotonic()
        with self._cache(folder) as cache:
            cached = _add(cache, index, pending)
        rows = np.concatenate([np.zeros(0, np.int64), *jobs])
        positions = find(index["cache_key"][rows], cached["cache_key"])
        if positions.min(initial=0) < 0:
            cache.file.close()
            raise WriteError(f"{folder} was emptied while the backbone ran.")
        index[rows] = cached[positions]
        return LocalStore(index, PARTS, cache.file, cast(Reader, None))  # all that will be read is in the file

    def _prefetch_batches(self, jobs: list[Array], known: set[int]) -> Iterator[tuple[Array, list[int], Batch]]:
        """For each job: its rows' keys, the positions of those not `known`, and their batch. Threads work ahead."""
        device = self.trainer.strategy.root_device

        def prepare(job: Job) -> tuple[Array, list[int], Batch]:
            batch = self.batches.make(job)
            keys = digest_each(row.numpy() for row in whole_rows(batch))
            new = [at for at, key in enumerate(keys.tolist()) if key not in known]
            batch = {name: values[new] for name, values in batch.items()}
            if device.type == "cuda":
                with torch.cuda.device(device):
                    batch = {name: values.pin_memory() for name, values in batch.items()}
            return keys, new, batch

        fetched = zip(jobs, self.decoded.store.fetch_ahead(jobs), strict=True)
        requests = (Job(rows, (0,), fetched=content) for rows, content in fetched)
        if self.batches.runs_user_code:  # which seeds the global generators
            return map(prepare, requests)
        threads = 1 if device.type == "cpu" else min(cores_for_each(self.trainer.num_devices), MAX_THREADS)
        return thread_map(prepare, requests, threads)

    @contextmanager
    def _cache(self, folder: Path) -> Iterator[Cache]:
        recipe = f"{self.recipe} {digest(self.decoded.modality.recipe())}"
        dtype = new_index(0, PARTS, []).dtype
        with writing_to(folder), open_cache(folder, Path(self.decoded.root), recipe, dtype, BACKBONES_KEPT) as cache:
            yield cache


def _add(cache: Cache, index: Array, blobs: dict[int, bytes]) -> Array:
    """Append serialised features, by row, to the cache. Drop those of deleted samples, and return the new index."""
    new = index[list(blobs)]
    if blobs:
        new["offset"] = cache.append(list(blobs.values()))
    cached: Array = np.concatenate([cache.index[np.isin(cache.index["raw_digest"], index["raw_digest"])], new])
    cache.commit(cached)
    return cached


def whole_rows(batch: Batch) -> list[torch.Tensor]:
    """Return each row's whole input, neither cut to a window nor padded."""
    inputs = batch.get("whole_input", batch["input"])
    lengths = batch.get("whole_length", batch.get("length"))
    return list(inputs) if lengths is None else [row[:end] for row, end in zip(inputs, lengths.tolist(), strict=True)]


def stacked(store: Store, rows: Array) -> torch.Tensor:
    """Stack these rows' features into `float32` `[N,...]`. Rows with fewer windows are padded with zeros."""
    arrays = [sample["input"] for sample in store.read(rows, PARTS)]
    if not arrays:
        return torch.zeros(0)
    batch = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.float32)
    for out, array in zip(batch, arrays, strict=True):
        out[: len(array)] = array
    return torch.from_numpy(batch)
