"""Hand any batch to any network: dicts or tuples, with whichever keys its `forward` asks for."""

import inspect
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from lightning import LightningModule
from torch import nn
from torch.utils._pytree import tree_leaves

from feedline.engine.errors import DataError
from feedline.engine.evaluation.data_info import datamodule_of, ours
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.trainer import trainer_of
from feedline.engine.readers.dataset import INPUT_KEYS, LABEL_KEYS

FEATURES = "body_features"  # in place of `input`, where a frozen backbone's outputs are cached
_USUAL_KEYS = {"input": INPUT_KEYS, "label": LABEL_KEYS, "length": ("length", "lengths")}
_NEVER_PASSED = {"input", "label", "whole_label", "whole_mask", *LABEL_KEYS}
_parameter_names: WeakKeyDictionary[nn.Module, list[str]] = WeakKeyDictionary()


def named_parts(batch: Any, model: LightningModule | None = None) -> Batch:
    """A batch as a dict under our keys: `image` or `x` becomes `input`, and so on. Other keys stay as they are.

    Args:
        model: Its DataModule's `batch_keys` name the parts of a tuple, which are otherwise input and label.
    """
    if isinstance(batch, tuple | list):
        module = ours(datamodule_of(model)) if model else None
        keys = module.batch_keys if module else None
        batch = dict(zip(keys or ("input", "label"), batch, strict=False))
    parts = dict(batch) if isinstance(batch, Mapping) else {}
    for name, usual in _USUAL_KEYS.items():
        key = next((key for key in usual if key in parts), None)
        if key and not (name == "input" and FEATURES in parts):  # there, `features` are the feature columns
            parts[name] = parts.pop(key)
    return parts


def withheld_parts(model: LightningModule) -> Batch:
    """What `batch_keys` left out of the evaluation batch at hand, on the model's device."""
    module = ours(datamodule_of(model))
    trainer = trainer_of(model)
    if not module or not module.batch_keys or (trainer and trainer.training):
        return {}
    return {key: values.to(model.device) for key, values in module.withheld_keys().items()}


def as_dict(batch: Any, model: LightningModule | None = None, needs_input: bool = True) -> Batch:
    """Any batch as a dict with `input`, `label`, and all else that the loader made for it."""
    parts = named_parts(batch, model)
    has_input = all(map(torch.is_tensor, tree_leaves(parts.get("input")))) or FEATURES in parts  # or several views
    if not torch.is_tensor(parts.get("label")) or (needs_input and not has_input):
        found = f"a dict of {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
        raise DataError(f"A batch is {found}. It must be (input, label), or a dict with those keys, of tensors.")
    if model and not isinstance(batch, Mapping):
        return withheld_parts(model) | parts
    return parts


def call_forward(net: nn.Module, batch: Mapping[str, Any]) -> torch.Tensor:
    """The logits of a network. It gets the input, and each other key that it has a parameter for, but no label."""
    output = net(batch["input"], **forward_keywords(net, batch))
    # torchvision's segmenters give a dict with `out`, and the models of transformers one with `logits`.
    logits = output.get("logits", output.get("out")) if isinstance(output, Mapping) else output
    if not torch.is_tensor(logits):
        raise DataError(f"The forward of {type(net).__name__} returns a {type(output).__name__}, and not logits.")
    return logits


def returned_logits(result: object) -> torch.Tensor | None:
    """The logits in a step's result, if it has any."""
    logits = result.get("logits") if isinstance(result, Mapping) else None
    return logits if torch.is_tensor(logits) else None


def forward_keywords(net: nn.Module, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a batch that `forward` has parameters for, under those names."""
    if net not in _parameter_names:
        _parameter_names[net] = _further_parameters(net)
    values = {name: batch.get("length" if name in _USUAL_KEYS["length"] else name) for name in _parameter_names[net]}
    return {name: value for name, value in values.items() if value is not None}


def _further_parameters(net: nn.Module) -> list[str]:
    if isinstance(net, torch.jit.ScriptModule):  # it has a schema in place of a signature
        names = [argument.name for argument in net.forward.schema.arguments[2:]]  # type: ignore[attr-defined]
        return [name for name in names if name not in _NEVER_PASSED]
    parameters = list(inspect.signature(net.forward).parameters.values())
    names = [one.name for one in parameters[1:] if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    # torch.compile, DataParallel and the like take any keyword, and hand it on to the network inside them.
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        names += [name for child in net.children() for name in _further_parameters(child)]
    return [name for name in names if name not in _NEVER_PASSED]
