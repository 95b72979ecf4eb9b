"""The collate that runs a user's torchvision v2 transform on each image together with its segmentation mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from feedline.engine.cache import Sample
from feedline.engine.errors import DataError
from feedline.engine.images.crops import Crops
from feedline.engine.loading.collate import Batch, Collate, blame
from feedline.engine.loading.device import Transform, with_mask
from feedline.engine.loading.job import Job


@dataclass(frozen=True)
class PairedPipeline(Collate):
    """Collate images and masks through a user's transform, one pair at a time.

    Returns `input` `[B,C,H,W]` and, if the samples have masks, `label` `[B,H,W]`. Images that are still `uint8` after
    the transform are normalised, unless `job.raw`.

    Args:
        option: "train_transform" or "eval_transform". The latter must not move the mask, as images are scored whole.
        transform: Takes a `uint8` `tv_tensors.Image` and its `tv_tensors.Mask`, and returns both.
        whole: The collate that first resizes each whole image and mask to the model input's shape. It also supplies the
            normalisation.
    """

    option: str
    transform: Transform
    whole: Crops
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        resized = self.whole(samples, job._replace(raw=True))
        resized_masks = resized.get(
            "label", torch.zeros_like(resized["input"][:, 0])
        )  # samples to predict have no mask
        images, masks = [], []
        for position, (image, mask) in enumerate(zip(resized["input"], resized_masks, strict=True)):
            with blame(position):
                transformed = with_mask(self.transform, image, mask.clone())
                if self.option == "eval_transform" and not torch.equal(transformed[1], mask):
                    raise DataError("eval_transform moves the mask, but each image is scored whole")
            images.append(transformed[0])
            masks.append(transformed[1])
        inputs = torch.stack(images)
        if inputs.dtype == torch.uint8 and not job.raw:
            inputs = self.whole.normal(inputs)
        if "label" not in resized:
            return {"input": inputs}
        return {"input": inputs, "label": torch.stack(masks)}
