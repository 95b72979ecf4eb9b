"""Take a batch apart into its samples, for `dataset(split)` and for a user's `collate_fn`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map

from feedline.engine.errors import DataError
from feedline.engine.unlabelled import IGNORE

CollateFn = Callable[[list[dict[str, Any]]], Any]


def sample_at(batch: Mapping[str, Any], position: int) -> dict[str, Any]:
    """One sample, with no batch axis and no padding. A list has an entry for each row, except for the input's views."""
    sample = {}
    for key, values in batch.items():
        is_column = None if key == "input" else lambda part: isinstance(part, list)
        sample[key] = tree_map(lambda column: column[position], values, is_leaf=is_column)
    if "length" in sample:
        length = int(sample["length"])
        label = sample.get("label")
        has_steps = torch.is_tensor(label) and label.shape == sample["input"].shape[:1]
        if label is not None and has_steps and bool((label[length:] == IGNORE).all()):
            sample["label"] = label[:length]
        sample["input"] = sample["input"][:length]
    return sample


def collate_again(batch: dict[str, Any], collate_fn: CollateFn) -> Any:
    """Hand a transformed batch's samples to `collate_fn`. A dict that it returns gets back what scoring needs."""
    if "whole_input" in batch:
        raise DataError("A row longer than max_length is scored in windows, which collate_fn would not see. Raise it.")
    for_scoring = {key: batch[key] for key in ("row", "whole_mask") if key in batch}
    batch = {key: values for key, values in batch.items() if key != "whole_mask"}
    collated = collate_fn([sample_at(batch, position) for position in range(len(batch["row"]))])
    return for_scoring | dict(collated) if isinstance(collated, Mapping) else collated
