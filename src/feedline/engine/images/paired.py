"""A user's own torchvision v2 pipeline, for images and their masks together."""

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
    """The transform gets the whole image as bytes, in the input's shape, and its `Mask`."""

    option: str
    transform: Transform
    whole: Crops
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        plain, images, masks = self.whole(samples, job._replace(raw=True)), [], []
        given = plain.get("label", torch.zeros_like(plain["input"][:, 0]))  # there is none to predict
        for position, (image, mask) in enumerate(zip(plain["input"], given, strict=True)):
            with blame(position):
                moved = with_mask(self.transform, image, mask.clone())
                if self.option == "eval_transform" and not torch.equal(moved[1], mask):
                    raise DataError("eval_transform moves the mask, but each image is scored whole")
            images.append(moved[0])
            masks.append(moved[1])
        inputs = torch.stack(images)
        inputs = self.whole.normal(inputs) if inputs.dtype == torch.uint8 and not job.raw else inputs
        return {"input": inputs} | ({"label": torch.stack(masks)} if "label" in plain else {})
