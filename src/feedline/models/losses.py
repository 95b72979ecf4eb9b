"""The losses. Each is called as `loss(logits, labels)`. This file is yours to edit.

Class weights and label smoothing apply in training alone, so that `val/loss` can be compared between runs.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.engine.core import Target
from feedline.engine.errors import DataError
from feedline.engine.unlabelled import IGNORE


class WeightedLoss(nn.Module):
    """A loss with class weights, [K]. They move with the model to its device, and are not in checkpoints."""

    class_weights: Tensor | None

    def __init__(self, class_weights: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("class_weights", class_weights, persistent=False)


class CrossEntropy(WeightedLoss):
    """Cross-entropy with label smoothing, for logits [B,K], and labels [B] or soft labels [B,K]."""

    def __init__(self, class_weights: Tensor | None = None, label_smoothing: float = 0.0) -> None:
        super().__init__(class_weights)
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        if not self.training:
            return functional.cross_entropy(logits.float(), labels)
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.label_smoothing)
        if self.class_weights is not None:
            is_soft = labels.ndim == 2
            losses = losses * ((labels * self.class_weights).sum(dim=1) if is_soft else self.class_weights[labels])
        return losses.mean()


class FocalLoss(nn.Module):
    """Cross-entropy that gives easy cases less weight (Lin et al., 2017). For classes, masks and steps."""

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(dim=1)
        focus = (1 - log_probabilities.exp()).clamp(min=1e-6) ** self.gamma
        if not labels.is_floating_point():
            return -_of_true_class(focus * log_probabilities, labels).sum() / (labels != IGNORE).sum().clamp(min=1)
        if not self.training:  # only augmentation makes soft labels, so this is multi-label or regression
            raise DataError("FocalLoss takes a softmax, so it does not suit the targets labels and numbers.")
        return -(labels * focus * log_probabilities).sum(dim=1).mean()


class BinaryCrossEntropy(WeightedLoss):
    """For multi-label logits and labels, [B,K]. Not smoothed: that would drown the few labels that are 1."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        weights = self.class_weights if self.training else None
        if weights is not None:
            weights = weights / weights.where(weights > 0, torch.inf).min()
        return functional.binary_cross_entropy_with_logits(logits, labels, pos_weight=weights)


class MaskedSquaredError(nn.Module):
    """MSE for standardised outputs and labels, [B,K]. A missing label is NaN, and does not count."""

    def forward(self, outputs: Tensor, labels: Tensor) -> Tensor:
        known = ~labels.isnan()
        squares = ((outputs - labels.nan_to_num()) * known).square()
        if not self.training:  # weight all rows equally
            return (squares.sum(dim=1) / known.sum(dim=1)).mean()
        return squares.sum() / known.sum()


class CrossEntropyAndDice(WeightedLoss):
    """Cross-entropy plus soft Dice loss, which weights all classes equally. For logits [B,K,…] and labels [B,…]."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        known = labels != IGNORE
        log_probabilities = logits.float().log_softmax(dim=1)
        losses = -_of_true_class(log_probabilities, labels)
        if not self.training:  # the cross-entropy alone, as the Dice loss depends on which rows share a batch
            return (losses.flatten(1).sum(dim=1) / known.flatten(1).sum(dim=1).clamp(min=1)).mean()
        if self.class_weights is not None:
            losses = losses * self.class_weights[labels.clamp(min=0)]
        cross_entropy = losses.sum() / known.sum().clamp(min=1)

        # `sum` adds in a tree. `index_add` would add one by one, which in float32 loses a large image's last pixels.
        others = (0, *range(2, logits.ndim))
        classes = torch.arange(logits.shape[1], device=labels.device).view(-1, *[1] * (logits.ndim - 2))
        one_hot = labels[:, None] == classes
        probabilities = log_probabilities.exp()
        overlap = (probabilities * one_hot).sum(others)
        true = one_hot.sum(others)
        predicted = (probabilities * known[:, None]).sum(others)
        dice = (2 * overlap + 1) / (true + predicted + 1)
        present = true > 0
        loss: Tensor = cross_entropy + ((1 - dice) * present).sum() / present.sum().clamp(min=1)
        return loss


def _of_true_class(values: Tensor, labels: Tensor) -> Tensor:
    """Pick from `[B,K,…]` by labels `[B,…]`, with 0 where they are IGNORE. On CUDA, `nll_loss` is not deterministic."""
    return values.gather(1, labels.clamp(min=0)[:, None])[:, 0].where(labels != IGNORE, 0)


def refuse_unweighted(loss: nn.Module, class_weights: Tensor | None) -> None:
    """With balance=loss, a loss that holds no weight for each class would leave the option without effect."""
    if class_weights is not None and not any(buffer.shape == class_weights.shape for buffer in loss.buffers()):
        raise DataError(
            f"{type(loss).__name__} has no class weights, which balance=loss needs. Set balance to sampler."
        )


def loss_for(target: Target, class_weights: Tensor | None) -> nn.Module:
    """The default loss of each target but classes."""
    if target.name == "labels":
        return BinaryCrossEntropy(class_weights)
    if target.name == "numbers":
        return MaskedSquaredError()
    return CrossEntropyAndDice(class_weights)
