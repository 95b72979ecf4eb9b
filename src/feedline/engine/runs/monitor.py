"""Which logged value chooses best.ckpt, and whether more of it is better."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from feedline.engine.errors import DataError

# Unless told otherwise, the first of these that a model logs. Macro-F1 does not overlook a rare class.
USUAL = ("val/macro_f1", "val/mean_iou", "val/accuracy", "val/acc", "val_accuracy", "val_acc", "val/loss", "val_loss")
WORDS = {
    "min": {"loss", "error", "err", "mae", "mse", "rmse", "nll", "perplexity", "wer", "cer"},
    "max": {
        "acc",
        "accuracy",
        "top",
        "f1",
        "iou",
        "miou",
        "dice",
        "auc",
        "auroc",
        "ap",
        "map",
        "precision",
        "recall",
        "r2",
    },
}
FIRST_LOADER = "/dataloader_idx_0"  # which Lightning adds to a name, where there are several validation loaders


@dataclass(frozen=True)
class Monitor:
    name: str
    mode: str  # max or min

    def value_in(self, logged: dict[str, float]) -> float | None:
        return logged.get(self.name, logged.get(self.name + FIRST_LOADER))


def mode_of(name: str) -> str | None:
    """`min` for a loss or an error and `max` for a well-known score, by the words of the name. Otherwise None."""
    words = set(re.findall("f1|r2|[a-z]+", name.lower()))
    modes = [mode for mode, known in WORDS.items() if words & known]
    return modes[0] if len(modes) == 1 else None


def monitor_option(name: str | None, mode: str | None) -> Monitor | None:
    """From `--monitor` and `--monitor_mode`."""
    if name is None:
        if mode:
            raise DataError("--monitor_mode goes with --monitor, which names the value to monitor.")
        return None
    mode = mode or mode_of(name)
    if mode is None:
        raise DataError(f"Is a higher {name} better, or a lower one? Add --monitor_mode max, or --monitor_mode min.")
    return Monitor(name, mode)


def monitor_of_callbacks(trainer: Trainer) -> Monitor | None:
    """That of the user's first `ModelCheckpoint`. One that monitors the step only keeps the latest few."""
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor and callback.monitor not in ("step", "epoch"):
            return Monitor(callback.monitor, callback.mode)
    return None


def default_monitor(logged: Collection[str]) -> Monitor | None:
    """One of the usual names, or else the first value logged in validation whose direction is plain from its name."""
    names = [name.removesuffix(FIRST_LOADER) for name in logged]
    for name in [*(name for name in USUAL if name in names), *names]:
        if mode := mode_of(name):
            return Monitor(name, mode)
    return None
