"""Run a model's code once on the side, and leave no trace of it: no log entry, no metric update, no random draw."""

import inspect
import operator
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils.data import DataLoader, Dataset

LARGEST_KEPT = 1 << 24  # values in an array that is copied. A larger one is data, and no running total
_CONTAINERS = dict, OrderedDict, defaultdict, Counter, list, deque, set  # a subclass may forbid changes
_NOT_MODEL_STATE = (type, Trainer, LightningDataModule, DataLoader, Dataset, nn.Parameter, LazyModuleMixin)
_NOT_STATE_LIBRARIES = ("lightning.pytorch.loggers", "logging", "threading", "torch.optim", "builtins")


@contextmanager
def trial_run(model: LightningModule) -> Iterator[None]:
    """In this block the model is in evaluation mode, under the Trainer's precision. Afterwards all is as it was."""
    trainer = model.trainer
    with ExitStack() as stack:
        for undo in _undo_steps(model):
            stack.callback(undo)
        for layer in model.modules():
            stack.callback(setattr, layer, "training", layer.training)
        stack.callback(setattr, trainer.state, "stage", trainer.state.stage)
        stack.callback(setattr, trainer, "loggers", trainer.loggers)
        stack.enter_context(isolate_rng(include_cuda=model.device.type == "cuda"))
        stack.enter_context(torch.no_grad())
        stack.enter_context(trainer.precision_plugin.forward_context())
        stack.enter_context(uncompiled())
        trainer.loggers = [DummyLogger()]
        vars(model).update(log=_ignore, log_dict=_ignore, optimizers=_ignore, lr_schedulers=_ignore)
        model.eval()
        yield


@contextmanager
def uncompiled() -> Iterator[None]:
    """Compiling for one batch would take long, and hide the operations. Importing dynamo takes a second."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def call_step(step: Callable[..., Any], batch: Any) -> Any:
    """Call a step as Lightning does: with `batch_idx` and `dataloader_idx`, both 0, only if it takes them."""
    parameters = list(inspect.signature(step).parameters.values())
    takes_batch_idx = len(parameters) > 1 or any(one.kind is one.VAR_POSITIONAL for one in parameters)
    needs_dataloader_idx = any(one.name == "dataloader_idx" and one.default is one.empty for one in parameters)
    return step(batch, *[0] * (takes_batch_idx + needs_dataloader_idx))


def _ignore(*_: Any, **__: Any) -> None:
    pass


def _undo_steps(model: LightningModule) -> Iterator[Callable[[], object]]:
    """Functions that put back, in place, the present content of all containers and arrays that a model holds.

    A deep copy of the model would not do: hooks and closures would still refer to the original.
    """
    seen: dict[int, object] = {}
    pending: list[Any] = [model]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, _NOT_MODEL_STATE):
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor | np.ndarray):
            yield from _undo_array(value)
        elif type(value) in _CONTAINERS:
            pending += _content(value)
            yield partial(_refill, value, value.copy())
        elif isinstance(value, tuple):
            pending += value
        elif hasattr(value, "__dict__") and not type(value).__module__.startswith(_NOT_STATE_LIBRARIES):
            pending.append(vars(value))


def _content(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _refill(container: Any, copy: Any) -> None:
    """One that has not changed is left alone, as another thread may be reading it."""
    if len(container) != len(copy) or any(map(operator.is_not, _content(container), _content(copy))):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(copy)


def _undo_array(array: torch.Tensor | np.ndarray[Any, Any]) -> Iterator[Callable[[], object]]:
    if isinstance(array, np.ndarray):
        if array.flags.writeable and array.size <= LARGEST_KEPT:
            copy = array.copy()
            yield lambda: np.copyto(array, copy)
    elif type(array) is torch.Tensor and array.layout is torch.strided and array.numel() <= LARGEST_KEPT:
        clone = array.detach().clone()

        @torch.inference_mode()  # in which any tensor may be written to
        def undo() -> None:
            if array.shape == clone.shape and not torch.equal(array, clone):
                array.copy_(clone)

        yield undo
