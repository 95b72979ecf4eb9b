"""Parts for any PyTorch project. They need no DataModule. `BatchSampler` is in `engine/loading/batch_sampler.py`."""

import logging
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from feedline.data.audio import AudioDataModule
from feedline.data.images import ImageDataModule
from feedline.data.text import TextDataModule
from feedline.engine.cache.build import build_store
from feedline.engine.cache.readers import Files
from feedline.engine.digests import Array, digest_each
from feedline.engine.duplicates.families import ALL_ALIKE, find_families
from feedline.engine.errors import DataError, counted
from feedline.engine.samples import Samples
from feedline.engine.split.seeded_hash import split_groups
from feedline.engine.unlabelled import IGNORE

log = logging.getLogger("feedline")
FilePath = TypeVar("FilePath", bound=str | os.PathLike[str])


def group_split(
    groups: Iterable[Hashable],
    labels: Iterable[Hashable] | None = None,
    val_fraction: float = 0.15,
    test_fraction: float = 0.15,
    seed: int = 0,
) -> tuple[Array, Array, Array]:
    """A stratified split that keeps each group whole. It depends on no order, and new groups move few old ones.

    Args:
        groups: Each row's group, such as its patient.
        labels: Each row's class. Each class is spread over the splits in proportion.
        val_fraction: The share of the rows for validation.
        test_fraction: The share of the rows for the test.
        seed: Draws the split.

    Returns:
        The positions of the training, the validation and the test rows.

    Example:
        `train, val, test = group_split(table.patient, table.diagnosis)`
    """
    if min(val_fraction, test_fraction) < 0 or val_fraction + test_fraction >= 1:
        raise DataError("val_fraction and test_fraction must be at least 0, and together below 1.")
    keys = _hashes(groups, "group")
    classes = np.zeros(len(keys), np.uint64) if labels is None else _hashes(labels, "label")
    if len(classes) != len(keys) or not len(keys):
        raise DataError(
            f"There are {counted(len(keys), 'group')} and {counted(len(classes), 'label')}. Give one for each row."
        )
    shares = np.array([1 - val_fraction - test_fraction, val_fraction, test_fraction])
    wanted = np.flatnonzero(shares)
    split = wanted[split_groups(keys, np.unique(classes, return_inverse=True)[1], shares[wanted].tolist(), seed)]
    return np.flatnonzero(split == 0), np.flatnonzero(split == 1), np.flatnonzero(split == 2)


def _hashes(values: Iterable[Hashable], noun: str) -> Array:
    """Hash values alike in every process, and equal ones alike. Tensors are unwrapped, as they hash by identity."""
    plain = [value.item() if isinstance(value, np.generic | torch.Tensor) else value for value in values]
    for position, value in enumerate(plain):
        if value is None or (value == value) is not True:  # NaN, or pandas' NA
            raise DataError(f"Row {position} has no {noun}. Give it one, or leave it out.")
    names = {value: repr(value) for value in plain}
    return digest_each(names[value] for value in plain)


def pad_collate(samples: Sequence[Any]) -> dict[str, Any]:
    """A `collate_fn` that pads sequences with zeros to the longest of the batch.

    Args:
        samples: Each is a sequence `[T,…]`, a tuple of one and its label, or a dict with the sequence under `input`.

    Returns:
        `input` `[B,T,…]`, `length` `[B]`, and `label` or the dict's other keys. Those that differ in length are padded
        too: whole-number labels with -100, which torch's losses ignore, and all else with 0.
    """
    rows = [_as_dict(sample) for sample in samples]
    inputs = [torch.as_tensor(row["input"]) for row in rows]
    batch = {"input": pad_sequence(inputs, batch_first=True), "length": torch.tensor([len(one) for one in inputs])}
    for key in rows[0].keys() - batch.keys():
        values = [row[key] for row in rows]
        if not isinstance(values[0], list | np.ndarray | torch.Tensor) or not np.ndim(values[0]):
            batch[key] = default_collate(values)
            continue
        tensors = [torch.as_tensor(value) for value in values]
        is_classes = key == "label" and not tensors[0].is_floating_point()
        batch[key] = pad_sequence(
            [one.long() for one in tensors] if is_classes else tensors, True, IGNORE if is_classes else 0
        )
    return batch


def _as_dict(sample: Any) -> Mapping[str, Any]:
    if isinstance(sample, Mapping):
        if "input" not in sample:
            raise DataError(f"pad_collate needs the sequence under the key input, and a sample has {list(sample)}.")
        return sample
    if not isinstance(sample, tuple):
        return {"input": sample}
    if len(sample) > 2:
        raise DataError(f"A sample is a tuple of {len(sample)}. Give pad_collate a sequence and its label, or a dict.")
    return dict(zip(("input", "label"), sample, strict=False))


def find_duplicates(paths: Iterable[FilePath]) -> list[list[FilePath]]:
    """Find the images, clips or `.txt` files that come from one original, be they exact or near duplicates.

    Args:
        paths: The files. One that cannot be read raises a `DataError`.

    Returns:
        A list of two or more of the paths for each original, in the order that they were given.
    """
    given = list(paths)
    names = [str(Path(path)) for path in given]
    families: dict[tuple[type, int], list[int]] = defaultdict(list)
    left = set(range(len(given)))
    for module in (ImageDataModule(), AudioDataModule(), TextDataModule()):
        positions = [at for at, name in enumerate(names) if name.lower().endswith(module.extensions)]
        left -= set(positions)
        if not positions:
            continue
        modality = module.make_modality()
        samples = Samples(names[at] for at in positions)
        reader = Files(samples, modality.decode, Path(), modality.read_file, modality.max_file_bytes)
        store, unreadable = build_store(reader, modality.parts, modality.facts, None, None, Path())
        if len(unreadable.rows):
            raise DataError(f"{samples.cell('id', unreadable.rows[0])} is {unreadable.texts[0]}")
        samples, numbers = find_families(samples, store, modality.similarity(), module)
        if ALL_ALIKE in samples.reasons:
            log.warning(f"{counted(len(samples.reasons[ALL_ALIKE]), 'file')}: {ALL_ALIKE.text}.")
        for at, number in zip(positions, numbers.tolist(), strict=True):
            families[type(module), number].append(at)
    if left:
        raise DataError(f"{given[min(left)]} is no image, clip or .txt file, by its extension.")
    return [[given[at] for at in members] for members in sorted(families.values()) if len(members) > 1]
