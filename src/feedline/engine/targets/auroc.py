"""The area under the ROC curve, for any number of classes or labels."""

from collections.abc import Callable

import numpy as np

from feedline.engine.digests import Array


def macro_auroc(scores: Array, is_positive: Callable[[int], Array]) -> float | None:
    """The mean one-vs-rest AUROC, by the Mann-Whitney statistic. A tie counts as a half.

    Args:
        scores: [rows, classes], with NaN where the label is unknown.
        is_positive: For a class's number, a mask of the rows that have it.

    Returns:
        The mean over the classes that have both positive and negative rows, or None if there is none.
    """
    areas = []
    for column, strided in enumerate(scores.T):
        values = strided.copy()  # which is faster to read several times
        known = ~np.isnan(values)
        positive, values = is_positive(column)[known], values[known]
        if positive.any() and not positive.all():
            negatives = np.sort(values[~positive])
            below = np.searchsorted(negatives, values[positive], "left")
            not_above = np.searchsorted(negatives, values[positive], "right")
            areas.append((below + not_above).mean() / (2 * len(negatives)))
    return float(np.mean(areas)) if areas else None
