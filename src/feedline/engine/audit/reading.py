"""Read the samples of any loader, whatever form its batches have."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from feedline.engine.digests import Array, digest
from feedline.engine.errors import DataError
from feedline.engine.readers.dataset import INPUT_KEYS


def inputs_of(batch: Any) -> list[Array]:
    """Each sample's input. It is a batch's first part, or what a usual key such as `image` holds."""
    if isinstance(batch, Mapping) and batch:
        key = next((key for key in (*INPUT_KEYS, "text") if key in batch), next(iter(batch)))
        return _rows_of(batch[key])
    return _rows_of(batch[0] if isinstance(batch, tuple | list) and batch else batch)


def _rows_of(part: Any) -> list[Array]:
    if isinstance(part, Mapping):  # as a tokeniser gives
        return inputs_of(part)
    if isinstance(part, torch.Tensor | np.ndarray) and part.ndim:
        return [_unpadded(row) for row in _as_array(part)]
    if isinstance(part, tuple | list) and part:
        if all(isinstance(one, str) for one in part):
            return [np.frombuffer(one.encode(errors="surrogatepass"), np.uint8) for one in part]
        if all(isinstance(one, torch.Tensor) for one in part):  # several views of a batch, or images of many sizes
            return _rows_of(part[0]) if part[0].ndim == 4 else [_unpadded(_as_array(one)) for one in part]
    raise DataError(f"its input is a {type(part).__name__}, in which no samples can be told apart")


def _as_array(values: torch.Tensor | Array) -> Array:
    if isinstance(values, np.ndarray):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _unpadded(row: Array) -> Array:
    """A sequence without the zeros at its end, whose number depends on the rest of its batch."""
    if row.ndim not in (1, 2):
        return np.atleast_1d(row)
    steps = np.flatnonzero(row.reshape(len(row), -1).any(axis=1))
    return row[: steps.max(initial=0) + 1]


def digests_of(batch: Any) -> list[int]:
    return [digest(np.ascontiguousarray(input)) for input in inputs_of(batch)]


def planned_batches(loader: Any) -> list[list[Any]] | None:
    """The indices of one epoch's batches, or None unless this is a DataLoader of a map-style dataset."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return None
    if loader.batch_sampler is None:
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
