"""The lines that a command prints when it ends."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from feedline.core.datamodule import DataModule
from feedline.core.errors import counted
from feedline.core.samples import SPLITS

SLOW_DATA = 0.2


def about_data(data: LightningDataModule) -> list[str]:
    name = type(data).__name__
    if not isinstance(data, DataModule):
        return [
            f"Data       {name}, which is not a Feedline DataModule. These promises could not be checked for it:",
            "           no group or copy crosses a split; all is fitted on training rows; evaluation is deterministic",
            "           and counts each row once; no row is lost; the same seed gives the same batches.",
        ]
    counts = np.bincount(data.side, minlength=len(SPLITS))
    rows = ", ".join(f"{count:,} {split}" for split, count in zip(SPLITS, counts, strict=True) if count)
    place = "" if data.root == Path() else f" on {data.root}"
    lines = [f"Data       {name}{place}: {counted(len(data.classes), 'class')}; rows: {rows}"]
    return lines + [f"Attention  {finding.text}" for finding in data.findings]


def about_scores(metrics: dict[str, Any]) -> list[str]:
    lines = []
    for split in ("val", "test"):
        if scores := metrics.get(split):
            low, high = scores["accuracy_interval"]
            groups = f" in {counted(scores['groups'], 'group')}" if scores["groups"] < scores["rows"] else ""
            lines += [
                f"{split.capitalize():10} accuracy {scores['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}) on "
                f"{counted(scores['rows'], 'row')}{groups}; macro-F1 {scores['macro_f1']:.1%}",
                f"{'':10} always guessing the largest class scores {scores['largest_class_accuracy']:.1%}",
            ]
    return lines


def about_waiting(share: float | None, data: LightningDataModule) -> list[str]:
    if share is None or not isinstance(data, DataModule):
        return []
    line = f"Waiting    {share:.1%} of training time was spent waiting for data."
    if share < SLOW_DATA:
        return [line]
    if data.decodes_on_the_fly:
        advice = "Samples are decoded anew each epoch: set cache_dir to a writable disk with room."
    elif data.batcher(training=True).runs_user_code:
        advice = (
            "Your transform runs one image at a time: use the built-in augmentation, or raise num_workers."
        )
    else:
        advice = "Raise num_workers or batch_size, and keep cache_dir on a fast local disk."
    return [line, f"{'':10} {advice}"]


def show(lines: list[str], out: Path) -> None:
    files = ", ".join(sorted(path.name + "/" * path.is_dir() for path in out.iterdir()))
    text = "\n".join(["", *lines, f"Files      {out}: {files}"])
    print(text.encode(errors="backslashreplace").decode())  # a file's name need not be valid Unicode
