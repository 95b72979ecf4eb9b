"""The audio modality: log-mel frames, their statistics, and their augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile
import soxr

from feedline.engine.cache import Decoded, Fields, Store
from feedline.engine.core import Metadata, Statistics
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
ABSENT_DECIBELS = 50  # a band counts as absent if it stays this many decibels below the loudest band
MUTING_STD = 1e6  # the standard deviation given to an absent band, which mutes it
HISS = 35, 70  # the range of added noise, in decibels below a typical clip's peak
CODE = digest_code(__file__, mel.__file__)


@dataclass(frozen=True)
class Clips(Arrays):
    """Stores a clip as a log-mel spectrogram `[T,bands]`. `AudioDataModule` documents the fields."""

    sample_rate: int
    bands: int

    extensions = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
    measured = False
    facts: ClassVar[Fields] = [*Arrays.facts, ("rate", "i4"), ("loudness", "f4")]

    def read_file(self, path: Path) -> Any:
        return read_sound(path)

    def decode(self, sample: Any) -> Decoded:
        wave, rate = sample if isinstance(sample, tuple) else (sample, self.sample_rate)
        wave = mono(np.asarray(wave))
        refuse_long(len(wave), rate)
        refuse_large((round(len(wave) / rate * FRAMES_PER_SECOND), self.bands))
        decoded = super().decode(log_mel(wave, rate, self.sample_rate, self.bands))
        decoded.facts.update(rate=rate, loudness=np.linalg.norm(wave) / np.sqrt(len(wave)))
        if decoded.facts["cut_digest"]:  # 0.1.0 cut the wave before it resampled it, which shows in the last bits
            opening = wave[: round((self.max_length + 10) / FRAMES_PER_SECOND * rate)]
            frames = log_mel(opening, rate, self.sample_rate, self.bands)
            decoded.facts["cut_digest"] = digest(frames[: self.max_length])
        return decoded

    def recipe(self) -> object:
        return super().recipe(), self.sample_rate, self.bands, CODE, soundfile.__libsndfile_version__, soxr.__version__

    def similarity(self) -> Similarity:
        return Sounds()

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        index = store.index[rows]
        loudness = np.log(index["loudness"] + 1e-6)
        return Metadata({"the length": index["length"], "the sample rate": index["rate"], "the loudness": loudness})


@dataclass(frozen=True)
class BandStatistics:
    mean: Array
    std: Array
    peak: float  # the median over the clips of each one's loudest value


def band_statistics(store: Store, rows: Array, bands: int) -> BandStatistics:
    """Compute the mean and standard deviation of each mel band, `[bands]`, and the typical peak level.

    A band that is absent from all these clips, as above 4 kHz in telephone audio, is muted: standardising it would only
    amplify noise.
    """
    loudest = np.full(bands, np.log(FLOOR))
    peaks = []

    def tracking_levels() -> Iterator[Block]:
        for block_rows, starts, frames in in_blocks(store, rows):
            edges = np.add.outer(starts, np.arange(-2, 2)).ravel() % len(frames)  # a cut at a clip's edge clicks
            np.maximum(loudest, np.delete(frames, edges, axis=0).max(axis=0, initial=-np.inf), out=loudest)
            peaks.append(np.maximum.reduceat(frames.max(axis=1), starts))
            yield block_rows, starts, frames

    mean, std = mean_and_std(tracking_levels())
    absent = loudest < min(loudest.max() - ABSENT_DECIBELS * NEPERS_PER_DECIBEL, np.log(FLOOR) + 5)
    std = np.where(absent, MUTING_STD, np.maximum(std, std.max() / 2))  # limit a faint band's gain too
    return BandStatistics(mean, std, float(np.median(np.concatenate(peaks))))


@dataclass(frozen=True)
class AugmentedFrames(Frames):
    """A collate that augments log-mel frames with random gain, equalisation, time stretch and noise.

    This imitates another microphone, distance and pace.
    """

    decibels: float  # the largest change of overall gain
    stretch: float  # the largest relative change of speed
    peak: float | None  # a typical clip's peak, which sets the noise level. None adds no noise.

    def vary(self, arrays: list[Array], job: Job) -> list[Array]:
        random = job.random()
        bands = len(self.mean)
        # A gain, a tilt and a few ripples across the bands.
        cosines = np.cos(np.pi * np.outer(np.arange(5), np.linspace(0, 1, bands))) / np.array([1, 2, 2, 2, 2])[:, None]
        gains = random.uniform(-1, 1, (len(arrays), 5)) @ cosines * self.decibels * NEPERS_PER_DECIBEL
        # One speed for the whole batch, or length buckets would save no padding.
        speed = random.uniform(1 - self.stretch, 1 + self.stretch)
        augmented = []
        for array, gain in zip(arrays, gains.astype(np.float32), strict=True):
            frames = array[np.arange(0, len(array) - 1e-6, speed).astype(np.int64)]
            power = np.maximum(np.exp(frames) - FLOOR, 0) * np.exp(gain)
            if self.peak is not None and random.random() < 0.5:
                level = self.peak - random.uniform(*HISS) * NEPERS_PER_DECIBEL
                level = level + random.uniform(-1.5, 1.5) * cosines[1] * 2  # a random spectral tilt
                power += np.exp(level + random.standard_normal(power.shape, np.float32) / 2)
            augmented.append(np.log(power + FLOOR))
        return augmented
