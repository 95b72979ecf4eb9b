"""Run any model over a split, through the task and its scorer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.engine.core import Results
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.hooks import HOOKS, own_hooks, through_hooks
from feedline.engine.evaluation.scorer import Scorer
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.device import as_asked
from feedline.engine.loading.job import Job
from feedline.engine.runs.data import Known, Stock
from feedline.models.task import Task, target_of


def score(trainer: Trainer, model: LightningModule, data: Stock, split: str, chosen: dict[str, Any]) -> Results:
    """Empty if the split has no rows. No limit on batches applies: a score is of all rows.

    Validation fills `chosen`, and the test goes by it.
    """
    task = as_task(model)
    if split not in data.rows:
        return {}
    task.scorer, task.chosen, task.logs_scores = Scorer(data.rows[split]), chosen, False
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    with keys_to_score(model, data):
        (trainer.validate if split == "val" else trainer.test)(task, datamodule=data.served(), verbose=False)
    if not target_of(data.module).names:
        raise DataError(f"{data.name} needs a num_classes attribute.")
    chosen.update(task.chosen)
    if np.isnan(task.scorer.results.get("loss", 0)).any():
        raise DataError("The model's output is not finite, so training diverged. Lower the learning rate.")
    return data.grouped(task.scorer.results) if task.scorer.results else {}


@contextmanager
def keys_to_score(model: LightningModule, data: Stock) -> Iterator[None]:
    """Sets `batch_keys` for scoring or predicting, and then puts those for training back."""
    if not isinstance(data, Known) or not (keys := data.module.batch_keys):
        yield
        return
    module, target, decoded = data.module, data.prepared.target, data.prepared.decoded
    longest = decoded.modality.extents(decoded.store, data.prepared.samples.used).max(initial=0)
    whole = target.geometry == "paired" or longest > getattr(module, "max_length", longest)
    if not target.scored:  # to predict there is no target, so the row takes its place
        module.batch_keys = tuple("row" if key == "label" else key for key in keys)
    elif whole or not own_hooks(model, module):
        module.batch_keys = None  # a user's hooks expect their tuples, but only a dict has whole masks and long rows
    try:
        yield
    finally:
        module.batch_keys = keys


def logged_by(
    trainer: Trainer, model: LightningModule, data: Stock, splits: tuple[str, ...] = ("val", "test")
) -> dict[str, Any]:
    """All that can be had of a model with no forward, or with a target of its own."""
    steps = {"val": ("validation_step", trainer.validate), "test": ("test_step", trainer.test)}
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0
    metrics: dict[str, Any] = {}
    for split in filter(data.rows.__contains__, splits):
        step, run = steps[split]
        if not target_of(data.module).scored:
            groups = data.grouped({"row": np.asarray(data.rows[split])})["group"]
            metrics[split] = {"rows": len(groups), "groups": len(np.unique(groups))}
        if is_overridden(step, model):
            metrics[split] = metrics.get(split, {}) | dict(run(model, datamodule=data.served(), verbose=False)[0])
    return metrics


def as_task(model: LightningModule) -> Task:
    """Whatever steps a model has of its own, it is its forward that is scored, after its batch hooks."""
    if not gives_logits(model):
        raise DataError(f"{type(model).__name__} needs a forward from inputs to logits, to be scored or to predict.")
    task = Task(model)
    vars(task).update({name: getattr(model, name) for name in HOOKS if is_overridden(name, model)})
    return task


def fed_by_hand(model: LightningModule, data: Known, batches: BatchDataset, rows: Array) -> Any:
    """These rows as a Trainer would hand them to the model."""
    module, raw = data.served(), data.prepared.decoded.modality.normalize != "loader"
    return through_hooks(as_asked(batches.make(Job(rows, (0,), raw)), module.batch_keys), model, module)


@torch.no_grad()
def predict_now(model: LightningModule, data: Known, row: int) -> torch.Tensor:
    """For a few images, with no Trainer."""
    with keys_to_score(model, data):
        batch = fed_by_hand(model, data, data.prepared.batches("val"), np.array([row]))
    return data.prepared.target.predict(model.eval()(batch["input"].to(next(model.parameters()))), batch).cpu()


def gives_logits(model: LightningModule) -> bool:
    return type(model).forward is not LightningModule.forward


class Weights(Callback):
    """Loads a checkpoint into a model once the Trainer has set up the data, from which it may size itself."""

    def __init__(self, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.model, self.checkpoint = model, checkpoint

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.checkpoint:
            load_weights(self.model, self.checkpoint)
        self.checkpoint = {}


def load_weights(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    if not isinstance(model, Task):  # a user's module may make its layers in these hooks
        model.setup("fit")
        model.configure_model()
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise DataError(f"The checkpoint's weights do not fit {type(model).__name__}: {cause(error)[:400]}") from None
