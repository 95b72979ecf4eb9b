"""Throughput in images a second, against `ImageFolder` and whichever other loaders are installed."""

import shutil
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import Any

import torch
from torchvision.transforms import v2

from feedline.data.images import ImageDataModule
from feedline.extras.benchmark import peers
from feedline.extras.benchmark.peers import Work
from feedline.extras.benchmark.turns import Epoch, Setting, compare, epoch_of
from feedline.models.cnn import SmallCNN

AREAS = (0.08, 1)  # of a resized crop, as is usual for ImageNet
WORKS = {
    "jitter": Work("resize, crop, flip, jitter, normalised float", None, floats=True, jitter=0.2),
    "bytes": Work("resized crop, flip, uint8", AREAS, floats=False),
    "floats": Work("resized crop, flip, normalised float", AREAS, floats=True),
    "strong": Work("resized crop, flip, rotation, colour, erasing, normalised float", AREAS, True, 0.4, 15, 0.4, 0.25),
}
COMPARISONS = (*WORKS, "cold", "three", "own", "gpu")


def measure(setting: Setting) -> None:
    for name in setting.only:
        if name in WORKS:
            compare(WORKS[name].name, _beside_peers(setting, name), setting)
        elif name in ("cold", "three"):
            epochs = 1 if name == "cold" else 3
            compare(f"from files to the end of epoch {epochs}: {WORKS['floats'].name}", _cold(setting, epochs), setting)
        elif name == "own":
            compare("a user's own v2 pipeline", _user_transform(setting, WORKS["jitter"]), setting)
        elif torch.cuda.is_available():
            module = feedline(setting, WORKS["bytes"], num_workers="auto", pin_memory=True)
            compare("training the small CNN on the GPU", _on_gpu(module), setting)


def feedline(setting: Setting, work: Work, **changes: Any) -> ImageDataModule:
    """An `ImageDataModule`, set up for the workload, that trains on all the images as the other loaders do."""
    options = setting.module_options
    options.update(size=setting.size, normalize="loader" if work.floats else "device", num_workers=setting.workers)
    options.update(pin_memory=False, val_fraction=0, test_fraction=0)
    steps = {} if "train_transform" in changes else work.options
    return ImageDataModule(**steps | options | changes)


def _beside_peers(setting: Setting, name: str) -> dict[str, Epoch]:
    """An epoch of one workload for Feedline, and for each installed loader that is compared on it."""
    work = WORKS[name]
    module = feedline(setting, work)
    epochs = {"Feedline": epoch_of(module.train_dataloader())}
    if name == "bytes":
        epochs["bare loop"] = peers.bare_loop(setting, work, module)
    if name in ("bytes", "floats") and find_spec("ffcv"):
        epochs["FFCV"] = epoch_of(peers.ffcv(setting, work))
    if name == "floats" and find_spec("turboloader"):
        epochs["TurboLoader"] = epoch_of(peers.turboloader_warm(setting, work))
    if name == "strong" and find_spec("albumentations"):
        epochs["Albumentations"] = epoch_of(peers.albumentations(setting, work))
        epochs["the same, decoded"] = epoch_of(peers.albumentations(setting, work, peers.decoded(module).get))
    return epochs | {"ImageFolder": epoch_of(peers.image_folder(setting, work))}


def _cold(setting: Setting, epochs: int) -> dict[str, Epoch]:
    """Each contender starts from the files, and runs so many epochs. Feedline also splits and finds duplicates."""
    work = WORKS["floats"]

    def ours() -> Any:
        shutil.rmtree(setting.scratch / "cold", ignore_errors=True)
        return feedline(setting, work, cache_dir=setting.scratch / "cold").train_dataloader()

    def from_files(make_loader: Callable[[], Any]) -> int:
        epoch = epoch_of(make_loader())
        return sum(epoch() for _ in range(epochs))

    makers: dict[str, Callable[[], Any]] = {"Feedline": ours, "ImageFolder": partial(peers.image_folder, setting, work)}
    if find_spec("turboloader"):
        makers["TurboLoader, tar"] = partial(peers.turboloader_cold, setting)
        makers["TurboLoader, raw"] = partial(peers.turboloader_warm, setting, work)
    return {name: partial(from_files, make_loader) for name, make_loader in makers.items()}


def _user_transform(setting: Setting, work: Work) -> dict[str, Epoch]:
    """An epoch with a torchvision `train_transform`, for Feedline and for `ImageFolder`."""
    eval_transform = v2.Compose([v2.ToImage(), v2.CenterCrop(setting.size), v2.ToDtype(torch.float32, scale=True)])
    own = feedline(setting, work, train_transform=work.pipeline(setting), eval_transform=eval_transform)
    return {"Feedline": epoch_of(own.train_dataloader()), "ImageFolder": epoch_of(peers.image_folder(setting, work))}


def _on_gpu(module: ImageDataModule) -> dict[str, Epoch]:
    """Training epochs fed by Feedline and, as an upper bound, by batches that are already on the GPU."""
    loader = module.train_dataloader()
    net = SmallCNN(3, min(module.make_modality().sides), module.num_classes).cuda()
    optimizer = torch.optim.AdamW(net.parameters())

    def moved(batch: dict[str, torch.Tensor]) -> Any:
        return module.on_after_batch_transfer({key: values.cuda(non_blocking=True) for key, values in batch.items()}, 0)

    def train(batches: Any) -> int:
        rows = 0
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(batch["input"]), batch["label"]).backward()
            optimizer.step()
            rows += len(batch["label"])
        torch.cuda.synchronize()
        return rows

    resident = list(map(moved, islice(loader, 100)))
    return {"Feedline": lambda: train(map(moved, loader)), "already on the device": lambda: train(resident)}
