"""The same workloads through other loaders, each set up as its own documentation advises."""

import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedline.engine.digests import Array
from feedline.engine.images.augment import Normalize
from feedline.engine.images.crops import Crops
from feedline.engine.loading.job import Job, SampleRandom
from feedline.extras.benchmark.turns import Epoch, Setting

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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

    def pipeline(self, setting: Setting, resize: bool = True) -> Any:
        """The workload as a torchvision v2 transform. As its docs advise: to a tensor first, and `uint8` until last."""
        steps = [v2.ToImage()]
        if self.scale:
            steps += [v2.RandomResizedCrop(setting.size, self.scale)]
        else:
            if resize:
                steps += [v2.Resize(setting.short_side)]
            steps += [v2.RandomCrop(setting.size)]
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


def image_folder(setting: Setting, work: Work) -> Any:
    return _shuffled_loader(setting, ImageFolder(setting.root, work.pipeline(setting)))


def _shuffled_loader(setting: Setting, dataset: Any, loader: Any = DataLoader) -> Any:
    workers = {"num_workers": setting.workers, "persistent_workers": True}
    return loader(dataset, batch_size=setting.batch_size, shuffle=True, **workers)


@cache
def decoded(setting: Setting) -> dict[str, Array]:
    """Each file's pixels at the size that Feedline stores, in one memory map."""
    path = setting.scratch / "pixels"
    layouts = {}
    with path.open("wb") as file:
        for sample in ImageFolder(setting.root).samples:
            pixels = _resized(setting.short_side, sample)[0].permute(1, 2, 0).numpy()
            layouts[sample[0]] = pixels.shape, file.tell()
            file.write(pixels.tobytes())
    content = np.memmap(path, np.uint8, "r")
    return {name: np.ndarray(shape, np.uint8, content, start) for name, (shape, start) in layouts.items()}


def bare_loop(setting: Setting, work: Work) -> Epoch:
    """An upper bound on speed: threads only resize and flip, each into its own buffer.

    The timed loop draws no augmentation parameters, transposes nothing and hands over no batches.
    """
    random = np.random.default_rng(0)
    shape = (setting.size, setting.size)
    crops = Crops(shape, Normalize(MEAN, STD), True, work.scale, flip=True)
    images = list(decoded(setting).values())
    shapes = np.array([image.shape[:2] for image in images])
    draws = crops.draws(shapes, SampleRandom([Job(np.arange(len(images)), (0,))], [len(images)]))
    pool = ThreadPoolExecutor(setting.workers)
    buffers = np.empty((setting.workers, setting.batch_size, *shape, 3), np.uint8)

    def run(rows: Array, buffer: Array) -> int:
        for row, out in zip(rows.tolist(), cycle(buffer)):
            top, left, height, width = draws[row].box
            cv2.resize(images[row][top : top + height, left : left + width], shape, out)
            if draws[row].flip:
                cv2.flip(out, 1, out)
        return len(rows)

    return lambda: sum(pool.map(run, np.array_split(random.permutation(len(images)), setting.workers), buffers))


def albumentations(setting: Setting, work: Work, from_files: bool = True) -> Any:
    """A loader for the workload with every augmentation. OpenCV reads the files, or else it gets `decoded` pixels."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes online
    import albumentations as a

    steps = [a.RandomResizedCrop((setting.size,) * 2, work.scale), a.HorizontalFlip(), a.Rotate(work.rotate, p=1)]
    steps += [a.ColorJitter(work.jitter, work.jitter, work.color, work.color / 4, p=1), a.Erasing(p=work.erase)]
    pipeline = a.Compose([*steps, a.Normalize(MEAN, STD), a.ToTensorV2()])
    read = partial(cv2.imread, flags=cv2.IMREAD_COLOR_RGB) if from_files else decoded(setting).get
    return _shuffled_loader(setting, ImageFolder(setting.root, partial(_apply_albumentations, pipeline), loader=read))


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
        columns = {"image": fields.RGBImageField("raw", setting.short_side), "label": fields.IntField()}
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
    tbl.preprocess_to_tbl(str(_tar(setting)), path, setting.short_side, num_workers=setting.workers)
    options = {"image_size": setting.size, "train_aug": True, "scale": work.scale, "hflip_prob": 0.5}
    return tbl.TblRawImageLoader(path, setting.batch_size, **options)


def _tar(setting: Setting) -> Path:
    path = setting.scratch / "set.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, (file, _) in enumerate(ImageFolder(setting.root).samples):
            tar.add(file, f"{number}.jpg")
    return path


def litdata(setting: Setting, work: Work) -> Any:
    """A LitData loader of raw tensors at the size that Feedline stores, so it too decodes and resizes only once."""
    # Without these, `optimize` deletes data/ and chunks/ in the system's temporary folder.
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(setting.scratch / "lit-chunks")
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(setting.scratch / "lit-data")
    import litdata

    path = setting.scratch / "lit"
    if not path.exists():
        inputs = ImageFolder(setting.root).samples
        read = partial(_resized, setting.short_side)
        litdata.optimize(read, inputs, str(path), chunk_bytes="64MB", num_workers=setting.workers, verbose=False)
    transform = partial(_on_image, work.pipeline(setting, resize=False))
    dataset = litdata.StreamingDataset(str(path), shuffle=True, transform=transform)
    return _shuffled_loader(setting, dataset, litdata.StreamingDataLoader)


def _resized(side: int, sample: tuple[str, int]) -> tuple[Any, int]:
    return v2.functional.pil_to_tensor(v2.Resize(side)(Image.open(sample[0]).convert("RGB"))), sample[1]


def _on_image(pipeline: Any, sample: tuple[Any, int]) -> tuple[Any, int]:
    return pipeline(sample[0]), sample[1]
