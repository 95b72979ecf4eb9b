"""Lightning's batch hooks. A user's may change the input, so they must run wherever a row is scored."""

from typing import Any

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.data.base import DataModule

HOOKS = "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"


def own_hooks(model: LightningModule, data: DataModule) -> list[str]:
    """Those in use that are the user's code."""
    return [
        name
        for name in HOOKS
        if is_overridden(name, data, DataModule) or (is_overridden(name, model) and not is_overridden(name, data))
    ]


def through_hooks(batch: Any, model: LightningModule, data: LightningDataModule | None) -> Any:
    """As a Trainer has it, each hook is the data's if that has one, and otherwise the model's."""
    before, transfer, after = (getattr(data if is_overridden(name, data) else model, name) for name in HOOKS)
    return after(transfer(before(batch, 0), model.device, 0), 0)
