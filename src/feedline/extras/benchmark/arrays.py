"""`ArrayDataModule` against a `Dataset` that loads .npy files and normalises them."""

from functools import partial

import numpy as np
import torch
from torchvision.datasets import DatasetFolder

from feedline.data.arrays import ArrayDataModule
from feedline.extras.benchmark.turns import Setting, compare, epoch_of

SETS = [((4, 32, 32), "uint8", 4000), ((13, 64, 64), "uint16", 2000), ((1, 64, 64, 64), "float32", 400)]


def measure(setting: Setting) -> None:
    random = np.random.default_rng(0)
    for shape, dtype, count in SETS:
        root = setting.root = setting.scratch / dtype
        for number in range(min(count, setting.counts[0])):
            folder = root / str(number % 2)
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number}.npy", random.integers(0, 250, shape).astype(dtype))
        module = ArrayDataModule(num_workers=setting.workers, copies="exact", **setting.module_options)
        ours = {"Feedline": epoch_of(module.train_dataloader())}
        mean, std = (values.float().reshape(-1, *[1] * len(shape[1:])) for values in (module.mean, module.std))
        files = DatasetFolder(root, partial(_standardised, mean, std), (".npy",))
        files.samples = files.samples[: len(module.dataset("train"))]
        title = f"Arrays {list(shape)} of {dtype}, as standardised floats"
        compare(title, ours | setting.plain_epochs("Dataset", files), setting)


def _standardised(mean: torch.Tensor, std: torch.Tensor, path: str) -> torch.Tensor:
    return (torch.from_numpy(np.load(path).astype(np.float32, copy=False)) - mean) / std
