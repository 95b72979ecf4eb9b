"""The GlyphLab modality: a float image with values from 0 to 1, and its binary mask."""

from dataclasses import dataclass
from typing import Any, ClassVar

import cv2
import numpy as np
from PIL import Image

from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.core import Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, SplitDataset
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import factorize


@dataclass
class SceneDataset(SplitDataset):
    """A split's dataset that also lists the scene of each sample."""

    @property
    def scene_names(self) -> list[str]:
        return self.batches.samples.texts("group", self.rows)


@dataclass(frozen=True)
class Glyphs(Modality):
    """Stores `input` as `float32` `[C,H,W]`, and `mask` as `uint8`."""

    parts = ("input", "mask")
    facts: ClassVar[Fields] = [("mean", "f8"), ("variance", "f8")]
    named_groups = False  # every dataset numbers its scenes from the start
    normalize = "auto"  # only says where device_transform runs, as batches are floats

    def decode(self, sample: Any) -> Decoded:
        image, mask = sample
        if not np.all((image >= 0) & (image <= 1)):
            raise DataError("images.npy has values here that are not from 0 to 1")
        if not np.all((mask == 0) | (mask == 1)):
            raise DataError("masks.npy has values here other than 0 and 1")
        facts = {"mean": image.mean(dtype=np.float64), "variance": image.var(dtype=np.float64)}
        return Decoded({"input": image.astype(np.float32), "mask": mask.astype(np.uint8)}, facts)

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["input"]["shape"][rows, 1:]

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        return super().columns(samples, labels) | {"scene_id": factorize(samples["group"])[1]}

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Image.Image:
        """Draw the image, enlarged, with the outline of its mask."""
        values = fed["input"][0] * statistics["std"][0] + statistics["mean"][0]
        grey = (values.mean(dim=0).clamp(0, 1) * 255).byte().numpy()
        small_mask = fed["label"][0] if statistics.get("geometry") == "paired" else fed["mask"][0, 0]
        zoom = np.ones((max(1, 120 // max(grey.shape)),) * 2, np.uint8)
        picture = np.dstack([np.kron(grey, zoom)] * 3)
        mask = np.kron(small_mask.byte().numpy(), zoom)
        picture[mask > cv2.erode(mask, np.ones((3, 3)))] = 255, 90, 40
        return Image.fromarray(picture)
