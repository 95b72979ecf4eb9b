"""A row longer than `max_length` is scored in windows, and their logits are put together."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.evaluation.batches import named_parts
from feedline.engine.evaluation.data_info import datamodule_of, target_of
from feedline.engine.evaluation.hooks import through_hooks
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.device import select_keys

FEWEST_AT_ONCE = 8  # windows, where a batch has fewer rows than this


def window_starts(length: int, size: int) -> list[int]:
    """The fewest full windows that cover a row, evenly spaced."""
    spare = max(length - size, 0)
    gaps = -(-spare // size)
    return [spare * n // max(gaps, 1) for n in range(gaps + 1)]


def usual_logits(data: ManagedData) -> Tensor:
    """What a model learns to say of a window that holds nothing: each class's share of what it trained on."""
    if data.balance != "none" or data.class_weights is None:
        return torch.zeros(data.num_classes)
    weights: Tensor = data.class_weights
    return torch.where(weights > 0, 1 / weights, 0).clamp(min=1e-3).log()


def log_softmax(library: Any, logits: Any) -> Any:
    lowered = logits - library.amax(logits, axis=-1, keepdims=True)
    return lowered - library.log(library.exp(lowered).sum(axis=-1, keepdims=True))


def pool_in(library: Any, logits: Any, target: str, usual: Any) -> Any:
    """[window, output] to [output]. The library is torch or, in an exported program, NumPy."""
    if target == "labels":  # a label holds for a row if it holds anywhere in it
        return library.amax(logits, axis=0)
    if target == "numbers":
        return logits.mean(axis=0)
    # Most windows may hold nothing. So each counts by the square of its divergence from the usual answer.
    logs = log_softmax(library, logits[:, : len(usual)])
    weights = (library.exp(logs) * (logs - log_softmax(library, usual))).sum(axis=1, keepdims=True) ** 2 + 1e-12
    return (weights * logits).sum(axis=0) / weights.sum()


pool: Callable[[Tensor, str, Tensor], Tensor] = partial(pool_in, torch)


def stitch(windows: Iterable[Any], starts: list[int], whole: Any) -> None:
    """Fill a row's [step, output] from those of its windows. Each step comes from the one whose middle is nearest."""
    end = 0
    for start, window in zip(starts, windows, strict=False):
        shared, end = (end - start) // 2, start + len(window)
        whole[start + shared : end] = window[shared:]


def pooled_logits(model: LightningModule, forward: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
    """The logits of a batch whose rows may be longer than `max_length`.

    Args:
        forward: Gives the logits of a batch. Long rows reach it as batches of windows.

    Returns:
        [row, output], or [row, step, output] for a target at each step.
    """
    if "whole_input" not in batch:
        return forward(batch)
    lengths = batch["whole_length"].tolist()
    size = int(batch["length"].max())
    starts = [window_starts(length, size) for length in lengths]
    scored = (logits for windows in _windows(model, batch, starts, size) for logits in forward(windows).float())
    target = target_of(model)
    if target.geometry != "paired":
        usual = usual_logits(datamodule_of(model)).to(model.device)
        return torch.stack([pool(torch.stack(list(islice(scored, len(some)))), target.name, usual) for some in starts])

    whole = torch.zeros(len(lengths), max(lengths), len(target.names), device=model.device)
    steps_first = (target.classes_first(one[None], (size,))[0].T for one in scored)  # type: ignore[attr-defined]
    for some, row in zip(starts, whole, strict=True):
        stitch(steps_first, some, row)
    return whole


def _windows(model: LightningModule, batch: Batch, starts: list[list[int]], size: int) -> Iterator[Batch]:
    """Batches of windows. A user's hook may change a batch's input, and must then change each window alike."""
    device = batch["length"].device
    keys = datamodule_of(model).batch_keys
    places = torch.tensor([(row, start) for row, some in enumerate(starts) for start in some], device=device)
    for part in places.split(max(len(starts), FEWEST_AT_ONCE)):
        rows = part[:, 0]
        steps = part[:, 1:] + torch.arange(size, device=device)
        windows: Batch = {name: batch[name][rows] for name in ("label", "length", "row", "features") if name in batch}
        windows["input"] = batch["whole_input"][rows[:, None], steps]
        asked = select_keys(windows, keys and tuple(key for key in keys if key in windows))
        yield windows | named_parts(through_hooks(asked, model), model)
