"""Metrics of counts. The last two axes are [hits, true, called] and the classes, so these take many sums at once."""

from collections.abc import Sequence

import numpy as np

from feedline.engine.digests import Array


def per_class(names: Sequence[str], counts: Array) -> dict[str, dict[str, float]]:
    hits, support, called = counts
    figures = {
        "precision": hits / np.maximum(called, 1),
        "recall": hits / np.maximum(support, 1),
        "f1": f1(counts),
        "support": support,
    }
    return {name: {figure: values[n].item() for figure, values in figures.items()} for n, name in enumerate(names)}


def f1(counts: Array) -> Array:
    return np.asarray(2 * counts[..., 0, :] / np.maximum(counts[..., 1, :] + counts[..., 2, :], 1))


def iou(counts: Array) -> Array:
    return np.asarray(counts[..., 0, :] / np.maximum(counts[..., 1, :] + counts[..., 2, :] - counts[..., 0, :], 1))


def over_classes(figures: Array, counts: Array) -> Array:
    """The mean over the classes that are there or are predicted."""
    present = counts[..., 1, :] + counts[..., 2, :] > 0
    return np.asarray(figures.sum(axis=-1) / np.maximum(present.sum(axis=-1), 1))


def macro_f1(counts: Array) -> Array:
    return over_classes(f1(counts), counts)


def mean_iou(counts: Array) -> Array:
    return over_classes(iou(counts), counts)


def accuracy(counts: Array) -> Array:
    return np.asarray(counts[..., 0, :].sum(axis=-1) / np.maximum(counts[..., 1, :].sum(axis=-1), 1))
