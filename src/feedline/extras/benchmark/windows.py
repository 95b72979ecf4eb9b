"""Windows of a synthetic table: how time and memory grow, and speed against a `Dataset` that slices an array."""

import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Dataset

from feedline.extras.benchmark.growth import peak_memory, show
from feedline.extras.benchmark.turns import Setting, compare, epoch_of
from feedline.extras.windows.datamodule import WindowDataModule

FEATURES, WINDOW = 20, 100


class Sliced(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """The baseline. Its steps are scaled beforehand, so a window costs only a view."""

    def __init__(self, steps: torch.Tensor, labels: torch.Tensor) -> None:
        self.steps, self.labels = steps, labels

    def __len__(self) -> int:
        return len(self.steps) - WINDOW + 1

    def __getitem__(self, at: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.steps[at : at + WINDOW], self.labels[at + WINDOW - 1]


def measure(setting: Setting) -> None:
    batch_size = setting.batch_size
    for count in setting.counts:
        path = setting.scratch / f"{count}.csv"
        write_table(path, count)
        show(f"{count:,} steps of {FEATURES} features, window {WINDOW}, stride 1", _figures, path, count)
    path = setting.scratch / f"{setting.counts[0]}.csv"
    frame = pd.read_csv(path)
    steps = torch.tensor(frame.filter(like="x").to_numpy(), dtype=torch.float32).contiguous()
    plain = Sliced(steps[: len(steps) * 7 // 10], torch.tensor(frame["label"].to_numpy()))
    contenders = {"Feedline": epoch_of(_ready(path, batch_size).train_dataloader())}
    contenders["Dataset"] = epoch_of(DataLoader(plain, batch_size, shuffle=True))
    compare(f"Shuffled training windows in batches of {batch_size}, with no workers", contenders, setting)


def write_table(path: Path, count: int) -> None:
    """Write a CSV file of `count` steps, one a second, with random features and a label that seldom changes."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(count, FEATURES)).round(5)).add_prefix("x")
    frame.insert(0, "date", pd.date_range("2024-01-01", periods=count, freq="s"))
    frame.assign(label=np.cumsum(random.random(count) < 0.01) % 3).to_csv(path, index=False)


def _ready(path: Path, batch_size: int = 32) -> WindowDataModule:
    module = WindowDataModule(path, window=WINDOW, batch_size=batch_size)
    module.setup("fit")
    return module


def _figures(path: Path, count: int) -> dict[str, float]:
    logging.getLogger("feedline").setLevel(logging.ERROR)
    began = time.perf_counter()
    memory = peak_memory(lambda: sum(1 for _ in _ready(path).train_dataloader()))
    return {
        "setup and one epoch, s": time.perf_counter() - began,
        "peak private memory added by those, MiB": memory,
        "the file, MiB": path.stat().st_size / 2**20,
        "its features as 64-bit floats, MiB": count * FEATURES * 8 / 2**20,
    }
