"""Hand any batch to any network: dicts or tuples, with or without lengths."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from feedline.data.base import DataModule
from feedline.engine.errors import DataError
from feedline.engine.evaluation.hooks import through_hooks
from feedline.engine.evaluation.pooling import whole_logits
from feedline.engine.readers.dataset import INPUT_KEYS, LABEL_KEYS

_USUAL_KEYS = {
    "input": INPUT_KEYS,
    "label": LABEL_KEYS,
    "length": ("length", "lengths"),
    **{name: (name,) for name in ("row", "whole_mask", "whole_input", "whole_length", "whole_label")},
}
_length_parameters: WeakKeyDictionary[nn.Module, str | None] = WeakKeyDictionary()


def as_dict(batch: Any, keys: Sequence[str] | None = None) -> dict[str, torch.Tensor]:
    """The `input`, `label` and any `length`, `row` and `whole_…` of a batch. `keys` names the parts of a tuple."""
    if isinstance(batch, tuple | list):
        batch = dict(zip(keys or ("input", "label"), batch, strict=False))
    named = batch if isinstance(batch, Mapping) else {}
    parts = {name: named[key] for name, usual in _USUAL_KEYS.items() for key in reversed(usual) if key in named}
    if not all(torch.is_tensor(parts.get(name)) for name in ("input", "label")):
        found = f"a dict of {', '.join(map(str, named))}" if named else f"a {type(batch).__name__}"
        raise DataError(f"A batch is {found}. It must be (input, label), or a dict with those keys, of tensors.")
    return parts


def logits_of(task: Any, parts: dict[str, torch.Tensor], data: DataModule | None = None) -> torch.Tensor:
    """What a batch is scored and predicted by. Long rows reach the network a few windows at a time.

    A task that has no Trainer must be given the `data` that made the batch.
    """
    if "whole_input" not in parts:
        logits: torch.Tensor = task(parts["input"], parts.get("length"))
        return logits
    hooked = data or getattr(task._trainer, "datamodule", None)

    def forward(windows: dict[str, torch.Tensor]) -> torch.Tensor:
        """A user's hook may change a batch's input, and must then change each window alike."""
        return logits_of(task, through_hooks(windows, task, hooked))

    return whole_logits(forward, parts, data or task._data)


def apply(net: nn.Module, input: torch.Tensor, length: torch.Tensor | None) -> torch.Tensor:
    """The logits of a network, which is given the lengths if it has a parameter for them."""
    if length is not None and net not in _length_parameters:
        _length_parameters[net] = _length_parameter(net)
    name = None if length is None else _length_parameters[net]
    logits: torch.Tensor = net(input, **({name: length} if name else {}))
    return logits


def _length_parameter(net: nn.Module) -> str | None:
    if schema := getattr(net.forward, "schema", None):  # a scripted network has this in place of a signature
        return next((one.name for one in schema.arguments if one.name in _USUAL_KEYS["length"]), None)
    parameters, inner = inspect.signature(net.forward).parameters, list(net.children())
    name = next((name for name in parameters if name in _USUAL_KEYS["length"]), None)
    # torch.compile, DataParallel and the like take any keyword, and hand it on to the one network inside them.
    hands_on = len(inner) == 1 and any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return _length_parameter(inner[0]) if hands_on and not name else name
