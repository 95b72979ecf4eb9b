"""Speed of packed shards through Feedline and the `webdataset` library, and memory as the set grows."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from feedline.data.images import ImageDataModule
from feedline.extras.benchmark import growth, speed
from feedline.extras.benchmark.turns import Setting, compare, epoch_of
from feedline.extras.shards.datamodule import ShardDataModule
from feedline.extras.shards.pack import pack


def measure(setting: Setting) -> None:
    work = speed.WORKS["floats"]
    folder = setting.scratch / "shards"
    options = work.options | {"size": setting.size}
    module = speed.feedline(setting, work)
    total_bytes = int(module.decode_samples().store.index["size"].sum())
    pack(module, options, folder, total_bytes // (4 * setting.workers))
    stream = ShardDataModule(str(folder), batch_size=setting.batch_size, num_workers=setting.workers, pin_memory=False)
    contenders = {"Feedline": epoch_of(stream.train_dataloader())}
    if find_spec("webdataset"):
        contenders["webdataset"] = epoch_of(_webdataset(folder, work.pipeline(setting), setting, stream.shuffle_buffer))
    compare(f"from shards: {work.name}", contenders, setting)

    for count in setting.counts:
        files, shards = (setting.scratch / f"{count}-{name}" for name in ("files", "shards"))
        growth.write_crops(setting.root, files, count)
        pack(ImageDataModule(files, size=64, cache_dir=None), {"size": 64}, shards, 50 * 10**6)
        size = sum(path.stat().st_size for path in shards.iterdir()) / 2**20
        growth.show(f"{count:,} samples in {size:,.0f} MiB of shards", _memory, shards)


def _memory(shards: Path) -> dict[str, float]:
    stream = ShardDataModule(str(shards))
    return {
        "peak private memory added by setup, MiB": growth.peak_memory(stream.setup),
        "and then by streaming an epoch, MiB": growth.peak_memory(epoch_of(stream.train_dataloader())),
    }


def _webdataset(folder: Path, pipeline: Any, setting: Setting, buffer: int) -> Any:
    """A `webdataset` loader that batches in the workers, as its documentation advises."""
    import webdataset

    shards = sorted(map(str, folder.glob("train-*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(buffer).decode().to_tuple("npy", "cls")
    batches = samples.map_tuple(partial(_on_array, pipeline), None).batched(setting.batch_size)
    return webdataset.WebLoader(batches, batch_size=None, num_workers=setting.workers, persistent_workers=True)


def _on_array(pipeline: Any, array: Any) -> Any:
    return pipeline(torch.from_numpy(array).permute(2, 0, 1))
