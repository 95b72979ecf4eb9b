"""Transfer learning from a transformers model, for texts or audio. The pretrained weights decide the preprocessing."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.utils._pytree import tree_map_only

from feedline.engine.contract import Sizes
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import FEATURES
from feedline.engine.evaluation.data_info import datamodule_of
from feedline.engine.evaluation.pooling import pool, usual_logits, window_starts
from feedline.engine.loading.collate import Batch
from feedline.engine.sequences import hub
from feedline.engine.sequences.pretrained_inputs import Pieces, Waves
from feedline.extras.pretrained.backbone import Backbone
from feedline.extras.pretrained.features import stacked, whole_rows
from feedline.extras.pretrained.model import Transfer
from feedline.extras.pretrained.sequences.nets import HOP, TextNet, WaveNet, WhisperNet, unpadded
from feedline.models.metrics import MetricOptions

MOST_FITTED = 1000  # training rows by which the features are standardised
STEPS_AT_ONCE = 8192  # the most steps in one forward pass over the windows of a long row


@dataclass(frozen=True)
class Transformer(Backbone):
    """A backbone from transformers. A row's features are `[windows,D]`."""

    library = "transformers"

    def model(self, sizes: Sizes, **changes: Any) -> Any:
        """Load the transformers model, with `changes` to its config.

        A checkpoint has the config and the weights, so restoring needs neither the hub nor a local folder.
        """
        if "config" in sizes:
            return hub.load_model(sizes["config"])
        sizes["config"] = hub.load_config(self.source) | changes
        # Per-step features are not cached, as they would take many times the space of the samples.
        sizes["separable"] = not sizes["dense"]
        return hub.load_model(sizes["config"], self.source)

    def features(self, net: Any, batch: Batch) -> list[torch.Tensor]:
        if "whole_input" not in batch:
            return list(net.features(batch["input"], batch["length"])[:, None])
        size = batch["input"].shape[1]
        features = []
        for row in whole_rows(batch):
            starts = torch.tensor(window_starts(len(row), size))
            positions = starts[:, None] + torch.arange(min(size, len(row)))
            windows = (row[chunk] for chunk in positions.split(max(1, STEPS_AT_ONCE // size)))
            features.append(torch.cat([net.features(chunk, unpadded(chunk)) for chunk in windows]))
        return features

    def head_logits(self, net: Any, batch: Batch) -> torch.Tensor:
        logits: torch.Tensor = net.head(batch[FEATURES])
        return logits


class SequenceTransfer(Transfer):
    """The LightningModule that `PretrainedText` and `PretrainedAudio` share."""

    def head_logits(self, batch: Batch) -> torch.Tensor:
        """Compute logits `[B,K]` from cached features. A long row's windows are pooled, just as in evaluation."""
        logits = super().head_logits(batch)
        if logits.shape[1] == 1:
            return logits[:, 0]
        counts = batch[FEATURES].any(dim=2).sum(dim=1).tolist()  # each row's windows, less the padding
        usual = usual_logits(datamodule_of(self)).to(self.device)
        rows = (row[: max(count, 1)].float() for row, count in zip(logits, counts, strict=True))
        return torch.stack([pool(row, self.sizes["target"], usual) for row in rows])

    def on_train_start(self) -> None:
        """Standardise the last layer's input, so that one learning rate suits any backbone."""
        net: Any = self.net
        if net.head.fitted or net.each_step:
            return
        prepared = datamodule_of(self).for_training()
        rows = prepared.rows_in("train")
        rows = rows[:: -(-len(rows) // MOST_FITTED)]
        store = self.features(datamodule_of(self), prepared.batches("val")).of(rows)
        net.head.fit(torch.cat([stacked(store, row)[0] for row in rows[:, None]]).to(self.device))


class PretrainedText(SequenceTransfer):
    """A pretrained text model with a new last layer.

    Args:
        name: A text model on the Hugging Face hub. The default is for English.
        weights: A folder with the model and its tokeniser, as transformers saves them, in place of name and hub.
        lr: The highest learning rate of the new last layer.
        body_lr: That of the pretrained layers, such as 5e-5 to fine-tune them. With 0 they stay as they are.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the default loss for classes, in training alone.
        loss: A module that is called as loss(logits, labels), in training and for val/loss.
        metrics: More torchmetrics classes by name, such as {top3: mine.Top3}.
    """

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        weights: str | None = None,
        lr: float = 3e-3,
        body_lr: float = 0.0,
        weight_decay: float = 0.3,
        label_smoothing: float = 0.0,
        loss: nn.Module | None = None,
        metrics: MetricOptions | None = None,
    ) -> None:
        super().__init__(
            TextBackbone(_source(name, weights), body_lr), lr, weight_decay, label_smoothing, loss, metrics
        )
        self.save_hyperparameters(ignore=["loss", "metrics"], logger=False)


class TextBackbone(Transformer):
    def required_data_options(self) -> dict[str, Any]:
        return {"tokenizer": self.source}

    def check(self, data: ManagedData | None, sizes: Sizes) -> None:
        modality = data.for_training().decoded.modality if data else None
        if data is None or not isinstance(modality, Pieces) or modality.tokenizer != self.source:
            raise DataError("PretrainedText needs a TextDataModule with its tokeniser. Pass **model.preprocessing.")
        sizes |= {name: data.for_training().statistics[name] for name in ("before", "after")}

    def build(self, sizes: Sizes) -> nn.Module:
        net = TextNet(self.model(sizes), sizes["num_classes"], sizes["dense"], sizes["before"], sizes["after"])
        return self.freeze(net)


class PretrainedAudio(SequenceTransfer):
    """A pretrained model for sound with a new last layer.

    Args:
        name: A Whisper, wav2vec 2.0, HuBERT or WavLM model on the Hugging Face hub.
        weights: A folder with the model and its features, as transformers saves them, in place of name and hub.
        lr: The highest learning rate of the new last layer.
        body_lr: That of the pretrained layers, such as 5e-5 to fine-tune them. With 0 they stay as they are.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the default loss for classes, in training alone.
        loss: A module that is called as loss(logits, labels), in training and for val/loss.
        metrics: More torchmetrics classes by name, such as {top3: mine.Top3}.
    """

    def __init__(
        self,
        name: str = "openai/whisper-tiny",
        weights: str | None = None,
        lr: float = 3e-3,
        body_lr: float = 0.0,
        weight_decay: float = 0.3,
        label_smoothing: float = 0.0,
        loss: nn.Module | None = None,
        metrics: MetricOptions | None = None,
    ) -> None:
        super().__init__(
            AudioBackbone(_source(name, weights), body_lr), lr, weight_decay, label_smoothing, loss, metrics
        )
        self.save_hyperparameters(ignore=["loss", "metrics"], logger=False)

    def configure_callbacks(self) -> list[Callback]:
        return [*super().configure_callbacks(), KeepWavesExact()]


class KeepWavesExact(Callback):
    """Under bf16-true, Lightning rounds all floats of a batch. In a wave, that noise drowns the faint bands."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        plugin = trainer.precision_plugin
        convert = partial(type(plugin).convert_input, plugin)

        def convert_unless_wave(values: torch.Tensor) -> Any:
            return values if values.ndim == 3 and values.shape[2] == HOP else convert(values)

        if trainer.precision in ("bf16-true", "16-true"):
            vars(plugin)["convert_input"] = partial(tree_map_only, torch.Tensor, convert_unless_wave)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        vars(trainer.precision_plugin).pop("convert_input", None)


class AudioBackbone(Transformer):
    def required_data_options(self) -> dict[str, Any]:
        return {"waves": True, "sample_rate": hub.load_audio_settings(self.source)["sample_rate"]}

    def check(self, data: ManagedData | None, sizes: Sizes) -> None:
        modality = data.for_training().decoded.modality if data else None
        sizes |= hub.load_audio_settings(self.source)
        if not isinstance(modality, Waves) or modality.sample_rate != sizes["sample_rate"]:
            raise DataError("PretrainedAudio needs an AudioDataModule that gives waves. Pass **model.preprocessing.")
        max_positions = hub.load_config(self.source).get("max_source_positions")
        if max_positions and modality.max_length > 2 * max_positions:
            raise DataError(f"{self.source} hears {2 * max_positions:,} frames at a time. Lower max_length to that.")

    def build(self, sizes: Sizes) -> nn.Module:
        # Masking draws from NumPy, fails on short clips and, like dropping layers, leaves weights unused.
        model = self.model(sizes, mask_time_prob=0.0, mask_feature_prob=0.0, layerdrop=0.0)
        if model.config.model_type == "whisper":
            return self.freeze(WhisperNet(model, sizes["num_classes"], sizes["dense"]))
        return self.freeze(WaveNet(model, sizes["num_classes"], sizes["dense"], sizes["normalize"]))

    def is_augmented(self, data: ManagedData) -> bool:
        return any(map(data.transform_module().given_option, ("decibels", "stretch", "hiss")))


def _source(name: str, weights: str | None) -> str:
    return str(Path(weights).expanduser()) if weights else name
