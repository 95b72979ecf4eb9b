"""Callbacks that seed each training step, print progress, and record metrics and the time spent waiting for data."""

import time
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from feedline.engine.loading.job import seed_generators
from feedline.engine.loading.loader import Loader
from feedline.engine.report.charts import chart_of


class StepSeeds(Callback):
    """Reseeds the random generators at each step, so that a resumed run repeats dropout without saved RNG state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        key = np.random.SeedSequence([self.seed, trainer.current_epoch, batch_idx, trainer.global_rank, 2])
        seed = int(key.generate_state(1)[0])
        seed_generators(seed)
        if pl_module.device.type == "cuda":
            torch.cuda.manual_seed(seed)


class EpochLines(Callback):
    """Prints a line for each validated epoch, in place of a progress bar whose redraws would pile up in a log file."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shown = trainer.progress_bar_metrics or trainer.callback_metrics
        metrics = "".join(f", {name} {float(value):.4g}" for name, value in shown.items())
        of_total = f" of {trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
        if trainer.is_global_zero and (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0:
            print(f"Epoch {trainer.current_epoch + 1}{of_total}: step {trainer.global_step}{metrics}", flush=True)


class History(Callback):
    """Records each epoch's logged metrics, and the fraction of training time spent waiting for a batch."""

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self.waited = self.spent = 0.0  # seconds: waiting for batches, and training in all
        self._since = 0.0

    @property
    def waiting_share(self) -> float | None:
        return self.waited / self.spent if self.waited else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._since = time.perf_counter()

    on_train_epoch_start = on_validation_end = on_train_start

    def on_train_batch_end(self, *_: Any) -> None:
        now = time.perf_counter()
        self.spent += now - self._since
        self._since = now

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if isinstance(loader, Loader):
            self.waited += loader.settings.waited
            loader.settings.waited = 0
            for logger in trainer.loggers:
                logger.log_metrics({"data/waiting_share": self.waiting_share or 0}, trainer.global_step)
        logged = trainer.callback_metrics.items()
        del self.epochs[trainer.current_epoch :]  # the entry of an interrupted epoch, which has now been finished
        self.epochs.append({name: float(value) for name, value in logged if chart_of(name)})

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "waited": self.waited, "spent": self.spent}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})
