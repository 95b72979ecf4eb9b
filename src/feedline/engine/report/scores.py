"""What the report shows of a trained model: its scores, its curves and its mistakes, for any target."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from torch import Tensor

from feedline.engine.core import Prepared, Results, Target
from feedline.engine.core.target import METRIC_NAMES, Metrics
from feedline.engine.digests import Array
from feedline.engine.gallery import Gallery, Tile
from feedline.engine.loading.job import Job
from feedline.engine.report import charts
from feedline.engine.report.charts import Epochs
from feedline.engine.report.page import MAX_CLASSES, View

MAX_MISTAKES = 16
MAX_PLOTS = 12  # scatter plots, one for each regression target


def headline(target: Target, metrics: Metrics) -> tuple[str, str, str, str]:
    """The main metric as text: its value, its name, and the two ends of its confidence interval."""
    key, name, spec = target.headline
    low, high = ("unknown" if end is None else format(end, spec) for end in metrics[f"{key}_interval"])
    return format(metrics[key], spec), name, low, high


def about_logged(logged: dict[str, dict[str, float]], epochs: Epochs) -> View:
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


def about_scores(target: Target, split_results: dict[str, Results], metrics: Metrics) -> View:
    """The report's view of the scores: the main metric of each split, and details of the last one scored.

    The details are per-class scores with the weakest first, the worst mistakes, and a confusion matrix (for classes) or
    scatter plots (for regression).
    """
    split, results = list(split_results.items())[-1]
    names = target.names
    mistakes = target.mistakes(results, MAX_MISTAKES)
    each = metrics[split].get("per_class") or metrics[split]["per_target"]
    keys = list(next(iter(each.values())))
    ranking = next(key for key in ("f1", "iou", "r2") if key in keys)
    each = {name: scores for name, scores in each.items() if scores.get("support", 1)}
    weakest = sorted(each, key=lambda name: each[name][ranking])[:MAX_CLASSES]
    view: View = {
        "split": split,
        "metrics": metrics,
        "headlines": {
            part: (*headline(target, metrics[part]), target.remarks(metrics[part])) for part in split_results
        },
        "noun": target.noun,
        "headings": [METRIC_NAMES.get(key, key.replace("_", " ")) for key in keys],
        "each": [(name, [_format_score(value, target) for value in each[name].values()]) for name in weakest],
        "mistakes": (results["row"][list(mistakes)], list(mistakes.values())),
    }
    if target.name == "classes":
        view["confusion"] = charts.confusion(results["label"], results["prediction"], names)
        view["matrix"] = view["confusion"]["image"]
    elif target.name == "numbers":
        columns = zip(names[:MAX_PLOTS], results["label"].T, results["prediction"].T, strict=False)
        view["plots"] = [
            charts.scatter_plot(name, true, predicted) for name, true, predicted in columns if name in each
        ]
    return view


def overlays(prepared: Prepared, mistakes: tuple[Array, list[str]], predict: Callable[[int], Tensor]) -> Gallery:
    """Show each badly segmented image twice: under its true mask, and under its predicted one.

    `mistakes` has the rows and their captions. `predict` gives one row's class scores, `[1,K,H,W]`.
    """
    batches = prepared.batches("val")
    decoded = prepared.decoded
    tiles = []
    for row, caption in islice(zip(*mistakes, strict=True), MAX_MISTAKES // 2):
        batch = batches.make(Job(np.array([row]), (0,)))
        id = prepared.samples.cell("id", row)
        masks = {f"true\n{id}": batch["label"], f"predicted\n{caption}": predict(row).argmax(dim=1)}
        for text, mask in masks.items():
            picture = decoded.modality.depict(batch | {"label": mask}, decoded.store[row], prepared.statistics)
            tiles.append(Tile(picture, text, id))
    return Gallery(tiles)


def _format_score(value: float, target: Target) -> str:
    return f"{value:,}" if isinstance(value, int) else format(value, target.headline[2])
