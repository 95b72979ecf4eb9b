"""Export for audio. predict.py reads and resamples a clip. The graph computes standardised log-mel frames."""

from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from torch.nn import functional

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.sequences import mel
from feedline.engine.sequences.clips import Clips
from feedline.engine.sequences.mel import read_sound
from feedline.extras.export.arrays import scaled
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Model, in_windows


def read_resampled(path: Path, sample_rate: int) -> Array:
    """Read a clip as a mono waveform `[samples]` at `sample_rate`."""
    wave, rate = read_sound(path)
    if not len(wave) or not np.isfinite(wave).all():
        raise DataError("the clip has no length, or values that are NaN or infinite")
    return np.asarray(wave if rate == sample_rate else soxr.resample(wave, rate, sample_rate))


def score_clip(path: Path, model: Model) -> Array:
    """Score a clip. Half a frame of silence at each end centres the first frame on the first sample."""
    wave = read_resampled(path, model.settings["sample_rate"])
    frame = model.settings["frame"]
    hop = model.settings["hop"]
    return in_windows(model, np.pad(wave, (frame // 2, frame - frame // 2)), hop, frame - hop)


def parts(modality: Clips, statistics: Statistics) -> Parts:
    frame = round(modality.sample_rate * mel.WINDOW_SECONDS)
    hop = round(modality.sample_rate / mel.FRAMES_PER_SECOND)
    taper = np.hanning(frame)
    spectra = np.fft.rfft(np.diag(taper), 2 * frame).T / np.linalg.norm(taper)  # the STFT, as convolution kernels
    fourier = torch.tensor(np.concatenate([spectra.real, spectra.imag]), dtype=torch.float32)[:, None]
    filters = torch.tensor(
        np.tile(mel.mel_filters(modality.sample_rate, frame + 1, modality.bands), (2, 1)), dtype=torch.float32
    )

    def front(waves: torch.Tensor) -> torch.Tensor:
        power = functional.conv1d(waves[:, None], fourier, stride=hop).square().mT @ filters
        return scaled((power + mel.FLOOR).log(), statistics)

    return Parts(
        front=front,
        example=lambda steps: torch.zeros(2, (steps - 1) * hop + frame),
        score=score_clip,
        settings={"sample_rate": modality.sample_rate, "frame": frame, "hop": hop, "endings": modality.extensions},
        trials=trials,
    )


def trials(folder: Path, lengths: list[int]) -> None:
    """Write test clips: rising tones in faint noise, in stereo and at an uncommon sample rate."""
    random = np.random.default_rng(0)
    for length in lengths:
        seconds = np.arange(length * 120 - 60)[:, None] / 12_000
        tones = np.sin(2 * np.pi * (200 + 3000 * (seconds % 0.5)) * (seconds % 0.5)) * np.sin(9 * seconds) / 4
        soundfile.write(folder / f"{length}.wav", tones + random.normal(0, 0.003, (len(tones), 2)), 12_000)
