"""The table of samples of an existing torch Dataset, from one pass over its items."""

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

MOST_NUMBERED = 100_000
INPUT_KEYS = ("input", "inputs", "x", "image", "images", "img", "pixel_values", "features", "input_ids")
LABEL_KEYS = ("label", "labels", "y", "target", "targets")


def list_items(
    dataset: Any, eval_dataset: Any, labels: Iterable[Any] | None, groups: Iterable[Any] | None, target: str
) -> Samples:
    """Its `inline` column holds a digest of each item's input, by which exact copies show."""
    count = len(dataset)
    if eval_dataset is not None and len(eval_dataset) != count:
        raise DataError(
            f"eval_dataset has {len(eval_dataset)} items and the dataset {count}. They must be the same items."
        )
    if target not in ("class", "own"):
        raise DataError("A Dataset's items pass through as they are. For other than classes, set target to own.")
    carried, contents = _read(dataset if eval_dataset is None else eval_dataset)
    if target == "own":
        return Samples(range(count), labels, groups, inline=contents)
    stated = getattr(dataset, "targets", None) if labels is None else labels
    names = [] if stated is None else [_name(label) for label in stated]
    known = [str(name) for name in getattr(dataset, "classes", ())]

    if carried and len(names) == count and names != carried:
        agree = len(set(zip(names, carried, strict=True))) == len(set(names)) == len(set(carried))
        numbers = [{"False": "0", "True": "1"}.get(label, label) for label in carried]
        if agree and _numbered(numbers):  # the same classes under other numbers, and the batches have the items'
            meant = {int(number): _class(name, known) for number, name in zip(numbers, names, strict=True)}
            names, known = numbers, [meant.get(n, f"unused {n}") for n in range(max(meant) + 1)]
        elif not agree and labels is None:  # as after a target_transform that merges classes
            names, known = carried, []
        elif not agree and len(set(carried)) <= len(set(names)):  # with more values, they are ids or lengths
            raise DataError(
                "labels puts the items in other classes than their own labels do, and a model is given their own. "
                "Leave labels out, or have the items carry these."
            )
    elif labels is None and len(names) != count:
        if count and not carried:
            raise DataError("The dataset's items are not (input, label) pairs or dicts with a label. Pass labels.")
        names = carried

    if not _numbered(names):
        return Samples(range(count), names, groups, inline=contents)
    classes = known + [str(n) for n in range(len(known), max(map(int, names), default=0) + 1)]  # keep the numbers
    return Samples(range(count), [classes[int(name)] for name in names], groups, inline=contents, classes=classes)


def named_label_key(dataset: Any, collate: Callable[[list[Any]], Any]) -> int | str | None:
    """Where a batch of this dataset has its labels, if they are names rather than numbers."""
    item = dataset[0]
    if (key := _label_key(item)) is None or not isinstance(item[key], str):
        return None
    batch = collate([item])  # a collate_fn of the user's own may number them itself
    named = (key := _label_key(batch)) is not None and isinstance(batch[key], list | tuple)
    return key if named and list(map(type, batch[key])) in ([str], [np.str_]) else None


def _read(dataset: Any) -> tuple[list[str], list[str]]:
    """Each item's label, or none unless they all have one, and the digest of each one's input."""
    labels, contents = [], []
    for row in trange(len(dataset), desc="Reading", unit="item", delay=0.5, leave=False, disable=None):
        try:
            item = dataset[row]
        except Exception as error:
            raise DataError(f"Item {row} of the dataset cannot be read: {cause(error)}") from error
        key = _label_key(item)
        if key is not None and _is_single(item[key]):
            labels.append(_name(item[key]))
        contents.append(_content(_input_of(item, key)))
    return labels if len(labels) == len(contents) else [], contents


def _label_key(item: Any) -> int | str | None:
    if isinstance(item, Mapping):
        return next((key for key in LABEL_KEYS if key in item), None)
    return 1 if isinstance(item, tuple | list) and len(item) > 1 else None


def _input_of(item: Any, label_key: int | str | None) -> Any:
    if isinstance(item, Mapping):
        rest = [value for key, value in item.items() if key != label_key]
        return next((item[key] for key in INPUT_KEYS if key in item), rest)
    return item[0] if label_key is not None and _is_single(item[1]) else item


def _content(input: Any) -> str:
    """Empty for an object of an unknown type, whose text may not show all that it holds."""
    digests = []
    for leaf in tree_leaves(input):
        if torch.is_tensor(leaf) and leaf.layout == torch.strided:
            leaf = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy(force=True)
        leaf = np.asarray(leaf) if isinstance(leaf, Image.Image) else leaf
        if (
            not isinstance(leaf, np.ndarray | np.generic | str | bytes | int | float)
            or getattr(leaf, "dtype", "f") == "O"
        ):
            return ""
        digests.append(digest(leaf))
    return f"{digest(digests):x}" if digests else ""


def _is_single(label: Any) -> bool:
    if isinstance(label, torch.Tensor | np.ndarray):
        return tuple(label.shape) in ((), (1,))
    return label is None or isinstance(label, str | int | float | np.generic)


def _name(label: Any) -> str:
    return text(label.item() if isinstance(label, torch.Tensor | np.ndarray) and _is_single(label) else label)


def _numbered(names: list[str]) -> bool:
    return all(name.isdecimal() and int(name) < MOST_NUMBERED for name in names)


def _class(name: str, known: list[str]) -> str:
    return known[int(name)] if name.isdecimal() and int(name) < len(known) else name
