"""`AudioDataModule` against a `DataLoader` that pads features in memory, and against Lhotse with stored features."""

from importlib.util import find_spec
from typing import Any

from torch.utils.data import DataLoader, Dataset

from feedline.data.audio import AudioDataModule
from feedline.engine.sequences.mel import FRAMES_PER_SECOND
from feedline.extras.benchmark.texts import plain
from feedline.extras.benchmark.turns import Epoch, Setting, compare, epoch_of


def measure(setting: Setting) -> None:
    module, noisy = (AudioDataModule(hiss=hiss, **setting.module_options | setting.data) for hiss in (False, True))
    epochs = {"Feedline": epoch_of(module.train_dataloader())} | plain(module, setting)
    if find_spec("lhotse"):
        epochs |= _lhotse(module, setting)
    epochs["Feedline, with hiss"] = epoch_of(noisy.train_dataloader())
    compare("Clips as padded log-mel frames", epochs, setting)


def _lhotse(module: AudioDataModule, setting: Setting) -> dict[str, Epoch]:
    """The same finished frames, stored uncompressed, with Lhotse's bucketing sampler."""
    import lhotse
    from lhotse.dataset import DynamicBucketingSampler, PrecomputedFeatures

    cuts = []
    dataset: Any = module.dataset("train")
    with lhotse.NumpyFilesWriter(setting.scratch / "lhotse") as writer:
        for number, sample in enumerate(dataset):
            frames = sample["input"].numpy()
            seconds = len(frames) / FRAMES_PER_SECOND
            place = writer.name, writer.storage_path, writer.write(f"{number:06}", frames)
            timing = 1 / FRAMES_PER_SECOND, module.sample_rate, 0, seconds
            features = lhotse.Features("fbank", *frames.shape, *timing, *place)
            cuts.append(lhotse.MonoCut(str(number), 0, seconds, 0, features=features))

    class Padded(Dataset[Any]):
        def __getitem__(self, batch: Any) -> Any:
            return PrecomputedFeatures()(batch)

    epochs = {}
    for workers in (0, setting.workers):
        sampler = DynamicBucketingSampler(lhotse.CutSet(cuts), max_cuts=setting.batch_size, shuffle=True)
        loader = DataLoader(Padded(), None, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
        epochs[f"Lhotse, {workers} workers"] = epoch_of(loader)
    return epochs
