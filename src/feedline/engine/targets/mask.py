"""Semantic segmentation: a class for each pixel of an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from feedline.engine.cache import Sample, Store
from feedline.engine.core import Modality
from feedline.engine.core.target import Columns, Headline, Metrics, shape_error
from feedline.engine.digests import Array, digest_code
from feedline.engine.errors import DataError
from feedline.engine.images.decode import open_image
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.targets import counts, mask_codec, packing
from feedline.engine.targets.dense import OTHER_SIZE, UNKNOWN, Check, Dense
from feedline.engine.targets.mask_codec import NEAR, RGB, StoredMask, encode_mask, grey, points
from feedline.engine.targets.mask_names import named_values, other_class
from feedline.engine.targets.mask_values import MIN_AREA, NOISE, MaskValues, name_of
from feedline.engine.targets.packing import unpack
from feedline.engine.targets.sheet import Sheet, rounded
from feedline.engine.targets.stored import WithTargets, stored_targets
from feedline.engine.unlabelled import IGNORE, NO_CLASS

SOFT = Reason("its mask has soft edges, which go to the nearest class", skips=False)
MAX_CLASSES = 255
SAMPLED_MASKS = 200  # whose pixels are examined, to tell classes from edges and from instance ids
CODE = digest_code(mask_codec.__file__, packing.__file__)


@dataclass(frozen=True)
class Masks(Dense):
    """A batch's `label` is `[B,H,W]`: each pixel's index into `names`, or IGNORE. Logits are `[B,K,H,W]`."""

    values: list[int] = field(default_factory=list)  # the pixel values in the mask files. See `mask_codec.py`
    classes: list[int] = field(default_factory=list)  # each value's class index, or NO_CLASS
    colours: list[int] = field(default_factory=list)  # each value's colour in the mask files
    soft: bool = False  # anti-aliasing or lossy compression has blended the values along edges
    other: int | None = None  # the class of any value that is not among `values`

    name = "mask"
    axes = 2
    headline = Headline("mean_iou", "mean IoU")

    @property
    def training_length(self) -> tuple[int, int, int]:
        """Fewer steps with more classes, since each class makes training and validation cost more."""
        return min(800, 9600 // (9 + len(self.names))), 10, 120

    def decode(self, raw: Any) -> Array:
        if isinstance(raw, Path):
            raw = np.load(raw, allow_pickle=False) if raw.suffix.lower() == ".npy" else open_image(raw)
        return encode_mask(raw)

    def recipe(self) -> object:
        return CODE

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        found = MaskValues.among(map(StoredMask.of, self.stored_targets(store, modality, samples.used)))
        sampled = samples.used[:: -(-len(samples.used) // SAMPLED_MASKS)]
        named = named_values(found, list(map(StoredMask.of, stored_targets(store, sampled))), options)
        other = other_class(options.mask_classes)
        names = tuple(dict.fromkeys(name for name in named.values() if name is not None))
        unmatched = _nearest(found.values, np.array(list(named)))[1] > NEAR if named else True
        if not 2 <= len(names) <= MAX_CLASSES or found.pixels[unmatched].sum() > found.pixels.sum() / 4:
            raise DataError(
                f"{options.root}: the masks have {len(found.values):,} values, which do not make from 2 to "
                f"{MAX_CLASSES} classes. Check that they are masks, or name the classes' values with mask_classes."
            )
        colours = dict(zip(found.values.tolist(), found.colours.tolist(), strict=True))
        return replace(
            self,
            names=names,
            values=list(named),
            classes=[NO_CLASS if name is None else names.index(name) for name in named.values()],
            colours=[colours.get(value, value if value >= RGB else grey(value % 256)) for value in named],
            soft=bool(found.soft),
            other=names.index(other) if other in names and not found.soft else None,
        )

    def check(self, target: dict[str, Any], extent: list[int]) -> Check:
        mask = StoredMask.of(target)
        if mask.shape != extent:
            return Check(OTHER_SIZE, "{1}x{0}, for an image of {3}x{2}".format(*mask.shape, *extent))
        classes, values, inexact = self._classes_of(mask)
        sizes = np.bincount(classes, mask.pixels, NO_CLASS + 1)[: len(self.names)]
        if not inexact.any():
            return Check(sizes=sizes)
        unknown = inexact
        if self.soft or MaskValues.among([mask]).soft:
            # Only a value too solid for a blend along an edge is another class. In a lossy mask that cannot be told.
            unknown = inexact & (mask.solid >= np.maximum(4 * MIN_AREA, mask.pixels / 2)) & (not mask.lossy)
        if unknown.any():
            return Check(UNKNOWN, name_of(values[unknown][0]))
        return Check(SOFT, f"{mask.pixels[inexact].sum():,} pixels", sizes)

    def _classes_of(self, mask: StoredMask) -> tuple[Array, Array, Array]:
        """Match each of a mask's V distinct values to the nearest of the run's `values`.

        Returns three arrays `[V]`: the class index as `uint8`, the value itself, and whether it had no exact match.
        """
        by_colour = self.values[0] >= RGB or mask.numbers.min() < -RGB
        values = mask.values(by_colour)
        candidates = np.array(self.colours if by_colour else self.values)
        usable = np.ones(len(candidates), bool)
        if self.soft and not mask.lossy and not np.isin(values, candidates).all():
            # Among masks of 0 and 255 with soft edges and others of 0 and 1, a blend is never one of 1.
            solid = np.isin(candidates, values[mask.solid >= MIN_AREA])
            usable = solid | (_nearest(candidates, candidates[solid])[1] > NOISE) if solid.any() else usable
        nearest, distance = _nearest(values, candidates[usable])
        classes = np.array(self.classes)[usable][nearest]
        inexact = distance > 0
        if self.other is not None:
            classes[inexact] = self.other
            inexact[:] = False
        ignored = mask.numbers == IGNORE
        classes[ignored] = NO_CLASS
        return classes.astype(np.uint8), values, inexact & ~ignored

    def _pixel_classes(self, packed: Array) -> Array:
        """Decode a cached mask to class indices, `[H,W]` `uint8`, with NO_CLASS where it is unlabelled."""
        mask = StoredMask.of(unpack(packed))
        return np.asarray(self._classes_of(mask)[0][mask.indices()])

    def collate(self, inputs: Collate, training: bool) -> Collate:
        return WithTargets(inputs, partial(_finish_batch, training), self._with_label)

    def _with_label(self, sample: Sample) -> Sample:
        return sample | {"label": self._pixel_classes(sample["target"])}

    def classes_first(self, logits: Tensor, shape: torch.Size) -> Tensor:
        """Check the logits `[B,K,h,w]`, and resize them bilinearly to `shape` if they have another size."""
        if logits.ndim != 4 or logits.shape[1] != len(self.names):
            raise shape_error(logits, f"{len(self.names)}, height, width")
        logits = logits.float()
        return logits if logits.shape[2:] == shape else functional.interpolate(logits, shape, mode="bilinear")

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.classes_first(logits, batch["input"].shape[2:]).softmax(dim=1)

    def placeholder_labels(self, batch: Batch) -> Batch:
        return {"label": torch.zeros_like(batch["input"][:, 0], dtype=torch.int64)}

    def true_and_predicted(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Both are `[H,W]` `uint8`, at the original size of the image's mask."""
        for at, probabilities in enumerate(self.predict(logits, batch)):
            if "whole_mask" in batch:
                true = torch.from_numpy(self._pixel_classes(batch["whole_mask"][at].cpu().numpy())).to(logits.device)
            else:  # a loader of the user's own, or placeholder labels
                true = batch["label"][at].masked_fill(batch["label"][at] < 0, NO_CLASS).byte()
            yield true, upsampled_argmax(probabilities, true.shape)

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the predicted and true classes of each image's labelled pixels, both flat."""
        for true, predicted in self.true_and_predicted(logits, batch):
            labelled = true != NO_CLASS
            yield predicted[labelled].long(), true[labelled].long()

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        if "whole_mask" not in batch:
            raise DataError("Masks are scored at their own size, so an evaluation batch must keep its whole_mask.")
        return super().results(logits, batch)

    def further_metrics(self, sums: Array) -> Metrics:
        return {
            "mean_dice": float(counts.macro_f1(sums)),
            "per_class": counts.per_class(self.names, iou=counts.iou(sums), dice=counts.f1(sums), support=sums[1]),
        }

    def columns(self, outputs: Tensor, batch: Batch, sheet: Sheet) -> Columns:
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


def upsampled_argmax(probabilities: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize probabilities `[K,h,w]` bilinearly to `size`, and take the likeliest class, as `[H,W]` `uint8`.

    It resizes one class at a time to save memory, as a photo may have many millions of pixels.
    """
    best = probabilities.new_full(size, -1)
    predicted = probabilities.new_zeros(size, dtype=torch.uint8)
    for number, plane in enumerate(probabilities):
        plane = functional.interpolate(plane[None, None], size, mode="bilinear")[0, 0]
        predicted.masked_fill_(plane > best, number)
        torch.maximum(best, plane, out=best)
    return predicted


def _nearest(values: Array, candidates: Array) -> tuple[Array, Array]:
    """For each mask value, the index of the nearest candidate, and their RMS distance over the RGB channels."""
    distances = cdist(points(values), points(candidates), "sqeuclidean")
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
