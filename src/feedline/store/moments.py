"""The statistics of many samples, from those of each."""

import numpy as np

from feedline.digests import Array


def pool(counts: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and deviation of each feature over all parts, given [part] and two [part, feature] arrays.

    A constant feature gets a deviation of 1, so that dividing by it is safe.
    """
    weights = counts[:, None] / counts.sum()
    mean = np.sum(weights * means, axis=0)
    deviation = np.sqrt(np.sum(weights * (variances + (means - mean) ** 2), axis=0))
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
