"""Carry one run's weights into another's model, which may have other classes and other words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from feedline.engine.errors import DataError, counted, some

Names = tuple[Sequence[Any], Sequence[Any]]  # what each row of a tensor stands for, in the old model and in the new


def transfer_weights(model: nn.Module, old: dict[str, torch.Tensor], outputs: Names, words: Names) -> str:
    """An output or a word keeps its weights by its name, wherever it now comes. Returns what was done, in words."""
    weights = model.state_dict()
    named = dict.fromkeys(_last_layer(model, old, outputs), outputs)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Embedding) and layer.num_embeddings == len(words[1]) and words[0]:
            named[f"{name}.weight"] = words
    carried = {}
    for key in weights.keys() & old.keys():
        if key in named and old[key].shape[1:] == weights[key].shape[1:]:
            carried[key] = _by_name(old[key], weights[key], named[key])
        elif old[key].shape == weights[key].shape:
            carried[key] = old[key]
    anew = [key for key in weights if key not in carried]
    if len(anew) > len(carried):
        raise DataError(
            f"The weights do not fit this model: they lack {some(anew, 3)}, or have other shapes. Leave the model's "
            "options, and the size of its input, as that run had them."
        )
    model.load_state_dict(weights | carried)
    said = f"{len(set(outputs[0]) & set(outputs[1])):,} of {counted(len(outputs[1]), 'output')} kept their weights."
    return said + f" These start anew: {some(anew, 3)}." * bool(anew)


def _last_layer(model: nn.Module, old: dict[str, torch.Tensor], outputs: Names) -> list[str]:
    """The weights of the last layer that has as many rows for each output as the old model's had."""
    before, after = map(len, outputs)
    for name, layer in reversed(list(model.named_modules())) if before and after else ():
        sizes = {key: len(weight) for key, weight in layer.named_parameters(name, recurse=False) if weight.ndim}
        if sizes and all(
            key in old and not size % after and len(old[key]) == size // after * before for key, size in sizes.items()
        ):
            return list(sizes)
    return []


def _by_name(old: torch.Tensor, fresh: torch.Tensor, names: Names) -> torch.Tensor:
    place = {name: n for n, name in enumerate(names[0])}
    kept = [n for n, name in enumerate(names[1]) if name in place]
    rows: torch.Tensor = fresh.unflatten(0, (len(names[1]), -1)).clone()
    rows[kept] = old.unflatten(0, (len(place), -1))[[place[names[1][n]] for n in kept]].to(rows)
    return rows.flatten(0, 1)
