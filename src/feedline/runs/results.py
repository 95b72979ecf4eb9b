"""What train, evaluate and crossval all make of their tallies for the report."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from lightning import LightningModule

from feedline.core import Tally
from feedline.models.task import target_of
from feedline.report.advice import Advice
from feedline.report.page import View
from feedline.report.scores import about_scores, overlays
from feedline.runs.data import Known, Stock
from feedline.runs.scores import predict_now


def reviewed(
    data: Stock,
    tallies: dict[str, Tally],
    metrics: dict[str, Any],
    options: dict[str, Any],
    model: LightningModule | None = None,
    epochs: Sequence[dict[str, float]] = (),
) -> View:
    """Empty if nothing was scored. With a model, masks are shown beside its predictions."""
    if not tallies:
        return {}
    target = target_of(data.served())
    view = about_scores(target, tallies, metrics, epochs)
    view["next"] = Advice(target, metrics, options, epochs).steps()
    if model and isinstance(data, Known) and getattr(target, "axes", 0) == 2:
        view["overlays"] = overlays(data.prepared, view["mistakes"], partial(predict_now, model, data))
    return view
