"""Semantic segmentation: a class for each pixel of an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from feedline.engine.cache import Sample, Store
from feedline.engine.core import Modality, Results
from feedline.engine.digests import Array, digest_code
from feedline.engine.errors import DataError
from feedline.engine.images.decode import open_image
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.targets import counts, packing, palette
from feedline.engine.targets.dense import OTHER_SIZE, UNKNOWN, Dense
from feedline.engine.targets.interval import proportion_interval
from feedline.engine.targets.mask_names import named_values, other_class
from feedline.engine.targets.packing import unpack
from feedline.engine.targets.palette import (
    COLOUR,
    GREY,
    MIN_AREA,
    MOST_CLASSES,
    NEAR,
    NOISE,
    NUMBER,
    PIXELS,
    RGB,
    SOLID,
    Found,
    describe,
    name_of,
    points,
    table_indices,
)
from feedline.engine.targets.sheet import Sheet, rounded
from feedline.engine.targets.stored import WithTargets, stored_targets
from feedline.engine.unlabelled import IGNORE, NO_CLASS

SOFT = Reason("its mask has soft edges, which go to the nearest class", skips=False)
MASKS_LOOKED_AT = 200  # for what their values mean, beyond which values there are
CODE = digest_code(palette.__file__, packing.__file__)


@dataclass(frozen=True)
class Masks(Dense):
    """A batch's `label` is `[B,H,W]`: each pixel's index into `names`, or IGNORE. Logits are `[B,K,H,W]`."""

    values: list[int] = field(default_factory=list)  # the pixel values in the mask files. See `palette.py`
    classes: list[int] = field(default_factory=list)  # each value's class index, or NO_CLASS
    colours: list[int] = field(default_factory=list)  # each value's colour in the mask files
    soft: bool = False  # anti-aliasing or lossy compression has blended the values along edges
    other: int | None = None  # the class of any value that is not among `values`

    name = "mask"
    axes = 2
    headline = "mean_iou", "mean IoU", ".1%"

    @property
    def training_length(self) -> tuple[int, int, int]:
        """Fewer steps with more classes, since each class makes training and validation cost more."""
        return min(800, 9600 // (9 + len(self.names))), 10, 120

    def decode(self, raw: Any) -> Array:
        if isinstance(raw, Path):
            raw = np.load(raw, allow_pickle=False) if raw.suffix.lower() == ".npy" else open_image(raw)
        return describe(raw)

    def recipe(self) -> object:
        return CODE

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        self.extents(store, modality, samples.used)
        found = Found.among(mask for _, mask in stored_targets(store, samples.used))
        spread = samples.used[:: -(-len(samples.used) // MASKS_LOOKED_AT)]
        named = named_values(found, [mask for _, mask in stored_targets(store, spread)], options)
        other = other_class(options.mask_classes)
        names = tuple(dict.fromkeys(name for name in named.values() if name is not None))
        unmatched = _nearest(found.values, np.array(list(named)))[1] > NEAR if named else True
        if not 2 <= len(names) <= MOST_CLASSES or found.pixels[unmatched].sum() > found.pixels.sum() / 4:
            raise DataError(
                f"{options.root}: the masks have {len(found.values):,} values, which do not make from 2 to "
                f"{MOST_CLASSES} classes. Check that they are masks, or name the classes' values with mask_classes."
            )
        colours = dict(zip(found.values.tolist(), found.colours.tolist(), strict=True))
        return replace(
            self,
            names=names,
            values=list(named),
            classes=[NO_CLASS if name is None else names.index(name) for name in named.values()],
            colours=[colours.get(value, value if value >= RGB else RGB + value % 256 * GREY) for value in named],
            soft=bool(found.soft),
            other=names.index(other) if other in names and not found.soft else None,
        )

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Skip masks of the wrong size or with unknown values, and record the classes present in the others."""
        sizes = self.extents(store, modality, samples.used)
        present = {}
        problems: dict[Reason, dict[int, str]] = {OTHER_SIZE: {}, UNKNOWN: {}, SOFT: {}}
        for row, mask in stored_targets(store, samples.used):
            classes, values, unknown = self._classes_of(mask)
            if mask["shape"] != sizes[row]:
                problems[OTHER_SIZE][row] = "{1}x{0}, for an image of {3}x{2}".format(*mask["shape"], *sizes[row])
            elif (new := unknown & (_fills_area(mask) if self._may_be_soft(mask, unknown) else True)).any():
                problems[UNKNOWN][row] = name_of(int(values[new][0]))
            else:
                present[row] = np.bincount(classes, mask["table"][PIXELS], NO_CLASS + 1)[: len(self.names)]
                if unknown.any():
                    problems[SOFT][row] = f"{mask['table'][PIXELS, unknown].sum():,} pixels"
        return self.with_present_classes(samples, present, problems)

    def _may_be_soft(self, mask: dict[str, Any], unknown: Array) -> bool:
        return self.soft or (bool(unknown.any()) and Found.among([mask]).soft)

    def _classes_of(self, mask: dict[str, Any]) -> tuple[Array, Array, Array]:
        """Match each of a mask's V distinct values to the nearest of the run's `values`.

        Returns three arrays `[V]`: the class index as `uint8`, the value itself, and whether it had no exact match.
        """
        numbers, colours = mask["table"][NUMBER], mask["table"][COLOUR]
        by_colour = self.values[0] >= RGB or numbers.min() < -RGB
        values = colours if by_colour else numbers
        candidates = np.array(self.colours if by_colour else self.values)
        usable = np.ones(len(candidates), bool)
        if self.soft and not mask["lossy"] and not np.isin(values, candidates).all():
            # Among masks of 0 and 255 with soft edges and others of 0 and 1, a blend is never one of 1.
            solid = np.isin(candidates, values[mask["table"][SOLID] >= MIN_AREA])
            usable = solid | (_nearest(candidates, candidates[solid])[1] > NOISE) if solid.any() else usable
        nearest, distance = _nearest(values, candidates[usable])
        classes = np.array(self.classes)[usable][nearest]
        if self.other is not None:
            classes, distance = np.where(distance > 0, self.other, classes), 0 * distance
        classes = np.where(numbers == IGNORE, NO_CLASS, classes)
        return classes.astype(np.uint8), values, (distance > 0) & (numbers != IGNORE)

    def _pixel_classes(self, packed: Array) -> Array:
        """Decode a cached mask to class indices, `[H,W]` `uint8`, with NO_CLASS where it is unlabelled."""
        mask = unpack(packed)
        return np.asarray(self._classes_of(mask)[0][table_indices(mask)])

    def collate(self, inputs: Collate, training: bool) -> Collate:
        return WithTargets(inputs, partial(_finish_batch, training), self._with_label)

    def _with_label(self, sample: Sample) -> Sample:
        return sample | {"label": self._pixel_classes(sample["target"])}

    def classes_first(self, logits: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """Check the logits `[B,K,h,w]`, and resize them bilinearly to `shape` if they have another size."""
        if logits.ndim != 4 or logits.shape[1] != len(self.names):
            raise DataError(
                f"The logits must have the shape [batch, {len(self.names)}, height, width], not {list(logits.shape)}."
            )
        logits = logits.float()
        return logits if logits.shape[2:] == shape else functional.interpolate(logits, shape, mode="bilinear")

    def predict(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        return self.classes_first(logits, batch["input"].shape[2:]).softmax(dim=1)

    def placeholder_labels(self, batch: Batch) -> Batch:
        return {"label": torch.zeros_like(batch["input"][:, 0], dtype=torch.int64)}

    def _at_full_size(self, logits: torch.Tensor, batch: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield each image's predicted and true classes, both `[H,W]` `uint8`, at the original size of its mask."""
        for position, probabilities in enumerate(self.predict(logits, batch)):
            if "whole_mask" in batch:
                true = torch.from_numpy(self._pixel_classes(batch["whole_mask"][position].cpu().numpy())).to(
                    logits.device
                )
            else:  # a loader of the user's own, or placeholder labels
                true = batch["label"][position].masked_fill(batch["label"][position] < 0, NO_CLASS).byte()
            yield upsampled_argmax(probabilities, true.shape), true

    def metric_inputs(self, logits: torch.Tensor, batch: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield the predicted and true classes of each image's labelled pixels, both flat."""
        for predicted, true in self._at_full_size(logits, batch):
            labelled = true != NO_CLASS
            yield predicted[labelled].long(), true[labelled].long()

    def results(self, logits: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
        if "whole_mask" not in batch:
            raise DataError("Masks are scored at their own size, so an evaluation batch must keep its whole_mask.")
        sums = [self.counts(true, predicted) for predicted, true in self._at_full_size(logits, batch)]
        return {"counts": torch.stack(sums), "loss": self.row_losses(logits, batch["label"])}

    def metrics(self, results: Results, groups: Array) -> dict[str, Any]:
        sums = results["counts"].sum(axis=0)
        per_class = zip(self.names, counts.iou(sums).tolist(), counts.f1(sums).tolist(), sums[1].tolist(), strict=True)
        return {
            "mean_iou": float(counts.mean_iou(sums)),
            "mean_iou_interval": proportion_interval(counts.mean_iou, results["counts"], groups),
            "mean_dice": float(counts.macro_f1(sums)),
            "per_class": {name: {"iou": iou, "dice": dice, "support": pixels} for name, iou, dice, pixels in per_class},
        }

    def remarks(self, metrics: dict[str, Any]) -> str:
        guess = self.guess(metrics)
        return f"mean Dice {metrics['mean_dice']:.1%}; always guessing the largest class has a mean IoU of {guess:.1%}"

    def mistakes(self, results: Results, count: int) -> dict[int, str]:
        return self.worst(results, counts.mean_iou(results["counts"]), count)

    def columns(self, outputs: torch.Tensor, batch: Batch, sheet: Sheet) -> dict[str, list[Any]]:
        pictures = [
            sheet.keep(row, self.picture_of(upsampled_argmax(probabilities, sheet.extent(row)).cpu().numpy()))
            for probabilities, row in zip(outputs, batch["row"].tolist(), strict=True)
        ]
        return {"prediction": pictures, "confidence": rounded(outputs.amax(1).mean((1, 2)).cpu().numpy())}

    def picture_of(self, classes: Array) -> Image.Image:
        """Encode class indices `[H,W]` as the training masks were: as colours, palette indices or grey levels."""
        first = [self.classes.index(n) for n in range(len(self.names))]
        values = np.array(self.values)[first]
        colours = points(np.array(self.colours)[first]).astype(np.uint8)
        if values[0] >= RGB:
            return Image.fromarray(colours[classes])
        picture = Image.fromarray(values.astype(np.uint16 if values.max() > 255 else np.uint8)[classes])
        if 0 <= values.min() <= values.max() < 256 and np.any(colours != values[:, None]):
            colour_table = np.zeros((256, 3), np.uint8)
            colour_table[values] = colours
            picture.putpalette(colour_table.tobytes())
        return picture


def upsampled_argmax(probabilities: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """Resize probabilities `[K,h,w]` bilinearly to `size`, and take the likeliest class, as `[H,W]` `uint8`.

    It resizes one class at a time to save memory, as a photo may have many millions of pixels.
    """
    best = probabilities.new_full(tuple(size), -1)
    predicted = probabilities.new_zeros(tuple(size), dtype=torch.uint8)
    for number, plane in enumerate(probabilities):
        plane = functional.interpolate(plane[None, None], tuple(size), mode="bilinear")[0, 0]
        predicted.masked_fill_(plane > best, number)
        torch.maximum(best, plane, out=best)
    return predicted


def _fills_area(mask: dict[str, Any]) -> Array:
    """Which of a mask's values are too solid to be a blend along an edge. In a lossy mask that cannot be told."""
    table = mask["table"]
    return np.asarray((table[SOLID] >= np.maximum(4 * MIN_AREA, table[PIXELS] / 2)) & (not mask["lossy"]))


def _nearest(values: Array, candidates: Array) -> tuple[Array, Array]:
    """For each mask value, the index of the nearest candidate, and their RMS distance over the RGB channels."""
    distances = np.zeros((len(values), len(candidates)), np.float32)
    for one, other in zip(points(values).T, points(candidates).T, strict=True):
        distances += np.subtract.outer(one, other).astype(np.float32) ** 2
    return distances.argmin(axis=1), np.sqrt(distances.min(axis=1) / 3)


def _finish_batch(training: bool, batch: Batch, samples: Sequence[Sample]) -> Batch:
    """Make the labels `int64`, with IGNORE where they are unlabelled.

    An evaluation batch also gets `whole_mask`, `[B,bytes]`: each mask at its original size and still compressed, to be
    scored against.
    """
    labels = batch["label"].long()
    batch = batch | {"label": labels.masked_fill_(labels == NO_CLASS, IGNORE)}
    if training:
        return batch
    packed = [torch.tensor(sample["target"]) for sample in samples]
    return batch | {"whole_mask": torch.nn.utils.rnn.pad_sequence(packed, batch_first=True)}
