"""The same workloads through other loaders, each set up as its own documentation advises."""

import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedline.data.base import DataModule
from feedline.engine.digests import Array
from feedline.extras.benchmark.turns import Epoch, Setting

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RATIOS = (3 / 4, 4 / 3)  # of a random resized crop's sides
READ_RGB = partial(cv2.imread, flags=cv2.IMREAD_COLOR_RGB)


@dataclass(frozen=True)
class Work:
    """A workload: the augmentations that every loader applies. With `floats`, it also normalises the images."""

    name: str
    scale: tuple[float, float] | None
    floats: bool
    jitter: float = 0
    rotate: float = 0
    color: float = 0
    erase: float = 0

    @property
    def options(self) -> dict[str, Any]:
        """The workload as options of `ImageDataModule`."""
        named = {name: getattr(self, name) for name in ("scale", "jitter", "rotate", "color", "erase")}
        return named | {"flip": True, "mean": MEAN, "std": STD}

    def pipeline(self, setting: Setting) -> Any:
        """The workload as a torchvision v2 transform. As its docs advise: to a tensor first, and `uint8` until last."""
        steps = [v2.ToImage()]
        if self.scale:
            steps += [v2.RandomResizedCrop(setting.size, self.scale)]
        else:
            steps += [v2.Resize(_stored_side(setting)), v2.RandomCrop(setting.size)]
        steps += [v2.RandomHorizontalFlip()]
        if self.rotate:
            steps += [v2.RandomRotation(self.rotate, v2.InterpolationMode.BILINEAR)]
        if self.jitter:
            steps += [v2.ColorJitter(self.jitter, self.jitter, self.color, self.color / 4)]
        if self.erase:
            steps += [v2.RandomErasing(self.erase)]
        if self.floats:
            steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
        return v2.Compose([*steps, v2.ToPureTensor()])


def _stored_side(setting: Setting) -> int:
    """The short side at which Feedline stores images."""
    return round(setting.size * 8 / 7)


def image_folder(setting: Setting, work: Work) -> Any:
    return setting.plain_loader(ImageFolder(setting.root, work.pipeline(setting)), setting.workers)


def decoded(module: DataModule) -> dict[str, Array]:
    """Each file's RGB pixels `[H,W,3]` by its path, as views of the module's memory-mapped cache."""
    dataset = module.decode_samples()
    images = {}
    for row in dataset.store.held():
        pixels = dataset.store[row]["input"]
        path = os.path.join(module.root, dataset.samples.cell("id", row))
        images[path] = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    return images


def bare_loop(setting: Setting, work: Work, module: DataModule) -> Epoch:
    """An upper bound on speed: threads only resize and flip, each into its own buffer.

    The timed loop draws no augmentation parameters, transposes nothing and hands over no batches.
    """
    shape = (setting.size, setting.size)
    images = list(decoded(module).values())
    boxes = [v2.RandomResizedCrop.get_params(torch.empty(image.shape[:2]), work.scale, RATIOS) for image in images]
    pool = ThreadPoolExecutor(setting.workers)
    buffers = np.empty((setting.workers, setting.batch_size, *shape, 3), np.uint8)

    def run(rows: Array, buffer: Array) -> int:
        for row, out in zip(rows.tolist(), cycle(buffer)):
            top, left, height, width = boxes[row]
            cv2.resize(images[row][top : top + height, left : left + width], shape, out)
            if row % 2:
                cv2.flip(out, 1, out)
        return len(rows)

    return lambda: sum(pool.map(run, np.array_split(np.random.permutation(len(images)), setting.workers), buffers))


def albumentations(setting: Setting, work: Work, read: Any = READ_RGB) -> Any:
    """A loader for the workload with every augmentation. `read` gives the pixels at a path."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes online
    import albumentations as a

    steps = [a.RandomResizedCrop((setting.size,) * 2, work.scale), a.HorizontalFlip(), a.Rotate(work.rotate, p=1)]
    steps += [a.ColorJitter(work.jitter, work.jitter, work.color, work.color / 4, p=1), a.Erasing(p=work.erase)]
    pipeline = a.Compose([*steps, a.Normalize(MEAN, STD), a.ToTensorV2()])
    dataset = ImageFolder(setting.root, partial(_apply_albumentations, pipeline), loader=read)
    return setting.plain_loader(dataset, setting.workers)


def _apply_albumentations(pipeline: Any, image: Array) -> Any:
    cv2.setNumThreads(0)  # in a worker, so that the workers do not fight over the cores
    return pipeline(image=image)["image"]


def ffcv(setting: Setting, work: Work) -> Any:
    """An FFCV loader of raw pixels in the page cache. Its `max_resolution` bounds the long side, and ours the short."""
    from ffcv import DatasetWriter, Loader, fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import OrderOption

    path = setting.scratch / "set.beton"
    if not path.exists():
        columns = {"image": fields.RGBImageField("raw", _stored_side(setting)), "label": fields.IntField()}
        dataset = ImageFolder(setting.root)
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


def turboloader_cold(setting: Setting) -> Any:
    """Write a tar of the JPEGs, and give TurboLoader's loader that decodes from it, with a resized crop and flip."""
    import turboloader

    options = {"image_size": setting.size, "output_format": "pytorch", "shuffle": True, "train_aug": True}
    normalize = turboloader.ImageNetNormalize()
    return turboloader.DataLoader(
        str(_tar(setting)), setting.batch_size, setting.workers, transform=normalize, **options
    )


def turboloader_warm(setting: Setting, work: Work) -> Any:
    """Convert that tar to raw squares of the side that Feedline stores, and give TurboLoader's loader of those."""
    from turboloader import tbl

    path = str(setting.scratch / "set.tbl")
    tbl.preprocess_to_tbl(str(_tar(setting)), path, _stored_side(setting), num_workers=setting.workers)
    options = {"image_size": setting.size, "train_aug": True, "scale": work.scale, "hflip_prob": 0.5}
    return tbl.TblRawImageLoader(path, setting.batch_size, **options)


def _tar(setting: Setting) -> Path:
    path = setting.scratch / "set.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, (file, _) in enumerate(ImageFolder(setting.root).samples):
            tar.add(file, f"{number}.jpg")
    return path
