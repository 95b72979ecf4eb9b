"""The DataModule for GlyphLab scenes."""

import copy
import logging
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np
import torch
from PIL import Image

from feedline.core.batch import Batch, Batcher, SplitDataset, refuse_random
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError
from feedline.core.fit import pool
from feedline.core.samples import Samples, number
from feedline.core.store import Decoded, Fields
from feedline.glyphlab.corrupt import CORRUPTIONS
from feedline.glyphlab.files import FILES, read_files
from feedline.glyphlab.generate import generate
from feedline.glyphlab.scenes import Scenes, Transform

log = logging.getLogger("feedline")


@dataclass
class SceneDataset(SplitDataset):
    scene_names: list[str]


@dataclass(eq=False)
class GlyphLabDataModule(DataModule):
    """GlyphLab scenes with their masks. The views of a scene stay in one split."""

    root: Path = Path("data/glyphlab")
    """A folder with the four GlyphLab files. Where it is missing or empty, a set is generated into it."""
    _: KW_ONLY
    generator_seed: int = 0
    """Draws the scenes of a generated set."""
    shift: int = 0
    """Move training images by up to so many pixels."""
    rotate: float = 0.0
    """Turn training images by up to so many degrees. Much more than 20 would change labels."""
    train_transform: Transform | None = None
    """A torchvision v2 transform of an image from 0 to 1 and its Mask. Normalisation follows it."""
    eval_transform: Transform | None = None
    """The same for validation, test and prediction. It must not be random."""

    facts: ClassVar[Fields] = [("mean", "f8"), ("variance", "f8")]
    named_groups: ClassVar[bool] = False  # every set numbers its scenes from the start

    def __post_init__(self) -> None:
        super().__post_init__()
        self._corruption = ""

    def check_options(self) -> None:
        super().check_options()
        self.require("shift", self.shift >= 0, "at least 0")
        self.require("generator_seed", self.generator_seed >= 0, "at least 0")
        self.require("rotate", 0 <= self.rotate <= 22.5, "from 0 to 22.5, as a larger turn changes the label")

    def prepare_data(self) -> None:
        if not self.fitted and not (self.root.exists() and (self.root.is_file() or any(self.root.glob("[!.]*")))):
            log.warning(f"Generating GlyphLab scenes into {self.root}. They are synthetic, not the original set.")
            generate(self.root, self.generator_seed)

    def find_samples(self) -> Samples:
        self.prepare_data()
        self._files = read_files(self.base_folder if self.root.name in FILES else self.root, self.encoding)
        metadata, names = self._files.metadata, np.array(self._files.classes, object)
        rows = range(len(self._files.labels))
        return Samples(rows, names[self._files.labels], metadata["scene_id"], split=metadata["split"])

    def name_classes(self, samples: Samples) -> list[str]:
        return self._files.classes

    def read(self, id: str) -> Any:
        return self._files.images[int(id)], self._files.masks[int(id)]

    def decode(self, sample: Any) -> Decoded:
        image, mask = sample
        if not np.all((image >= 0) & (image <= 1)):
            raise DataError("images.npy has values here that are not from 0 to 1")
        if not np.all((mask == 0) | (mask == 1)):
            raise DataError("masks.npy has values here other than 0 and 1")
        facts = {"mean": image.mean(dtype=np.float64), "variance": image.var(dtype=np.float64)}
        return Decoded(image.astype(np.float32), mask.astype(np.uint8), facts)

    def fit(self, rows: Array) -> dict[str, Any]:
        index = self.store.index[rows]
        mean, std = pool(np.ones(len(rows)), index["mean"][:, None], index["variance"][:, None])
        return {"mean": mean.tolist(), "std": std.tolist()}

    def batcher(self, training: bool) -> Batcher:
        (mean,), (std,) = self.fitted["mean"], self.fitted["std"]
        if training:
            return Scenes(mean, std, self.shift, self.rotate, copy.deepcopy(self.train_transform))
        return Scenes(
            mean, std, transform=copy.deepcopy(self.eval_transform), corrupt=CORRUPTIONS.get(self._corruption)
        )

    def check_batches(self, rows: Array) -> None:
        if self.eval_transform:
            refuse_random(
                self.batches("val"),
                rows,
                "eval_transform is random. Move its random steps to train_transform.",
            )

    def batch_columns(self) -> dict[str, Array]:
        return super().batch_columns() | {"scene_id": number(self.samples.group)[1]}

    def dataset(self, split: str) -> SceneDataset:
        return SceneDataset(
            **vars(super().dataset(split)), scene_names=self.samples.group[self.rows_in(split)].tolist()
        )

    def depict(self, sample: Batch) -> Image.Image:
        """The image, with the outline of its mask."""
        shades = ((sample["input"] * self.std + self.mean).mean(dim=0).clamp(0, 1) * 255).byte().numpy()
        zoom = np.ones((max(1, 120 // max(shades.shape)),) * 2, np.uint8)
        picture = np.dstack([np.kron(shades, zoom)] * 3).astype(np.uint8)
        mask = np.kron(sample["mask"][0].numpy(), zoom).astype(np.uint8)
        picture[mask > cv2.erode(mask, np.ones((3, 3), np.uint8))] = 255, 90, 40
        return Image.fromarray(picture)

    def corrupted(self, corruption: str) -> Self:
        """This module with each of its evaluation images corrupted in a fixed way."""
        if corruption not in CORRUPTIONS:
            raise DataError(f"There is no corruption called {corruption!r}: there are {', '.join(CORRUPTIONS)}.")
        corrupted = copy.copy(self)
        corrupted._corruption = corruption
        return corrupted

    @property
    def mean(self) -> torch.Tensor:
        return torch.tensor(self.fitted["mean"])

    @property
    def std(self) -> torch.Tensor:
        return torch.tensor(self.fitted["std"])
