"""Run a user's transform on each sample of a batch, together with any target that must move as its input does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from feedline.engine.cache import Sample
from feedline.engine.errors import DataError, cause
from feedline.engine.loading.collate import Collate, blame
from feedline.engine.loading.device import Transform, with_mask
from feedline.engine.loading.job import Job, empty

Normalize = Callable[[torch.Tensor], torch.Tensor]
SPATIAL = "spatial_target"  # the key under which a sample has its target of tv_tensors


@dataclass(frozen=True)
class PerSample(Collate):
    """Collate with `inputs`, then transform each `[C,...]` tensor.

    Args:
        option: "train_transform" or "eval_transform". The latter must not move a mask, as images are scored whole.
        transform: Gets the input. With a mask or with tv_tensors, it gets `(image, target)` and returns both.
        inputs: The collate that comes first, such as one that resizes each whole image and its mask.
        geometry: "paired" for a mask, or "moving" for a target of tv_tensors. Any other target is left alone.
        normal: Applied to inputs that are still `uint8` after the transform, unless `job.raw`.
    """

    option: str
    transform: Transform
    inputs: Collate
    geometry: str
    normal: Normalize | None = None
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> dict[str, Any]:
        batch = self.inputs(samples, job._replace(raw=True))
        inputs, targets = [], []
        for position, input in enumerate(batch["input"]):
            with blame(position):
                if self.geometry == "paired":
                    input, target = self._with_mask(input, batch["label"][position] if "label" in batch else None)
                elif self.geometry == "moving":
                    input, target = self._with_tv_tensors(input, samples[position].get(SPATIAL))
                else:
                    input, target = self.transform(input), None
            inputs.append(input)
            targets.append(target)
        transformed = {"input": stack_inputs(inputs, self.option, self.normal, job)}
        if SPATIAL in samples[0]:
            return transformed | {"label": targets}
        return transformed | {"label": torch.stack(targets)} if "label" in batch else transformed

    def _with_mask(self, image: torch.Tensor, mask: Any) -> list[Any]:
        if mask is None:  # as in prediction
            mask = torch.zeros_like(image[0], dtype=torch.uint8)
        transformed = with_mask(self.transform, image, mask.clone())
        if self.option == "eval_transform" and not torch.equal(transformed[1], mask):
            raise DataError("eval_transform moves the mask, but each image is scored whole")
        return transformed

    def _with_tv_tensors(self, image: torch.Tensor, target: Any) -> Sequence[Any]:
        from torchvision import tv_tensors

        try:
            outputs = self.transform(tv_tensors.Image(image), resized(target, image.shape[-2:]))
        except TypeError as error:
            raise DataError(f"{self.option} must take (image, target), as v2 transforms do ({cause(error)})") from error
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise DataError(f"{self.option} takes an image and its target, and must return both")
        return outputs


def resized(target: Any, size: Sequence[int]) -> Any:
    """Resize the boxes, points and masks in a target to an image of this height and width."""
    from torchvision import tv_tensors
    from torchvision.transforms.v2 import functional

    def resize(leaf: Any) -> Any:
        if isinstance(leaf, tv_tensors.Mask) and not leaf.numel():  # of no objects, which torchvision cannot resize
            return tv_tensors.Mask(leaf.new_zeros(*leaf.shape[:-2], *size))
        return functional.resize(leaf, list(size))

    return tree_map_only(tv_tensors.TVTensor, resize, target)


def stack_inputs(inputs: list[Any], option: str, normal: Normalize | None, job: Job) -> Any:
    """Stack what a transform gave for each sample: a tensor, or a tuple of views, which give a list of batches."""
    first = inputs[0]
    if isinstance(first, tuple | list):
        if len({len(views) for views in inputs}) > 1:
            raise DataError(f"{option} must give the same number of views for every sample.")
        return [stack_inputs(list(view), option, normal, job) for view in zip(*inputs, strict=True)]
    batch = None
    for position, input in enumerate(inputs):
        with blame(position):
            if not isinstance(input, torch.Tensor):
                raise DataError(f"{option} must give a tensor or a tuple of them, not a {type(input).__name__}.")
            input = input.as_subclass(torch.Tensor)
            if normal and input.dtype == torch.uint8 and not job.raw:
                input = normal(input)
            if batch is None:
                batch = empty((len(inputs), *input.shape), input.dtype, job)
            if input.shape != batch.shape[1:]:
                raise DataError(
                    f"{option} gave {list(input.shape)} here and {list(batch.shape[1:])} before. End it with a crop "
                    "to one size."
                )
            batch[position] = input
    return batch
