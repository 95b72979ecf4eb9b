"""What the report shows of a trained model: its scores, its curves and its mistakes, for any target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from feedline.engine.core import Prepared, Results, Target
from feedline.engine.digests import Array
from feedline.engine.gallery import Gallery, Tile
from feedline.engine.loading.job import Job
from feedline.engine.report import charts
from feedline.engine.report.page import MAX_CLASSES, View

MAX_MISTAKES = 16
MAX_PLOTS = 12  # scatter plots, one for each regression target
MAX_POINTS = 2000  # in each plot
_HEADINGS = {"f1": "F1", "iou": "IoU", "dice": "Dice", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "support": "count"}


def headline(target: Target, metrics: dict[str, Any]) -> tuple[str, str, str, str]:
    """The main metric as text: its value, its name, and the two ends of its confidence interval."""
    key, name, spec = target.headline
    low, high = ("unknown" if end is None else format(end, spec) for end in metrics[f"{key}_interval"])
    return format(metrics[key], spec), name, low, high


def remarks(target: Target, metrics: dict[str, Any]) -> str:
    """The other metrics in words. For a forecast, the persistence baseline comes first."""
    if "baseline" not in metrics:
        return target.remarks(metrics)
    value, name, _, _ = headline(target, metrics["baseline"])
    return f"repeating the last value has {name} {value}; {target.remarks(metrics)}"


def about_logged(logged: dict[str, dict[str, float]], epochs: Sequence[dict[str, float]]) -> View:
    """The report's view of what the model logged: the best checkpoint's values, and the learning curves.

    Per-class F1 is left out, as it has a table of its own.
    """
    lines = [
        (split, name, f"{value:.4g}")
        for split in logged
        for name, value in logged[split].items()
        if not name.startswith(f"{split}_f1/")
    ]
    return {"logged": lines, "curves": charts.curves(epochs)}


def about_scores(target: Target, split_results: dict[str, Results], metrics: dict[str, Any]) -> View:
    """The report's view of the scores: the main metric of each split, and details of the last one scored.

    The details are per-class scores with the weakest first, the worst mistakes, and a confusion matrix (for classes) or
    scatter plots (for regression).
    """
    split, results = list(split_results.items())[-1]
    names = target.names
    mistakes = target.mistakes(results, MAX_MISTAKES)
    scores = metrics[split]
    per_class = {
        name: one for name, one in scores.get("per_class", scores.get("per_target")).items() if one.get("support", 1)
    }
    keys = list(next(iter(per_class.values()), {}))
    weakest = sorted(
        per_class, key=lambda name: next(per_class[name][key] for key in ("f1", "iou", "r2") if key in keys)
    )
    view = {
        "split": split,
        "metrics": metrics,
        "headlines": {
            part: (*headline(target, one), remarks(target, one))
            for part, one in metrics.items()
            if part in split_results
        },
        "noun": target.noun,
        "headings": [_HEADINGS.get(key, key.replace("_", " ")) for key in keys],
        "each": [
            (name, [_format_score(value, target) for value in per_class[name].values()])
            for name in weakest[:MAX_CLASSES]
        ],
        "mistakes": (results["row"][list(mistakes)], list(mistakes.values())),
    }
    labels, predictions = results.get("label"), results.get("prediction")
    if labels is None or predictions is None or labels.dtype == bool:
        return view
    if labels.ndim == 1:
        matrix = charts.confusion_picture(labels, predictions, len(names))
        return view | {"confusion": charts.confusion(labels, predictions, names), "matrix": matrix}
    plots = (
        _scatter_plot(name, labels[:, n], predictions[:, n])
        for n, name in enumerate(names[:MAX_PLOTS])
        if name in per_class
    )
    return view | {"plots": list(plots)}


def overlays(prepared: Prepared, mistakes: tuple[Array, list[str]], predict: Callable[[int], torch.Tensor]) -> Gallery:
    """Show each badly segmented image twice: under its true mask, and under its predicted one.

    `mistakes` has the rows and their captions. `predict` gives one row's class scores, `[1,K,H,W]`.
    """
    rows, captions = mistakes
    batches = prepared.batches("val")
    decoded = prepared.decoded
    tiles = []
    for row, caption in list(zip(rows.tolist(), captions, strict=True))[: MAX_MISTAKES // 2]:
        batch = batches.make(Job(np.array([row]), (0,)))
        id = prepared.samples.cell("id", row)
        for label, text in ((batch["label"], f"true\n{id}"), (predict(row).argmax(dim=1), f"predicted\n{caption}")):
            tiles.append(
                Tile(
                    decoded.modality.depict(batch | {"label": label}, decoded.store[row], prepared.statistics), text, id
                )
            )
    return Gallery(tiles)


def _format_score(value: float, target: Target) -> str:
    return f"{value:,}" if isinstance(value, int) else format(value, target.headline[2])


def _scatter_plot(name: str, true: Array, predicted: Array) -> dict[str, Any]:
    """At most `MAX_POINTS` pairs of true and predicted values, scaled together to the range 0 to 1."""
    pairs = np.stack([true, predicted], axis=1)[~np.isnan(true)]
    low, high = pairs.min(), pairs.max()
    points = (pairs[:: -(-len(pairs) // MAX_POINTS)] - low) / (high - low or 1)
    return {"name": name, "low": f"{low:.4g}", "high": f"{high:.4g}", "points": points.tolist()}
