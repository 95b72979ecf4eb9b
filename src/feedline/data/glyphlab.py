"""The DataModule for GlyphLab scenes, and their kind."""

import copy
import logging
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from PIL import Image

from feedline.data.base import DataModule
from feedline.engine.cache import Decoded, Fields, Sample, Store, pool
from feedline.engine.core import Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.glyphlab.corrupt import CORRUPTIONS
from feedline.engine.glyphlab.files import FILES, read_files
from feedline.engine.glyphlab.generate import generate
from feedline.engine.glyphlab.scenes import Scenes, on_device
from feedline.engine.loading.collate import Batch, Collate, SplitDataset
from feedline.engine.loading.device import DeviceStep, Transform
from feedline.engine.options import pick
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import factorize
from feedline.engine.workers import one_at_a_time

log = logging.getLogger("feedline")


@dataclass
class SceneDataset(SplitDataset):
    @property
    def scene_names(self) -> list[str]:
        return self.batches.samples.texts("group", self.rows)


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
    device_transform: Transform | None = None
    """Like train_transform, but it runs once a batch is on the device."""

    def check_options(self) -> None:
        super().check_options()
        self.require("shift", self.shift >= 0, "at least 0")
        self.require("generator_seed", self.generator_seed >= 0, "at least 0")
        self.require("rotate", 0 <= self.rotate <= 22.5, "from 0 to 22.5, as a larger turn changes the label")

    def prepare_data(self) -> None:
        with one_at_a_time("generate", self.root.resolve()):
            if not (self.fitted_state() or self.root.is_file() or any(self.root.glob("[!.]*"))):
                log.warning(f"Generating GlyphLab scenes into {self.root}. They are synthetic, not the original set.")
                generate(self.root, self.generator_seed)

    def find_samples(self) -> Samples:
        self.prepare_data()
        self._files = files = read_files(self.base_folder if self.root.name in FILES else self.root, self.encoding)
        names, metadata = [files.classes[label] for label in files.labels], files.metadata
        return Samples(range(len(names)), names, metadata["scene_id"], split=metadata["split"], classes=files.classes)

    def read(self, id: str) -> Any:
        return self._files.images[int(id)], self._files.masks[int(id)]

    def read_target(self, id: str) -> Any:
        return self._files.masks[int(id), 0]

    def make_modality(self) -> "Glyphs":
        return pick(Glyphs, self, corruption="")

    def dataset(self, split: str) -> SceneDataset:
        return SceneDataset(**vars(super().dataset(split)))


@dataclass(frozen=True)
class Glyphs(Modality):
    """`GlyphLabDataModule` explains the fields."""

    shift: int
    rotate: float
    train_transform: Transform | None
    eval_transform: Transform | None
    device_transform: Transform | None
    corruption: str

    parts = ("input", "mask")
    facts: ClassVar[Fields] = [("mean", "f8"), ("variance", "f8")]
    named_groups = False  # every set numbers its scenes from the start
    normalize = "auto"  # only says where device_transform runs, as no bytes are sent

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

    def fit(self, store: Store, rows: Array) -> Statistics:
        index = store.index[rows]
        mean, std = pool(np.ones(len(rows)), index["mean"][:, None], index["variance"][:, None])
        return {"mean": mean.tolist(), "std": std.tolist()}

    def collate(self, statistics: Statistics, training: bool) -> Collate:
        (mean,), (std,) = statistics["mean"], statistics["std"]
        transform = copy.deepcopy(self.train_transform if training else self.eval_transform)
        own = transform is not None
        if training:
            shift, rotate = (0, 0.0) if statistics.get("geometry") == "still" else (self.shift, self.rotate)
            return Scenes(mean, std, shift, rotate, transform, runs_user_code=own)
        return Scenes(mean, std, 0, 0, transform, CORRUPTIONS.get(self.corruption), runs_user_code=own)

    def device_step(self, statistics: Statistics) -> DeviceStep | None:
        return None if self.device_transform is None else partial(on_device, self.device_transform, statistics)

    def extents(self, store: Store, rows: Array) -> Array:
        return store.index["input"]["shape"][rows, 1:]

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        return super().columns(samples, labels) | {"scene_id": factorize(samples["group"])[1]}

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Image.Image:
        """The image, with the outline of its mask."""
        values = fed["input"][0] * statistics["std"][0] + statistics["mean"][0]
        shades = (values.mean(dim=0).clamp(0, 1) * 255).byte().numpy()
        zoom = np.ones((max(1, 120 // max(shades.shape)),) * 2, np.uint8)
        picture = np.dstack([np.kron(shades, zoom)] * 3).astype(np.uint8)
        shown = fed["label"][0] if statistics.get("geometry") == "paired" else fed["mask"][0, 0]
        mask = np.kron(shown.numpy(), zoom).astype(np.uint8)
        picture[mask > cv2.erode(mask, np.ones((3, 3), np.uint8))] = 255, 90, 40
        return Image.fromarray(picture)
