"""Export for arrays. The graph standardises numbers, or clamps token ids to the training vocabulary."""

from pathlib import Path

import numpy as np
import torch

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples.numbers import FILLS
from feedline.engine.sequences.arrays import LARGEST, Arrays, refuse_large, without_padding
from feedline.engine.spikes import z_bounds
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Model, in_windows


def score_array(path: Path, model: Model) -> Array:
    """Read and validate a .npy file, `[T]` or `[T,F]`, and return its scores."""
    settings = model.settings
    array: Array = np.lib.format.open_memmap(path, "r")  # this reader cannot unpickle
    array = array.T if settings["transposed"] else array
    features = np.shape(settings["mean"])
    refuse_large(array.shape)
    if array.dtype.kind not in "buif" or array.ndim not in (1, 2) or array[:1].size != np.prod(features):
        raise DataError(f"expected numbers of shape {['T', *features]}, not {array.dtype} {list(array.shape)}")
    array = without_padding(array)
    if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        raise DataError("it has values that are NaN or infinite")
    steps = array.reshape(-1, *features).astype(np.float64)
    if settings["tokens"] and np.any((steps < 0) | (steps != np.floor(steps))):
        raise DataError("ids must be whole numbers from 0")
    fills = np.array(settings["fills"], np.result_type(array.dtype, np.float32))
    if np.any(np.isin(steps, fills) & (np.abs(steps - settings["mean"]) > settings["fills_beyond"])):
        raise DataError("it has a value that stands for a missing one")
    return in_windows(model, steps.astype(np.int64) if settings["tokens"] else steps)


def scaled(values: torch.Tensor, statistics: Statistics) -> torch.Tensor:
    """Standardise `[...,F]` by the training mean and standard deviation, and clip outliers as the collate does."""
    mean, std = (torch.tensor(statistics[name], dtype=values.dtype) for name in ("mean", "std"))
    low, high = torch.tensor(z_bounds(statistics), dtype=torch.float32)
    return ((values - mean) / std).float().maximum(low).minimum(high)


def parts(modality: Arrays, statistics: Statistics) -> Parts:
    mean = np.array(statistics.get("mean", 0))
    std = np.array(statistics.get("std", 0))
    given = modality.fill_values is not None
    fills = modality.fill_values if given else list(map(float, FILLS))
    settings = {
        "tokens": modality.tokens,
        "transposed": modality.time_axis == "last",
        "mean": mean.tolist(),
        "fills": [] if modality.tokens else fills,
        # A customary sentinel counts only if it is outside the usual range (mean ± 4 std) by more than its width.
        "fills_beyond": -1 if given else (12 * std).tolist(),
        "endings": modality.extensions,
    }

    def trials(folder: Path, lengths: list[int]) -> None:
        random = np.random.default_rng(0)
        for length in lengths:
            steps: Array = random.normal(mean, std, (length, *mean.shape))
            steps = random.integers(statistics["vocab_size"] + 1, size=length) if modality.tokens else steps
            np.save(folder / f"{length}.npy", steps.T if settings["transposed"] else steps)

    return Parts(
        front=lambda steps: (
            steps.clamp(max=statistics["vocab_size"] - 1) if modality.tokens else scaled(steps, statistics)
        ),
        example=lambda steps: torch.zeros(
            2, steps, *mean.shape, dtype=torch.int64 if modality.tokens else torch.float64
        ),
        score=score_array,
        settings=settings,
        trials=trials,
    )
