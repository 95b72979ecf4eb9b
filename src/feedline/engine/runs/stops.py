"""Stop training on a non-finite loss or on a signal. All processes stop at the same step."""

import signal
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from feedline.engine.runs.monitor import FIRST_LOADER

CHECK_EVERY_N_STEPS = 100
MAX_OVERFLOWS = 20  # in a row, under 16-mixed. The gradient scaler skips such steps
_received: set[int] = set()


class DivergedError(Exception):
    """A loss or a weight became NaN or infinite. The message says when."""


class StoppedError(Exception):
    """A signal ended training, after last.ckpt was written."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Divergence(Callback):
    """Stops training when a loss or a weight is NaN or infinite.

    The flag stays on the device and is read only now and then, to avoid a GPU synchronisation at every step.
    """

    def __init__(self) -> None:
        self.non_finite: Any = False
        self.streak: Any = 0  # of steps whose loss was not finite

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if torch.is_tensor(loss):
            self.streak = (self.streak + 1) * ~loss.isfinite().all()
            has_scaler = getattr(trainer.precision_plugin, "scaler", None) is not None
            self.non_finite = self.non_finite | (self.streak > MAX_OVERFLOWS * has_scaler)
        if (batch_idx + 1) % CHECK_EVERY_N_STEPS == 0:
            _stop_if(trainer, bool(self.non_finite), "the loss")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            logged = trainer.callback_metrics.items()
            losses = [value for name, value in logged if name.removesuffix(FIRST_LOADER) in ("val/loss", "val_loss")]
            _stop_if(trainer, bool(self.non_finite), "the loss")
            _stop_if(trainer, not all(loss.isfinite() for loss in losses), "the validation loss")

    def before_saving(self, trainer: Trainer) -> None:
        """Check the weights too, since the step that ruins them may itself have had a finite loss."""
        weights = [weight for weight in trainer.lightning_module.parameters() if weight.requires_grad]
        _stop_if(trainer, bool(self.non_finite), "the loss")
        _stop_if(trainer, not all(weight.isfinite().all() for weight in weights), "a weight")


def _stop_if(trainer: Trainer, found: bool, what: str) -> None:
    """Raise `DivergedError` on every process if `found` is true on any of them."""
    if trainer.strategy.reduce_boolean_decision(found, all=False):
        raise DivergedError(
            f"Training diverged and was stopped: {what} was NaN or infinite by step {trainer.global_step:,}, in epoch "
            f"{trainer.current_epoch + 1}. Lower the learning rate, or set --trainer.gradient_clip_val."
        )


def listen(number: int) -> None:
    """Install a handler that only records the signal. Lightning's would act in mid-step, and on one process alone."""
    signal.signal(number, _record_signal)


def _record_signal(number: int, frame: object) -> None:
    _received.add(number)
    if number == signal.SIGTERM and hasattr(signal, "SIGCHLD"):
        # DataLoader workers may have got it too, and torch's handler for their exit would raise during the save.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def was_terminated() -> bool:
    return signal.SIGTERM in _received


def host_group(trainer: Trainer) -> Any:
    """A Gloo group of all processes, in which they agree without waiting for their GPUs. None for one process."""
    return torch.distributed.new_group(backend="gloo") if trainer.world_size > 1 else None


def signal_heard(hosts: Any) -> int:
    """The signal that any process of the `host_group` received since the last call, or 0. All must call together."""
    number = max(_received, default=0)
    if hosts is not None:
        highest = torch.tensor(number)
        torch.distributed.all_reduce(highest, torch.distributed.ReduceOp.MAX, hosts)
        number = int(highest)
    if number:
        _received.clear()
    return number
