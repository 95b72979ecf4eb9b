"""Compute the geometry of the report's charts. The Jinja templates draw them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from feedline.engine.digests import Array
from feedline.engine.gallery import data_url

View = dict[str, Any]  # the values that a template reads
Epochs = Sequence[dict[str, float]]  # what was logged in each

WIDTH, HEIGHT = 400, 140
CHARTS = {"loss": "Loss", "acc": "Accuracy", "iou": "IoU", "mae": "Error"}  # titles, by a word in a metric's name
MAX_TABLE_CLASSES = 25  # a confusion matrix with more classes is drawn as an image
MAX_IMAGE_CELLS = 1000  # along each side of that image
MAX_POINTS = 2000  # in a scatter plot


def histogram(name: str, values: Array) -> View:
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


def curves(epochs: Epochs) -> list[View]:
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


def confusion(labels: Array, predictions: Array, classes: Sequence[str]) -> View:
    """The confusion matrix as an `image`, and for the page as table `rows` or, if large, as a `picture`.

    With a picture come the ten commonest confusions, as `pairs`.
    """
    count = len(classes)
    side = min(count, MAX_IMAGE_CELLS)
    matrix = np.zeros((side, side), int)
    np.add.at(matrix, (labels * side // count, predictions * side // count), 1)
    totals = np.maximum(matrix.sum(axis=1), 1)
    image = _heat_map(matrix / totals[:, None])
    if count <= MAX_TABLE_CLASSES:
        return {"image": image, "rows": list(zip(classes, matrix.tolist(), totals, strict=True))}
    pairs = zip(labels.tolist(), predictions.tolist(), strict=True)
    wrong = Counter((classes[true], classes[predicted]) for true, predicted in pairs if true != predicted)
    return {"image": image, "picture": data_url(image), "pairs": wrong.most_common(10)}


def _heat_map(fractions: Array) -> Image.Image:
    """Draw a square matrix of values from 0 to 1. Larger is darker, in blue on the diagonal and in red off it."""
    side = len(fractions)
    colour = np.where(np.eye(side, dtype=bool)[..., None], (37, 99, 175), (200, 50, 40))
    picture = Image.fromarray((255 + np.sqrt(fractions)[..., None] * (colour - 255)).astype(np.uint8))
    return picture.resize((side * max(1, 480 // side),) * 2, Image.Resampling.NEAREST)


def scatter_plot(name: str, true: Array, predicted: Array) -> View:
    """At most `MAX_POINTS` pairs of true and predicted values, scaled together to the range 0 to 1."""
    pairs = np.stack([true, predicted], axis=1)[~np.isnan(true)]
    low, high = pairs.min(), pairs.max()
    points = (pairs[:: -(-len(pairs) // MAX_POINTS)] - low) / (high - low or 1)
    return {"name": name, "low": f"{low:.4g}", "high": f"{high:.4g}", "points": points.tolist()}
