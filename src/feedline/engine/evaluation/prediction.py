"""Predict by the route that a model is scored by, for `predict`, `load` and `export`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from feedline.engine.core import Calibration, Prepared
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import as_dict, forward_keywords, named_parts
from feedline.engine.evaluation.data_info import datamodule_of, target_of
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.evaluation.routes import (
    LINE_TO_ADD,
    Probe,
    Route,
    defining_class,
    is_inherited,
    own_method,
    require_logits,
)
from feedline.engine.evaluation.scorer import calibrated_outputs
from feedline.engine.evaluation.tracing import same_values
from feedline.engine.evaluation.trial import call_step


@dataclass(frozen=True)
class PredictionRoute:
    """How a batch of new inputs becomes outputs."""

    outputs: Callable[[Any], Any]  # of a batch
    own_columns: bool = False  # those are the values of the user's `predict_step`, to be written as they are
    forward_agrees: bool = False


def refuse_no_predict_step(model: LightningModule) -> None:
    if not target_of(model).scored and not defining_class(model, "predict_step"):
        raise DataError(f"With target own, predict gives what predict_step does, and {type(model).__name__} has none.")


def find_prediction_route(model: LightningModule, prepared: Prepared, calibration: Calibration) -> PredictionRoute:
    """Try the model on two of the inputs. Raises a `DataError` that names the line to add, where there is no route.

    A `predict_step` of the user's always runs. If it returns `{"logits": …}`, or what follows from the scored logits,
    the usual columns are written. Otherwise its own values are.
    """
    target = prepared.target
    refuse_no_predict_step(model)

    def own_step(batch: Any) -> Any:
        return call_step(own_method(model, "predict_step"), batch)

    if not target.scored:
        return PredictionRoute(own_step, own_columns=True)

    def finish(logits: torch.Tensor, batch: Any) -> torch.Tensor:
        return calibrated_outputs(target, logits, as_dict(batch, model), calibration)

    batch = _labelled(model, evaluation_batch(model, prepared, _shortest_rows(prepared)))
    probe = Probe(model, batch)
    route = _for_new_inputs(model, probe.route("test"), batch)

    def by_route(batch: Any) -> torch.Tensor:
        return finish(route.logits(model, _labelled(model, batch)), batch)

    if defining_class(model, "predict_step"):
        seen = probe.observe("predict_step")
        if not route.refusal and torch.is_tensor(seen.result) and same_values(seen.result, by_route(batch)):
            return PredictionRoute(own_step, forward_agrees=route.forward_agrees)
        if not is_inherited(model, "predict_step"):
            if seen.logits is not None:
                return PredictionRoute(
                    lambda batch: finish(require_logits(model, "predict_step", own_step(batch)), batch),
                    forward_agrees=same_values(seen.logits, probe.forward),
                )
            if route.forward_agrees and seen.uses_forward:
                return PredictionRoute(lambda batch: (by_route(batch), own_step(batch))[0], forward_agrees=True)
            return PredictionRoute(own_step, own_columns=True)
    if route.refusal:
        raise DataError(route.refusal)
    return PredictionRoute(by_route, forward_agrees=route.forward_agrees)


def _for_new_inputs(model: LightningModule, route: Route, batch: Any) -> Route:
    """New inputs have no labels, and their rows' numbers are not those of training."""
    if route.needs_labels or "row" in forward_keywords(model, named_parts(batch, model)):
        return Route(
            refusal=f"The logits of {type(model).__name__} depend on a batch's labels or row numbers, which new inputs "
            f"do not have. To predict, add a predict_step that ends with: {LINE_TO_ADD}"
        )
    return route


def _shortest_rows(prepared: Prepared) -> Any:
    rows = prepared.rows_in("test")
    sizes = prepared.decoded.modality.extents(prepared.decoded.store, rows).prod(axis=1)
    return rows[np.argsort(sizes, kind="stable")[:2]]


def _labelled(model: LightningModule, batch: Any) -> Any:
    """The batch with placeholder labels, so that an evaluation step can run on it."""
    module = datamodule_of(model)
    if "row" not in as_dict(batch, model):  # the items of a wrapped Dataset have their own
        return batch
    labels = target_of(model).placeholder_labels(as_dict(batch, model))
    if not module.batch_keys:
        return batch | labels
    module.withheld_keys().update({key: labels[key] for key in labels if key not in module.batch_keys})
    return tuple(labels.get(key, part) for key, part in zip(module.batch_keys, batch, strict=False))
