"""How time and memory grow with the number of samples. Reads memory from Linux's /proc."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from PIL import Image
from torchvision.datasets.folder import pil_loader

from feedline.data.base import DataModule
from feedline.data.images import ImageDataModule
from feedline.engine.readers.listing import list_folder
from feedline.engine.split.seeded_hash import split_groups
from feedline.extras.benchmark.turns import Setting, epoch_of


def measure(setting: Setting) -> None:
    """Print the time and memory of setup for each of `setting.counts` images, then time splitting a million rows."""
    for count in setting.counts:
        folder = setting.scratch / f"{count}-files"
        write_crops(setting.root, folder, count)
        make_module = partial(ImageDataModule, folder, size=32, cache_dir=setting.scratch / "cache")
        for cache in ("cold", "warm"):
            show(f"{count:,} small photos, with a {cache} cache", first_epoch, make_module)
    random = np.random.default_rng(0)
    for groups in (10**6, 10**5):
        keys = random.permutation(10**6).astype(np.uint64) % groups
        labels = random.integers(0, 100, 10**6)
        seconds = timeit(partial(split_groups, keys, labels, (0.7, 0.15, 0.15), 0), number=1)
        print(f"Splitting a million rows in {groups:,} groups: {seconds:.1f} s")


def write_crops(root: Path | None, folder: Path, count: int, mixed: bool = False) -> None:
    """Write `count` JPEGs into ten class folders: 48x48, or of `mixed` sizes.

    Each blends two random crops, as plain crops of one photo would be near duplicates. The crops are of the photos in
    `root`, or of smooth noise if there is none.
    """
    random = np.random.default_rng(0)
    if root:
        names = [name for name in list_folder(root)[0] if name.lower().endswith(ImageDataModule.extensions)]
        originals = (pil_loader(root / name) for name in names[:1000])
    else:
        originals = (Image.fromarray(noise) for noise in random.integers(0, 256, (1000, 32, 32, 3), np.uint8))
    photos: list[Image.Image] = [original.resize((160, 160)) for original in originals]

    def crop(size: tuple[int, int]) -> Image.Image:
        side = random.uniform(48, 110)
        left, top = random.uniform(0, 160 - side, 2)
        return photos[random.integers(len(photos))].resize(size, box=(left, top, left + side, top + side))

    for n in range(count):
        (folder / str(n % 10)).mkdir(parents=True, exist_ok=True)
        size = (int(random.integers(240, 501)), int(random.integers(240, 376))) if mixed else (48, 48)
        Image.blend(crop(size), crop(size), 0.5).save(folder / f"{n % 10}/{n}.jpg")


def show(title: str, work: Callable[..., dict[str, float]], argument: object) -> None:
    """Run `work(argument)` in a fresh process, and print the figures that it returns."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(work, argument).result()
    print(f"\n{title}", *(f"  {name:44} {value:8.2f}" for name, value in figures.items()), sep="\n", flush=True)


def peak_memory(work: Callable[[], object]) -> float:
    """The peak private memory, in MiB, that `work` adds. Mapped files belong to the page cache, and do not count."""

    def private() -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024

    readings = [private()]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(private())

    threading.Thread(target=watch, daemon=True).start()
    work()
    done.set()
    return max(readings) - readings[0]


def first_epoch(make_module: Callable[[], DataModule]) -> dict[str, float]:
    """Measure the time and memory of setting a module up and running one training epoch."""
    logging.getLogger("feedline").setLevel(logging.ERROR)
    began = time.perf_counter()
    memory = peak_memory(lambda: epoch_of(make_module().train_dataloader())())
    return {"setup and one epoch, s": time.perf_counter() - began, "peak private memory added, MiB": memory}
