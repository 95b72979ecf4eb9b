"""Classification metrics from per-class counts.

`counts` is `[...,3,K]`: the true positives, the support and the number predicted, for each of K classes. The leading
axes let one call score many sets of counts, as the jackknife needs.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from feedline.engine.core.target import Metrics
from feedline.engine.digests import Array


def per_class(names: Sequence[str], **scores: Array) -> Metrics:
    """Turn scores `[K]` by metric into a dict of them for each class, as metrics.json has it."""
    return {name: {metric: values[n].item() for metric, values in scores.items()} for n, name in enumerate(names)}


def classification_report(names: Sequence[str], counts: Array) -> Metrics:
    """`macro_f1`, and as `per_class` each class's precision, recall, F1 and support, from counts `[3,K]`."""
    true_positives, support, predicted = counts
    precision = ratio(true_positives, predicted)
    recall = ratio(true_positives, support)
    return {
        "macro_f1": float(macro_f1(counts)),
        "per_class": per_class(names, precision=precision, recall=recall, f1=f1(counts), support=support),
    }


def ratio(amount: Array, count: Array) -> Array:
    """Divide by a count, and give 0 where both are 0."""
    return np.asarray(amount / np.maximum(count, 1))


def f1(counts: Array) -> Array:
    """Each class's F1, which is also its Dice score."""
    true_positives, support, predicted = np.moveaxis(counts, -2, 0)
    return ratio(2 * true_positives, support + predicted)


def iou(counts: Array) -> Array:
    true_positives, support, predicted = np.moveaxis(counts, -2, 0)
    return ratio(true_positives, support + predicted - true_positives)


def macro_average(scores: Array, counts: Array) -> Array:
    """The mean of per-class `scores` `[...,K]`, over the classes that occur or are predicted."""
    return ratio(scores.sum(axis=-1), counts.any(axis=-2).sum(axis=-1))


def macro_f1(counts: Array) -> Array:
    return macro_average(f1(counts), counts)


def mean_iou(counts: Array) -> Array:
    return macro_average(iou(counts), counts)


def accuracy(counts: Array) -> Array:
    """The true positives over the support, both summed over the classes."""
    true_positives, support, _ = np.moveaxis(counts.sum(axis=-1), -1, 0)
    return ratio(true_positives, support)


def from_multi_hot(true: Array, predicted: Array) -> Array:
    """Each row's counts `[N,3,K]`, from two boolean arrays `[N,K]`."""
    return np.stack([true & predicted, true, predicted], axis=1)


def from_classes(true: Tensor, predicted: Tensor, count: int) -> Tensor:
    """Counts `[3,count]` from class indices of any one shape. In `true`, `count` or more means unlabelled."""
    parts = true.where(true == predicted, count), true, predicted.where(true < count, count)
    return torch.stack([count_classes(part, count) for part in parts])


def count_classes(classes: Tensor, count: int) -> Tensor:
    """How often each class below `count` occurs, `[count]`. On a GPU, `bincount` would make the host wait."""
    classes = classes.flatten()
    if classes.is_cpu:
        return classes.bincount(minlength=count)[:count]
    indices = classes.long().clamp(max=count)
    return indices.new_zeros(count + 1).scatter_add_(0, indices, torch.ones_like(indices))[:count]
