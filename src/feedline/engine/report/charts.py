"""Compute the geometry of the report's charts. The Jinja templates draw them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from feedline.engine.digests import Array
from feedline.engine.gallery import data_url

WIDTH, HEIGHT = 400, 140
CHARTS = {"loss": "Loss", "acc": "Accuracy", "iou": "IoU", "mae": "Error"}  # titles, by a word in a metric's name
MAX_TABLE_CLASSES = 25  # a confusion matrix with more classes is drawn as an image
MAX_IMAGE_CELLS = 1000  # along each side of that image


def histogram(name: str, values: Array) -> dict[str, Any]:
    """The bars of a histogram of integer `values` `[N]`, with their minimum, median and maximum."""
    low, middle, high = (int(value) for value in np.quantile(values, (0, 0.5, 1)))
    counts, edges = np.histogram(values, min(30, high - low + 1), (low, high + 1))
    bars = [
        # A bar has a minimum height, since the outliers are what one looks for.
        {
            "x": WIDTH * n / len(counts),
            "height": max(2, HEIGHT * count / counts.max()),
            "title": f"{count:,} from {edges[n]:.0f}",
        }
        for n, count in enumerate(counts)
        if count
    ]
    return {"name": name, "low": low, "middle": middle, "high": high, "bars": bars, "width": WIDTH / len(counts)}


def is_per_class(name: str) -> bool:
    """Whether a logged metric is for one class, as `val_f1/raccoon` is."""
    return bool(re.match(r"(val|test)_\w+/(?!dataloader_idx_)", name))


def chart_of(name: str) -> str | None:
    """The title of a logged metric's chart: one of `CHARTS`, or its name without the split. None if it is per class."""
    if is_per_class(name):
        return None
    own_title = re.sub(r"^(train|val)\w*?[/_]", "", name)
    return next((title for word, title in CHARTS.items() if word in name), own_title)


def curves(epochs: Sequence[dict[str, float]]) -> list[dict[str, Any]]:
    """Learning curves from each epoch's logged values: one chart for the losses, and one for each type of score."""
    by_title: dict[str, dict[str, list[tuple[int, float]]]] = {title: {} for title in CHARTS.values()}
    for epoch, logged in enumerate(epochs):
        for name, value in logged.items():
            if (title := chart_of(name)) and np.isfinite(value):
                by_title.setdefault(title, {}).setdefault(name, []).append((epoch, value))
    charts = []
    step = WIDTH / max(len(epochs) - 1, 1)
    for title, series in by_title.items():
        if values := [value for points in series.values() for _, value in points]:
            bottom = min(0, *values)
            top = max(values) if max(values) > bottom else bottom + 1
            lines = {
                name: [(step * x, HEIGHT * (top - y) / (top - bottom)) for x, y in points]
                for name, points in sorted(series.items())
            }
            charts.append({"name": title, "top": top, "bottom": bottom, "epochs": len(epochs), "lines": lines})
    return charts


def confusion(labels: Array, predictions: Array, classes: Sequence[str]) -> dict[str, Any]:
    """The ten commonest confusions as `pairs`, and the confusion matrix as table `rows` or, if large, a `picture`."""
    count = len(classes)
    cells, totals = np.unique(labels * count + predictions, return_counts=True)
    truth, predicted = np.divmod(cells, count)
    wrong = [at for at in np.argsort(-totals, kind="stable") if truth[at] != predicted[at]][:10]
    view: dict[str, Any] = {"pairs": [(classes[truth[at]], classes[predicted[at]], totals[at]) for at in wrong]}
    if count > MAX_TABLE_CLASSES:
        return view | {"picture": data_url(confusion_picture(labels, predictions, count))}
    matrix = np.bincount(cells, totals, count * count).astype(int).reshape(count, count)
    return view | {"rows": [(name, row.tolist(), max(row.sum(), 1)) for name, row in zip(classes, matrix, strict=True)]}


def confusion_picture(labels: Array, predictions: Array, count: int) -> Image.Image:
    """Draw the confusion matrix of `count` classes, with true classes down and predicted ones across.

    Darker is a larger fraction of the true class. The diagonal is blue, and mistakes are red.
    """
    side = min(count, MAX_IMAGE_CELLS)
    matrix = np.zeros((side, side))
    np.add.at(matrix, (labels * side // count, predictions * side // count), 1)
    intensity = np.sqrt(matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1))[..., None]
    colour = np.where(np.eye(side, dtype=bool)[..., None], (37, 99, 175), (200, 50, 40))
    picture = Image.fromarray((255 + intensity * (colour - 255)).astype(np.uint8))
    return picture.resize((side * max(1, 480 // side),) * 2, Image.Resampling.NEAREST)
