"""A custom target: whatever the user's `read_target` returns, or nothing.

The user's LightningModule computes the loss and logs its own scores.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from torch.utils.data import default_collate

from feedline.engine.cache import Sample, Store
from feedline.engine.core import Modality, Statistics, Target
from feedline.engine.core.target import Columns
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.per_sample import SPATIAL, resized
from feedline.engine.options import Options
from feedline.engine.samples import Note, Samples
from feedline.engine.samples.tags import Tags
from feedline.engine.targets.dense import OTHER_SIZE
from feedline.engine.targets.packing import pack, unpack
from feedline.engine.targets.sheet import Sheet
from feedline.engine.targets.stored import WithTargets, given_tags, stored_targets


@dataclass(frozen=True)
class Own(Target):
    """A batch's `label` holds the rows' targets, with arrays turned into tensors.

    They are stacked if all rows of the dataset have the same structure and shapes, and are otherwise a list.
    Points and masks are stacked if all rows have as many. Boxes always come as a list, as torchvision's detectors take.
    """

    stacked: bool = False
    # For each leaf of a stacked target, the dtype to convert it to. Empty where all rows have the same.
    dtypes: list[str] = field(default_factory=list)

    # What the input's transform may do: "still" for nothing, "moving" where tv_tensors follow, "" with no target.
    moves: str = "still"

    name = "own"
    scored = False
    stored = True
    geometry = "still"

    def decode(self, raw: Any) -> Array:
        return pack(raw)

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        if options.balance == "loss":
            raise DataError("With target own, the loss is your model's. Set balance to none or to sampler.")
        if "target" not in store.parts:
            return replace(self, moves="")
        is_image = modality.extents(store, samples.used).shape[1] == 2
        signatures = set()
        dtypes = set()
        has_tv_tensors = False
        for target in stored_targets(store, samples.used):
            has_tv_tensors |= bool(_tv_tensors_in(target))
            leaves, structure = tree_flatten(target, is_leaf=lambda part: isinstance(part, list))
            signatures.add((repr(structure), *(_stackable_shape(leaf, is_image) for leaf in leaves)))
            dtypes.add(tuple(map(_dtype_of, leaves)))
        own = replace(self, names=samples.classes, moves="moving" if is_image and has_tv_tensors else "still")
        if len(signatures) != 1 or None in signatures.pop():
            return own
        return replace(own, stacked=True, dtypes=[_common_dtype(set(leaf)) for leaf in zip(*dtypes, strict=True)])

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Skip the rows whose tv_tensors are not drawn on their image, or on a scaled copy of it."""
        if self.moves != "moving" or "target" not in store.parts:
            return samples
        sizes = modality.extents(store, samples.used).tolist()
        faults = {}
        for row, target, (height, width) in zip(samples.used, stored_targets(store, samples.used), sizes, strict=True):
            for part in _tv_tensors_in(target):
                canvas = tuple(getattr(part, "canvas_size", part.shape[-2:]))
                if abs(canvas[0] * width - canvas[1] * height) > max(height, width):  # by over a pixel
                    faults[row] = f"{type(part).__name__} of height and width {canvas}, for an image of {height, width}"
        return samples.with_notes(OTHER_SIZE.at(np.array(list(faults), np.int64), faults.values()))

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        return np.zeros((len(samples), 0)), []

    def tags(self, samples: Samples) -> Tags:
        return given_tags(samples)

    def class_tags(self, samples: Samples) -> None:
        """A label only stratifies."""

    def fit(self, samples: Samples, rows: Array) -> tuple[Self, Statistics]:
        return self, {"geometry": self.moves}

    def collate(self, inputs: Collate, training: bool) -> Collate:
        return WithTargets(inputs, self._with_labels, self._with_spatial_target if self.moves == "moving" else dict)

    def _with_spatial_target(self, sample: Sample) -> Sample:
        return sample | {SPATIAL: self._tensors(sample)}

    def _tensors(self, sample: Sample) -> Any:
        leaves, structure = tree_flatten(unpack(sample["target"]))
        converted = [_as_tensor(leaf, dtype) for leaf, dtype in zip_longest(leaves, self.dtypes[: len(leaves)])]
        return tree_unflatten(converted, structure)

    def _with_labels(self, batch: Batch, samples: Sequence[Sample]) -> Any:
        targets: Any = batch.get("label")  # a transform has moved them with their images
        if targets is None:
            targets = list(map(self._tensors, samples))
            if self.moves == "moving":
                targets = [resized(target, batch["input"].shape[-2:]) for target in targets]
        if self.stacked:
            targets = tree_map(lambda *leaves: default_collate(list(leaves)), *targets)
        return batch | {"label": targets}

    def columns(self, outputs: Any, batch: Batch, sheet: Sheet) -> Columns:
        """Turn the outputs of `predict_step` into columns: a value or a dict for each row, or a dict of columns."""
        if isinstance(outputs, list | tuple) and outputs and all(isinstance(one, Mapping) for one in outputs):
            outputs = {name: [one.get(name) for one in outputs] for name in outputs[0]}
        named = outputs if isinstance(outputs, Mapping) else {"prediction": outputs}
        try:
            return {str(name): list(map(_cell, values)) for name, values in named.items()}
        except TypeError:
            raise DataError("predict_step must return a tensor or a list with an entry for each row.") from None


def _tv_tensors_in(target: Any) -> list[Tensor]:
    """No other tensors are in an unpacked target."""
    return list(filter(torch.is_tensor, tree_leaves(target)))


def _stackable_shape(leaf: Any, is_image: bool) -> object:
    """What a part of the target must share with that of other rows to be stacked with them. None if it never is."""
    kind = type(leaf).__name__
    if is_image and kind in ("Mask", "Image"):  # which take their image's height and width
        return kind, leaf.shape[:-2]
    if leaf is None or kind == "list" or (is_image and kind == "BoundingBoxes"):
        return None
    return "number" if isinstance(leaf, int | float) else (kind, getattr(leaf, "shape", ()))


def _dtype_of(leaf: Any) -> str:
    return np.asarray(leaf).dtype.name if isinstance(leaf, np.ndarray | int | float) else ""


def _common_dtype(dtypes: set[str]) -> str:
    """Whole numbers among floats, as in a box written [0, 0, 1, 1], become those floats."""
    floats = [dtype for dtype in dtypes if dtype.startswith("float")]
    return np.result_type(*(floats or dtypes)).name if len(dtypes) > 1 else ""


def _as_tensor(leaf: Any, dtype: str | None) -> Any:
    if dtype:
        leaf = np.asarray(leaf, dtype)
    return torch.from_numpy(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf


def _cell(value: Any) -> object:
    """One row's output as a table cell: a scalar as it is, and anything nested as JSON."""
    plain = tree_map(lambda part: part.tolist() if hasattr(part, "tolist") else part, value)
    return json.dumps(plain, ensure_ascii=False) if isinstance(plain, list | tuple | dict) else plain
