"""The lines that a command prints when it ends."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer

from feedline.engine.contract import SizedByData
from feedline.engine.core import Target
from feedline.engine.errors import counted, some
from feedline.engine.evaluation.data_info import ours
from feedline.engine.report.charts import is_per_class
from feedline.engine.report.page import View
from feedline.engine.report.scores import headline
from feedline.engine.runs.checkpoint import Saver
from feedline.engine.runs.data import RunData
from feedline.engine.runs.scores import Scores

SLOW_DATA = 0.2


def cautions(scores: Scores, model: LightningModule) -> list[str]:
    texts = [*scores.data.cautions, *scores.refusals[:1]]
    module = ours(scores.data.module)
    if module and module.balance == "loss" and not isinstance(model, SizedByData):
        name = type(model).__name__
        texts.append(f"balance=loss does nothing unless {name} weights its loss by trainer.datamodule.class_weights.")
    return texts


def about_shortcut(data: RunData, scores: Scores | None = None) -> list[str]:
    validation = scores.scores.get("val") if scores else None
    return headed("Shortcut", [data.shortcut.describe(validation)] if data.shortcut else [])


def about_data(data: RunData, cautions: Sequence[str]) -> list[str]:
    return headed("Data", [data.headline, *data.details]) + headed("Attention", [*cautions, *data.findings])


def about_training(model: LightningModule, trainer: Trainer, saver: Saver, epochs: int) -> str:
    if saver.monitor and saver.epoch is not None:
        kept = f"Epoch {saver.epoch + 1} had the best {saver.monitor.name}, and is kept"
    elif saver.validation_names:
        kept = f"The last is kept. To choose by {some(saver.validation_names, 3)}, give --monitor and --monitor_mode"
    else:
        kept = "No validation score was logged, so the last is kept"
    net = model.net if isinstance(model, SizedByData) else model
    return f"{type(net).__name__}, {counted(epochs, 'epoch')} on {trainer.strategy.root_device.type}. {kept}."


def about_network(model: LightningModule, data: RunData) -> list[str]:
    module = ours(data.module)
    net = model.net if isinstance(model, SizedByData) else None
    text = module.describe_network(net) if module and net is not None else None
    return [text] if text else []


def about_scores(scores: Scores) -> list[str]:
    """For each split, the engine's scores, and what the model logged beyond those."""
    lines = []
    target = scores.data.target
    for split in ("val", "test"):
        own = scores.scores.get(split, {})
        further = further_logged(scores, split)
        if split in scores.results:
            groups = f" in {counted(own['groups'], 'group')}" if own["groups"] < own["rows"] else ""
            texts = [f"{first_score(target, own)} on {counted(own['rows'], 'row')}{groups}", target.remarks(own)]
            texts += [f"logged: {as_logged(further)}"] if further else []
        else:
            texts = [as_logged(own | further)] if own or further else []
        lines += headed(split.capitalize(), texts)
    return lines


def further_logged(scores: Scores, split: str) -> dict[str, float]:
    """What the model logged, less the engine's own figures and those for each class."""
    own = scores.scores.get(split, {})
    logged = scores.logged.get(split, {})
    return {name: value for name, value in logged.items() if not is_per_class(name) and not _repeats(name, value, own)}


def _repeats(name: str, value: float, own: dict[str, Any]) -> bool:
    """Whether a logged value, such as val/accuracy, is one of the engine's."""
    same_name = own.get(name.rpartition("/")[2])
    return isinstance(same_name, float) and math.isclose(value, same_name, rel_tol=1e-3, abs_tol=1e-6)


def about_next(view: View) -> list[str]:
    return headed("Next", [f"{step.text} {step.paste}".strip() for step in view.get("next", ())])


def first_score(target: Target, scores: dict[str, Any]) -> str:
    value, name, low, high = headline(target, scores)
    return f"{name} {value} (95% interval {low} to {high})"


def as_logged(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:{',' if isinstance(value, int) else '.4g'}}" for name, value in scores.items())


def about_waiting(share: float | None, data: RunData) -> list[str]:
    if share is None:
        return []
    return [f"{share:.1%} of training time was spent waiting for data.", *(data.if_slow if share >= SLOW_DATA else [])]


def headed(heading: str, texts: Sequence[str]) -> list[str]:
    return [f"{'' if n else heading:10} {text}" for n, text in enumerate(texts)]


def show(lines: list[str], out: Path) -> None:
    files = ", ".join(sorted(path.name + "/" * path.is_dir() for path in out.glob("*")))
    print("", *lines, *headed("Files", [f"{out}: {files}"] if files else []), sep="\n")
