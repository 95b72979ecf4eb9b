"""How much a grouping of the rows says about their labels."""

import numpy as np

from feedline.engine.digests import Array


def explained_share(labels: Array, groups: Array) -> float:
    """The share of the labels' variance that lies between the groups, from 0 to 1, adjusted for their number.

    Args:
        labels: `[N]` floats, for which this is eta squared, or class indices, for Goodman and Kruskal's tau.
        groups: `[N]` group numbers from 0.
    """
    sizes = np.bincount(groups)
    count = np.count_nonzero(sizes)
    if count < 2 or count == len(labels):
        return 0.0
    if labels.dtype.kind == "f":
        means = np.bincount(groups, labels) / np.maximum(sizes, 1)
        within = np.sum((labels - means[groups]) ** 2)
        total = np.sum((labels - labels.mean()) ** 2)
    else:
        classes = labels.max() + 1
        cells, cell_sizes = np.unique(groups.astype(np.int64) * classes + labels, return_counts=True)
        within = len(labels) - np.sum(cell_sizes**2 / sizes[cells // classes])
        total = len(labels) - np.sum(np.bincount(labels) ** 2) / len(labels)
    if total <= 0:
        return 0.0
    return float(max(0, 1 - within / (len(labels) - count) / (total / (len(labels) - 1))))
