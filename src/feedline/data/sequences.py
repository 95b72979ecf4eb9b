"""The DataModule for arrays of any length: its options, statistics and transforms. Text and audio build on it."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Collate
from feedline.engine.options import pick
from feedline.engine.sequences.arrays import Arrays, feature_bounds, with_usual_ranges
from feedline.engine.sequences.pad import Frames, Tokens
from feedline.engine.sequences.steps import in_blocks
from feedline.engine.spikes import z_bounds
from feedline.engine.standardize import mean_and_std


@dataclass(eq=False)
class SequenceDataModule(DataModule):
    """Arrays of shape [T] or [T,F] in .npy files, in class folders or a table of paths."""

    _: KW_ONLY
    max_length: int = 4096
    """The most steps that the model gets at a time. Longer rows are read in windows."""
    bucket: bool = True
    """Batch training rows of like length together, which saves padding."""
    tokens: bool = False
    """Take the arrays as ids to embed, rather than as measurements to scale."""
    time_axis: Literal["first", "last"] | None = None
    """Where the steps are. By default first, unless the set looks transposed: then the run asks."""

    extensions: ClassVar[tuple[str, ...]] = Arrays.extensions

    def make_modality(self) -> Arrays:
        return pick(Arrays, self)

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """Each feature's mean and standard deviation over all steps or, for tokens, the size of the vocabulary."""
        blocks = (block.steps for block in in_blocks(store, train_rows))
        if self.tokens:
            return {"vocab_size": int(max(map(np.max, blocks))) + 2}  # the last id stands for all unknown ones
        bounds = feature_bounds(store, train_rows) if self.clip_spikes else None
        mean, std = mean_and_std(blocks, bounds)
        return with_usual_ranges(store, train_rows, mean, std, bounds)

    def make_padder(self, statistics: Statistics) -> Collate:
        """Standardises rows, and pads them with zeros into a batch's `input` and `length`."""
        if self.tokens:
            return Tokens(statistics["vocab_size"])
        return Frames(np.array(statistics["mean"]), np.array(statistics["std"]), bounds=z_bounds(statistics))

    def make_train_transform(self, statistics: Statistics) -> Collate:
        """A row that is longer than `max_length` gives a random window."""
        return self.make_modality().in_windows(self.make_padder(statistics), statistics, training=True)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """A row that is longer than `max_length` comes whole, as `whole_input`, and is scored window by window."""
        return self.make_modality().in_windows(self.make_padder(statistics), statistics, training=False)

    def check_options(self) -> None:
        super().check_options()
        self.require("max_length", self.max_length >= 1, "at least 1")
        self.require("time_axis", self.time_axis in (None, "first", "last"), "first or last")
