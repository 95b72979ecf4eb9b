"""The lines that a command prints when it ends."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer

from feedline.engine.core import Target
from feedline.engine.errors import counted
from feedline.engine.report.page import View
from feedline.engine.report.scores import headline, remarks
from feedline.engine.runs.checkpoint import Saver
from feedline.engine.runs.data import Stock
from feedline.engine.runs.scores import gives_logits
from feedline.models.task import Task, target_of

SLOW_DATA = 0.2


def cautions(data: Stock, model: LightningModule) -> list[str]:
    texts, name = list(data.cautions), type(model).__name__
    if not gives_logits(model) and target_of(data.module).scored:
        texts.append(f"{name} has no forward, so metrics.json holds only what it logs itself.")
    if getattr(data.module, "balance", None) == "loss" and not isinstance(model, Task):
        texts.append(f"balance=loss does nothing unless {name} weights its loss by trainer.datamodule.class_weights.")
    return texts


def about_data(data: Stock, cautions: Sequence[str]) -> list[str]:
    return headed("Data", [data.headline]) + headed("Attention", [*cautions, *data.findings])


def about_training(model: LightningModule, trainer: Trainer, saver: Saver, epochs: int) -> str:
    chosen = "No validation score was logged, so the last is kept"
    if saver.epoch is not None:
        chosen = f"Epoch {saver.epoch + 1} had the best {saver.monitor}, and is kept"
    net = model.net if isinstance(model, Task) else model
    return f"{type(net).__name__}, {counted(epochs, 'epoch')} on {trainer.strategy.root_device.type}. {chosen}."


def about_scores(metrics: dict[str, Any], data: Stock) -> list[str]:
    lines = []
    for split in filter(metrics.get, ("val", "test")):
        scores = metrics[split]
        if "groups" in scores and (target := target_of(data.module)).scored:
            first, others = first_score(target, scores), remarks(target, scores)
            groups = f" in {counted(scores['groups'], 'group')}" if scores["groups"] < scores["rows"] else ""
            lines += headed(split.capitalize(), [f"{first} on {counted(scores['rows'], 'row')}{groups}", others])
        else:
            lines += headed(split.capitalize(), [as_logged(scores)])
    return lines


def about_next(view: View) -> list[str]:
    return headed("Next", [f"{step.text} {step.paste}".strip() for step in view.get("next", ())])


def first_score(target: Target, scores: dict[str, Any]) -> str:
    value, name, low, high = headline(target, scores)
    return f"{name} {value} (95% interval {low} to {high})"


def as_logged(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:{',' if isinstance(value, int) else '.4g'}}" for name, value in scores.items())


def about_waiting(share: float | None, data: Stock) -> list[str]:
    if share is None:
        return []
    return [f"{share:.1%} of training time was spent waiting for data.", *(data.if_slow if share >= SLOW_DATA else [])]


def headed(heading: str, texts: Sequence[str]) -> list[str]:
    return [f"{'' if n else heading:10} {text}" for n, text in enumerate(texts)]


def show(lines: list[str], out: Path) -> None:
    files = ", ".join(sorted(path.name + "/" * path.is_dir() for path in out.iterdir()))
    print("", *lines, *headed("Files", [f"{out}: {files}"]), sep="\n")
