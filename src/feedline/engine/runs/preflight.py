"""Try the model on one batch before the first training step, so that no run ends without its scores by surprise."""

import logging
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.seed import isolate_rng

from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.hooks import evaluation_batch, through_hooks
from feedline.engine.evaluation.routes import STEPS, Probe, Route, defining_class
from feedline.engine.evaluation.scorer import is_empty
from feedline.engine.loading.loader import Loader
from feedline.engine.runs.data import PreparedData, RunData

log = logging.getLogger("feedline")
OWN_LOADER = (
    "has a train_dataloader of its own, so these no longer hold: the same seed gives the same batches; a resumed run "
    "goes on at the next batch; processes share the rows without repeats; training sees training rows only. To keep "
    "them, override train_sampler instead."
)


class Preflight(Callback):
    """It runs as a sanity check, on validation rows, and leaves no trace. No test row is looked at."""

    def __init__(self, data: RunData) -> None:
        self.data = data
        self.passed = False

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.passed:
            return
        if isinstance(self.data, PreparedData) and not isinstance(trainer.train_dataloader, Loader):
            self.data.cautions.append(f"{self.data.name} {OWN_LOADER}")
        stage, trainer.state.stage = trainer.state.stage, RunningStage.SANITY_CHECKING
        try:
            with isolate_rng(include_cuda=pl_module.device.type == "cuda"):
                self._check(trainer, pl_module)
        finally:
            trainer.state.stage = stage
        self.passed = True

    def _check(self, trainer: Trainer, model: LightningModule) -> None:
        splits = [split for split in STEPS if split in self.data.rows]
        batch = self._batch(trainer, model) if splits else None
        if batch is None or is_empty(batch, model):
            return
        probe = Probe(model, batch, raises=True)
        refusals = []
        for split in splits:
            error = probe.observe(STEPS[split]).error if defining_class(model, STEPS[split]) else None
            if error:
                log.warning(
                    f"{probe.name}.{STEPS[split]} fails on a trial batch ({cause(error)}). Training goes on, as one of "
                    "the model's hooks may yet provide what it lacks."
                )
                continue
            if not self.data.target.scored:
                continue
            route = probe.route(split)
            if route.refusal:
                refusals.append(route.refusal)
            else:
                self._check_logits(probe, route)
        if refusals and trainer.is_global_zero:
            log.warning(refusals[0])

    def _batch(self, trainer: Trainer, model: LightningModule) -> Any:
        data = self.data
        if "val" in data.rows:
            loaders = trainer.val_dataloaders or data.module.val_dataloader()
        elif isinstance(data, PreparedData):
            return evaluation_batch(model, data.prepared, data.prepared.rows_in("train")[:2])
        else:
            loaders = data.module.train_dataloader()
        for loader in (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened[:1]:
            batch = loader.first_batch() if isinstance(loader, Loader) else next(iter(loader), None)
            return None if batch is None else through_hooks(batch, model)
        return None

    def _check_logits(self, probe: Probe, route: Route) -> None:
        model, target = probe.model, self.data.target
        logits = probe.observe(route.step).logits if route.step else route.logits(model, probe.batch)
        assert logits is not None
        logits, _ = target.loss_inputs(logits, as_dict(probe.batch, model, needs_input=False))
        if logits.shape[1] != len(target.names):
            count = len(target.names)
            raise DataError(
                f"The network has {logits.shape[1]:,} outputs, and the data has {count:,} classes. Give it a "
                f"parameter called num_classes, which is filled in, or set its own option for that to {count}."
            )
