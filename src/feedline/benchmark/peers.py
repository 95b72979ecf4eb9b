"""The same work through other loaders, each set up as its own documentation advises."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Setting:
    root: Path
    scratch: Path
    size: int
    batch_size: int
    workers: int

    @property
    def short_side(self) -> int:
        return round(self.size * 8 / 7)


@dataclass(frozen=True)
class Work:
    name: str
    scale: tuple[float, float] | None
    jitter: float
    floats: bool

    def pipeline(self, setting: Setting, resize: bool = True) -> Any:
        """As torchvision advises: to a tensor first, on bytes for as long as possible."""
        steps = [v2.ToImage()]
        if self.scale:
            steps += [v2.RandomResizedCrop(setting.size, self.scale)]
        else:
            steps += [v2.Resize(setting.short_side)] * resize + [v2.RandomCrop(setting.size)]
        steps += [v2.RandomHorizontalFlip()] + [v2.ColorJitter(self.jitter, self.jitter)] * bool(self.jitter)
        floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        return v2.Compose([*steps, *floats * self.floats, v2.ToPureTensor()])


def image_folder(setting: Setting, work: Work) -> Any:
    dataset = ImageFolder(setting.root, work.pipeline(setting))
    return DataLoader(dataset, setting.batch_size, True, num_workers=setting.workers, persistent_workers=True)


def ffcv(setting: Setting, work: Work) -> Any:
    """Raw pixels at the size that Feedline stores, in the page cache."""
    from ffcv import DatasetWriter, Loader, fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import OrderOption

    path = setting.scratch / "set.beton"
    if not path.exists():
        columns = {"image": fields.RGBImageField("raw"), "label": fields.IntField()}
        dataset = ImageFolder(setting.root, v2.Resize(setting.short_side))
        DatasetWriter(str(path), columns, num_workers=setting.workers).from_indexed_dataset(dataset)
    steps = [
        decoders.RandomResizedCropRGBImageDecoder((setting.size,) * 2, work.scale),
        transforms.RandomHorizontalFlip(),
    ]
    if work.floats:
        steps += [transforms.NormalizeImage(np.array(MEAN) * 255, np.array(STD) * 255, np.float32)]
    pipelines = {
        "image": [*steps, transforms.ToTensor(), transforms.ToTorchImage()],
        "label": [decoders.IntDecoder(), transforms.ToTensor()],
    }
    return Loader(
        str(path), setting.batch_size, setting.workers, True, OrderOption.RANDOM, pipelines=pipelines, drop_last=False
    )


def litdata(setting: Setting, work: Work) -> Any:
    """Raw tensors at the size that Feedline stores, so that it decodes and resizes nothing twice either."""
    # Without these, `optimize` deletes data/ and chunks/ in the system's temporary folder.
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(setting.scratch / "lit-chunks")
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(setting.scratch / "lit-data")
    import litdata

    path = setting.scratch / "lit"
    if not path.exists():
        inputs = ImageFolder(setting.root).samples
        litdata.optimize(
            partial(_resized, setting.short_side),
            inputs,
            str(path),
            chunk_bytes="64MB",
            num_workers=setting.workers,
            verbose=False,
        )
    dataset = litdata.StreamingDataset(
        str(path), shuffle=True, transform=partial(_on_image, work.pipeline(setting, False))
    )
    return litdata.StreamingDataLoader(
        dataset, batch_size=setting.batch_size, num_workers=setting.workers, persistent_workers=True
    )


def _resized(side: int, sample: tuple[str, int]) -> tuple[Any, int]:
    return v2.functional.pil_to_tensor(v2.Resize(side)(Image.open(sample[0]).convert("RGB"))), sample[1]


def _on_image(pipeline: Any, sample: tuple[Any, int]) -> tuple[Any, int]:
    return pipeline(sample[0]), sample[1]
