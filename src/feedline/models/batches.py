"""Hand any batch to any network: dicts or tuples, with or without lengths."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import nn

from feedline.errors import DataError

_USUAL_KEYS = {
    "input": ("input", "inputs", "x", "image", "images", "img", "pixel_values", "features", "input_ids"),
    "label": ("label", "labels", "y", "target", "targets"),
    "length": ("length", "lengths"),
    "row": ("row",),
}


def as_dict(batch: Any, keys: Sequence[str] | None = None) -> dict[str, torch.Tensor]:
    """The `input`, `label` and any `length` and `row` of a batch. `keys` names the parts of a tuple."""
    if isinstance(batch, tuple | list):
        batch = dict(zip(keys or ("input", "label"), batch, strict=False))
    named = batch if isinstance(batch, Mapping) else {}
    parts = {name: named[key] for name, usual in _USUAL_KEYS.items() for key in reversed(usual) if key in named}
    if not all(torch.is_tensor(parts.get(name)) for name in ("input", "label")):
        found = f"a dict of {', '.join(map(str, named))}" if named else f"a {type(batch).__name__}"
        raise DataError(f"A batch is {found}. It must be (input, label), or a dict with those keys, of tensors.")
    return parts


def apply(net: nn.Module, input: torch.Tensor, length: torch.Tensor | None) -> torch.Tensor:
    """The logits of a network, which is given the lengths if it has a parameter for them."""
    name = _length_parameter(type(net).forward)
    logits: torch.Tensor = net(input, **({name: length} if name and length is not None else {}))
    return logits


@cache
def _length_parameter(forward: Any) -> str | None:
    return next((name for name in inspect.signature(forward).parameters if name in _USUAL_KEYS["length"]), None)
