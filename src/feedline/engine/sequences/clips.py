"""The audio modality: log-mel frames, their statistics, and their augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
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
from feedline.engine.npy import refuse_large
from feedline.engine.sequences import mel
from feedline.engine.sequences.arrays import Arrays, checked_steps, with_usual_ranges
from feedline.engine.sequences.mel import FLOOR, FRAMES_PER_SECOND, log_mel, mono, read_sound, refuse_long
from feedline.engine.sequences.pad import Frames, end_to_end
from feedline.engine.sequences.similarity import Sounds
from feedline.engine.sequences.steps import in_blocks
from feedline.engine.standardize import mean_and_std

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
        frames = log_mel(wave, rate, self.sample_rate, self.bands)
        decoded = self.stored(checked_steps(frames, tokens=False, transposed=False))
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


def band_statistics(store: Store, rows: Array, bands: int) -> Statistics:
    """Fit each mel band's `mean` and `std`, and `peak`: the median over the clips of each one's loudest value.

    A band that is absent from all these clips, as above 4 kHz in telephone audio, is muted: standardising it would only
    amplify noise.
    """
    loudest = np.full(bands, np.log(FLOOR))
    peaks = []

    def tracking_levels() -> Iterator[Array]:
        for _, starts, _, frames in in_blocks(store, rows):
            edges = np.add.outer(starts, np.arange(-2, 2)).ravel() % len(frames)  # a cut at a clip's edge clicks
            np.maximum(loudest, np.delete(frames, edges, axis=0).max(axis=0, initial=-np.inf), out=loudest)
            peaks.append(np.maximum.reduceat(frames.max(axis=1), starts))
            yield frames

    mean, std = mean_and_std(tracking_levels())
    absent = loudest < min(loudest.max() - ABSENT_DECIBELS * NEPERS_PER_DECIBEL, np.log(FLOOR) + 5)
    std = np.where(absent, MUTING_STD, np.maximum(std, std.max() / 2))  # limit a faint band's gain too
    return with_usual_ranges(store, rows, mean, std) | {"peak": float(np.median(np.concatenate(peaks)))}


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
        if self.stretch:  # one speed for the whole batch, or length buckets would save no padding
            speed = random.uniform(1 - self.stretch, 1 + self.stretch)
            arrays = [array[np.arange(0, len(array) - 1e-6, speed).astype(np.int64)] for array in arrays]
        if self.decibels:
            gains = random.uniform(-1, 1, (len(arrays), 5)) @ self._cosines * self.decibels * NEPERS_PER_DECIBEL
            factors = np.exp(gains, dtype=np.float32)
            powers = (np.maximum(np.exp(array) - FLOOR, 0) for array in arrays)
            arrays = [np.log(power * factor + FLOOR) for power, factor in zip(powers, factors, strict=True)]
        return arrays if self.peak is None else self._with_hiss(arrays, self.peak, random)

    def _with_hiss(self, arrays: list[Array], peak: float, random: np.random.Generator) -> list[Array]:
        """Add noise to about half of the clips, each at its own level and spectral tilt."""
        noisy = np.flatnonzero(random.random(len(arrays)) < 0.5).tolist()
        if not noisy:
            return arrays
        frames, lengths = end_to_end([arrays[at] for at in noisy])
        levels = peak - random.uniform(*HISS, (len(noisy), 1)) * NEPERS_PER_DECIBEL
        levels = levels + random.uniform(-3, 3, levels.shape) * self._cosines[1]
        power = _log_normals().take(random.integers(1 << 16, size=frames.shape, dtype=np.uint16))
        power *= np.exp(levels, dtype=np.float32).repeat(lengths, axis=0)
        power += np.exp(frames, out=frames)
        changed = dict(zip(noisy, np.split(np.log(power, out=power), np.cumsum(lengths[:-1])), strict=True))
        return [changed.get(at, array) for at, array in enumerate(arrays)]

    @cached_property
    def _cosines(self) -> Array:
        """A gain, a tilt and three ripples across the bands, `[5,bands]`."""
        waves = np.cos(np.pi * np.outer(np.arange(5), np.linspace(0, 1, len(self.mean))))
        return np.asarray(waves / np.array([1, 2, 2, 2, 2])[:, None])


@cache
def _log_normals() -> Array:
    """Factors of noise power. Drawing from this table is several times as fast as drawing them anew."""
    return np.exp(np.random.default_rng(0).standard_normal(1 << 16, np.float32) / 2)
