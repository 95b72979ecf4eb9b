"""Apply a user's `device_transform` to a training batch of images, then normalise it."""

import torch

from feedline.engine.errors import DataError
from feedline.engine.images.augment import Normalize
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.device import Transform, transformed
from feedline.engine.unlabelled import IGNORE, NO_CLASS


def on_device(transform: Transform, normal: Normalize, masked: bool, batch: Batch, draw: tuple[int, ...]) -> Batch:
    """Transform and normalise `batch["input"]` `[B,C,H,W]` on its device.

    If `masked`, `batch["label"]` holds masks `[B,H,W]`, which are transformed with the images. `draw` is the seed,
    epoch, step and rank, which seed the transform. A training batch carries it as an extra key until
    `on_after_batch_transfer`. Evaluation and prediction never run the transform.
    """
    given = batch["input"]
    if isinstance(given, list):  # several views, each with a draw of its own
        views = [on_device(transform, normal, masked, {"input": one}, (*draw, n)) for n, one in enumerate(given)]
        return batch | {"input": [view["input"] for view in views]}
    if masked:  # the transform gets uint8 masks, as train_transform would
        masks = batch["label"].masked_fill(batch["label"] < 0, NO_CLASS).byte()
        images, masks = transformed(transform, draw, given, masks)
        batch = batch | {"label": masks.long().masked_fill_(masks == NO_CLASS, IGNORE)}
    else:
        (images,) = transformed(transform, draw, given)
    if given.is_floating_point():  # train_transform has normalised them in its own way
        return batch | {"input": images}
    if images.dtype != torch.uint8:
        # This check makes the host wait for the device, so it runs only at an epoch's first step.
        if draw[2] == 0 and ((images < -0.25) | (images > 1.25)).float().mean() > 0.01:
            raise DataError("device_transform must give bytes, or floats from 0 to 1. Normalisation follows it.")
        images = images.float() * 255
    return batch | {"input": normal(images)}
