"""What a frozen body makes of each row, worked out once and kept in the cache."""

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
from feedline.engine.digests import Array, digest, digest_each, find, mix
from feedline.engine.files import WriteError, writing_to
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.loading.job import Job
from feedline.engine.loading.nodes import together
from feedline.engine.options import Options

log = logging.getLogger("feedline")
PARTS = ("input",)
ROWS, STEPS = 4, 4096  # go through the body at a time, and so stay in a CPU's cache
ON_A_GPU = 16  # times as many
PENDING_SECONDS, PENDING_BYTES = 60, 256 << 20  # of work that is not yet written down
BODIES_KEPT = 4  # for each root
TRIED, FEWEST_FOR_BFLOAT16, MOST_ROUNDING = 16, 200, 0.1


@dataclass(frozen=True)
class Features:
    """A row's are keyed on the very values that the body is fed, so on its content and all its preprocessing."""

    body: Callable[[Batch], list[torch.Tensor]]  # the features of each row of a batch
    recipe: str  # all else that they depend on: the weights, the architecture and the code
    batches: BatchDataset  # with no augmentation
    decoded: DecodedDataset
    options: Options
    trainer: Trainer

    def of(self, rows: Array, bfloat16: bool = False) -> Store:
        """A store in which the `input` of each of these rows is its features."""
        jobs, trainer = self._jobs(rows), self.trainer
        if self.options.cache_dir:
            folder = self.options.cache_dir / "features"
            with together(trainer):  # the processes of a machine share the work, and then each finds all of it done
                if trainer.num_devices > 1:
                    self._try_to_fill(folder, jobs[trainer.local_rank :: trainer.num_devices], bfloat16)
            if store := self._try_to_fill(folder, jobs, bfloat16):
                return store
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:  # the open file outlasts its name
            return self._fill(Path(temporary), jobs, bfloat16)

    def suit_bfloat16(self, rows: Array) -> bool:
        """Whether it is faster here, and moves these rows' features by little beside the differences between rows."""
        device = self.trainer.strategy.root_device.type
        native = torch.cuda.is_bf16_supported(including_emulation=False) if device == "cuda" else False
        native = native or (device == "cpu" and torch.cpu._is_avx512_bf16_supported())
        faster = self.trainer.strategy.reduce_boolean_decision(native)  # on all machines
        if not faster or self.trainer.precision != "32-true" or len(rows) < FEWEST_FOR_BFLOAT16:
            return False
        if self.options.fold:  # each row is scored in one of the folds, for which it is needed in full precision
            return False
        rows = rows[:: len(rows) // TRIED][:TRIED]
        exact, rounded = (stacked(self.of(rows, bfloat16), rows) for bfloat16 in (False, True))
        return bool((rounded - exact).norm() < MOST_ROUNDING * (exact - exact.mean(dim=0)).norm())

    def _jobs(self, rows: Array) -> list[Array]:
        """Rows of like length go together, and so do those that a stream reads together."""
        store, lengths = self.decoded.store, self.decoded.modality.lengths(self.decoded.store, rows)
        times = 1 if self.trainer.strategy.root_device.type == "cpu" else ON_A_GPU
        if lengths is None:
            rows = rows if store.blocks is None else rows[np.argsort(store.blocks[rows], kind="stable")]
            return np.split(rows, range(ROWS * times, len(rows), ROWS * times))
        order = np.lexsort([lengths] if store.blocks is None else [lengths, store.blocks[rows]])
        reach = np.cumsum(np.maximum(lengths[order], STEPS // 128)) // (STEPS * times)
        return np.split(rows[order], np.flatnonzero(np.diff(reach)) + 1)

    def _try_to_fill(self, folder: Path, jobs: list[Array], bfloat16: bool) -> Store | None:
        try:
            return self._fill(folder, jobs, bfloat16)
        except WriteError as error:
            log.warning(f"The body's features are not kept for later runs. {error}")
            return None

    def _fill(self, folder: Path, jobs: list[Array], bfloat16: bool) -> Store:
        index, store = new_index(len(self.decoded.samples), PARTS, []), self.decoded.store
        index["raw_digest"] = store.index["raw_digest"]
        with self._cache(folder) as cache, closing(cache.file):
            known = set(cache.index["cache_key"].tolist())
        pending: dict[int, bytes] = {}
        size, since = 0, time.monotonic()
        progress = tqdm(jobs, "Running the body", unit="batch", delay=0.5, leave=False, disable=None)
        for rows, fetched in zip(progress, store.fetch_ahead(jobs), strict=True):
            batch = self.batches.make(Job(rows, (0,), fetched=fetched))
            keys = index["cache_key"][rows] = mix(digest_each(row.numpy() for row in whole_rows(batch)), bfloat16)
            if new := [at for at, key in enumerate(keys.tolist()) if key not in known]:
                with torch.autocast(self.trainer.strategy.root_device.type, torch.bfloat16, enabled=bfloat16):
                    made = self.body({name: values[new] for name, values in batch.items()})
                blobs = describe(index, rows[new].tolist(), [Decoded({"input": one.numpy()}, {}) for one in made])
                pending.update(zip(rows[new].tolist(), blobs, strict=True))
                size += sum(map(len, blobs))
            if pending and (size > PENDING_BYTES or time.monotonic() - since > PENDING_SECONDS):
                with self._cache(folder) as cache, closing(cache.file):
                    _add(cache, index, pending)
                pending, size, since = {}, 0, time.monotonic()
        with self._cache(folder) as cache:
            held = _add(cache, index, pending)
        rows = np.concatenate([np.zeros(0, np.int64), *jobs])
        if (places := find(index["cache_key"][rows], held["cache_key"])).min(initial=0) < 0:
            cache.file.close()
            raise WriteError(f"{folder} was emptied while the body ran.")
        index[rows] = held[places]
        return LocalStore(index, PARTS, cache.file, cast(Reader, None))  # all that will be read is in the file

    @contextmanager
    def _cache(self, folder: Path) -> Iterator[Cache]:
        recipe, dtype = f"{self.recipe} {digest(self.decoded.modality.recipe())}", new_index(0, PARTS, []).dtype
        with writing_to(folder), open_cache(folder, Path(self.decoded.root), recipe, dtype, BODIES_KEPT) as cache:
            yield cache


def _add(cache: Cache, index: Array, blobs: dict[int, bytes]) -> Array:
    """Write these rows down, drop what came from samples that are gone, and return all that the cache holds."""
    new = index[list(blobs)]
    if blobs:
        new["offset"] = cache.append(list(blobs.values()))
    held: Array = np.concatenate([cache.index[np.isin(cache.index["raw_digest"], index["raw_digest"])], new])
    cache.commit(held)
    return held


def whole_rows(batch: Batch) -> list[torch.Tensor]:
    """Each row's input, with all its steps and no padding."""
    inputs, lengths = batch.get("whole_input", batch["input"]), batch.get("whole_length", batch.get("length"))
    return list(inputs) if lengths is None else [row[:end] for row, end in zip(inputs, lengths.tolist(), strict=True)]


def stacked(store: Store, rows: Array) -> torch.Tensor:
    """The features of these rows as one tensor. A row with fewer windows than another is padded with zeros."""
    arrays = [sample["input"] for sample in store.read(rows, PARTS)]
    if not arrays:
        return torch.zeros(0)
    batch = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), np.float32)
    for out, array in zip(batch, arrays, strict=True):
        out[: len(array)] = array
    return torch.from_numpy(batch)
