"""Run a user's `device_transform`. A training batch moves to the device as a dict that carries its random seed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from feedline.engine.errors import DataError, cause
from feedline.engine.loading.job import seeded

DRAW = "draw"  # the batch key of (seed, epoch, step, rank) until the transform runs. Plain ints stay on the host.
Transform = Callable[..., Any]
DeviceStep = Callable[[dict[str, torch.Tensor], tuple[int, ...]], dict[str, torch.Tensor]]


def stepped(batch: Any, step: DeviceStep | None, keys: tuple[str, ...] | None) -> Any:
    """Apply the device transform `step`, then `select_keys`, to a batch that has `DRAW`. Other batches pass through."""
    if not (step and isinstance(batch, dict) and DRAW in batch):
        return batch
    return select_keys(step({key: batch[key] for key in batch if key != DRAW}, batch[DRAW]), keys)


def select_keys(batch: Any, keys: tuple[str, ...] | None, withheld: dict[str, Any] | None = None) -> Any:
    """Apply the option `batch_keys`: return a tuple of those values, and put the others in `withheld`.

    With no `keys`, the batch is returned unchanged.
    """
    if not keys:
        return batch
    if unknown := [key for key in keys if key not in batch]:
        raise DataError(f"batch_keys names {', '.join(unknown)}, but a batch has {', '.join(batch)}.")
    if withheld is not None:
        withheld.clear()
        withheld.update({key: batch[key] for key in batch if key not in keys})
    return tuple(batch[key] for key in keys)


def transformed(
    transform: Transform, draw: tuple[int, ...], images: torch.Tensor, *masks: torch.Tensor
) -> list[torch.Tensor]:
    """Apply a user's transform to images `[B,C,H,W]` and any masks, on their device and seeded by `draw`.

    A torchvision v2 transform draws its parameters once per call, so it is called on each image in turn. Only a
    transform with `same_on_batch=False` gets the whole batch.

    Returns:
        `[images]`, or `[images, masks]`.
    """
    if isinstance(transform, torch.nn.Module):
        transform.to(images.device)
    chunk_size = 1 if getattr(transform, "same_on_batch", True) else len(images)
    try:
        seed = int(np.random.SeedSequence([*draw, 3]).generate_state(1)[0])
        with _seeded_on(images.device, seed), nullcontext() if images.is_cpu else _NonBlocking():
            chunks = zip(*(tensor.split(chunk_size) for tensor in (images, *masks)), strict=True)
            outputs = [_apply(transform, *chunk) for chunk in chunks]
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]
    except Exception as error:
        raise DataError(f"device_transform failed: {cause(error)}") from error


class _NonBlocking(TorchFunctionMode):
    """torchvision makes each kernel or matrix with `torch.tensor(…, device=…)`, for which the host waits on the GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0]) and kwargs.get("device"):
            device = kwargs.pop("device")
            return func(*args, **kwargs).to(device, non_blocking=True)
        return func(*args, **kwargs)


def _apply(transform: Transform, images: torch.Tensor, *masks: torch.Tensor) -> list[torch.Tensor]:
    outputs = with_mask(transform, images, *masks) if masks else [transform(images)]
    if not torch.is_tensor(outputs[0]) or outputs[0].shape[:-2] != images.shape[:2]:
        raise DataError("it must return [B,C,H,W] images with the channels that it got")
    return [output.as_subclass(torch.Tensor) for output in outputs]


def with_mask(transform: Transform, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
    """Apply a torchvision v2 transform jointly to an image, or a batch, and its mask. Returns `[image, mask]`."""
    from torchvision import tv_tensors

    outputs = transform(tv_tensors.Image(image), tv_tensors.Mask(mask))
    is_pair = isinstance(outputs, tuple | list) and len(outputs) == 2 and all(map(torch.is_tensor, outputs))
    if not is_pair or outputs[0].shape[-2:] != outputs[1].shape[-2:]:
        raise DataError("the transform takes an image and a mask, and must return both at one size")
    return [output.as_subclass(torch.Tensor) for output in outputs]


@contextmanager
def _seeded_on(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the host's and the device's generators for the block, then restore the states that the model uses."""
    accelerators = [] if device.type == "cpu" else [device]
    with seeded(seed), torch.random.fork_rng(accelerators, bool(accelerators), device_type=device.type):
        for accelerator in accelerators:
            torch.get_device_module(accelerator).set_rng_state(
                torch.Generator(accelerator).manual_seed(seed).get_state(), accelerator
            )
        yield
