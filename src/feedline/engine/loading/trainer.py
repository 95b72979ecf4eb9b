"""What the data needs to know of a Trainer. For much of it, Lightning has no public way to ask."""

import logging
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.trainer.states import RunningStage


def running(trainer: Trainer | None) -> Trainer | None:
    """Return the Trainer if it is running. A module keeps its last one after that has finished."""
    return trainer if trainer and trainer.state.status == "running" else None


def trainer_of(model: LightningModule) -> Trainer | None:
    """Return the model's Trainer, or None where `model.trainer` would raise."""
    return model._trainer


def logged_for_epoch(trainer: Trainer) -> dict[str, float]:
    """What the loop that is just ending has logged for its whole epoch. `callback_metrics` has other loops' too."""
    results = trainer._results.result_metrics if trainer._results else []
    names = {result.meta.name for result in results if result.meta.on_epoch}
    return {
        name: float(value)
        for name, value in trainer.callback_metrics.items()
        if name.partition("/dataloader_idx_")[0] in names
    }


def idle_trainer(module: Any, stage: str) -> Trainer:
    """Attach a Trainer that never runs. It only answers a user's hooks, which may ask whether it is training."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # Lightning would announce the hardware
    try:
        trainer: Any = Trainer(accelerator="cpu", devices=1, barebones=True)
    finally:
        logging.disable(disabled)
    trainer.state.stage = RunningStage(stage)
    trainer.datamodule = module
    module.trainer = trainer
    return cast(Trainer, trainer)


def rank_among(trainer: Trainer | None) -> tuple[int, int]:
    """This process's rank, and how many processes there are."""
    if trainer := running(trainer):
        return trainer.global_rank, trainer.world_size
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if connected() else (0, 1)


def connected() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def takes_from(trainer: Trainer, loader: object) -> bool:
    """Whether it is this loader that the Trainer is reading."""
    loop = trainer._active_loop
    return bool(loop and loop._combined_loader and any(loader is one for one in loop._combined_loader.flattened))


def calls_hooks_of(trainer: Trainer, module: object) -> bool:
    """Whether batches pass through this DataModule's hooks. `trainer.datamodule` may be that of an earlier call."""
    return getattr(trainer._data_connector._datahook_selector, "datamodule", None) is module


def given_data(trainer: Trainer) -> Any:
    """What the current `fit`, `validate`, `test` or `predict` was given: a DataModule, or loaders."""
    loops = {"validate": trainer.validate_loop, "test": trainer.test_loop, "predict": trainer.predict_loop}
    loop: Any = loops.get(trainer.state.fn or "", trainer.fit_loop)
    return loop._data_source.instance


def validates_next(trainer: Trainer) -> bool:
    """Whether validation follows the training batch that has just ended."""
    loop: Any = trainer.fit_loop
    return bool(loop.epoch_loop._should_check_val_fx(loop._data_fetcher))


def to_precision(trainer: Trainer | None, input: Any) -> Any:
    """Convert floats for bf16-true and the like. Lightning does so before the transfer, while images are `uint8`."""
    return trainer.precision_plugin.convert_input(input) if trainer else input


def checkpoint_of(trainer: Trainer) -> dict[str, Any]:
    """Return the checkpoint as a dict. `save_checkpoint` uses the temporary folder, and hides a PermissionError."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def cluster_of(trainer: Trainer) -> object:
    """Return the cluster environment, which a strategy for one device does not expose."""
    return trainer._accelerator_connector.cluster_environment


def reopen_cut_epoch(trainer: Trainer | None) -> None:
    """Correct the epoch count in a checkpoint that is being restored, before Lightning reads it.

    Lightning counts an epoch that `max_steps` or `max_time` cut short as done, and would skip the rest of it.
    """
    restoring = trainer._checkpoint_connector._loaded_checkpoint if trainer else {}
    if not (loop := restoring.get("loops", {}).get("fit_loop")):
        return
    batches = loop["epoch_loop.batch_progress"]
    for epochs in loop["epoch_progress"].values():
        if batches["current"]["completed"] and epochs["processed"] == epochs["started"] > 0:
            epochs["completed"] = epochs["started"] - 1
            epochs["processed"] -= not batches["is_last_batch"]
