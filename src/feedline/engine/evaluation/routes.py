"""Find out, on one batch, where a model's logits come from: a step's result, its `forward`, or nowhere."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.trainer.states import RunningStage
from torch.utils._pytree import tree_map_only

from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.batches import as_dict, call_forward, named_parts, returned_logits
from feedline.engine.evaluation.data_info import datamodule_of, target_of
from feedline.engine.evaluation.pooling import pooled_logits
from feedline.engine.evaluation.tracing import Origin, StepTracer, same_values
from feedline.engine.evaluation.trial import call_step, trial_run
from feedline.engine.loading.collate import Batch

STEPS = {"val": "validation_step", "test": "test_step"}
START_HOOKS = {
    "validation_step": ("on_validation_start", "on_validation_epoch_start"),
    "test_step": ("on_test_start", "on_test_epoch_start"),
}
STAGES = {"validation_step": RunningStage.VALIDATING, "test_step": RunningStage.TESTING}
# Hooks that run between the first epoch's start and the test, and so may prepare something for `test_step`.
LATER_HOOKS = "on_validation_epoch_end", "on_validation_end", "on_train_epoch_end", "on_train_end", "on_fit_end"
LINE_TO_ADD = 'return {"logits": logits}'


@dataclass(frozen=True)
class Observation:
    """What one step did with one batch."""

    result: Any
    uses_forward: bool | None  # None if it was seen to make no predictions
    needs_labels: bool = False  # the logits that it returned depend on the labels, or on the rows' numbers
    error: Exception | None = None

    @classmethod
    def of(cls, tracer: StepTracer, result: Any, error: Exception | None = None) -> "Observation":
        logits = returned_logits(result)
        needs_labels = logits is not None and bool(tracer.origin_of(logits) & (Origin.LABELS | Origin.ROWS))
        return cls(result, tracer.uses_forward(), needs_labels, error)

    @property
    def logits(self) -> torch.Tensor | None:
        return returned_logits(self.result)


@dataclass(frozen=True)
class Route:
    """The way from a batch to the logits that are scored."""

    step: str | None = None  # the step that returns them. Without one, `forward` gives them
    forward_agrees: bool = False
    needs_labels: bool = False
    refusal: str = ""  # why there are none, with the line to add

    def logits(self, model: LightningModule, batch: Any) -> torch.Tensor:
        """Run the step or `forward` on the side. Through `forward`, long rows are scored window by window."""
        with trial_run(model):
            if self.step is None:
                return logits_by_forward(model, batch)
            _start_epoch(model, self.step)
            return require_logits(model, self.step, call_step(own_method(model, self.step), _copied(batch)))


class Probe:
    """Tries a model's `forward` and its steps on one batch.

    Args:
        batch: As a step would get it.
        raises: Whether an error in an evaluation step is raised. Otherwise the step counts for as far as it got.
    """

    def __init__(self, model: LightningModule, batch: Any, raises: bool = False) -> None:
        self.model = model
        self.batch = _copied(batch)
        self.raises = raises
        self.name = type(model).__name__
        self.forward: torch.Tensor | None = None
        self.forward_fault = ""
        self._observations: dict[str, Observation] = {}
        if not defining_class(model, "forward"):
            self.forward_fault = f"{self.name} has no forward"
            return
        try:
            # Under a tracer too, as some layers take another path under any torch function mode.
            with trial_run(model), StepTracer({}, None) as tracer:
                self.forward = call_forward(model, named_parts(_copied(batch), model))
        except Exception as error:  # such as a forward that takes the whole batch
            self.forward_fault = f"its forward fails on a batch's input ({cause(error)[:200]})"
            return
        if target_of(model).name != "numbers" and same_values(tracer.probabilities, self.forward):
            self.forward_fault = "its forward gives probabilities, and not logits"

    def tracer(self, batch: Any) -> StepTracer:
        return StepTracer(named_parts(batch, self.model), self.forward)

    def observe(self, step: str) -> Observation:
        """Run a step on the side, once."""
        if step not in self._observations:
            batch = _copied(self.batch)
            tracer = self.tracer(batch)
            with trial_run(self.model):  # what the step has kept must be looked at before it is undone
                try:
                    _start_epoch(self.model, step)
                    with tracer:
                        result = call_step(own_method(self.model, step), batch)
                    self._observations[step] = Observation.of(tracer, result)
                except Exception as error:
                    if self.raises and self._must_work_now(step):
                        error.add_note(f"This came from trying {self.name}.{step} on one batch.")
                        raise
                    self._observations[step] = Observation.of(tracer, None, error)
        return self._observations[step]

    def route(self, split: str, observed: Observation | None = None) -> Route:
        """The route for `val` or `test`: by that split's own step, or else by the other's, or by the training step.

        Args:
            observed: What the split's own step did, if it has just run on this batch.
        """
        own = STEPS[split]
        if observed:
            self._observations[own] = observed
        steps = [step for step in dict.fromkeys([own, *STEPS.values()]) if defining_class(self.model, step)]
        if split == "test" and is_inherited(self.model, own):
            self._refuse_stale_test_step()
        try:
            self._check_data()
        except DataError as error:
            return Route(refusal=f"{self.name} cannot be scored, so only what it logs is reported. {error}")

        for step in [*steps, *filter(lambda step: defining_class(self.model, step), ["training_step"])]:
            seen = self.observe(step)
            if seen.logits is not None and step in steps:
                return Route(step, self._forward_gives(seen.logits), seen.needs_labels)
            if seen.uses_forward:
                break
            if self.forward_fault:
                continue
            if seen.uses_forward is False:
                return self._refusal(f"its forward does not give the logits that {step} uses", steps, own)
            if seen.error and step in steps:
                return self._refusal(f"{step} fails on this batch ({cause(seen.error)[:200]})", steps, own)
        if fault := self.forward_fault or self._shape_fault():
            return self._refusal(fault, steps, own)
        return Route(forward_agrees=True)

    def _must_work_now(self, step: str) -> bool:
        """A training step that optimises by hand cannot run here. Nor can a test step that awaits a later hook."""
        homes = {defining_class(self.model, hook) for hook in LATER_HOOKS}
        return step == "validation_step" or (step == "test_step" and defining_class(self.model, step) not in homes)

    def _check_data(self) -> None:
        as_dict(self.batch, self.model, needs_input=False)
        if not target_of(self.model).names:
            raise DataError(f"{type(datamodule_of(self.model)).__name__} needs a num_classes attribute.")

    def _forward_gives(self, logits: torch.Tensor) -> bool:
        if self.forward is not None and "whole_input" in as_dict(self.batch, self.model):
            return same_values(logits, Route().logits(self.model, self.batch))
        return same_values(logits, self.forward)

    def _shape_fault(self) -> str:
        assert self.forward is not None
        first_windows = {key: part for key, part in as_dict(self.batch, self.model).items() if key != "whole_label"}
        try:
            target_of(self.model).loss_inputs(self.forward, first_windows)
        except DataError as error:
            return f"its forward gives none that can be scored ({str(error).rstrip('.')})"
        return ""

    def _refusal(self, why: str, steps: list[str], own: str) -> Route:
        where = (
            f"end {' and '.join(reversed(steps) if own == 'test_step' else steps)} with"
            if steps
            else f"add a {own} that ends with"
        )
        text = f"{self.name} returns no logits, and {why}. To be scored and to predict, {where}: {LINE_TO_ADD}"
        return Route(refusal=text)

    def _refuse_stale_test_step(self) -> None:
        """A subclass that validates in its own way must not be tested in its parent's."""
        validation, test = self.observe("validation_step"), self.observe("test_step")
        if test.logits is None or same_values(validation.logits, test.logits):
            return
        if validation.logits is not None or validation.uses_forward is False:
            raise DataError(
                f"{self.name} inherits a test_step that does not use the logits of its validation_step. Write a "
                f"test_step too, and end both with: {LINE_TO_ADD}"
            )


