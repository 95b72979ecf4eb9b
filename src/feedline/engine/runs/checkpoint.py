"""Write checkpoints whole, and load them without unpickling any object."""

import copy
import io
import json
import math
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from feedline.engine.errors import DataError
from feedline.engine.files import DRAFTS, written
from feedline.engine.loading.nodes import together
from feedline.engine.loading.trainer import validates_next
from feedline.engine.runs.stops import Divergence, StoppedError, listen, signal_heard

FORMAT = 1
WRITING_SHARE = 0.05  # of the time at most, for a model with a frozen body
# The first of these that a model logs chooses its best checkpoint. Macro-F1 does not overlook a rare class.
MONITORS = (
    "val/macro_f1",
    "val/mean_iou",
    "val/accuracy",
    "val/acc",
    "val_accuracy",
    "val_acc",
    "val/loss",
    "val_loss",
)


class Saver(Checkpoint):
    """Keeps best.ckpt, by validation, and last.ckpt: after each epoch, every so many steps, and at a signal."""

    def __init__(self, out: Path, every: int | None, divergence: Divergence) -> None:
        self.best, self.last = (out / "checkpoints" / name for name in ("best.ckpt", "last.ckpt"))
        self.every, self.divergence = every, divergence
        self.options: dict[str, Any] = {}
        self.monitor, self.score = "", -math.inf
        self.epoch: int | None = None  # of the best checkpoint, if validation chose it
        self._step = self._signal = 0
        self._due = False
        self._waiting: dict[Path, dict[str, Any]] = {}
        self._rested = 0.0  # when it is time to write again

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        listen(signal.SIGTERM)  # until the end of fit, when Lightning puts back the handlers that it found
        if trainer.is_global_zero:
            for draft in self.last.parent.glob(DRAFTS):
                draft.unlink()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        if stepped and not trainer.is_last_batch:  # which the end of the epoch follows
            self._signal = self._signal or signal_heard(trainer)
            self._due = bool(self._signal or (self.every and trainer.global_step % self.every == 0))
            if self._due and not validates_next(trainer):  # a run resumed from here would skip that validation
                self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if name := next((name for name in MONITORS if name in trainer.callback_metrics), None):
            score = trainer.strategy.broadcast(float(trainer.callback_metrics[name]) * (-1 if "loss" in name else 1))
            if score >= self.score:  # of equals the later, which has trained for longer
                self.divergence.before_saving(trainer)
                self.monitor, self.score, self.epoch = name, score, trainer.current_epoch
                self._save(trainer, self.best)
        if self._due:
            self._save_last(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.epoch is None:
            self.divergence.before_saving(trainer)
            self._save(trainer, self.best)
        self._signal = self._signal or signal_heard(trainer)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with together(trainer, long=False):
            self._write()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        with suppress(DataError):  # which would hide the first fault
            self._write()

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "score": self.score, "epoch": self.epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.monitor, self.score, self.epoch = (state_dict[name] for name in ("monitor", "score", "epoch"))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        for key in {"hyper_parameters", "datamodule_hyper_parameters"} & set(checkpoint):
            # A user's module may have saved a path or an object, which `weights_only` would refuse.
            checkpoint[key] = json.loads(json.dumps(checkpoint[key], default=str, skipkeys=True))
        checkpoint["feedline"] = {
            "format": FORMAT,
            "options": {key: self.options[key] for key in ("seed", "data", "model", "optimizer", "lr_scheduler")},
            "ranks": trainer.world_size,
            # Lightning keys this by the class's name, and drops it in silence after a rename.
            "data": checkpoint.get(type(data).__qualname__),
        }

    def _save_last(self, trainer: Trainer) -> None:
        self.divergence.before_saving(trainer)
        self._save(trainer, self.last)
        self._due = False
        if self._signal:
            raise StoppedError(self._signal)

    def _save(self, trainer: Trainer, path: Path) -> None:
        # `save_checkpoint` would go by way of the system's temporary folder, and passes over a PermissionError.
        state = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        with together(trainer, long=False):
            if trainer.is_global_zero:
                self._keep(trainer.lightning_module, state, path)

    def _keep(self, model: LightningModule, state: dict[str, Any], path: Path) -> None:
        """An epoch on stored features may take far less time than writing the body, so then the state waits."""
        frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
        urgent = not getattr(model, "runs_once", False) or self._due or self._signal
        if urgent or (path == self.last and time.monotonic() > self._rested):
            self._waiting[path] = state
            self._write()
        else:
            shared = {id(weight): weight for weight in map(state["state_dict"].get, frozen)}
            self._waiting[path] = copy.deepcopy(state, shared)

    def _write(self) -> None:
        """The best goes first, as last.ckpt speaks of it."""
        began = time.monotonic()
        for path in filter(self._waiting.__contains__, (self.best, self.last)):
            write(self._waiting.pop(path), path)
        self._rested = began + (time.monotonic() - began) / WRITING_SHARE


def write(checkpoint: dict[str, Any], path: Path) -> None:
    content = io.BytesIO()  # torch's own writer turns a full disk into a RuntimeError
    torch.save(checkpoint, content)
    with written(path) as draft:
        draft.write_bytes(content.getbuffer())


def load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise DataError(f"{path} is not a file. Give a checkpoint, such as RUN/checkpoints/best.ckpt.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["feedline"]["format"]
    except Exception as error:  # torch has many ways to fail on a file that is not its own
        raise DataError(
            f"{path} is not a checkpoint that Feedline's commands wrote, or it is damaged ({type(error).__name__})."
        ) from None
    if version != FORMAT:
        raise DataError(f"{path} has format {version}, and this Feedline reads format {FORMAT}. Use a newer Feedline.")
    return dict(checkpoint)
