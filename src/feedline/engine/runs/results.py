"""What train, evaluate and crossval all make of their tallies for the report."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lightning import LightningModule

from feedline.engine.core import Results
from feedline.engine.report.advice import Advice
from feedline.engine.report.page import View
from feedline.engine.report.scores import about_scores, overlays
from feedline.engine.runs.data import Known, Stock
from feedline.engine.runs.scores import predict_now
from feedline.models.task import target_of


def reviewed(
    data: Stock,
    split_results: dict[str, Results],
    metrics: dict[str, Any],
    options: dict[str, Any],
    model: LightningModule | None = None,
    epochs: Sequence[dict[str, float]] = (),
) -> View:
    """Empty if nothing was scored. With a model, masks are shown beside its predictions."""
    if not split_results:
        return {}
    target = target_of(data.served())
    view = about_scores(target, split_results, metrics, epochs)
    view["next"] = Advice(target, metrics, options, epochs).steps()
    if model and isinstance(data, Known) and getattr(target, "axes", 0) == 2:
        view["overlays"] = overlays(data.prepared, view["mistakes"], partial(predict_now, model, data))
    return view
