"""The audio modality: log-mel frames, their statistics, and their augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from feedline.engine.cache import Decoded, Store
from feedline.engine.digests import Array, digest, digest_code
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.loading.job import Job
from feedline.engine.sequences import mel
from feedline.engine.sequences.arrays import Arrays, mean_and_std, refuse_large
from feedline.engine.sequences.mel import FLOOR, FRAMES_PER_SECOND, log_mel, mono, read_sound, refuse_long
from feedline.engine.sequences.pad import Frames
from feedline.engine.sequences.similarity import Sounds
from feedline.engine.sequences.steps import Block, in_blocks

NEPERS_PER_DECIBEL = np.log(10) / 10
LACKING = 50  # decibels below the loudest band
SHUT = 1e6  # what such a band is divided by
HISS = 35, 70  # decibels below a usual clip's peak
CODE = digest_code(__file__, mel.__file__)


@dataclass(frozen=True)
class Clips(Arrays):
    """`AudioDataModule` explains the fields."""

    sample_rate: int
    bands: int

    extensions = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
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


@dataclass(frozen=True)
class BandStatistics:
    mean: Array
    std: Array
    peak: float  # the median over the clips of each one's loudest value


def band_statistics(store: Store, rows: Array, bands: int) -> BandStatistics:
    """A band that no training clip has, as above 4 kHz on a telephone, is muted: scaling would only magnify noise."""
    loudest = np.full(bands, np.log(FLOOR))
    peaks = []

    def noting_levels() -> Iterator[Block]:
        for block_rows, starts, frames in in_blocks(store, rows):
            edges = np.add.outer(starts, np.arange(-2, 2)).ravel() % len(frames)  # a clip that is cut off clicks
            np.maximum(loudest, np.delete(frames, edges, axis=0).max(axis=0, initial=-np.inf), out=loudest)
            peaks.append(np.maximum.reduceat(frames.max(axis=1), starts))
            yield block_rows, starts, frames

    mean, std = mean_and_std(noting_levels())
    lacking = loudest < min(loudest.max() - LACKING * NEPERS_PER_DECIBEL, np.log(FLOOR) + 5)
    std = np.where(lacking, SHUT, np.maximum(std, std.max() / 2))  # nor may a faint band be magnified much
    return BandStatistics(mean, std, float(np.median(np.concatenate(peaks))))


@dataclass(frozen=True)
class AugmentedFrames(Frames):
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
