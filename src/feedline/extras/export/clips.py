"""Export for audio. predict.py reads and resamples a clip. The graph computes standardised log-mel frames."""

from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.nn import functional

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.sequences.clips import Clips
from feedline.engine.sequences.mel import (
    FLOOR,
    centre_padded,
    mel_filters,
    read_sound,
    resampled,
    tapered_fft,
    window_and_hop,
)
from feedline.extras.export.arrays import scaled
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings


def read_resampled(path: Path, sample_rate: int) -> Array:
    """Read a clip as a mono waveform `[samples]` at `sample_rate`."""
    wave, rate = read_sound(path)
    if not len(wave) or not np.isfinite(wave).all():
        raise DataError("the clip has no length, or values that are NaN or infinite")
    return resampled(wave, rate, sample_rate)


def prepare_clip(path: Path, settings: Settings) -> Array:
    return centre_padded(read_resampled(path, settings["sample_rate"]), settings["frame"])


def parts(modality: Clips, statistics: Statistics) -> Parts:
    window, hop = window_and_hop(modality.sample_rate)
    # Training's FFT is linear, so its response to each impulse gives the kernels of a convolution that equals it.
    responses, energy = tapered_fft(np.eye(window))
    kernels = torch.tensor(np.hstack([responses.real, responses.imag]).T).float()[:, None]
    filters = torch.tensor(mel_filters(modality.sample_rate, window + 1, modality.bands) / energy).float().repeat(2, 1)

    def front(waves: torch.Tensor) -> torch.Tensor:
        power = functional.conv1d(waves[:, None], kernels, stride=hop).square().mT @ filters
        return scaled(statistics, (power + FLOOR).log())

    settings = {"sample_rate": modality.sample_rate, "frame": window, "hop": hop}
    return Parts(prepare_clip, front, settings, write_clip)


def write_clip(folder: Path, length: int) -> None:
    """Write a test clip of `length` frames: rising tones in faint noise, in stereo and at an uncommon sample rate."""
    seconds = np.arange(length * 120 - 60)[:, None] / 12_000
    tones = np.sin(2 * np.pi * (200 + 3000 * (seconds % 0.5)) * (seconds % 0.5)) * np.sin(9 * seconds) / 4
    noise = np.random.default_rng(length).normal(0, 0.003, (len(tones), 2))
    soundfile.write(folder / f"{length}.wav", tones + noise, 12_000)
