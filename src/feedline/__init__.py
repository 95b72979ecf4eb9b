"""Feedline: point it at your files, and get a number you can trust, fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feedline.core.datamodule import DataModule as DataModule
    from feedline.errors import DataError as DataError
    from feedline.glyphlab.datamodule import GlyphLabDataModule as GlyphLabDataModule
    from feedline.images.datamodule import ImageDataModule as ImageDataModule
    from feedline.models.classifier import Classifier as Classifier
    from feedline.pretrained.images import Pretrained as Pretrained
    from feedline.pretrained.sequences.models import PretrainedAudio as PretrainedAudio
    from feedline.pretrained.sequences.models import PretrainedText as PretrainedText
    from feedline.runs.load import load as load
    from feedline.samples.table import Samples as Samples
    from feedline.sequences.audio import AudioDataModule as AudioDataModule
    from feedline.sequences.datamodule import SequenceDataModule as SequenceDataModule
    from feedline.sequences.text import TextDataModule as TextDataModule
    from feedline.shards.datamodule import ShardDataModule as ShardDataModule
    from feedline.windows.datamodule import WindowDataModule as WindowDataModule

# Imported on first use, because torch takes seconds to load and `feedline --help` should not.
_HOMES = {
    "DataModule": "core.datamodule",
    "DataError": "errors",
    "Samples": "samples.table",
    "load": "runs.load",
    "Classifier": "models.classifier",
    "Pretrained": "pretrained.images",
    "PretrainedText": "pretrained.sequences.models",
    "PretrainedAudio": "pretrained.sequences.models",
    "ImageDataModule": "images.datamodule",
    "SequenceDataModule": "sequences.datamodule",
    "TextDataModule": "sequences.text",
    "AudioDataModule": "sequences.audio",
    "GlyphLabDataModule": "glyphlab.datamodule",
    "ShardDataModule": "shards.datamodule",
    "WindowDataModule": "windows.datamodule",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
