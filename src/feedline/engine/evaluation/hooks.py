"""Lightning's batch transfer hooks. A user's may change the input, so they must run wherever a row is scored."""

from typing import Any

from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.evaluation.data_info import datamodule_of
from feedline.engine.loading.device import select_keys
from feedline.engine.loading.job import Job
from feedline.engine.loading.trainer import to_precision, trainer_of

HOOKS = "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"


def own_hooks(model: LightningModule, data: ManagedData) -> list[str]:
    """Those in use that are the user's code."""
    passed_on = ["on_after_batch_transfer"] if data.calls_model_hook() else []
    models = [
        name for name in HOOKS if is_overridden(name, model) and (name in passed_on or not is_overridden(name, data))
    ]
    return [name for name in HOOKS if name in models or is_overridden(name, data, ManagedData)]


def through_hooks(batch: Any, model: LightningModule) -> Any:
    """Move a batch to the model's device as a Trainer does: each hook is the data's if that has one, or the model's."""
    data = datamodule_of(model)
    before, transfer, after = (getattr(data if is_overridden(name, data) else model, name) for name in HOOKS)
    batch = before(to_precision(trainer_of(model), batch), 0)
    return after(transfer(batch, model.device, 0), 0)


def evaluation_batch(model: LightningModule, prepared: Prepared, rows: Array) -> Any:
    """These rows, with the evaluation transform, as a Trainer would hand them to the model."""
    module = datamodule_of(model)
    raw = prepared.normalize != "loader"
    batch = prepared.batches("test").make(Job(rows, (0,), raw))
    return through_hooks(select_keys(batch, module.batch_keys, module.withheld_keys()), model)
