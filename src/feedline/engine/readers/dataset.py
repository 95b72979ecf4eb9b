"""Build the table of samples for an existing torch Dataset, in one pass over its items."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves
from tqdm import trange

from feedline.engine.digests import digest
from feedline.engine.errors import DataError, cause
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import text

MAX_CLASS_INDEX = 100_000  # an integer label below this is a class index, and any other is a name
INPUT_KEYS = ("input", "inputs", "x", "image", "images", "img", "pixel_values", "features", "input_ids")
LABEL_KEYS = ("label", "labels", "y", "target", "targets")


def list_items(
    dataset: Any, eval_dataset: Any, labels: Iterable[Any] | None, groups: Iterable[Any] | None, target: str
) -> Samples:
    """List a Dataset's items, and reconcile their own labels with `labels` or `dataset.targets`.

    Args:
        dataset: A map-style Dataset. Its `targets` and `classes` are used if it has them.
        eval_dataset: The same items without augmentation, or None. If given, this is the one that is read.
        labels: One label for each item, or None.
        groups: One group for each item, or None.
        target: `class` or `own`.

    Returns:
        Samples whose ids are the item indices. The `inline` column holds a digest of each item's input, which reveals
            exact duplicates.
    """
    count = len(dataset)
    if eval_dataset is not None and len(eval_dataset) != count:
        raise DataError(
            f"eval_dataset has {len(eval_dataset)} items and the dataset {count}. They must be the same items."
        )
    if target not in ("class", "own"):
        raise DataError("A Dataset's items pass through as they are. For other than classes, set target to own.")
    item_labels, digests = _scan(dataset if eval_dataset is None else eval_dataset)
    if target == "own":
        return Samples(range(count), labels, groups, inline=digests)
    names, class_names = _reconcile_labels(dataset, labels, item_labels)
    classes = []
    if _are_class_indices(names):
        indices = list(map(int, names))
        classes = class_names + [str(n) for n in range(len(class_names), max(indices, default=0) + 1)]
        names = [classes[index] for index in indices]
    return Samples(range(count), names, groups, inline=digests, classes=classes)


def _reconcile_labels(dataset: Any, labels: Iterable[Any] | None, own: list[str]) -> tuple[list[str], list[str]]:
    """Return each item's label, and the names of any class indices among them. `own` are the items' own labels."""
    declared = getattr(dataset, "targets", None) if labels is None else labels
    names = [] if declared is None else list(map(_label_text, declared))
    class_names = list(map(str, getattr(dataset, "classes", ())))
    if labels is None and len(names) != len(dataset):
        if not own:
            raise DataError("The dataset's items are not (input, label) pairs or dicts with a label. Pass labels.")
        return own, class_names
    if len(names) != len(own) or names == own:
        return names, class_names
    # They agree if they partition the items alike, whatever they call the classes.
    if len(set(zip(names, own, strict=True))) == len(set(names)) == len(set(own)):
        numbers = [{"False": "0", "True": "1"}.get(label, label) for label in own]
        if _are_class_indices(numbers):  # keep the items' own numbering, as the batches will have that
            named = {str(index): name for index, name in enumerate(class_names)}
            name_of = {int(number): named.get(name, name) for number, name in zip(numbers, names, strict=True)}
            return numbers, [name_of.get(n, f"unused {n}") for n in range(max(name_of) + 1)]
    elif labels is None:  # as after a target_transform that merges classes
        return own, []
    elif len(set(own)) <= len(set(names)):  # with more values, they are ids or lengths
        raise DataError(
            "labels puts the items in other classes than their own labels do, and a model is given their own. "
            "Leave labels out, or have the items carry these."
        )
    return names, class_names


def named_label_key(dataset: Any, collate: Callable[[list[Any]], Any]) -> int | str | None:
    """Return the key or position of the labels in a collated batch if they are strings, and None otherwise."""
    item = dataset[0]
    key = _label_key(item)
    if key is None or not isinstance(item[key], str):
        return None
    batch = collate([item])  # the user's own collate_fn may turn the names into indices
    key = _label_key(batch)
    if key is not None:
        match batch[key]:
            case [str()]:
                return key
    return None


def _scan(dataset: Any) -> tuple[list[str], list[str]]:
    """Read every item. Returns their labels (empty unless every item has one) and the digests of their inputs."""
    labels, digests = [], []
    for row in trange(len(dataset), desc="Reading", unit="item", delay=0.5, leave=False, disable=None):
        try:
            item = dataset[row]
        except Exception as error:
            raise DataError(f"Item {row} of the dataset cannot be read: {cause(error)}") from error
        key = _label_key(item)
        if key is not None and _is_scalar(item[key]):
            labels.append(_label_text(item[key]))
        digests.append(_digest_input(_input_of(item, key)))
    return labels if len(labels) == len(digests) else [], digests


def _label_key(item: Any) -> int | str | None:
    """Find an item's label: under one of `LABEL_KEYS` in a dict, or at position 1 of a tuple or list."""
    if isinstance(item, Mapping):
        return next((key for key in LABEL_KEYS if key in item), None)
    return 1 if isinstance(item, tuple | list) and len(item) > 1 else None


def _input_of(item: Any, label_key: int | str | None) -> Any:
    """Return the input of an item: under one of `INPUT_KEYS`, or else all of it but the label."""
    if isinstance(item, Mapping):
        rest = [value for key, value in item.items() if key != label_key]
        return next((item[key] for key in INPUT_KEYS if key in item), rest)
    return item[0] if label_key is not None and _is_scalar(item[1]) else item


def _digest_input(input: Any) -> str:
    """Hash a nested input to a hex string. Returns "" if it holds an unknown type, whose `str` may omit content."""
    digests = []
    for leaf in tree_leaves(input):
        if torch.is_tensor(leaf) and leaf.layout == torch.strided:
            leaf = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy(force=True)
        elif isinstance(leaf, Image.Image):
            leaf = np.asarray(leaf)
        known_type = isinstance(leaf, np.ndarray | np.generic | str | bytes | int | float)
        if not known_type or getattr(leaf, "dtype", "f") == "O":
            return ""
        digests.append(digest(leaf))
    return f"{digest(digests):x}" if digests else ""


def _is_scalar(label: Any) -> bool:
    if isinstance(label, torch.Tensor | np.ndarray):
        return tuple(label.shape) in ((), (1,))
    return label is None or isinstance(label, str | int | float | np.generic)


def _label_text(label: Any) -> str:
    return text(label.item() if isinstance(label, torch.Tensor | np.ndarray) and _is_scalar(label) else label)


def _are_class_indices(names: list[str]) -> bool:
    return all(name.isdecimal() and int(name) < MAX_CLASS_INDEX for name in names)
