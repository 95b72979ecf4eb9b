"""Gather what the report shows, and fill in its template."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.gallery import Gallery
from feedline.core.samples import SKIPPED, SPLITS, number
from feedline.report import charts

# These keep the page small however large the data is. split.csv and metrics.json have the rest.
LISTED, CLASSES, GROUPS, COPIES, MISTAKES = 50, 1000, 50, 12, 16


@dataclass(frozen=True)
class Scores:
    """What training adds to the page. The arrays are about the rows of `split`."""

    split: str
    classes: Sequence[str]
    metrics: dict[str, Any]
    row: Array
    label: Array
    prediction: Array
    confidence: Array
    epochs: Sequence[dict[str, float]]
    remarks: Sequence[str]


def write_report(out: Path, data: object, scores: Scores | None = None, cautions: Sequence[str] = ()) -> None:
    view: dict[str, Any] = {"module": type(data).__name__, "cautions": cautions, "chart": charts}
    if isinstance(data, DataModule):
        view["data"] = _about_data(data)
    if scores:
        view["training"] = _about_training(scores, data)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("feedline", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    (out / "report.html").write_text(pages.get_template("page.html.jinja").render(view), "utf-8", "backslashreplace")


def _about_data(data: DataModule) -> dict[str, Any]:
    samples, used = data.samples, np.flatnonzero(data.side != SKIPPED)
    by_class = _by_split(data.labels[used], data.side[used], len(data.classes))
    grouped = used[samples.group[used] != ""]
    groups, group = number(samples.group[grouped])
    by_group = _by_split(group, data.side[grouped], len(groups))
    return {
        "root": "" if data.root == Path() else str(data.root),
        "rows": dict(zip(SPLITS, np.bincount(data.side, minlength=len(SPLITS)).tolist(), strict=True)),
        "findings": [
            (
                finding.text,
                len(finding.rows),
                [(samples.id[row], samples.note[row]) for row in finding.rows[:LISTED]],
            )
            for finding in data.findings
        ],
        "class_count": len(data.classes),
        "classes": [
            (data.classes[n], by_class[n].tolist()) for n in np.argsort(by_class[:, 0], kind="stable")[:CLASSES]
        ],
        "group_counts": np.count_nonzero(by_group, axis=0).tolist(),
        "groups": [
            (groups[n], by_group[n].tolist()) for n in np.argsort(-by_group.sum(axis=1), kind="stable")[:GROUPS]
        ],
        "sizes": [charts.histogram(name, values) for name, values in data.report_sizes(used).items()],
        "batches": {split: data.show_batch(split) for split in ("train", "val") if len(data.rows_in(split))},
        "copies": _copies(data),
    }


def _by_split(numbers: Array, side: Array, count: int) -> Array:
    return np.bincount(numbers * SKIPPED + side, minlength=count * SKIPPED).reshape(count, SKIPPED)


def _copies(data: DataModule) -> dict[str, Any]:
    """Some families of copies: first those with conflicting labels, then those across a given split."""
    samples, rows = data.samples, data.store.held()
    rows = rows[np.bincount(data.copies[rows])[data.copies[rows]] > 1]
    urgent = [members for topic, members in samples.topics.items() if "copy" in topic]
    families = list(dict.fromkeys(data.copies[np.concatenate([*urgent, rows])].tolist()))
    galleries = []
    for family in families[:COPIES]:
        members = rows[data.copies[rows] == family][:4]
        captions = [f"{samples.label[row]}, {SPLITS[data.side[row]]}\n{samples.id[row]}" for row in members]
        if len(members):
            galleries.append(data.show_rows(members, captions))
    return {"count": len(np.unique(data.copies[rows])), "galleries": galleries}


def _about_training(scores: Scores, data: object) -> dict[str, Any]:
    wrong = np.flatnonzero(scores.prediction != scores.label)
    wrong = wrong[np.argsort(-scores.confidence[wrong], kind="stable")][:MISTAKES]
    mistakes = Gallery([])
    if isinstance(data, DataModule) and len(wrong):
        said = [
            f"is {scores.classes[scores.label[at]]}, called {scores.classes[scores.prediction[at]]} "
            f"({scores.confidence[at]:.0%})"
            for at in wrong
        ]
        mistakes = data.show_rows(
            scores.row[wrong],
            [f"{text}\n{id}" for text, id in zip(said, data.samples.id[scores.row[wrong]], strict=True)],
        )
    per_class = [pair for pair in scores.metrics[scores.split]["per_class"].items() if pair[1]["support"]]
    return {
        "split": scores.split,
        "metrics": scores.metrics,
        "remarks": scores.remarks,
        "curves": charts.curves(scores.epochs),
        "confusion": charts.confusion(scores.label, scores.prediction, scores.classes),
        "per_class": sorted(per_class, key=lambda pair: pair[1]["f1"])[:CLASSES],
        "mistakes": mistakes,
    }
