"""A user's `device_transform`. A training batch crosses to the device as a dict, with the key of its draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from feedline.engine.errors import DataError, cause
from feedline.engine.loading.job import seeded

DRAW = "draw"  # in a batch that awaits its step: seed, epoch, step and rank, as plain numbers that stay on the host
Transform = Callable[..., Any]
DeviceStep = Callable[[dict[str, torch.Tensor], tuple[int, ...]], dict[str, torch.Tensor]]


def stepped(batch: Any, step: DeviceStep | None, keys: tuple[str, ...] | None) -> Any:
    if not (step and isinstance(batch, dict) and DRAW in batch):
        return batch
    return select_keys(step({key: batch[key] for key in batch if key != DRAW}, batch[DRAW]), keys)


def select_keys(batch: Any, keys: tuple[str, ...] | None, withheld: dict[str, Any] | None = None) -> Any:
    """The batch as it is or, given `batch_keys`, as a tuple of those. `withheld` then receives the other keys."""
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
    """The images, and their masks if given. A v2 transform draws once for each call, so it gets batches of one."""
    if isinstance(transform, torch.nn.Module):
        transform.to(images.device)
    size = 1 if getattr(transform, "same_on_batch", True) else len(images)
    try:
        with _seeded_on(images.device, int(np.random.SeedSequence([*draw, 3]).generate_state(1)[0])):
            pieces = zip(*(whole.split(size) for whole in (images, *masks)), strict=True)
            made = [_apply(transform, *piece) for piece in pieces]
        return [torch.cat(parts) for parts in zip(*made, strict=True)]
    except Exception as error:
        raise DataError(f"device_transform failed: {cause(error)}") from error


def _apply(transform: Transform, images: torch.Tensor, *masks: torch.Tensor) -> list[torch.Tensor]:
    made = with_mask(transform, images, *masks) if masks else [transform(images)]
    if not torch.is_tensor(made[0]) or made[0].shape[:-2] != images.shape[:2]:
        raise DataError("it must return [B,C,H,W] images with the channels that it got")
    return [one.as_subclass(torch.Tensor) for one in made]


def with_mask(transform: Transform, image: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
    """What a v2 transform makes of an image, or of a batch, together with its mask."""
    from torchvision import tv_tensors

    made = transform(tv_tensors.Image(image), tv_tensors.Mask(mask))
    both = isinstance(made, tuple | list) and len(made) == 2 and all(map(torch.is_tensor, made))
    if not both or made[0].shape[-2:] != made[1].shape[-2:]:
        raise DataError("the transform takes an image and a mask, and must return both at one size")
    return [one.as_subclass(torch.Tensor) for one in made]


@contextmanager
def _seeded_on(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the device's generator as well as the host's, and then give them back to the model as they were."""
    others = [] if device.type == "cpu" else [device]
    with seeded(seed), torch.random.fork_rng(others, bool(others), device_type=device.type):
        for one in others:
            torch.get_device_module(one).set_rng_state(torch.Generator(one).manual_seed(seed).get_state(), one)
        yield
