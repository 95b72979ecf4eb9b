"""The DataModule for GlyphLab scenes."""

import logging
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from feedline.core.batch import SplitDataset
from feedline.core.datamodule import DataModule
from feedline.glyphlab.files import FILES, read_files
from feedline.glyphlab.generate import generate
from feedline.glyphlab.kind import Glyphs
from feedline.glyphlab.scenes import Transform
from feedline.options import pick
from feedline.samples.table import Samples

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

    def check_options(self) -> None:
        super().check_options()
        self.require("shift", self.shift >= 0, "at least 0")
        self.require("generator_seed", self.generator_seed >= 0, "at least 0")
        self.require("rotate", 0 <= self.rotate <= 22.5, "from 0 to 22.5, as a larger turn changes the label")

    def prepare_data(self) -> None:
        if not self.learnt_so_far() and not (
            self.root.exists() and (self.root.is_file() or any(self.root.glob("[!.]*")))
        ):
            log.warning(f"Generating GlyphLab scenes into {self.root}. They are synthetic, not the original set.")
            generate(self.root, self.generator_seed)

    def find_samples(self) -> Samples:
        self.prepare_data()
        self._files = files = read_files(self.base_folder if self.root.name in FILES else self.root, self.encoding)
        names, metadata = [files.classes[label] for label in files.labels], files.metadata
        return Samples(range(len(names)), names, metadata["scene_id"], split=metadata["split"], classes=files.classes)

    def read(self, id: str) -> Any:
        return self._files.images[int(id)], self._files.masks[int(id)]

    def make_kind(self) -> Glyphs:
        return pick(Glyphs, self, corruption="")

    def dataset(self, split: str) -> SceneDataset:
        return SceneDataset(**vars(super().dataset(split)))
