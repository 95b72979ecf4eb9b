"""Images a second, beside `ImageFolder` and whichever other loaders are installed."""

import shutil
from importlib.util import find_spec
from typing import Any

import torch
from torchvision.transforms import v2

from feedline.benchmark import peers
from feedline.benchmark.peers import MEAN, STD, Setting, Work
from feedline.benchmark.turns import Epoch, compare, epoch_of
from feedline.images.datamodule import ImageDataModule
from feedline.models.cnn import SmallCNN

WORKS = (
    Work("resize, crop, flip, jitter, normalised float", None, 0.2, floats=True),
    Work("resized crop, flip, uint8", (0.08, 1), 0, floats=False),
    Work("resized crop, flip, normalised float", (0.08, 1), 0, floats=True),
)


def measure(setting: Setting, turns: int, seconds: float) -> None:
    installed = {
        name: make for name, make in (("FFCV", peers.ffcv), ("LitData", peers.litdata)) if find_spec(name.lower())
    }
    print(f"Beside ImageFolder: {', '.join(installed) or 'nothing, as neither FFCV nor LitData is installed'}.")
    for work in WORKS:
        others = {"ImageFolder": peers.image_folder} | {
            name: make for name, make in installed.items() if work.scale or name != "FFCV"
        }
        loaders = {"Feedline": feedline(setting, work).train_dataloader()}
        loaders |= {name: make(setting, work) for name, make in others.items()}
        compare(work.name, {name: epoch_of(loader) for name, loader in loaders.items()}, turns, seconds)

    work = WORKS[0]
    plain = epoch_of(peers.image_folder(setting, work))

    def cold() -> int:
        shutil.rmtree(setting.scratch / "cold", ignore_errors=True)
        return epoch_of(feedline(setting, work, cache_dir=setting.scratch / "cold").train_dataloader())()

    compare("cold cache: build it and run one epoch", {"Feedline": cold, "ImageFolder": plain}, turns, seconds)
    scored = v2.Compose([v2.ToImage(), v2.CenterCrop(setting.size), v2.ToDtype(torch.float32, scale=True)])
    own = feedline(setting, work, train_transform=work.pipeline(setting), eval_transform=scored)
    compare(
        "a user's own v2 pipeline", {"Feedline": epoch_of(own.train_dataloader()), "ImageFolder": plain}, turns, seconds
    )
    if torch.cuda.is_available():
        compare(
            "training the small CNN on the GPU",
            _on_gpu(feedline(setting, WORKS[1], num_workers="auto", pin_memory=True)),
            turns,
            seconds,
        )


def feedline(setting: Setting, work: Work, **options: Any) -> ImageDataModule:
    """All the images as training rows, as the other loaders have them."""
    defaults: dict[str, Any] = {
        "cache_dir": setting.scratch / "cache",
        "num_workers": setting.workers,
        "pin_memory": False,
    }
    module = ImageDataModule(
        setting.root,
        size=setting.size,
        batch_size=setting.batch_size,
        scale=work.scale,
        jitter=work.jitter,
        flip=True,
        mean=MEAN,
        std=STD,
        normalize="loader" if work.floats else "device",
        val_fraction=0,
        test_fraction=0,
        **defaults | options,
    )
    module.setup("fit")
    return module


def _on_gpu(module: ImageDataModule) -> dict[str, Epoch]:
    net = SmallCNN(3, min(module.make_kind().sides), module.num_classes).cuda()
    optimizer, loader = torch.optim.AdamW(net.parameters()), module.train_dataloader()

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

    resident = [moved(batch) for batch, _ in zip(loader, range(100), strict=False)]
    return {"Feedline": lambda: train(map(moved, loader)), "already on the device": lambda: train(resident)}
