"""Temperature scaling: calibrate confidences, so that of the rows predicted with 80%, about 80% are correct."""

import numpy as np
import torch

from feedline.engine.digests import Array

TEMPERATURES = 2 ** np.linspace(-3, 3, 73)  # each 6% above the one before, with 1 in the middle
AT_ONCE = 1 << 18  # values
BINS = 15  # for the expected calibration error


def confidences_by_temperature(logits: torch.Tensor) -> torch.Tensor:
    """The top softmax probability at each of the `TEMPERATURES`: logits `[B,K]` -> `[B,len(TEMPERATURES)]`.

    With these, a temperature can be chosen later without keeping the logits.
    """
    gaps = logits - logits.amax(dim=1, keepdim=True)
    scales = gaps.new_tensor(1 / TEMPERATURES)[:, None]
    # A few rows at a time stay in the CPU's cache. Below the bound, exp is slow and adds nothing.
    chunks = gaps.split(max(1, AT_ONCE // (len(scales) * gaps.shape[1])) if gaps.is_cpu else max(1, len(gaps)))
    return 1 / torch.cat([(chunk[:, None] * scales).clamp_(min=-40).exp_().sum(dim=2) for chunk in chunks])


def best_temperature(confidences: Array, correct: Array) -> float:
    """The temperature whose confidences predict `correct` `[N]` with the lowest log loss.

    `confidences` comes from `confidences_by_temperature`. The targets are smoothed by one imaginary mistake and one
    imaginary success (Platt, 1999), so that a few rows that are all correct do not give 100%.
    """
    num_correct = correct.sum()
    smoothed = np.where(correct, (num_correct + 1) / (num_correct + 2), 1 / (len(correct) - num_correct + 2))
    clipped = confidences.astype(np.float64).clip(1e-7, 1 - 1e-7)
    losses = -smoothed @ np.log(clipped) - (1 - smoothed) @ np.log1p(-clipped)
    return float(TEMPERATURES[np.argmin(losses + 1e-6 * np.abs(np.log(TEMPERATURES)))])  # ties go towards 1


def at_temperature(confidences: Array, temperature: float) -> Array:
    """The column `[N]` of `confidences_by_temperature` that is nearest to `temperature`."""
    return confidences[:, np.abs(TEMPERATURES - temperature).argmin()].copy()


def calibration_error(confidence: Array, correct: Array) -> float:
    """Expected calibration error (ECE): the mean gap between confidence and accuracy, in bins of equal width."""
    bins = np.minimum(np.nan_to_num(confidence) * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))
