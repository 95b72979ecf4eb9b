"""The parts of the default optimiser: its parameter groups and its learning rate schedule."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from feedline.engine.contract import HasLearningRates

WARM_UP = 0.15  # of all steps


def parameter_groups(model: nn.Module, lr: float, weight_decay: float) -> list[dict[str, Any]]:
    """Biases and norms get no weight decay, and a pretrained backbone gets its own learning rate."""
    own_rates = model.learning_rates() if isinstance(model, HasLearningRates) else {}
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for weight in model.parameters():
        if weight.requires_grad:
            decay = weight_decay if getattr(weight, "whole_ndim", weight.ndim) > 1 else 0.0
            groups[own_rates.get(weight, lr), decay].append(weight)
    return [{"params": weights, "lr": rate, "weight_decay": decay} for (rate, decay), weights in groups.items()]


def remember_shapes(model: nn.Module) -> None:
    """FSDP flattens each weight into a shard, after which a matrix looks like a bias."""
    for weight in model.parameters():
        vars(weight).setdefault("whole_ndim", weight.ndim)


def adam_eps(model: nn.Module) -> float:
    """In float16 the usual 1e-8 would be 0."""
    return 1e-3 if any(weight.dtype == torch.float16 for weight in model.parameters()) else 1e-8


def warmup_cosine(optimizer: Optimizer, steps: float) -> LambdaLR:
    """A linear warm-up, then cosine decay to 0. Where the number of steps is unknown, the rate is constant."""

    def factor(step: int) -> float:
        if not 0 < steps < math.inf:
            return 1
        warm_up = (step + 1) / (WARM_UP * steps)
        cosine = 0.5 + 0.5 * math.cos(math.pi * min(step / steps, 1))
        return min(warm_up, cosine)

    return LambdaLR(optimizer, factor)
