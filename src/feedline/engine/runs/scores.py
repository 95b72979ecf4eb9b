"""A run's final scores: the engine's, where the model gives logits, and all that the model logs itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger

from feedline.engine.contract import Calibrated, SizedByData
from feedline.engine.core import Calibration, Results
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.routes import STEPS, defining_class, replacing, standing_in
from feedline.engine.evaluation.scorer import Scorer, metrics_of
from feedline.engine.runs.data import RunData

END_HOOKS = {"val": ("on_validation_epoch_end", "on_validation_end"), "test": ("on_test_epoch_end", "on_test_end")}
SPLIT_WORDS = {"val": ("validation row", "val_fraction"), "test": ("test row", "test_fraction")}


class Scores:
    """Filled in one split at a time. Validation chooses the calibration, and the test goes by it."""

    def __init__(self, data: RunData, calibration: Calibration | None = None) -> None:
        self.data = data
        self.calibration = calibration or {}
        self.results: dict[str, Results] = {}  # for each split that the engine could score
        self.scores: dict[str, dict[str, Any]] = {}  # the engine's figures for each split
        self.logged: dict[str, dict[str, float]] = {}
        self.refusals: list[str] = []  # why a split has no results
        self.forward_agrees = False
        self.hook_errors: dict[str, Exception] = {}  # by split. The scores are written all the same

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json. A logged name that is also one of the engine's gets its split as a prefix."""
        merged = {}
        for split, logged in self.logged.items():
            own = self.scores.get(split, {})
            renamed = {f"{split}/{name}" if name in own else name: value for name, value in logged.items()}
            if own or renamed:
                merged[split] = own | renamed
        return merged

    @contextmanager
    def measuring(self, split: str, trainer: Trainer, model: LightningModule) -> Iterator[None]:
        """Score the `trainer.validate` or `trainer.test` in this block. No limit on batches applies to it."""
        refuse_empty_batches(model, self.data, trainer, split)
        self.data.served()  # again, as a resumed fit has had the module restore itself
        scorer = Scorer(split, self.data.rows[split])
        trainer.limit_val_batches = trainer.limit_test_batches = 1.0
        with ExitStack() as stack:
            trainer.callbacks.append(scorer)  # type: ignore[attr-defined]
            stack.callback(lambda: trainer.callbacks.remove(scorer))  # type: ignore[attr-defined]
            if not defining_class(model, STEPS[split]):  # without which Lightning would not run
                stack.enter_context(standing_in(model, STEPS[split], lambda batch: None))
            if split == "val" and trainer.loggers:  # the best epoch's figures would be added to the end of each curve
                stack.callback(setattr, trainer, "loggers", trainer.loggers)
                trainer.loggers = [DummyLogger()]
            for owner in (model, *trainer.callbacks):  # type: ignore[attr-defined]
                if owner is not scorer:
                    stack.enter_context(self._keeping_errors(owner, split))
            yield
        self._take(scorer, model)

    @property
    def test_error(self) -> Exception | None:
        return self.hook_errors.get("test")

    def complete_validation(self, logged_in_training: dict[str, float]) -> None:
        """A validation hook may need what only training provides. Then what it logged in the best epoch stands."""
        if "val" in self.hook_errors:
            self.logged["val"] = self.logged["val"] | logged_in_training

    @contextmanager
    def _keeping_errors(self, owner: object, split: str) -> Iterator[None]:
        """An error in a hook at the end of the pass must not cost the scores of a finished run."""

        def guarded(hook: Callable[..., None], *arguments: Any) -> None:
            try:
                hook(*arguments)
            except DataError:
                raise
            except Exception as error:
                self.hook_errors.setdefault(split, error)

        with ExitStack() as stack:
            for name in END_HOOKS[split]:
                stack.enter_context(replacing(owner, name, partial(guarded, getattr(owner, name))))
            yield

    def _take(self, scorer: Scorer, model: LightningModule) -> None:
        split, target = scorer.split, self.data.target
        self.logged[split] = scorer.logged
        if not target.scored:
            groups = self.data.with_groups({"row": np.asarray(self.data.rows[split])})["group"]
            self.scores[split] = {"rows": len(groups), "groups": len(np.unique(groups))}
        if scorer.route and scorer.route.refusal:
            self.refusals.append(scorer.route.refusal)
        if not scorer.route or not scorer.results:
            return
        if np.isnan(scorer.results["loss"]).any():
            raise DataError("The model's output is not finite, so training diverged. Lower the learning rate.")
        if split == "val":
            self.calibration = target.calibrate(scorer.results)
            if isinstance(model, Calibrated):
                model.calibration = self.calibration
        self.forward_agrees = scorer.route.forward_agrees
        self.results[split] = self.data.with_groups(target.finish(scorer.results, self.calibration))
        self.scores[split] = metrics_of(target, self.results[split])


def refuse_empty_batches(model: LightningModule, data: RunData, trainer: Trainer, split: str) -> None:
    """With fewer rows than processes, a step that does not expect an empty batch would log NaN."""
    rows = data.rows.get(split)
    has_step = defining_class(model, STEPS[split]) and not isinstance(model, SizedByData)
    if has_step and rows is not None and len(rows) < trainer.world_size:
        noun, option = SPLIT_WORDS[split]
        raise DataError(
            f"{counted(len(rows), noun)} cannot be shared among {trainer.world_size} processes. "
            f"Use fewer, or raise {option}."
        )
