"""GlyphLab's views as a kind: an image from 0 to 1, and its mask."""

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from PIL import Image

from feedline.core.batch import Batch, Batcher
from feedline.core.kind import Fitted, Kind
from feedline.digests import Array
from feedline.errors import DataError
from feedline.glyphlab.corrupt import CORRUPTIONS
from feedline.glyphlab.scenes import Scenes, Transform
from feedline.samples.columns import factorize
from feedline.samples.table import Samples
from feedline.store.index import Decoded, Fields, Sample
from feedline.store.moments import pool
from feedline.store.store import Store


@dataclass(frozen=True)
class Glyphs(Kind):
    """`GlyphLabDataModule` explains the fields."""

    shift: int
    rotate: float
    train_transform: Transform | None
    eval_transform: Transform | None
    corruption: str

    parts = ("input", "mask")
    facts: ClassVar[Fields] = [("mean", "f8"), ("variance", "f8")]
    named_groups = False  # every set numbers its scenes from the start

    def corrupted(self, corruption: str) -> Self:
        """This kind with each of its evaluation images corrupted in a fixed way."""
        if corruption not in CORRUPTIONS:
            raise DataError(f"There is no corruption called {corruption!r}: there are {', '.join(CORRUPTIONS)}.")
        return replace(self, corruption=corruption)

    def decode(self, sample: Any) -> Decoded:
        image, mask = sample
        if not np.all((image >= 0) & (image <= 1)):
            raise DataError("images.npy has values here that are not from 0 to 1")
        if not np.all((mask == 0) | (mask == 1)):
            raise DataError("masks.npy has values here other than 0 and 1")
        facts = {"mean": image.mean(dtype=np.float64), "variance": image.var(dtype=np.float64)}
        return Decoded({"input": image.astype(np.float32), "mask": mask.astype(np.uint8)}, facts)

    def fit(self, store: Store, rows: Array) -> Fitted:
        index = store.index[rows]
        mean, std = pool(np.ones(len(rows)), index["mean"][:, None], index["variance"][:, None])
        return {"mean": mean.tolist(), "std": std.tolist()}

    def batcher(self, fitted: Fitted, training: bool) -> Batcher:
        (mean,), (std,) = fitted["mean"], fitted["std"]
        if training:
            return Scenes(mean, std, self.shift, self.rotate, copy.deepcopy(self.train_transform))
        return Scenes(mean, std, transform=copy.deepcopy(self.eval_transform), corrupt=CORRUPTIONS.get(self.corruption))

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        return super().columns(samples, labels) | {"scene_id": factorize(samples["group"])[1]}

    def depict(self, fed: Batch, stored: Sample, fitted: Fitted) -> Image.Image:
        """The image, with the outline of its mask."""
        values = fed["input"][0] * fitted["std"][0] + fitted["mean"][0]
        shades = (values.mean(dim=0).clamp(0, 1) * 255).byte().numpy()
        zoom = np.ones((max(1, 120 // max(shades.shape)),) * 2, np.uint8)
        picture = np.dstack([np.kron(shades, zoom)] * 3).astype(np.uint8)
        mask = np.kron(fed["mask"][0, 0].numpy(), zoom).astype(np.uint8)
        picture[mask > cv2.erode(mask, np.ones((3, 3), np.uint8))] = 255, 90, 40
        return Image.fromarray(picture)
