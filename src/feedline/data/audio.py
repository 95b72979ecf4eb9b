"""The DataModule for sound, and its kind."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile
import soxr

from feedline.data.sequences import Arrays, SequenceDataModule, refuse_large
from feedline.engine.cache import Decoded
from feedline.engine.core import Statistics
from feedline.engine.digests import Array, digest, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.loading.collate import Collate
from feedline.engine.loading.job import Job
from feedline.engine.options import pick
from feedline.engine.sequences import mel
from feedline.engine.sequences.mel import FLOOR, FRAMES_PER_SECOND, log_mel, mono, read_sound, refuse_long
from feedline.engine.sequences.pad import Frames
from feedline.engine.sequences.similarity import Sounds
from feedline.engine.sequences.steps import Block

NEPERS_PER_DECIBEL = np.log(10) / 10
LACKING = 50  # decibels below the loudest band
SHUT = 1e6  # what such a band is divided by
HISS = 35, 70  # decibels below a usual clip's peak
CODE = digest_code(__file__, mel.__file__)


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

    extensions: ClassVar[tuple[str, ...]] = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")

    def check_options(self) -> None:
        super().check_options()
        self.require("sample_rate", 1000 <= self.sample_rate <= 384_000, "from 1,000 to 384,000")
        self.require("bands", 1 <= self.bands <= 256, "from 1 to 256")
        self.require("decibels", 0 <= self.decibels <= 60, "from 0 to 60")
        self.require("stretch", 0 <= self.stretch <= 0.5, "from 0 to 0.5")
        self.require("sample_rate", not self.waves or self.sample_rate % FRAMES_PER_SECOND == 0, "a multiple of 100")
        self.require("tokens", not self.tokens, "false for sound")

    def make_modality(self) -> "Clips":
        modality: type[Clips] = (
            import_module("feedline.extras.pretrained.sequences.inputs").Waves if self.waves else Clips
        )
        return pick(modality, self, hiss=not self.waves if self.hiss is None else self.hiss)


@dataclass(frozen=True)
class Clips(Arrays):
    sample_rate: int
    bands: int
    decibels: float
    stretch: float
    hiss: bool

    measured = False

    def read_file(self, path: Path) -> Any:
        return read_sound(path)

    def decode(self, sample: Any) -> Decoded:
        wave, rate = sample if isinstance(sample, tuple) else (sample, self.sample_rate)
        wave = mono(np.asarray(wave))
        refuse_long(len(wave), rate)
        refuse_large((round(len(wave) / rate * FRAMES_PER_SECOND), self.bands))
        decoded = super().decode(log_mel(wave, rate, self.sample_rate, self.bands))
        if decoded.facts["cut_digest"]:  # 0.1.0 cut the wave before it resampled it, which shows in the last bits
            opening = wave[: round((self.max_length + 10) / FRAMES_PER_SECOND * rate)]
            frames = log_mel(opening, rate, self.sample_rate, self.bands)
            decoded.facts["cut_digest"] = digest(frames[: self.max_length])
        return decoded

    def recipe(self) -> object:
        return super().recipe(), self.sample_rate, self.bands, CODE, soundfile.__libsndfile_version__, soxr.__version__

    def similarity(self) -> Similarity:
        return Sounds()

    def scales(self, blocks: Iterable[Block]) -> tuple[Array, Array, Statistics]:
        """A band that no training clip has, as above 4 kHz on a telephone, is shut: it would only magnify noise."""
        loudest, peaks = np.full(self.bands, np.log(FLOOR)), []

        def heard() -> Iterator[Block]:
            for rows, starts, frames in blocks:
                edges = np.add.outer(starts, np.arange(-2, 2)).ravel() % len(frames)  # a clip that is cut off clicks
                np.maximum(loudest, np.delete(frames, edges, axis=0).max(axis=0, initial=-np.inf), out=loudest)
                peaks.append(np.maximum.reduceat(frames.max(axis=1), starts))
                yield rows, starts, frames

        mean, std, _ = super().scales(heard())
        lacking = loudest < min(loudest.max() - LACKING * NEPERS_PER_DECIBEL, np.log(FLOOR) + 5)
        std = np.where(lacking, SHUT, np.maximum(std, std.max() / 2))  # nor may a faint band
        return mean, std, {"peak": float(np.median(np.concatenate(peaks)))}

    def padder(self, statistics: Statistics, training: bool) -> Collate:
        peak = statistics.get("peak") if self.hiss else None
        stretch = 0 if statistics.get("geometry") else self.stretch  # it would part the steps from their targets
        if training and (self.decibels or stretch or peak is not None):
            return Recordings(np.array(statistics["mean"]), np.array(statistics["std"]), self.decibels, stretch, peak)
        return super().padder(statistics, training)


@dataclass(frozen=True)
class Recordings(Frames):
    """Frames as if from another microphone, at another distance and another pace."""

    decibels: float
    stretch: float
    peak: float | None  # of a usual clip, below which the noise lies

    def vary(self, arrays: list[Array], job: Job) -> list[Array]:
        random, bands = job.random(), len(self.mean)
        # A gain, a tilt and a few ripples across the bands.
        waves = np.cos(np.pi * np.outer(np.arange(5), np.linspace(0, 1, bands))) / np.array([1, 2, 2, 2, 2])[:, None]
        gains = random.uniform(-1, 1, (len(arrays), 5)) @ waves * self.decibels * NEPERS_PER_DECIBEL
        # One pace for the whole batch, or length buckets would save no padding.
        pace = random.uniform(1 - self.stretch, 1 + self.stretch)
        varied = []
        for array, gain in zip(arrays, gains.astype(np.float32), strict=True):
            frames = array[np.arange(0, len(array) - 1e-6, pace).astype(np.int64)]
            power = np.maximum(np.exp(frames) - FLOOR, 0) * np.exp(gain)
            if self.peak is not None and random.random() < 0.5:
                level = (
                    self.peak - random.uniform(*HISS) * NEPERS_PER_DECIBEL + random.uniform(-1.5, 1.5) * waves[1] * 2
                )
                power += np.exp(level + random.standard_normal(power.shape, np.float32) / 2)
            varied.append(np.log(power + FLOOR))
        return varied
