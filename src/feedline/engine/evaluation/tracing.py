"""Taint tracking through a step, to see whether what it compares with the labels is the output of `forward`.

Each tensor that the step makes is tagged with what it was computed from. One that equals the output of `forward` is
tagged as that, however the step came by it. Softmax, argmax or reshaping keep that tag, and a further layer or a second
view of the input does not. The verdict rests on the tensors that meet the labels in one operation.
"""

from collections.abc import Iterable
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from feedline.engine.loading.collate import Batch

TOLERANCE = 1e-3  # as a share of the largest logit
# These take only a type, a device or a shape from their other arguments.
FIRST_ARGUMENT_ALONE = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
# These read their first argument as scores, of which the largest wins.
RANKING = {"softmax", "log_softmax", "cross_entropy", "nll_loss", "argmax", "max", "topk", "sigmoid"}
LEAVING_TORCH = {"numpy", "tolist", "__array__"}


class Origin(Flag):
    NONE = 0
    INPUT = auto()
    WEIGHTS = auto()
    FORWARD = auto()  # the output of `forward`, in place of the two above
    LABELS = auto()
    ROWS = auto()  # the rows' numbers, which mean nothing for new inputs
    OUTPUT = INPUT | WEIGHTS  # any other output of the model


def same_values(one: Tensor | None, other: Tensor | None) -> bool:
    """Whether two tensors are equal, but for rounding and for axes of length 1."""
    if one is None or other is None or one.squeeze().shape != other.squeeze().shape:
        return False
    one, other = one.squeeze().float().cpu(), other.squeeze().float().cpu()
    scale = float(other.nan_to_num(0, 0, 0).abs().max()) if other.numel() else 0
    return torch.allclose(one, other, rtol=0, atol=TOLERANCE * scale, equal_nan=True)


class StepTracer(TorchFunctionMode):
    """Run a step under this mode, and then ask `uses_forward`.

    Args:
        batch: The very tensors that the step gets, under our keys.
        forward: What `forward` gives for them, if anything.
    """

    def __init__(self, batch: Batch, forward: Tensor | None) -> None:
        super().__init__()
        self.forward = forward
        self.origins = WeakTensorKeyDictionary()
        self.compared: set[Origin] = set()  # of the model's outputs that met the labels
        self.exported: set[Origin] = set()  # of those that became arrays or lists
        self.probabilities: Tensor | None = None  # the result of the latest softmax or sigmoid
        self.batch_size = len(next(iter(_tensors(batch.get("label", batch))), ()))
        for key, values in batch.items():
            origin = {"label": Origin.LABELS, "whole_label": Origin.LABELS, "row": Origin.ROWS}.get(key, Origin.INPUT)
            self.origins.update(dict.fromkeys(_tensors(values), origin))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        operands = _tensors(args[:1] if name in FIRST_ARGUMENT_ALONE else (args, kwargs))
        origin = self._follow(name, operands)
        result = func(*args, **kwargs or {})
        if name in ("softmax", "sigmoid"):
            self.probabilities = result
        for made in _tensors(args[:1] if name == "__setitem__" else result):
            is_forward = Origin.LABELS not in origin and self._equals_forward(made)
            self.origins[made] = Origin.FORWARD | (origin & Origin.ROWS) if is_forward else origin
        return result

    def origin_of(self, tensor: Tensor) -> Origin:
        if tensor in self.origins:
            return Origin(self.origins[tensor])
        if isinstance(tensor, nn.Parameter):
            return Origin.WEIGHTS
        if self._equals_forward(tensor):  # TorchScript and NumPy work out of this mode's sight
            return Origin.FORWARD
        has_rows = tensor.is_floating_point() and tensor.ndim > 1 and len(tensor) == self.batch_size
        return Origin.OUTPUT if has_rows else Origin.NONE

    def uses_forward(self) -> bool | None:
        """Whether the step's predictions are those of `forward` and no others. None if it was seen to make none.

        Where nothing met the labels, the step may score at the end of the epoch. Then what it has kept counts.
        """
        self.probabilities = None  # which the step did not keep
        kept = {origin for tensor, origin in self.origins.items() if self._may_be_predictions(tensor)}
        outputs = _outputs_among(self.compared) or _outputs_among(kept | self.exported)
        return outputs == {Origin.FORWARD} if outputs else None

    def _follow(self, name: str, operands: list[Tensor]) -> Origin:
        """Take note of an operation, and return the origin of its result."""
        origins = [self.origin_of(operand) for operand in operands]
        if origins and Origin.FORWARD in origins[0] and self._ranks_otherwise(name, operands[0]):
            origins[0] = Origin.OUTPUT
        if name in LEAVING_TORCH and self._may_be_predictions(operands[0]):
            self.exported.add(origins[0])
        pairs = list(zip(operands, origins, strict=True))
        combined = Origin.NONE
        for origin in origins:
            combined |= origin
        if Origin.LABELS in combined:
            self.compared |= {origin for operand, origin in pairs if operand.ndim and Origin.LABELS not in origin}
            return Origin.LABELS
        if Origin.FORWARD not in combined:
            return combined
        changed = any(_changes_scores(operand, origin) for operand, origin in pairs)
        return (Origin.OUTPUT if changed else Origin.FORWARD) | (combined & Origin.ROWS)

    def _equals_forward(self, tensor: Tensor) -> bool:
        return tensor.is_floating_point() and tensor.layout is torch.strided and same_values(tensor, self.forward)

    def _ranks_otherwise(self, name: str, scores: Tensor) -> bool:
        """As where `forward` gives distances, and the step negates them or takes the smallest."""
        forward = self.forward
        if forward is None or scores.shape != forward.shape or scores.ndim < 2 or not scores.is_floating_point():
            return False
        same_winners = any(torch.equal(scores.argmax(axis).cpu(), forward.argmax(axis).cpu()) for axis in (1, -1))
        return name == "argmin" or (name in RANKING and not same_winners)

    def _may_be_predictions(self, tensor: Tensor) -> bool:
        """Scores in the shape of the logits, or a class for each row. An embedding that is kept to be drawn is not."""
        is_classes = not tensor.is_floating_point() and tensor.shape[:1] == (self.batch_size,)
        return is_classes or (self.forward is not None and tensor.squeeze().shape == self.forward.squeeze().shape)


def _changes_scores(operand: Tensor, origin: Origin) -> bool:
    """Whether this, combined with the output of `forward`, could change predictions. A scalar or an index cannot."""
    return (
        Origin.FORWARD not in origin
        and operand.numel() > 1
        and (operand.is_floating_point() or Origin.OUTPUT in origin)
    )


def _outputs_among(origins: Iterable[Origin]) -> set[Origin]:
    return {output for origin in origins for output in (Origin.FORWARD, Origin.OUTPUT) if output in origin}


def _tensors(values: object) -> list[Tensor]:
    """Nested tensors, as a transformer's fast path makes, have no shape to compare."""
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and not leaf.is_nested]