def logits_by_forward(model: LightningModule, batch: Any) -> torch.Tensor:
    """`forward` gets only the keys that the model's steps get, although `batch_keys` may have left others out."""
    visible = named_parts(batch, model).keys()

    def forward(parts: Batch) -> torch.Tensor:
        return call_forward(model, {key: parts[key] for key in visible & parts.keys()})

    return pooled_logits(model, forward, as_dict(_copied(batch), model))


def require_logits(model: LightningModule, step: str, result: Any) -> torch.Tensor:
    logits = returned_logits(result)
    if logits is None:
        raise DataError(f"{type(model).__name__}.{step} returns logits for some batches only. It must do so for all.")
    return logits


def own_method(model: LightningModule, name: str) -> Callable[..., Any]:
    """The model's method, also while another function stands in for it."""
    method: Callable[..., Any] = getattr(model, name)
    return getattr(method, "stands_in_for", method)


def defining_class(model: LightningModule, name: str) -> type | None:
    """The class in which the model's method was written, unless it is Lightning's own."""
    found = next(cls for cls in type(model).__mro__ if name in vars(cls))
    # DDP leaves the class's own `forward` behind on the instance, which is no method of the user's.
    if name in vars(model) and getattr(own_method(model, name), "__func__", None) is not vars(found)[name]:
        return type(model)
    return None if found is LightningModule else found


def is_inherited(model: LightningModule, step: str) -> bool:
    """Whether a step comes from further up among the model's classes than an evaluation step does."""
    classes = type(model).__mro__
    home = defining_class(model, step)
    others = filter(None, (defining_class(model, other) for other in STEPS.values()))
    return home is not None and any(classes.index(other) < classes.index(home) for other in others)


def standing_in(model: LightningModule, step: str, function: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Have Lightning call a function of the batch in place of one of this model's steps."""

    def stand_in(batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return function(batch)

    vars(stand_in)["stands_in_for"] = getattr(model, step)
    return replacing(model, step, stand_in)


@contextmanager
def replacing(owner: object, method: str, function: Callable[..., Any]) -> Iterator[None]:
    """Replace a method of one object, within the block."""
    before = dict(vars(owner))
    vars(owner)[method] = function
    try:
        yield
    finally:
        del vars(owner)[method]
        if method in before:
            vars(owner)[method] = before[method]


def _start_epoch(model: LightningModule, step: str) -> None:
    """Within a trial run, enter the step's stage, and call the hooks that precede it, as far as they work here."""
    if step in STAGES and not model.trainer.sanity_checking:  # a shared step may ask `trainer.testing`
        model.trainer.state.stage = STAGES[step]
    for hook in START_HOOKS.get(step, ()):
        with suppress(Exception):
            getattr(model, hook)()


def _copied(batch: Any) -> Any:
    """A step may change its batch in place."""
    return tree_map_only(torch.Tensor, torch.clone, batch)
