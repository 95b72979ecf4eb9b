"""The lines that a command prints when it ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule, LightningModule, Trainer

from feedline.core.datamodule import DataModule
from feedline.core.errors import counted
from feedline.core.samples import SPLITS
from feedline.core.wrapped import DatasetModule
from feedline.models.classifier import Classifier
from feedline.runs.checkpoint import Saver
from feedline.runs.scores import gives_logits

SLOW_DATA = 0.2


def cautions(data: LightningDataModule, model: LightningModule | None = None) -> list[str]:
    """What Feedline cannot vouch for, because the user's own code is in charge of it."""
    texts, name = [], type(model).__name__
    if not isinstance(data, DataModule):
        texts.append(
            f"{type(data).__name__} is not a Feedline DataModule, so these promises could not be checked: no group or "
            "copy crosses a split; statistics come from training rows only; evaluation is deterministic and counts "
            "each row once; no row is lost; the same seed gives the same batches."
        )
    if isinstance(data, DatasetModule):
        texts.append("The items of a wrapped Dataset are not compared, so copies among them could cross a split.")
    if model and not gives_logits(model):
        texts.append(f"{name} has no forward, so metrics.json holds only what it logs itself.")
    if model and getattr(data, "balance", None) == "loss" and not isinstance(model, Classifier):
        texts.append(f"balance=loss does nothing unless {name} weights its loss by trainer.datamodule.class_weights.")
    return texts


def about_data(data: LightningDataModule, cautions: Sequence[str]) -> list[str]:
    about, findings = type(data).__name__, []
    if isinstance(data, DataModule):
        counts = np.bincount(data.side, minlength=len(SPLITS))
        rows = ", ".join(f"{count:,} {split}" for split, count in zip(SPLITS, counts, strict=True) if count)
        about += (
            f"{'' if data.root == Path() else f' on {data.root}'}: {counted(len(data.classes), 'class')}; rows: {rows}"
        )
        findings = [finding.text for finding in data.findings]
    return headed("Data", [about]) + headed("Attention", [*cautions, *findings])


def about_training(model: LightningModule, trainer: Trainer, saver: Saver, epochs: int) -> str:
    chosen = "No validation score was logged, so the last is kept"
    if saver.epoch is not None:
        chosen = f"Epoch {saver.epoch + 1} had the best {saver.monitor}, and is kept"
    net = model.net if isinstance(model, Classifier) else model
    return f"{type(net).__name__}, {counted(epochs, 'epoch')} on {trainer.strategy.root_device.type}. {chosen}."


def about_scores(metrics: dict[str, Any]) -> list[str]:
    lines = []
    for split in filter(metrics.get, ("val", "test")):
        scores = metrics[split]
        if "accuracy_interval" not in scores:
            lines += headed(split.capitalize(), [", ".join(f"{name} {value:.4g}" for name, value in scores.items())])
            continue
        low, high = scores["accuracy_interval"]
        groups = f" in {counted(scores['groups'], 'group')}" if scores["groups"] < scores["rows"] else ""
        texts = [
            f"accuracy {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) "
            f"on {counted(scores['rows'], 'row')}{groups}",
            f"macro-F1 {scores['macro_f1']:.1%}; "
            f"always guessing the largest class scores {scores['largest_class_accuracy']:.1%}",
        ]
        lines += headed(split.capitalize(), texts)
    return lines


def about_waiting(share: float | None, data: LightningDataModule) -> list[str]:
    if share is None or not isinstance(data, DataModule):
        return []
    line = f"{share:.1%} of training time was spent waiting for data."
    if share < SLOW_DATA:
        return [line]
    if data.decodes_on_the_fly:
        return [
            line,
            "Samples are decoded anew each epoch: keep the data, or cache_dir, on a fast disk with room.",
        ]
    if data.batcher(training=True).runs_user_code:
        return [
            line,
            "Your own code runs one sample at a time: use the built-in augmentation, or raise num_workers.",
        ]
    return [line, "Raise num_workers or batch_size, and keep cache_dir on a fast local disk."]


def headed(heading: str, texts: Sequence[str]) -> list[str]:
    return [f"{'' if n else heading:10} {text}" for n, text in enumerate(texts)]


def show(lines: list[str], out: Path) -> None:
    files = ", ".join(sorted(path.name + "/" * path.is_dir() for path in out.iterdir()))
    print("", *lines, *headed("Files", [f"{out}: {files}"]), sep="\n")
