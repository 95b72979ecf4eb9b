"""Classification metrics from per-class counts.

`counts` is `[...,3,K]`: the true positives, the support and the number predicted, for each of K classes. The leading
axes let one call score many sets of counts, as the jackknife needs.
"""

from collections.abc import Sequence

import numpy as np
import torch

from feedline.engine.digests import Array


def per_class(names: Sequence[str], counts: Array) -> dict[str, dict[str, float]]:
    """The `precision`, `recall`, `f1` and `support` of each class, by name, from counts `[3,K]`."""
    true_positives, support, predicted = counts
    scores = {
        "precision": true_positives / np.maximum(predicted, 1),
        "recall": true_positives / np.maximum(support, 1),
        "f1": f1(counts),
        "support": support,
    }
    return {name: {metric: values[n].item() for metric, values in scores.items()} for n, name in enumerate(names)}


def f1(counts: Array) -> Array:
    return np.asarray(2 * counts[..., 0, :] / np.maximum(counts[..., 1, :] + counts[..., 2, :], 1))


def iou(counts: Array) -> Array:
    return np.asarray(counts[..., 0, :] / np.maximum(counts[..., 1, :] + counts[..., 2, :] - counts[..., 0, :], 1))


def over_classes(scores: Array, counts: Array) -> Array:
    """The macro average of per-class `scores` `[...,K]`, over the classes that occur or are predicted."""
    present = counts[..., 1, :] + counts[..., 2, :] > 0
    return np.asarray(scores.sum(axis=-1) / np.maximum(present.sum(axis=-1), 1))


def macro_f1(counts: Array) -> Array:
    return over_classes(f1(counts), counts)


def mean_iou(counts: Array) -> Array:
    return over_classes(iou(counts), counts)


def accuracy(counts: Array) -> Array:
    """The true positives over the support, both summed over the classes."""
    return np.asarray(counts[..., 0, :].sum(axis=-1) / np.maximum(counts[..., 1, :].sum(axis=-1), 1))


def count_classes(classes: torch.Tensor, count: int) -> torch.Tensor:
    """How often each class below `count` occurs, `[count]`. On a GPU, `bincount` would make the host wait."""
    classes = classes.flatten()
    if classes.is_cpu:
        return classes.bincount(minlength=count)[:count]
    indices = classes.long().clamp(max=count)
    return indices.new_zeros(count + 1).scatter_add_(0, indices, torch.ones_like(indices))[:count]
