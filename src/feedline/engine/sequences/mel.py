"""Read audio files, and compute log-mel spectrograms."""

from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from feedline.engine.digests import Array
from feedline.engine.errors import DataError

FRAMES_PER_SECOND = 100
WINDOW_SECONDS = 0.025
MAX_HOURS = 2
MAX_SAMPLES = 1 << 28  # of one channel, which is 93 minutes at 48 kHz
AT_ONCE = 4096  # frames that are computed at a time
NO_LENGTH = 2**63 - 1  # what libsndfile gives for a file that was written to a stream
FLOOR = 1e-7  # of power, so that silence has a finite logarithm


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """After each read soundfile would seek, which fails at the end of a FLAC file that states no length."""
        return self.frames != NO_LENGTH and bool(super().seekable())


def read_sound(path: Path | BinaryIO) -> tuple[Array, int]:
    """Read an audio file as a mono `float32` waveform `[T]`, and return it with its sample rate."""
    # Given a handle rather than a name, soundfile goes by the content and not by the extension.
    with open(path, "rb") if isinstance(path, Path) else path as handle, _Sound(handle) as file:
        if file.frames != NO_LENGTH:
            refuse_long(file.frames, file.samplerate, ", or its header is damaged")
        wave = bytearray()  # grows in place, whereas joining blocks would take twice the memory
        while len(block := file.read(1 << 16, "float32", always_2d=True)):
            wave += block.mean(axis=1).tobytes()
            refuse_long(len(wave) // 4, file.samplerate)
        return np.frombuffer(wave, np.float32), file.samplerate


def refuse_long(samples: int, rate: int, otherwise: str = "") -> None:
    """Raise `DataError` if a clip of this many samples is too long. `otherwise` is added to the message."""
    most = min(MAX_HOURS * 3600 * rate, MAX_SAMPLES)
    if samples > most:
        raise DataError(f"past the limit of {most / rate // 60:.0f} minutes at {rate:,} Hz{otherwise}")


def mono(wave: Array) -> Array:
    """Mix a float or integer waveform, `[T]` or `[T,channels]`, down to `float32` `[T]` from -1 to 1."""
    if wave.ndim not in (1, 2) or wave.shape[1:] > (64,):
        raise DataError(f"read must return a wave of shape [T] or [T,channels], not {list(wave.shape)}")
    if not wave.size:
        raise DataError("the clip has no length")
    if wave.ndim == 1 and wave.dtype == np.float32:
        return wave
    full_scale = 2 ** (8 * wave.dtype.itemsize - 1) if wave.dtype.kind in "iu" else 1
    middle = 1 if wave.dtype.kind == "u" else 0
    return np.asarray(wave.reshape(len(wave), -1).mean(axis=1, dtype=np.float32) / np.float32(full_scale) - middle)


def resampled(wave: Array, rate: int, sample_rate: int) -> Array:
    return wave if rate == sample_rate else soxr.resample(wave, rate, sample_rate)


def log_mel(wave: Array, rate: int, sample_rate: int, bands: int) -> Array:
    """The log-mel spectrogram `[T,bands]`, a frame every 10 ms, after resampling from `rate` to `sample_rate`."""
    window, hop = window_and_hop(sample_rate)
    wave = centre_padded(resampled(wave, rate, sample_rate), window)
    frames = np.lib.stride_tricks.sliding_window_view(wave, window)[::hop]
    filters = mel_filters(sample_rate, window + 1, bands)
    mels = np.empty((len(frames), bands), np.float32)
    for start in range(0, len(frames), AT_ONCE):
        spectra, energy = tapered_fft(frames[start : start + AT_ONCE])
        mels[start : start + AT_ONCE] = np.log(np.abs(spectra) ** 2 / energy @ filters + FLOOR)
    return mels


def window_and_hop(sample_rate: int) -> tuple[int, int]:
    """The samples in a frame, and those from one frame to the next."""
    return round(sample_rate * WINDOW_SECONDS), round(sample_rate / FRAMES_PER_SECOND)


def centre_padded(wave: Array, window: int) -> Array:
    """Add half a window of silence at each end, which centres the first frame on the first sample."""
    return np.pad(wave, (window // 2, window - window // 2))


def tapered_fft(frames: Array) -> tuple[Array, float]:
    """The spectra `[T,window+1]` of frames `[T,window]` under a Hann window, and that window's energy."""
    taper = np.hanning(frames.shape[1])
    return np.fft.rfft(frames * taper, 2 * len(taper)), np.sum(taper**2)


@cache
def mel_filters(sample_rate: int, bins: int, bands: int) -> Array:
    """A mel filter bank `[bins,bands]` of triangles that are evenly spaced in mels."""
    mels = np.log1p(np.linspace(0, sample_rate / 2, bins) / 700)
    centres, step = np.linspace(0, mels[-1], bands + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / step))
