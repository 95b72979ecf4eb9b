"""Temperature scaling: calibrate confidences, so that of the rows predicted with 80%, about 80% are correct."""

from collections.abc import Sequence

import numpy as np
import torch

from feedline.engine.digests import Array

TEMPERATURES = 2 ** np.linspace(-3, 3, 73)  # each 6% above the one before, with 1 in the middle
COARSE_STEP = 6  # the search tries every sixth, then those around the best
AT_ONCE = 1 << 17  # values, which stay in the CPU's cache
BINS = 15  # for the expected calibration error


def confidences(probabilities: Array, temperatures: Sequence[float]) -> Array:
    """Each row's top softmax probability at these temperatures, `[N,T]`, from its probabilities `[N,K]` at 1."""
    found = []
    for chunk in torch.from_numpy(probabilities).split(max(1, AT_ONCE // probabilities.shape[1])):
        gaps = (chunk / chunk.amax(dim=1, keepdim=True)).log_()
        # Below the bound, exp is slow and adds nothing.
        sums = [(gaps / temperature).clamp_(min=-40).exp_().sum(dim=1) for temperature in temperatures]
        found.append(1 / torch.stack(sums, dim=1))
    return torch.cat(found).numpy()


def best_temperature(probabilities: Array, correct: Array) -> float:
    """The one of `TEMPERATURES` whose confidences predict `correct` `[N]` with the lowest log loss.

    The targets are smoothed by one imaginary mistake and one imaginary success (Platt, 1999), so that a few rows that
    are all correct do not give 100%.
    """
    num_correct = correct.sum()
    smoothed = np.where(correct, (num_correct + 1) / (num_correct + 2), 1 / (len(correct) - num_correct + 2))

    def best_of(places: range) -> int:
        temperatures = TEMPERATURES[places]
        clipped = confidences(probabilities, temperatures.tolist()).astype(np.float64).clip(1e-7, 1 - 1e-7)
        losses = -smoothed @ np.log(clipped) - (1 - smoothed) @ np.log1p(-clipped)
        return places[int(np.argmin(losses + 1e-6 * np.abs(np.log(temperatures))))]  # ties go towards 1

    rough = best_of(range(0, len(TEMPERATURES), COARSE_STEP))
    around = range(len(TEMPERATURES))[max(rough - COARSE_STEP + 1, 0) : rough + COARSE_STEP]
    return float(TEMPERATURES[best_of(around)])


def calibration_error(confidence: Array, correct: Array) -> float:
    """Expected calibration error (ECE): the mean gap between confidence and accuracy, in bins of equal width."""
    bins = np.minimum(np.nan_to_num(confidence) * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))
