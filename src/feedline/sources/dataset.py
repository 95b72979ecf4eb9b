"""The table of samples of an existing torch Dataset."""

from collections.abc import Iterable
from typing import Any

import torch

from feedline.errors import DataError
from feedline.samples import Samples
from feedline.samples.columns import text

MOST_NUMBERED = 100_000


def list_items(dataset: Any, eval_dataset: Any, labels: Iterable[Any] | None, groups: Iterable[Any] | None) -> Samples:
    count = len(dataset)
    if eval_dataset is not None and len(eval_dataset) != count:
        raise DataError(
            f"eval_dataset has {len(eval_dataset)} items and the dataset {count}. They must be the same items."
        )
    labels = getattr(dataset, "targets", None) if labels is None else labels
    if labels is None:
        labels = [_label_of(dataset[row]) for row in range(count)]
    names = [text(label.item() if torch.is_tensor(label) else label) for label in labels]
    if not all(name.isdecimal() and int(name) < MOST_NUMBERED for name in names):
        return Samples(range(count), names, groups)
    known = [str(name) for name in getattr(dataset, "classes", ())]  # the items carry these numbers, so keep them
    classes = known + [str(n) for n in range(len(known), max(map(int, names), default=0) + 1)]
    return Samples(range(count), [classes[int(name)] for name in names], groups, classes=classes)


def _label_of(item: Any) -> Any:
    try:
        return item["label"] if isinstance(item, dict) else item[1]
    except (KeyError, IndexError, TypeError):
        raise DataError(
            "The dataset's items are not (input, label) pairs or dicts with a label. Pass labels."
        ) from None
