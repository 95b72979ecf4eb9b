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
from feedline.engine.report.page import CLASSES, View

MISTAKES, PLOTS, POINTS = 16, 12, 2000
_HEADINGS = {"f1": "F1", "iou": "IoU", "dice": "Dice", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "support": "count"}


def headline(target: Target, metrics: dict[str, Any]) -> tuple[str, str, str, str]:
    """The first metric's value and name, and the ends of its interval."""
    key, name, form = target.headline
    low, high = ("unknown" if end is None else format(end, form) for end in metrics[f"{key}_interval"])
    return format(metrics[key], form), name, low, high


def remarks(target: Target, metrics: dict[str, Any]) -> str:
    """The other metrics in words. A forecast's begin with the score to beat."""
    if "baseline" not in metrics:
        return target.remarks(metrics)
    value, name, _, _ = headline(target, metrics["baseline"])
    return f"repeating the last value has {name} {value}; {target.remarks(metrics)}"


def about_logged(logged: dict[str, dict[str, float]], epochs: Sequence[dict[str, float]]) -> View:
    """What the model logged: for its best checkpoint, and as curves. Each class's F1 has a table of its own."""
    lines = [
        (split, name, f"{value:.4g}")
        for split in logged
        for name, value in logged[split].items()
        if not name.startswith(f"{split}_f1/")
    ]
    return {"logged": lines, "curves": charts.curves(epochs)}


def about_scores(target: Target, split_results: dict[str, Results], metrics: dict[str, Any]) -> View:
    """The mistakes are those of the last split that was scored."""
    (split, results), names = list(split_results.items())[-1], target.names
    mistakes, scores = target.mistakes(results, MISTAKES), metrics[split]
    each = {
        name: one for name, one in scores.get("per_class", scores.get("per_target")).items() if one.get("support", 1)
    }
    keys = list(next(iter(each.values()), {}))
    weakest = sorted(each, key=lambda name: next(each[name][key] for key in ("f1", "iou", "r2") if key in keys))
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
        "each": [(name, [_figure(value, target) for value in each[name].values()]) for name in weakest[:CLASSES]],
        "mistakes": (results["row"][list(mistakes)], list(mistakes.values())),
    }
    labels, predictions = results.get("label"), results.get("prediction")
    if labels is None or predictions is None or labels.dtype == bool:
        return view
    if labels.ndim == 1:
        matrix = charts.confusion_picture(labels, predictions, len(names))
        return view | {"confusion": charts.confusion(labels, predictions, names), "matrix": matrix}
    plots = (_plot(name, labels[:, n], predictions[:, n]) for n, name in enumerate(names[:PLOTS]) if name in each)
    return view | {"plots": list(plots)}


def overlays(prepared: Prepared, mistakes: tuple[Array, list[str]], predict: Callable[[int], torch.Tensor]) -> Gallery:
    """Each of these images under its mask, and beside that under its prediction."""
    rows, captions = mistakes
    batches, decoded, tiles = prepared.batches("val"), prepared.decoded, []
    for row, caption in list(zip(rows.tolist(), captions, strict=True))[: MISTAKES // 2]:
        fed, id = batches.make(Job(np.array([row]), (0,))), prepared.samples.cell("id", row)
        for label, text in ((fed["label"], f"true\n{id}"), (predict(row).argmax(dim=1), f"predicted\n{caption}")):
            tiles.append(
                Tile(decoded.modality.depict(fed | {"label": label}, decoded.store[row], prepared.statistics), text, id)
            )
    return Gallery(tiles)


def _figure(value: float, target: Target) -> str:
    return f"{value:,}" if isinstance(value, int) else format(value, target.headline[2])


def _plot(name: str, true: Array, called: Array) -> dict[str, Any]:
    pairs = np.stack([true, called], axis=1)[~np.isnan(true)]
    low, high = pairs.min(), pairs.max()
    points = (pairs[:: -(-len(pairs) // POINTS)] - low) / (high - low or 1)
    return {"name": name, "low": f"{low:.4g}", "high": f"{high:.4g}", "points": points.tolist()}
