"""What train, evaluate and crossval all make of their scores for the report."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from feedline.engine.core import Prepared
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.evaluation.routes import Route
from feedline.engine.report.advice import Advice
from feedline.engine.report.page import View
from feedline.engine.report.scores import about_logged, about_scores, overlays
from feedline.engine.runs.data import PreparedData
from feedline.engine.runs.scores import Scores


def reviewed(
    scores: Scores,
    options: dict[str, Any],
    model: LightningModule | None = None,
    epochs: Sequence[dict[str, float]] = (),
    cross_validated: bool = False,
) -> View:
    """The report's part on the model. Given the model, masks are shown beside its predictions."""
    view = about_logged(scores.logged, epochs)
    if not scores.results:
        return view
    data = scores.data
    metrics = {split: scores.scores[split] for split in scores.results}
    view |= about_scores(data.target, scores.results, metrics)
    view["next"] = Advice(data.target, metrics, options, epochs, cross_validated).steps()
    # Only through `forward`: one process writes the report, and a step might wait for the others.
    if model and scores.forward_agrees and isinstance(data, PreparedData) and data.target.name == "mask":
        view["overlays"] = overlays(data.prepared, view["mistakes"], partial(_predict_row, model, data.prepared))
    return view


def _predict_row(model: LightningModule, prepared: Prepared, row: int) -> torch.Tensor:
    batch = evaluation_batch(model, prepared, np.array([row]))
    return prepared.target.predict(Route().logits(model, batch), as_dict(batch, model)).cpu()
