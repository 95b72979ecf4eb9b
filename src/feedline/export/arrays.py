"""Arrays. The graph scales them, or takes ids past the training rows' for the last."""

from pathlib import Path

import numpy as np
import torch

from feedline.core import Fitted
from feedline.digests import Array
from feedline.errors import DataError
from feedline.export.parts import Parts
from feedline.export.program import Model, in_windows
from feedline.sequences.datamodule import LARGEST, Arrays, SequenceDataModule, refuse_large
from feedline.sequences.pad import FARTHEST
from feedline.sequences.steps import FILLS


def score_array(path: Path, model: Model) -> Array:
    settings, array = model.settings, np.lib.format.open_memmap(path, "r")  # which cannot unpickle
    array, features = array.T if settings["transposed"] else array, np.shape(settings["mean"])
    refuse_large(array.shape)
    if array.dtype.kind not in "buif" or array.ndim not in (1, 2) or array[:1].size != np.prod(features):
        raise DataError(f"expected numbers of shape {['T', *features]}, not {array.dtype} {list(array.shape)}")
    if not -LARGEST < float(array.min()) <= float(array.max()) < LARGEST:
        raise DataError("it has values that are NaN or infinite")
    steps = array.reshape(-1, *features).astype(np.float64)
    if settings["tokens"] and np.any((steps < 0) | (steps != np.floor(steps))):
        raise DataError("ids must be whole numbers from 0")
    fills = np.array(settings["fills"], np.result_type(array.dtype, np.float32))
    if np.any(np.isin(steps, fills) & (np.abs(steps - settings["mean"]) > settings["fills_beyond"])):
        raise DataError("it has a value that stands for a missing one")
    return in_windows(model, steps.astype(np.int64) if settings["tokens"] else steps)


def scaled(values: torch.Tensor, fitted: Fitted) -> torch.Tensor:
    mean, std = (torch.tensor(fitted[name], dtype=values.dtype) for name in ("mean", "std"))
    return ((values - mean) / std).float().clamp(-FARTHEST, FARTHEST)


def parts(kind: Arrays, fitted: Fitted) -> Parts:
    mean, std, given = np.array(fitted.get("mean", 0)), np.array(fitted.get("std", 0)), kind.fill_values is not None
    settings = {"tokens": kind.tokens, "transposed": kind.time_axis == "last", "mean": mean.tolist()}
    settings |= {"fills": [] if kind.tokens else kind.fill_values if given else list(map(float, FILLS))}
    # A customary value counts if it is further from the usual range, of four deviations each way, than that is wide.
    settings |= {"fills_beyond": -1 if given else (12 * std).tolist(), "endings": SequenceDataModule.extensions}

    def trials(folder: Path, lengths: list[int]) -> None:
        random = np.random.default_rng(0)
        for length in lengths:
            steps: Array = random.normal(mean, std, (length, *mean.shape))
            steps = random.integers(fitted["vocab_size"] + 1, size=length) if kind.tokens else steps
            np.save(folder / f"{length}.npy", steps.T if settings["transposed"] else steps)

    return Parts(
        front=lambda steps: steps.clamp(max=fitted["vocab_size"] - 1) if kind.tokens else scaled(steps, fitted),
        example=lambda steps: torch.zeros(2, steps, *mean.shape, dtype=torch.int64 if kind.tokens else torch.float64),
        score=score_array,
        settings=settings,
        trials=trials,
    )
