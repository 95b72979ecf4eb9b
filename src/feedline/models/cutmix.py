"""CutMix with a vertical strip, so that no one place in an image decides its class."""

from collections.abc import Callable

import torch
from torch import Tensor

from feedline.engine.loading.collate import Batch


def cutmix_loss(
    batch: Batch, compute_logits: Callable[[Batch], Tensor], compute_loss: Callable[[Tensor, Batch], Tensor]
) -> Tensor:
    """Replace up to half of each image with a strip of another's, and mix the two losses in that proportion.

    Mixing the losses rather than the labels suits any loss, also one that takes no soft labels.
    """
    images = batch["input"]
    width = images.shape[3]
    strip = int(torch.randint(width // 2 + 1, ()))
    mixed = {"input": torch.cat([images[..., :strip].roll(1, 0), images[..., strip:]], dim=3)}
    if "features" in batch:
        mixed["features"] = torch.lerp(batch["features"], batch["features"].roll(1, 0), strip / width)
    logits = compute_logits(batch | mixed)
    loss = compute_loss(logits, batch)
    if not strip:
        return loss
    other_loss = compute_loss(logits, batch | {"label": batch["label"].roll(1, 0)})
    return torch.lerp(loss, other_loss, strip / width)
