"""Copy one run's weights into a new model, which may have other classes and another vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from feedline.engine.errors import DataError, counted, some

Names = tuple[Sequence[Any], Sequence[Any]]  # what each row of a tensor stands for, in the old model and in the new


def transfer_weights(model: nn.Module, old: dict[str, torch.Tensor], outputs: Names, vocabulary: Names) -> str:
    """Load the weights that fit. Rows of the output layer and of the token embedding are matched by name.

    Args:
        model: The new model, which is changed in place.
        old: The earlier run's state dict.
        outputs: The names of the old outputs, and of the new ones.
        vocabulary: The old tokens, and the new ones.

    Returns:
        A summary for the user.

    Raises:
        DataError: If fewer than half of the model's tensors can be copied.
    """
    weights = model.state_dict()
    row_names = dict.fromkeys(_output_layer_keys(model, old, outputs), outputs)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Embedding) and layer.num_embeddings == len(vocabulary[1]) and vocabulary[0]:
            row_names[f"{name}.weight"] = vocabulary
    copied = {}
    for key in weights.keys() & old.keys():
        if key in row_names and old[key].shape[1:] == weights[key].shape[1:]:
            copied[key] = _copy_rows_by_name(old[key], weights[key], row_names[key])
        elif old[key].shape == weights[key].shape:
            copied[key] = old[key]
    not_copied = [key for key in weights if key not in copied]
    if len(not_copied) > len(copied):
        raise DataError(
            f"The weights do not fit this model: they lack {some(not_copied, 3)}, or have other shapes. Leave the "
            "model's options, and the size of its input, as that run had them."
        )
    model.load_state_dict(weights | copied)
    message = f"{len(set(outputs[0]) & set(outputs[1])):,} of {counted(len(outputs[1]), 'output')} kept their weights."
    if not_copied:
        message += f" These start anew: {some(not_copied, 3)}."
    return message


def _output_layer_keys(model: nn.Module, old: dict[str, torch.Tensor], outputs: Names) -> list[str]:
    """Find the output layer, and return its state-dict keys, or none.

    It is the last layer whose parameters have the same number of rows for each output in both models.
    """
    before, after = map(len, outputs)
    for name, layer in reversed(list(model.named_modules())) if before and after else ():
        sizes = {key: len(weight) for key, weight in layer.named_parameters(name, recurse=False) if weight.ndim}
        if sizes and all(
            key in old and not size % after and len(old[key]) == size // after * before for key, size in sizes.items()
        ):
            return list(sizes)
    return []


def _copy_rows_by_name(old: torch.Tensor, fresh: torch.Tensor, names: Names) -> torch.Tensor:
    """A copy of `fresh` in which each name that `old` has too gets its old rows. A name may own several rows."""
    old_index = {name: n for n, name in enumerate(names[0])}
    kept = [n for n, name in enumerate(names[1]) if name in old_index]
    rows: torch.Tensor = fresh.unflatten(0, (len(names[1]), -1)).clone()
    rows[kept] = old.unflatten(0, (len(old_index), -1))[[old_index[names[1][n]] for n in kept]].to(rows)
    return rows.flatten(0, 1)
