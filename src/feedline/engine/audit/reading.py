"""Read the samples of any loader, whatever form its batches have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

from feedline.engine.digests import Array, digest
from feedline.engine.errors import DataError
from feedline.engine.readers.dataset import INPUT_KEYS


def loader_of(module: LightningDataModule, split: str) -> Any:
    return getattr(module, f"{split}_dataloader")()


def inputs_of(batch: Any) -> list[Array]:
    """List each sample's input, from the batch's first part or from a usual key such as `image`."""
    if isinstance(batch, Mapping) and batch:
        key = next((key for key in (*INPUT_KEYS, "text") if key in batch), next(iter(batch)))
        return _rows_of(batch[key])
    return _rows_of(batch[0] if isinstance(batch, tuple | list) and batch else batch)


def _rows_of(part: Any) -> list[Array]:
    if isinstance(part, Mapping):  # as a tokeniser gives
        return inputs_of(part)
    if isinstance(part, torch.Tensor | np.ndarray) and part.ndim:
        return list(map(_unpadded, part))
    if isinstance(part, tuple | list) and part:
        if all(isinstance(one, str) for one in part):
            return [np.frombuffer(one.encode(errors="surrogatepass"), np.uint8) for one in part]
        if all(isinstance(one, torch.Tensor) for one in part):  # several views of a batch, or images of many sizes
            return list(map(_unpadded, part[0] if part[0].ndim == 4 else part))
    raise DataError(f"its input is a {type(part).__name__}, in which no samples can be told apart")


def _unpadded(row: torch.Tensor | Array) -> Array:
    """Strip a sequence's zero padding, whose length depends on the rest of its batch."""
    if isinstance(row, torch.Tensor):
        row = (row.float() if row.dtype == torch.bfloat16 else row).numpy(force=True)
    if row.ndim not in (1, 2):
        return np.atleast_1d(row)
    steps = np.flatnonzero(row.reshape(len(row), -1).any(axis=1))
    return row[: steps.max(initial=0) + 1]


def digests_of(batch: Any) -> list[int]:
    return list(map(digest, inputs_of(batch)))


def planned_batches(loader: Any) -> list[list[Any]] | None:
    """List the indices of one epoch's batches, or None unless this is a DataLoader of a map-style dataset."""
    if (
        not isinstance(loader, DataLoader)
        or isinstance(loader.dataset, IterableDataset)
        or loader.batch_sampler is None
    ):
        return None
    return [[index.item() if torch.is_tensor(index) else index for index in batch] for batch in loader.batch_sampler]


def replay(loader: DataLoader[Any], batches: Sequence[list[Any]], workers: int) -> Iterator[list[int]]:
    """Make these batches as the loader would, and yield the digests of each one's inputs."""
    again = DataLoader(
        loader.dataset,
        batch_sampler=batches,
        collate_fn=loader.collate_fn,
        num_workers=workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if workers else None,
    )
    return map(digests_of, again)
