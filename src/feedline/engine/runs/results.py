"""Write the results of train, evaluate, crossval and audit: metrics.json, predictions.csv and report.html."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from feedline.engine.core import Prepared
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.evaluation.routes import Route
from feedline.engine.report.advice import Advice
from feedline.engine.report.page import View, write_report
from feedline.engine.report.scores import about_logged, about_scores, overlays
from feedline.engine.runs import folder, predictions
from feedline.engine.runs.data import PreparedData, RunData
from feedline.engine.runs.scores import Scores


class Report:
    """The results of a command, as its report.html shows them.

    Args:
        options: The command's options, by which the advice is chosen.

    Attributes:
        about_data: The template's values for the data.
        about_model: Those for the scores. Empty without any.
    """

    def __init__(self, data: RunData, cautions: list[str], options: dict[str, Any]) -> None:
        self.data = data
        self.cautions = cautions
        self.options = options
        self.about_data = data.report()
        self.about_model: View = {}

    def add_scores(
        self,
        scores: Scores,
        model: LightningModule | None = None,
        epochs: Sequence[dict[str, float]] = (),
        cross_validated: bool = False,
    ) -> None:
        """Add the scores, the curves and the advice. Given the model, masks are shown beside its predictions."""
        data = self.data
        view = self.about_model = about_logged(scores.logged, epochs)
        if not scores.results:
            return
        metrics = {split: scores.scores[split] for split in scores.results}
        view |= about_scores(data.target, scores.results, metrics)
        view["next"] = Advice(data.target, metrics, self.options, epochs, cross_validated).steps()
        # Only through `forward`: one process writes the report, and a step might wait for the others.
        if model and scores.forward_agrees and isinstance(data, PreparedData) and data.target.name == "mask":
            view["overlays"] = overlays(data.prepared, view["mistakes"], partial(_predict_row, model, data.prepared))

    def write(self, out: Path) -> None:
        write_report(out, self.data.name, self.cautions, self.about_data, self.about_model)


def write_scores(out: Path, scores: Scores, **further: Any) -> None:
    """Write predictions.csv, and metrics.json with any `further` sections."""
    folder.write_json(out / "metrics.json", scores.metrics | further)
    lines = [predictions.lines(scores.data, split, results) for split, results in scores.results.items()]
    predictions.write(out, list(chain(*lines)))


def _predict_row(model: LightningModule, prepared: Prepared, row: int) -> torch.Tensor:
    batch = evaluation_batch(model, prepared, np.array([row]))
    return prepared.target.predict(Route().logits(model, batch), as_dict(batch, model)).cpu()
