"""Write checkpoints whole, and load them without unpickling any object."""

import json
import math
import os
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from feedline.errors import DataError

FORMAT = 1
# The first of these that a model logs chooses its best checkpoint. Macro-F1 does not overlook a rare class.
MONITORS = ("val/macro_f1", "val/accuracy", "val/acc", "val_accuracy", "val_acc", "val/loss", "val_loss")


class Saver(Checkpoint):
    """Keeps best.ckpt, by validation, and last.ckpt, after each epoch and every so many steps."""

    def __init__(self, out: Path, every: int | None) -> None:
        self.best, self.last = (out / "checkpoints" / name for name in ("best.ckpt", "last.ckpt"))
        self.every = every
        self.options: dict[str, Any] = {}
        self.monitor, self.score = "", -math.inf
        self.epoch: int | None = None  # of the best checkpoint, if validation chose it
        self._step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        # Lightning would skip the validation of an epoch that was saved at its last batch. Its end is near.
        if self.every and stepped and trainer.global_step % self.every == 0 and not trainer.is_last_batch:
            self._save(trainer, self.last)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        name = next((name for name in MONITORS if name in trainer.callback_metrics), None)
        if name and trainer.state.fn == "fit" and not trainer.sanity_checking:
            score = trainer.strategy.broadcast(float(trainer.callback_metrics[name]) * (-1 if "loss" in name else 1))
            if score >= self.score:  # of equals the later, which has trained for longer
                self.monitor, self.score, self.epoch = name, score, trainer.current_epoch
                self._save(trainer, self.best)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.epoch is None:
            self._save(trainer, self.best)
        self._save(trainer, self.last)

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
            "options": {key: self.options[key] for key in ("seed", "data", "model")},
            "ranks": trainer.world_size,
            # Lightning keys this by the class's name, and drops it in silence after a rename.
            "data": checkpoint.get(type(data).__qualname__),
        }

    def _save(self, trainer: Trainer, path: Path) -> None:
        draft = path.with_suffix(".new")
        trainer.save_checkpoint(draft, weights_only=False)  # all processes take part, and the first writes
        if trainer.is_global_zero:
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)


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
