"""A confidence that means what it says: of the rows called with 80%, about 80% are right."""

import numpy as np
import torch

from feedline.engine.digests import Array

TEMPERATURES = 2 ** np.linspace(-3, 3, 73)  # each 6% above the one before, with 1 in the middle
BINS = 15


def confidences_by_temperature(logits: torch.Tensor) -> torch.Tensor:
    """[rows, TEMPERATURES]: the largest probability, once the logits are divided by each. So no logits need be kept."""
    gaps = logits - logits.amax(dim=1, keepdim=True)
    return 1 / (gaps[:, None] / gaps.new_tensor(TEMPERATURES)[:, None]).exp().sum(dim=2)


def best_temperature(confidences: Array, right: Array) -> float:
    """The one whose confidences best foretell which rows are right.

    One made-up mistake and one made-up success (Platt, 1999) keep a few rows that are all right from giving 100%.
    """
    hits = right.sum()
    wanted = np.where(right, (hits + 1) / (hits + 2), 1 / (len(right) - hits + 2))
    sure = confidences.astype(np.float64).clip(1e-7, 1 - 1e-7)
    losses = -wanted @ np.log(sure) - (1 - wanted) @ np.log1p(-sure)
    return float(TEMPERATURES[np.argmin(losses + 1e-6 * np.abs(np.log(TEMPERATURES)))])  # of equals, the nearest to 1


def at_temperature(confidences: Array, temperature: float) -> Array:
    return confidences[:, np.abs(TEMPERATURES - temperature).argmin()].copy()


def calibration_error(confidence: Array, right: Array) -> float:
    """The mean gap between confidence and accuracy, within equal ranges of confidence."""
    bins = np.minimum(np.nan_to_num(confidence) * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
