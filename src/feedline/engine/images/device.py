"""A user's transform of a training batch on its device, and the normalisation that follows it."""

import torch

from feedline.engine.errors import DataError
from feedline.engine.images.augment import Normalize
from feedline.engine.loading.collate import Batch
from feedline.engine.loading.device import Transform, transformed
from feedline.engine.unlabelled import IGNORE, NO_CLASS


def on_device(transform: Transform, normal: Normalize, masked: bool, batch: Batch, draw: tuple[int, ...]) -> Batch:
    given = batch["input"]
    if masked:  # the transform gets the bytes that train_transform would
        masks = batch["label"].masked_fill(batch["label"] < 0, NO_CLASS).byte()
        images, masks = transformed(transform, draw, given, masks)
        batch = batch | {"label": masks.long().masked_fill_(masks == NO_CLASS, IGNORE)}
    else:
        (images,) = transformed(transform, draw, given)
    if given.is_floating_point():  # train_transform has normalised them in its own way
        return batch | {"input": images}
    if images.dtype != torch.uint8:
        # The host must wait for this answer, so it is asked for an epoch's first step alone.
        if draw[2] == 0 and ((images < -0.25) | (images > 1.25)).float().mean() > 0.01:
            raise DataError("device_transform must give bytes, or floats from 0 to 1. Normalisation follows it.")
        images = images.float() * 255
    return batch | {"input": normal(images)}
