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

from feedline.engine.errors import DataError, some
from feedline.engine.files import DRAFTS, written
from feedline.engine.legacy import migrate_run_options, migrate_saver_state
from feedline.engine.loading.loader import Loader
from feedline.engine.loading.nodes import together
from feedline.engine.loading.trainer import checkpoint_of, logged_for_epoch, validates_next
from feedline.engine.runs.monitor import Monitor, default_monitor, monitor_of_callbacks
from feedline.engine.runs.stops import Divergence, StoppedError, host_group, listen, signal_heard

FORMAT = 1
STORED_OPTIONS = (
    "seed",
    "data",
    "model",
    "optimizer",
    "lr_scheduler",
    "lr_scheduler_interval",
    "monitor",
    "monitor_mode",
)
WRITING_SHARE = 0.05  # of the time at most, for a model with a frozen backbone


class NotStartedError(DataError):
    """A fault that ends a run before it has anything worth keeping, so its folder is emptied for another try."""


class Saver(Checkpoint):
    """Keeps best.ckpt, by the monitor, and last.ckpt: after each epoch, every so many steps, and at a signal.

    Args:
        monitor: The user's choice. Without one, their `ModelCheckpoint` chooses, or else the logged names do.
    """

    def __init__(self, out: Path, every: int | None, divergence: Divergence, monitor: Monitor | None) -> None:
        self.best = out / "checkpoints/best.ckpt"
        self.last = out / "checkpoints/last.ckpt"
        self.every = every
        self.divergence = divergence
        self.options: dict[str, Any] = {}
        self.monitor = monitor
        self.score = -math.inf  # the monitor's best value, negated if lower is better
        self.epoch: int | None = None  # of the best checkpoint, if the monitor chose it
        self.best_logged: dict[str, float] = {}  # what the validation of the best checkpoint logged
        self.validation_names: list[str] | None = None  # all that the latest validation logged
        self._latest_logged: dict[str, float] = {}
        self._step = 0
        self._signal = 0
        self._hosts: Any = None
        self._due = False
        self._waiting: dict[Path, dict[str, Any]] = {}
        self._next_write = 0.0  # on the monotonic clock

    # A model may ask `trainer.checkpoint_callback` for these, as it would a ModelCheckpoint.

    @property
    def best_model_path(self) -> str:
        return str(self.best) if self.best.is_file() else ""

    @property
    def last_model_path(self) -> str:
        return str(self.last) if self.last.is_file() else ""

    @property
    def best_model_score(self) -> torch.Tensor | None:
        if self.monitor is None or self.epoch is None:
            return None
        return torch.tensor(self.score if self.monitor.mode == "max" else -self.score)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self.monitor = self.monitor or monitor_of_callbacks(trainer)
        self._hosts = host_group(trainer)
        listen(signal.SIGTERM)  # until the end of fit, when Lightning puts back the handlers that it found
        if trainer.is_global_zero:
            for draft in self.last.parent.glob(DRAFTS):
                draft.unlink()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        stepped = trainer.global_step > self._step
        self._step = trainer.global_step
        if stepped and not trainer.is_last_batch:  # which the end of the epoch follows
            self._signal = self._signal or signal_heard(self._hosts)
            self._due = bool(self._signal or (self.every and trainer.global_step % self.every == 0))
            if self._due and not validates_next(trainer):  # a run resumed from here would skip that validation
                self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        logged = logged_for_epoch(trainer)
        self.validation_names = list(logged)
        self.monitor = self.monitor or default_monitor(logged)
        self._latest_logged = logged
        self._keep_if_best(trainer, logged)
        if self._due:
            self._save_last(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow_training_monitor(trainer)
        if self.epoch is None:
            self.best_logged = self._latest_logged
            self._save(trainer, self.best)
        self._signal = self._signal or signal_heard(self._hosts)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with together(trainer, long=False):
            self._write()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        with suppress(DataError):  # which would hide the first fault
            self._write()

    def state_dict(self) -> dict[str, Any]:
        name, mode = (self.monitor.name, self.monitor.mode) if self.monitor else ("", "")
        return {"monitor": name, "mode": mode, "score": self.score, "epoch": self.epoch, "logged": self.best_logged}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A resumed run keeps its monitor, or its scores could not be compared."""
        state = migrate_saver_state(state_dict)
        if state["monitor"]:
            self.monitor = Monitor(state["monitor"], state["mode"])
        self.score = state["score"]
        self.epoch = state["epoch"]
        self.best_logged = state["logged"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        for key in {"hyper_parameters", "datamodule_hyper_parameters"} & set(checkpoint):
            # A user's module may have saved a path or an object, which `weights_only` would refuse.
            checkpoint[key] = json.loads(json.dumps(checkpoint[key], default=str, skipkeys=True))
        checkpoint["feedline"] = {
            "format": FORMAT,
            "options": {key: self.options[key] for key in STORED_OPTIONS},
            "ranks": trainer.world_size,
            # Lightning keys this by the class's name, and drops it in silence after a rename.
            "data": checkpoint.get(type(data).__qualname__),
        }

    def _keep_if_best(self, trainer: Trainer, logged: dict[str, float]) -> None:
        value = self.monitor.value_in(logged) if self.monitor else None
        if self.monitor is None or value is None:
            return
        score = trainer.strategy.broadcast(value if self.monitor.mode == "max" else -value)
        if score >= self.score:  # of equals the later, which has trained for longer
            self.divergence.before_saving(trainer)  # now, so that a diverged epoch never counts as the best
            self.score = score
            self.epoch = trainer.current_epoch
            self.best_logged = self._latest_logged
            self._save(trainer, self.best)

    def _follow_training_monitor(self, trainer: Trainer) -> None:
        """A monitor that validation does not log must be logged in training. One that is not is refused at once."""
        if self.monitor is None or self.monitor.value_in(dict.fromkeys(self.validation_names or (), 0)) is not None:
            return
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self._keep_if_best(trainer, logged)
        has_validated = self.validation_names is not None or not trainer.enable_validation
        if self.monitor.value_in(logged) is None and has_validated and self.epoch is None:
            error = DataError if self.last.is_file() else NotStartedError
            raise error(
                f"The monitor {self.monitor.name} is not logged. The model logs: {some(logged, 20) or 'nothing'}."
            )

    def _save_last(self, trainer: Trainer) -> None:
        self._save(trainer, self.last)
        self._due = False
        if self._signal:
            raise StoppedError(self._signal)

    def _save(self, trainer: Trainer, path: Path) -> None:
        self.divergence.before_saving(trainer)
        state = checkpoint_of(trainer)
        with together(trainer, long=False):
            if trainer.is_global_zero:
                self._keep(trainer, state, path)

    def _keep(self, trainer: Trainer, state: dict[str, Any], path: Path) -> None:
        """An epoch on cached features may take far less time than writing the backbone, so then the state waits."""
        frozen = [name for name, weight in trainer.lightning_module.named_parameters() if not weight.requires_grad]
        loader = trainer.train_dataloader
        on_cached_features = isinstance(loader, Loader) and loader.substitute is not None
        urgent = not on_cached_features or self._due or self._signal
        if urgent or (path == self.last and time.monotonic() > self._next_write):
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
        self._next_write = began + (time.monotonic() - began) / WRITING_SHARE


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
    checkpoint["feedline"]["options"] = migrate_run_options(checkpoint["feedline"]["options"])
    return dict(checkpoint)
