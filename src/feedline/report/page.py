"""Fill in the report's template."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from feedline.core.target import Tally, Target
from feedline.digests import Array
from feedline.report import charts
from feedline.report.data import CLASSES

MISTAKES = 16
View = dict[str, Any]


def write_report(
    out: Path, module: str, cautions: Sequence[str], data: View | None, training: View | None = None
) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("feedline", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    view = {"module": module, "cautions": cautions, "chart": charts, "data": data, "training": training}
    (out / "report.html").write_text(pages.get_template("page.html.jinja").render(view), "utf-8", "backslashreplace")


def about_training(
    target: Target,
    tallies: dict[str, Tally],
    metrics: dict[str, Any],
    epochs: Sequence[dict[str, float]],
    remarks: Sequence[str],
    show: Callable[[Array, list[str]], Any],
) -> View:
    """The mistakes are those of the last split that was scored. `show` makes a gallery of rows."""
    (split, tally), names = list(tallies.items())[-1], target.names
    wrong = np.flatnonzero(tally["prediction"] != tally["label"])
    wrong = wrong[np.argsort(-tally["confidence"][wrong], kind="stable")][:MISTAKES]
    mistakes = zip(*(tally[name][wrong] for name in ("label", "prediction", "confidence")), strict=True)
    said = [f"is {names[label]}, called {names[guess]} ({sure:.0%})" for label, guess, sure in mistakes]
    per_class = [pair for pair in metrics[split]["per_class"].items() if pair[1]["support"]]
    return {
        "split": split,
        "metrics": metrics,
        "remarks": remarks,
        "curves": charts.curves(epochs),
        "confusion": charts.confusion(tally["label"], tally["prediction"], names),
        "per_class": sorted(per_class, key=lambda pair: pair[1]["f1"])[:CLASSES],
        "mistakes": show(tally["row"][wrong], said) if said else None,
    }
