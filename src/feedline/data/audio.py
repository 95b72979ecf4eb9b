"""The DataModule for sound: its options, its statistics, and its training and evaluation transforms."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from feedline.data.sequences import SequenceDataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import FittedSplit, Statistics
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Collate
from feedline.engine.options import pick
from feedline.engine.sequences.clips import AugmentedFrames, Clips, band_statistics
from feedline.engine.sequences.mel import FRAMES_PER_SECOND
from feedline.engine.sequences.pretrained_inputs import AugmentedWaves, Padded, Waves


@dataclass(eq=False)
class AudioDataModule(SequenceDataModule):
    """WAV, FLAC, OGG or MP3 files as log-mel frames. Your own `read` returns a wave, or a wave and its rate."""

    _: KW_ONLY
    max_length: int = 3000
    """The most frames that the model gets at a time, at 100 a second. Longer clips are read in windows."""
    sample_rate: int = 16_000
    """Every clip is resampled to this."""
    bands: int = 40
    """Mel bands in a frame."""
    decibels: float = 0.0
    """How far to vary loudness and tone in training. Off by default, as it can change a label."""
    stretch: float = 0.0
    """How far to vary the pace in training: 0.2 is up to 20% either way."""
    hiss: bool | None = None
    """Add faint noise to half of the training clips, so that another recorder's does no harm. On, but for waves."""
    waves: bool = False
    """Give each frame's samples in place of its mel bands. PretrainedAudio sets it."""

    extensions: ClassVar[tuple[str, ...]] = Clips.extensions

    def make_modality(self) -> Clips:
        """Each clip is resampled and turned into log-mel frames once."""
        return pick(Waves if self.waves else Clips, self)

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """Each mel band's mean and standard deviation, and the peak level of a usual clip."""
        return band_statistics(store, train_rows, self.bands)

    def make_padder(self, statistics: Statistics) -> Collate:
        """Evaluation only standardises and pads."""
        return Padded() if self.waves else super().make_padder(statistics)

    def make_train_transform(self, statistics: Statistics) -> Collate:
        """Random gain and equalisation, time stretch and faint noise, then standardising and padding."""
        stretch = 0 if statistics.get("geometry") else self.stretch  # it would misalign the frames and their labels
        hiss = not self.waves if self.hiss is None else self.hiss
        peak = statistics.get("peak") if hiss else None
        padder = self.make_padder(statistics)
        if self.waves:
            padder = AugmentedWaves(self.decibels, stretch, hiss)
        elif self.decibels or stretch or peak is not None:
            mean, std = np.array(statistics["mean"]), np.array(statistics["std"])
            padder = AugmentedFrames(mean, std, self.decibels, stretch, peak)
        return self.make_modality().in_windows(padder, statistics, training=True)

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        """The options that would have no effect in this run, with the reason. Setting one is an error."""
        yield Idle(("time_axis",), "a clip's longer axis is its time")
        if fitted.statistics.get("geometry"):
            yield Idle(("stretch",), "it would misalign the frames and their targets")

    def check_options(self) -> None:
        super().check_options()
        self.require("sample_rate", 1000 <= self.sample_rate <= 384_000, "from 1,000 to 384,000")
        self.require("bands", 1 <= self.bands <= 256, "from 1 to 256")
        self.require("decibels", 0 <= self.decibels <= 60, "from 0 to 60")
        self.require("stretch", 0 <= self.stretch <= 0.5, "from 0 to 0.5")
        self.require("sample_rate", not self.waves or self.sample_rate % FRAMES_PER_SECOND == 0, "a multiple of 100")
        self.require("tokens", not self.tokens, "false for sound")
