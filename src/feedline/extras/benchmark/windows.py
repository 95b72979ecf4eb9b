"""Windows of a synthetic table: how time and memory grow, and speed against a `Dataset` that slices an array."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.data import TensorDataset

from feedline.extras.benchmark.growth import first_epoch, show
from feedline.extras.benchmark.turns import Setting, compare, epoch_of
from feedline.extras.windows.datamodule import WindowDataModule

FEATURES, WINDOW = 20, 100


def measure(setting: Setting) -> None:
    for count in setting.counts:
        path = setting.scratch / f"{count}.csv"
        write_table(path, count)
        title = (
            f"{count:,} steps of {FEATURES} features in {path.stat().st_size >> 20:,} MiB, window {WINDOW}, stride 1"
        )
        show(title, first_epoch, partial(WindowDataModule, path, window=WINDOW))

    path = setting.scratch / f"{setting.counts[0]}.csv"
    module = WindowDataModule(path, window=WINDOW, batch_size=setting.batch_size)
    frame = pd.read_csv(path)
    frame = frame.head(len(frame) * 7 // 10)  # as many as the module trains on
    steps = torch.tensor(frame.filter(like="x").to_numpy(), dtype=torch.float32).contiguous()
    # The baseline's steps need no scaling, so a window costs only a view.
    windows = TensorDataset(steps.unfold(0, WINDOW, 1).mT, torch.tensor(frame["label"].to_numpy()[WINDOW - 1 :]))
    contenders = {
        "Feedline": epoch_of(module.train_dataloader()),
        "Dataset": epoch_of(setting.plain_loader(windows, 0)),
    }
    compare(f"Shuffled training windows in batches of {setting.batch_size}, with no workers", contenders, setting)


def write_table(path: Path, count: int) -> None:
    """Write a CSV file of `count` steps, one a second, with random features and a label that seldom changes."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(count, FEATURES)).round(5)).add_prefix("x")
    frame.insert(0, "date", pd.date_range("2024-01-01", periods=count, freq="s"))
    frame.assign(label=np.cumsum(random.random(count) < 0.01) % 3).to_csv(path, index=False)
