"""`ArrayDataModule` against a `Dataset` that loads .npy files and normalises them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from feedline.data.arrays import ArrayDataModule
from feedline.extras.benchmark.turns import Setting, compare, epoch_of

SETS = [((4, 32, 32), "uint8", 4000), ((13, 64, 64), "uint16", 2000), ((1, 64, 64, 64), "float32", 400)]


@dataclass
class NpyFiles(Dataset[tuple[torch.Tensor, int]]):
    paths: list[Path]
    mean: torch.Tensor
    std: torch.Tensor

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> tuple[torch.Tensor, int]:
        array = torch.from_numpy(np.load(self.paths[at]).astype(np.float32, copy=False))
        return (array - self.mean) / self.std, at % 2


def measure(setting: Setting) -> None:
    random = np.random.default_rng(0)
    for shape, dtype, count in SETS:
        root = setting.scratch / dtype
        paths = [root / "ab"[number % 2] / f"{number}.npy" for number in range(min(count, setting.counts[0]))]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, random.integers(0, 250, shape).astype(dtype))
        module = ArrayDataModule(
            root, batch_size=setting.batch_size, num_workers=setting.workers, cache_dir=setting.scratch, copies="exact"
        )
        module.setup("fit")
        mean, std = (values.float().reshape(-1, *[1] * len(shape[1:])) for values in (module.mean, module.std))
        plain = NpyFiles(paths[: len(module.dataset("train"))], mean, std)
        contenders = {"Feedline": epoch_of(module.train_dataloader())}
        for workers in (setting.workers, 0):
            loader = DataLoader(plain, setting.batch_size, True, num_workers=workers, persistent_workers=workers > 0)
            contenders[f"Dataset, {workers} workers"] = epoch_of(loader)
        compare(f"Arrays {list(shape)} of {dtype}, as standardised floats", contenders, setting)
