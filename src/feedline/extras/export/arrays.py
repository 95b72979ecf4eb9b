"""Export for sequences. The graph standardises numbers, or clamps token ids to the training vocabulary."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.npy import read_npy
from feedline.engine.samples.numbers import FILLS
from feedline.engine.sequences.arrays import Arrays, checked_steps
from feedline.engine.spikes import z_bounds
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings


def prepare_array(path: Path, settings: Settings) -> Array:
    """Read and validate a .npy file, as `int64` ids `[T]`, or `float64` `[T]` or `[T,F]`."""
    steps = checked_steps(read_npy(path), settings["tokens"], settings["transposed"])
    if settings["tokens"]:
        return steps.astype(np.int64)
    features = np.shape(settings["mean"])
    if steps[0].size != np.prod(features):
        raise DataError(f"expected numbers of shape {['T', *features]}, not {list(steps.shape)}")
    steps = steps.reshape(-1, *features)
    is_fill = np.isin(steps, np.array(settings["fills"], steps.dtype))
    if np.any(is_fill & (np.abs(steps - settings["mean"]) > settings["fills_beyond"])):
        raise DataError("it has a value that stands for a missing one")
    return steps.astype(np.float64)


def scaled(statistics: Statistics, values: torch.Tensor) -> torch.Tensor:
    """Standardise `[...,F]` by the training mean and standard deviation, and clip outliers as the collate does."""
    mean, std = (torch.tensor(statistics[name], dtype=values.dtype) for name in ("mean", "std"))
    low, high = torch.tensor(z_bounds(statistics), dtype=torch.float32)
    return ((values - mean) / std).float().maximum(low).minimum(high)


def parts(modality: Arrays, statistics: Statistics) -> Parts:
    transposed = modality.time_axis == "last"
    settings: Settings = {"tokens": modality.tokens, "transposed": transposed}

    def write_synthetic(folder: Path, length: int) -> None:
        random = np.random.default_rng(length)
        if modality.tokens:
            steps: Array = random.integers(statistics["vocab_size"] + 1, size=length)
        else:
            steps = random.normal(statistics["mean"], statistics["std"], (length, *np.shape(statistics["mean"])))
        np.save(folder / f"{length}.npy", steps.T if transposed else steps)

    if modality.tokens:
        return Parts(prepare_array, partial(torch.clamp, max=statistics["vocab_size"] - 1), settings, write_synthetic)
    settings |= {"mean": statistics["mean"], "fills": modality.fill_values, "fills_beyond": -1}
    if modality.fill_values is None:
        # A customary sentinel counts only if it is outside the usual range (mean ± 4 std) by more than its width.
        settings |= {"fills": list(map(float, FILLS)), "fills_beyond": np.multiply(statistics["std"], 12).tolist()}
    return Parts(prepare_array, partial(scaled, statistics), settings, write_synthetic)
