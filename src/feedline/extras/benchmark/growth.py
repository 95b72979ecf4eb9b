"""How time and memory grow with the number of samples. Reads memory from Linux's /proc."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedline.data.images import ImageDataModule
from feedline.engine.duplicates.families import find_families
from feedline.engine.readers.listing import list_folder
from feedline.engine.split.assign import assign_splits
from feedline.engine.split.seeded_hash import split_groups
from feedline.extras.benchmark.turns import Setting


def measure(setting: Setting) -> None:
    """Print the time and memory of setup for each of `setting.counts` images, then time splitting a million rows."""
    for count in setting.counts:
        folder = setting.scratch / f"{count}-files"
        write_crops(setting.root, folder, count)
        show(f"{count:,} small photos", _figures, folder, setting.scratch / "cache")
    random = np.random.default_rng(0)
    for groups in (10**6, 10**5):
        keys = random.permutation(10**6).astype(np.uint64) % groups
        labels = random.integers(0, 100, 10**6)
        seconds = _seconds(lambda: split_groups(keys, labels, (0.7, 0.15, 0.15), 0))  # noqa: B023
        print(f"Splitting a million rows in {groups:,} groups: {seconds:.1f} s")


def write_crops(root: Path, folder: Path, count: int, mixed: bool = False) -> None:
    """Write `count` JPEGs into ten class folders, made from the photos in `root`: 48x48, or of `mixed` sizes.

    Each blends two random crops, as plain crops of one photo would be near duplicates.
    """
    random = np.random.default_rng(0)
    names = [name for name in list_folder(root)[0] if name.lower().endswith(ImageDataModule.extensions)]
    photos = []
    for name in names[:1000]:
        with Image.open(root / name) as opened:
            photos.append(opened.convert("RGB").resize((160, 160)))

    def crop(size: tuple[int, int]) -> Image.Image:
        side = random.uniform(48, 110)
        left, top = random.uniform(0, 160 - side, 2)
        return photos[random.integers(len(photos))].resize(size, box=(left, top, left + side, top + side))

    for n in range(count):
        (folder / str(n % 10)).mkdir(parents=True, exist_ok=True)
        size = (int(random.integers(240, 501)), int(random.integers(240, 376))) if mixed else (48, 48)
        Image.blend(crop(size), crop(size), 0.5).save(folder / f"{n % 10}/{n}.jpg")


def show(title: str, work: Callable[..., dict[str, float]], *arguments: Any) -> None:
    """Run `work(*arguments)` in a fresh process, and print the figures that it returns."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(work, *arguments).result()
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


def _figures(folder: Path, cache_dir: Path) -> dict[str, float]:
    """Time cold and warm setup, and the duplicate search and split, on one folder of images."""

    def ready() -> ImageDataModule:
        module = ImageDataModule(folder, size=32, cache_dir=cache_dir)
        module.setup("fit")
        return module

    def list_and_stat() -> None:
        for parent, _, names in os.walk(folder):
            for name in names:
                os.stat(os.path.join(parent, name))

    def search_and_split() -> None:
        _, copies = find_families(decoded.samples, store, decoded.modality.similarity(), module)
        strata = module.make_target().tags(decoded.samples).strata()
        assign_splits(decoded.samples, strata, store.index["raw_digest"], copies, module)

    began = time.perf_counter()
    memory = peak_memory(lambda: sum(1 for _ in ready().train_dataloader()))
    cold = time.perf_counter() - began
    module = ready()
    warm, listing = np.median([(_seconds(ready), _seconds(list_and_stat)) for _ in range(5)], axis=0)
    decoded = module.decode_samples()
    store = decoded.store
    store.folder = None  # so that the search is not answered from the cache
    return {
        "cold setup and one epoch, s": cold,
        "peak private memory added by those, MiB": memory,
        "the store's index, MiB": store.index.nbytes / 2**20,
        "warm setup, s": warm,
        "warm setup over listing and stat-ing": warm / listing,
        "copy search and split, s": _seconds(search_and_split),
    }


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
