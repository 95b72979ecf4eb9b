"""The DataModule for GlyphLab scenes: its options, its statistics, and its training and evaluation transforms."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedline.data.base import DataModule
from feedline.engine.cache import Store, pool
from feedline.engine.contract import Idle
from feedline.engine.core import FittedSplit, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.glyphlab.corrupt import CORRUPTIONS
from feedline.engine.glyphlab.files import FILES, read_files
from feedline.engine.glyphlab.generate import generate
from feedline.engine.glyphlab.modality import Glyphs, SceneDataset
from feedline.engine.glyphlab.scenes import Scenes, on_device
from feedline.engine.loading.device import DeviceStep, Transform
from feedline.engine.samples import Samples
from feedline.engine.workers import machine_lock

log = logging.getLogger("feedline")
SEED_FILE = ".generator_seed"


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

    def prepare_data(self) -> None:
        with machine_lock("generate", self.root.resolve()):
            if not (self.fitted_state() or self.root.is_file() or any(self.root.glob("[!.]*"))):
                log.warning(f"Generating GlyphLab scenes into {self.root}. They are synthetic, not the original set.")
                generate(self.root, self.generator_seed)
                (self.root / SEED_FILE).write_text(str(self.generator_seed))

    def find_samples(self) -> Samples:
        self.prepare_data()
        folder = self.base_folder if self.root.name in FILES else self.root
        self._files = files = read_files(folder, self.encoding)
        return Samples(
            id=range(len(files.labels)),
            label=[files.classes[label] for label in files.labels],
            group=files.metadata["scene_id"],
            split=files.metadata["split"],
            classes=files.classes,
        )

    def read(self, id: str) -> Any:
        return self._files.images[int(id)], self._files.masks[int(id)]

    def read_target(self, id: str) -> Any:
        return self._files.masks[int(id), 0]

    def make_modality(self) -> Glyphs:
        return Glyphs()

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """The mean and standard deviation of all training pixels, pooled from those of each image."""
        index = store.index[train_rows]
        mean, std = pool(np.ones(len(train_rows)), index["mean"][:, None], index["variance"][:, None])
        return {"mean": mean.tolist(), "std": std.tolist()}

    def make_train_transform(self, statistics: Statistics) -> Scenes:
        """A random shift and rotation of image and mask together, then any `train_transform`, then normalisation."""
        scenes = _normalizing(statistics, self.train_transform)
        if statistics.get("geometry") == "still":  # a target of your own would not follow
            return scenes
        return replace(scenes, shift=self.shift, rotate=self.rotate)

    def make_eval_transform(self, statistics: Statistics) -> Scenes:
        """Any `eval_transform`, then normalisation."""
        return _normalizing(statistics, self.eval_transform)

    def make_corrupted_transform(self, statistics: Statistics, corruption: str) -> Scenes:
        if corruption not in CORRUPTIONS:
            raise DataError(f"There is no corruption called {corruption!r}: there are {', '.join(CORRUPTIONS)}.")
        return replace(self.make_eval_transform(statistics), corrupt=CORRUPTIONS[corruption])

    def make_device_transform(self, statistics: Statistics) -> DeviceStep | None:
        return None if self.device_transform is None else partial(on_device, self.device_transform, statistics)

    def dataset(self, split: str) -> SceneDataset:
        return SceneDataset(**vars(super().dataset(split)))

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        """The options that would have no effect in this run, with the reason. Setting one is an error."""
        if (self.root / SEED_FILE).is_file() and (self.root / SEED_FILE).read_text() != str(self.generator_seed):
            yield Idle(("generator_seed",), f"{self.root} holds scenes of another seed. For new ones, give a new root")
        if fitted.statistics.get("geometry") == "still":
            yield Idle(("shift", "rotate"), "your target would not follow")

    def check_options(self) -> None:
        super().check_options()
        self.require("shift", self.shift >= 0, "at least 0")
        self.require("generator_seed", self.generator_seed >= 0, "at least 0")
        self.require("rotate", 0 <= self.rotate <= 22.5, "from 0 to 22.5, as a larger turn changes the label")


def _normalizing(statistics: Statistics, transform: Transform | None) -> Scenes:
    mean, std = statistics["mean"][0], statistics["std"][0]
    return Scenes(mean, std, transform=copy.deepcopy(transform), runs_user_code=transform is not None)
