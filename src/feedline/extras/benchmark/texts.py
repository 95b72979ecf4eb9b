"""`TextDataModule` against a `DataLoader` that pads token ids which are already in memory."""

from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from feedline.data.sequences import SequenceDataModule
from feedline.data.text import TextDataModule
from feedline.extras.benchmark.turns import Epoch, Setting, compare, epoch_of


def measure(setting: Setting) -> None:
    module = TextDataModule(**setting.module_options | setting.data)
    compare("Texts as padded ids", {"Feedline": epoch_of(module.train_dataloader())} | plain(module, setting), setting)


def plain(module: SequenceDataModule, setting: Setting) -> dict[str, Epoch]:
    """Loaders of a list of the module's finished training samples, with workers and without. They only pad."""
    dataset: Any = module.dataset("train")
    samples = [(sample["input"].clone(), int(sample["label"])) for sample in dataset]
    return setting.plain_epochs("DataLoader", samples, collate_fn=_pad)


def _pad(samples: list[tuple[torch.Tensor, int]]) -> tuple[torch.Tensor, ...]:
    inputs, labels = zip(*samples, strict=True)
    lengths = [one.shape[0] for one in inputs]
    return pad_sequence(list(inputs), batch_first=True), torch.tensor(lengths), torch.tensor(labels)
