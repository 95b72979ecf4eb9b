"""Sound files to log-mel frames."""

from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from feedline.digests import Array
from feedline.errors import DataError

FRAMES_PER_SECOND = 100
WINDOW_SECONDS = 0.025
MAX_HOURS = 6
NO_LENGTH = 2**63 - 1  # what libsndfile gives for a file that was written to a stream
FLOOR = 1e-7  # of power, so that silence has a finite logarithm


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """After each read soundfile would seek, which fails at the end of a FLAC file that states no length."""
        return self.frames != NO_LENGTH and bool(super().seekable())


def read_sound(path: Path | BinaryIO, seconds: float | None) -> tuple[Array, int, float]:
    """The first seconds of a file as one channel, its sample rate, and the seconds in the whole file."""
    with open(path, "rb") if isinstance(path, Path) else path as handle, _Sound(handle) as file:  # whatever its name
        most, stated = MAX_HOURS * 3600 * file.samplerate, file.frames != NO_LENGTH
        wanted = min(file.frames, most + 1 if seconds is None else round(seconds * file.samplerate))
        if stated and file.frames > most:
            raise DataError(f"past the limit of {MAX_HOURS} hours, or its header is damaged")
        blocks, count = [np.zeros(0, np.float32)], 0
        while count < wanted and len(block := file.read(min(wanted - count, 1 << 16), "float32", always_2d=True)):
            blocks.append(block.mean(axis=1))
            count += len(block)
        if count > most:
            raise DataError(f"past the limit of {MAX_HOURS} hours")
        return np.concatenate(blocks), file.samplerate, (file.frames if stated else count) / file.samplerate


def log_mel(wave: Array, rate: int, sample_rate: int, bands: int) -> Array:
    """[T,bands] from a wave of any rate, with a frame every 10 ms."""
    if rate != sample_rate:
        wave = soxr.resample(wave, rate, sample_rate)
    window, hop = round(sample_rate * WINDOW_SECONDS), round(sample_rate / FRAMES_PER_SECOND)
    padded = np.pad(wave, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    taper = np.hanning(window)
    power = np.abs(np.fft.rfft(frames * taper, 2 * window)) ** 2 / np.sum(taper**2)
    return np.asarray(np.log(power @ _filters(sample_rate, window + 1, bands) + FLOOR), np.float32)


@cache
def _filters(sample_rate: int, bins: int, bands: int) -> Array:
    """[bins,bands]: triangles, evenly spaced in mels."""
    mels = np.log1p(np.linspace(0, sample_rate / 2, bins) / 700)
    centres, step = np.linspace(0, mels[-1], bands + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / step))
