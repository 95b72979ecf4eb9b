"""The callbacks that turn a model's logits into per-sample results, from which all of the engine's scores follow."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

from feedline.engine.contract import Calibrated
from feedline.engine.core import Calibration, Results, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import as_dict, named_parts, returned_logits
from feedline.engine.evaluation.data_info import target_of
from feedline.engine.evaluation.routes import STEPS, Observation, Probe, Route, defining_class, require_logits
from feedline.engine.evaluation.tracing import StepTracer
from feedline.engine.evaluation.trial import uncompiled
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.nodes import all_gather
from feedline.engine.loading.trainer import logged_for_epoch


class Collector:
    """Keeps a few numbers for each row, so the scores are exact however the rows were shared among processes."""

    def __init__(self) -> None:
        self.batches: list[dict[str, torch.Tensor]] = []

    def add(self, model: LightningModule, logits: torch.Tensor, batch: Any) -> None:
        parts = as_dict(batch, model, needs_input=False)
        results = target_of(model).results(logits.detach(), parts)
        self.batches.append(results | ({"row": parts["row"]} if "row" in parts else {}))

    def gather(self, processes: int, rows: Array | None = None) -> Results:
        """Every process gets all rows. The numbers leave the device only now, so that no step waits for it."""
        names = self.batches[0] if self.batches else ()
        own = {name: torch.cat([batch[name] for batch in self.batches]).cpu().numpy() for name in names}
        self.batches = []
        return pooled(all_gather(own) if processes > 1 else [own], rows)


class Calibrate(Callback):
    """After each validation, sets the model's `calibration` from the logits that its `validation_step` returned."""

    def __init__(self) -> None:
        self.collector = Collector()

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.collector = Collector()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        logits = returned_logits(outputs)
        if logits is not None and dataloader_idx == 0 and target_of(pl_module).calibrated:
            self.collector.add(pl_module, logits, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        results = self.collector.gather(trainer.world_size)
        if results and not trainer.sanity_checking and isinstance(pl_module, Calibrated):
            pl_module.calibration = target_of(pl_module).calibrate(results)


class Scorer(Callback):
    """Scores one pass of `validate` or `test`, beside the model's own step. Of several loaders, it scores the first.

    Args:
        rows: For batches that do not carry their rows' numbers. Each process gets the next stretch of these.
    """

    def __init__(self, split: str, rows: Array | None) -> None:
        self.split = split
        self.rows = rows
        self.route: Route | None = None  # found on the first batch
        self.results: Results = {}
        self.logged: dict[str, float] = {}
        self._collector = Collector()
        self._tracing = ExitStack()
        self._first: tuple[Probe, StepTracer] | None = None
        self._logits: torch.Tensor | None = None

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if dataloader_idx or not target_of(pl_module).scored or is_empty(batch, pl_module):
            return
        if self.route is None:
            probe = Probe(pl_module, batch)
            self._first = probe, probe.tracer(batch)
            self._tracing.enter_context(uncompiled())
            self._tracing.enter_context(self._first[1])
        elif not self.route.refusal and self.route.step != STEPS[self.split]:
            self._logits = self.route.logits(pl_module, batch)  # now, as the step may change the batch

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._tracing.close()
        step = STEPS[self.split]
        if self._first:
            probe, tracer = self._first
            self._first = None
            self.route = probe.route(
                self.split, Observation.of(tracer, outputs) if defining_class(pl_module, step) else None
            )
            if not self.route.refusal and self.route.step != step:
                self._logits = self.route.logits(pl_module, probe.batch)
        if dataloader_idx or not self.route or self.route.refusal or is_empty(batch, pl_module):
            return
        logits = require_logits(pl_module, step, outputs) if self.route.step == step else self._logits
        assert logits is not None
        self._collector.add(pl_module, logits, batch)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.logged = logged_for_epoch(trainer)
        routes = [route for route in all_gather(self.route) if route]  # a process may have had no rows
        self.route = max(routes, key=lambda route: bool(route.refusal), default=None)
        if self.route and not self.route.refusal:
            self.results = self._collector.gather(trainer.world_size, self.rows)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._tracing.close()

    on_validation_batch_start = on_test_batch_start
    on_validation_batch_end = on_test_batch_end
    on_validation_end = on_test_end


def is_empty(batch: Any, model: LightningModule) -> bool:
    """With fewer rows than processes, some get an empty batch."""
    parts = named_parts(batch, model)
    values = parts.get("label", parts.get("input"))
    return torch.is_tensor(values) and values.shape[:1] == (0,)


def pooled(parts: list[Results], rows: Array | None = None) -> Results:
    """The results of several processes or folds as one, in the order of the rows."""
    parts = [part for part in parts if part]
    if not parts:
        return {}
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    whole.setdefault("row", np.arange(len(whole["loss"])) if rows is None else rows)
    if len(whole["row"]) != len(whole["loss"]):
        raise DataError("The loader does not give each row of the split once. Run check_datamodule on the module.")
    order = np.argsort(whole["row"], kind="stable")
    return {name: values[order] for name, values in whole.items()}


def calibrated_outputs(target: Target, logits: torch.Tensor, batch: Batch, calibration: Calibration) -> torch.Tensor:
    """A batch's outputs as a person would use them: calibrated probabilities, or numbers in their own units."""
    if "temperature" in calibration:
        logits = logits / calibration["temperature"]
    return target.predict(logits, batch)


def metrics_of(target: Target, results: Results) -> dict[str, Any]:
    """One split's scores for metrics.json. With no `group` in the results, each row counts as one."""
    groups = results.get("group", results["row"])
    metrics = {
        "target": target.name,
        "rows": len(groups),
        "groups": len(np.unique(groups)),
        "loss": float(results["loss"].mean(dtype=np.float64)),
        **target.metrics(results, groups),
    }
    if "baseline" in results:  # what repeating the last value scores
        repeated = target.metrics(results | {"prediction": results["baseline"]}, groups)
        main = target.headline[0]
        keys = main, f"{main}_interval", "macro_f1", "rmse", "r2"
        metrics["baseline"] = {key: repeated[key] for key in keys if key in repeated}
    return metrics
