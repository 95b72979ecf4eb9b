"""What is fitted on the training rows, where kinds have it in common."""

import numpy as np

from feedline.core.digests import Array


def pool(counts: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and deviation of each feature over all parts, given [part] and two [part, feature] arrays.

    A constant feature gets a deviation of 1, so that dividing by it is safe.
    """
    weights = counts[:, None] / counts.sum()
    mean = np.sum(weights * means, axis=0)
    deviation = np.sqrt(np.sum(weights * (variances + (means - mean) ** 2), axis=0))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)


def class_weights(labels: Array, classes: int) -> list[float]:
    """The inverse of each class's share, scaled to average 1 over the rows. 0 for a class with none."""
    counts = np.bincount(labels, minlength=classes)
    return [len(labels) / int(np.count_nonzero(counts)) / count if count else 0.0 for count in counts.tolist()]
