"""Feedline: point it at your files, and get a number you can trust, fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feedline.extras import has_extra

if TYPE_CHECKING:
    from feedline.data.arrays import ArrayDataModule as ArrayDataModule
    from feedline.data.audio import AudioDataModule as AudioDataModule
    from feedline.data.base import DataModule as DataModule
    from feedline.data.glyphlab import GlyphLabDataModule as GlyphLabDataModule
    from feedline.data.images import ImageDataModule as ImageDataModule
    from feedline.data.sequences import SequenceDataModule as SequenceDataModule
    from feedline.data.text import TextDataModule as TextDataModule
    from feedline.engine.commands.load import load as load
    from feedline.engine.errors import DataError as DataError
    from feedline.engine.loading.batch_sampler import BatchSampler as BatchSampler
    from feedline.engine.samples.table import Samples as Samples
    from feedline.extras.pretrained.images import Pretrained as Pretrained
    from feedline.extras.pretrained.sequences.models import PretrainedAudio as PretrainedAudio
    from feedline.extras.pretrained.sequences.models import PretrainedText as PretrainedText
    from feedline.extras.shards.datamodule import ShardDataModule as ShardDataModule
    from feedline.extras.windows.datamodule import WindowDataModule as WindowDataModule
    from feedline.models.classifier import Classifier as Classifier
    from feedline.models.series import SeriesClassifier as SeriesClassifier
    from feedline.parts import find_duplicates as find_duplicates
    from feedline.parts import group_split as group_split
    from feedline.parts import pad_collate as pad_collate

# Imported on first use, because torch takes seconds to load and `feedline --help` should not.
_HOMES = {
    "DataModule": "data.base",
    "DataError": "engine.errors",
    "group_split": "parts",
    "BatchSampler": "engine.loading.batch_sampler",
    "pad_collate": "parts",
    "find_duplicates": "parts",
    "Samples": "engine.samples.table",
    "load": "engine.commands.load",
    "Classifier": "models.classifier",
    "SeriesClassifier": "models.series",
    "Pretrained": "extras.pretrained.images",
    "PretrainedText": "extras.pretrained.sequences.models",
    "PretrainedAudio": "extras.pretrained.sequences.models",
    "ImageDataModule": "data.images",
    "ArrayDataModule": "data.arrays",
    "SequenceDataModule": "data.sequences",
    "TextDataModule": "data.text",
    "AudioDataModule": "data.audio",
    "GlyphLabDataModule": "data.glyphlab",
    "ShardDataModule": "extras.shards.datamodule",
    "WindowDataModule": "extras.windows.datamodule",
}
_HOMES = {
    name: home for name, home in _HOMES.items() if not home.startswith("extras.") or has_extra(home.split(".")[1])
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
