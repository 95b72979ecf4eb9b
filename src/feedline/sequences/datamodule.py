"""The DataModule for arrays of any length, on which those for text and audio build."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from feedline.core.datamodule import DataModule
from feedline.options import pick
from feedline.sequences.kind import Arrays


@dataclass(eq=False)
class SequenceDataModule(DataModule):
    """Arrays of shape [T] or [T,F] in .npy files, in class folders or a table of paths."""

    _: KW_ONLY
    max_length: int = 4096
    """Longer rows are cut to their first so many steps, and reported."""
    bucket: bool = True
    """Batch training rows of like length together, which saves padding."""
    tokens: bool = False
    """Take the arrays as ids to embed, rather than as measurements to scale."""

    extensions: ClassVar[tuple[str, ...]] = (".npy",)

    def check_options(self) -> None:
        super().check_options()
        self.require("max_length", self.max_length >= 1, "at least 1")

    def make_kind(self) -> Arrays:
        return pick(Arrays, self)
