"""What `feature_columns` and a `train_sampler` cost, against the same loader without them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import WeightedRandomSampler

from feedline.data.images import ImageDataModule
from feedline.engine.samples import Samples
from feedline.extras.benchmark.turns import Setting, compare, epoch_of

NUMBERS, CATEGORIES = 10, 50


class WithColumns(ImageDataModule):
    def find_samples(self) -> Samples:
        found = super().find_samples()
        rows = found.used
        random = np.random.default_rng(0)
        columns: dict[str, Any] = {f"x{number}": random.random(len(rows)) for number in range(NUMBERS)}
        columns["site"] = [f"site {number}" for number in random.integers(CATEGORIES, size=len(rows))]
        return Samples(found.texts("id", rows), found.texts("label", rows), columns=columns)


class WithSampler(WithColumns):
    def train_sampler(self, rows: pd.DataFrame) -> Iterable[int]:
        return WeightedRandomSampler((1 + rows["x0"]).tolist(), len(rows))


def measure(setting: Setting) -> None:
    options = setting.module_options
    options.update(size=setting.size, scale=(0.5, 1), flip=True, normalize="device", num_workers=setting.workers)
    modules = {
        "Feedline": WithColumns(**options),
        "with feature_columns": WithColumns(feature_columns=[*(f"x{n}" for n in range(NUMBERS)), "site"], **options),
        "with a train_sampler": WithSampler(**options),
    }
    contenders = {name: epoch_of(module.train_dataloader()) for name, module in modules.items()}
    compare("Resized crop and flip, as uint8", contenders, setting)
