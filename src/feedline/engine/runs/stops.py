"""What ends training early: a loss that is not finite, or a signal. All processes stop at the same step."""

import signal
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from feedline.engine.runs.monitor import FIRST_LOADER

STEPS_BETWEEN_LOOKS = 100
_heard: set[int] = set()


class DivergedError(Exception):
    """Its text says when."""


class StoppedError(Exception):
    """A signal ended training, after last.ckpt was written."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Divergence(Callback):
    """Notes a bad loss on the device, and looks at the note only now and then, so that no step waits for it."""

    def __init__(self) -> None:
        self.spoilt: Any = False

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if torch.is_tensor(loss):
            self.spoilt = self.spoilt | ~loss.isfinite().all()
        if (batch_idx + 1) % STEPS_BETWEEN_LOOKS == 0:
            _stop_if(trainer, bool(self.spoilt), "the loss")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            logged = trainer.callback_metrics.items()
            losses = [value for name, value in logged if name.removesuffix(FIRST_LOADER) in ("val/loss", "val_loss")]
            _stop_if(trainer, bool(self.spoilt), "the loss")
            _stop_if(trainer, not all(loss.isfinite() for loss in losses), "the validation loss")

    def before_saving(self, trainer: Trainer) -> None:
        """The step that spoils the weights may itself have had a finite loss."""
        weights = [weight for weight in trainer.lightning_module.parameters() if weight.requires_grad]
        _stop_if(trainer, bool(self.spoilt), "the loss")
        _stop_if(trainer, not all(weight.isfinite().all() for weight in weights), "a weight")


def _stop_if(trainer: Trainer, found: bool, what: str) -> None:
    if trainer.strategy.reduce_boolean_decision(found, all=False):
        raise DivergedError(
            f"Training diverged and was stopped: {what} was NaN or infinite by step {trainer.global_step:,}, in epoch "
            f"{trainer.current_epoch + 1}. Lower the learning rate, or set --trainer.gradient_clip_val."
        )


def listen(number: int) -> None:
    """Only take note of this signal. Lightning's handlers would act in mid-step, and on one process alone."""
    signal.signal(number, _note)


def _note(number: int, frame: object) -> None:
    _heard.add(number)
    if number == signal.SIGTERM and hasattr(signal, "SIGCHLD"):
        # Worker processes may have got it too, and torch's handler for their end would raise in the midst of saving.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def was_terminated() -> bool:
    return signal.SIGTERM in _heard


def signal_heard(trainer: Trainer) -> int:
    """The signal that any of the processes got, or 0."""
    number = max(_heard, default=0)
    if trainer.world_size > 1:
        number = int(trainer.strategy.reduce(torch.tensor(number, device=trainer.strategy.root_device), None, "max"))
    if number:
        _heard.clear()
    return number
