"""Gather what the report shows, and fill in its template."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from feedline.core import DataModule, Prepared, Tally, Target
from feedline.digests import Array
from feedline.gallery import Gallery
from feedline.report import charts
from feedline.samples import SKIPPED, SPLITS
from feedline.samples.columns import factorize, is_blank

View = dict[str, Any]
# These keep the page small however large the data is. split.csv and metrics.json have the rest.
LISTED, CLASSES, GROUPS, COPIES, MISTAKES = 50, 1000, 50, 12, 16


def write_report(
    out: Path, module: str, cautions: Sequence[str], data: View | None, training: View | None = None
) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("feedline", "report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    view = {"module": module, "cautions": cautions, "chart": charts, "data": data, "training": training}
    (out / "report.html").write_text(pages.get_template("page.html.jinja").render(view), "utf-8", "backslashreplace")


def about_training(
    target: Target,
    tallies: dict[str, Tally],
    metrics: dict[str, Any],
    epochs: Sequence[dict[str, float]],
    remarks: Sequence[str],
) -> View:
    """The mistakes are those of the last split that was scored."""
    (split, tally), names = list(tallies.items())[-1], target.names
    wrong = np.flatnonzero(tally["prediction"] != tally["label"])
    wrong = wrong[np.argsort(-tally["confidence"][wrong], kind="stable")][:MISTAKES]
    mistakes = zip(*(tally[name][wrong] for name in ("label", "prediction", "confidence")), strict=True)
    said = [f"is {names[label]}, called {names[guess]} ({sure:.0%})" for label, guess, sure in mistakes]
    per_class = [pair for pair in metrics[split]["per_class"].items() if pair[1]["support"]]
    return {
        "split": split,
        "metrics": metrics,
        "remarks": remarks,
        "curves": charts.curves(epochs),
        "confusion": charts.confusion(tally["label"], tally["prediction"], names),
        "per_class": sorted(per_class, key=lambda pair: pair[1]["f1"])[:CLASSES],
        "matrix": charts.confusion_picture(tally["label"], tally["prediction"], len(names)),
        "mistakes": (tally["row"][wrong], said),
    }


def about_data(module: DataModule, prepared: Prepared) -> dict[str, Any]:
    samples, split, corpus, classes = prepared.samples, prepared.split, prepared.corpus, prepared.target.names
    used = np.flatnonzero(split != SKIPPED)
    by_class = _by_split(prepared.labels[used], split[used], len(classes))
    grouped = used[~is_blank(samples["group"])[used]]
    groups, group = factorize(samples["group"].take(grouped))
    by_group = _by_split(group, split[grouped], len(groups))

    def listed(rows: Array) -> list[tuple[str, str]]:
        return [(samples.cell("id", row), samples.said[row]) for row in rows[:LISTED].tolist()]

    def show(rows: Array, captions: list[str]) -> Gallery:
        return prepared.show(
            rows, [f"{text}\n{id}" for text, id in zip(captions, samples.texts("id", rows), strict=True)]
        )

    return {
        "show": show,
        "root": "" if corpus.root == Path() else str(corpus.root),
        "rows": dict(zip(SPLITS, np.bincount(split, minlength=len(SPLITS)).tolist(), strict=True)),
        "findings": [(finding.text, len(finding.rows), listed(finding.rows)) for finding in prepared.findings],
        "class_count": len(classes),
        "classes": [(classes[n], by_class[n].tolist()) for n in np.argsort(by_class[:, 0], kind="stable")[:CLASSES]],
        "group_counts": np.count_nonzero(by_group, axis=0).tolist(),
        "groups": [
            (groups[n], by_group[n].tolist()) for n in np.argsort(-by_group.sum(axis=1), kind="stable")[:GROUPS]
        ],
        "sizes": [charts.histogram(name, values) for name, values in corpus.kind.sizes(corpus.store, used).items()],
        "batches": {part: module.show_batch(part) for part in ("train", "val") if len(prepared.rows_in(part))},
        "copies": _copies(prepared, show),
    }


def _by_split(numbers: Array, split: Array, count: int) -> Array:
    return np.bincount(numbers * SKIPPED + split, minlength=count * SKIPPED).reshape(count, SKIPPED)


def _copies(prepared: Prepared, show: Callable[[Array, list[str]], Gallery]) -> dict[str, Any]:
    """Some families of copies: first those with conflicting labels, then those across a given split."""
    samples, copies, rows = prepared.samples, prepared.corpus.copies, prepared.corpus.store.held()
    rows = rows[np.bincount(copies[rows])[copies[rows]] > 1]
    urgent = [members for reason, members in samples.reasons.items() if reason.copies]
    galleries = []
    for family in list(dict.fromkeys(copies[np.concatenate([*urgent, rows])].tolist()))[:COPIES]:
        members = rows[copies[rows] == family][:4]
        about = zip(samples.texts("label", members), prepared.split[members], strict=True)
        if len(members):
            galleries.append(show(members, [f"{label}, {SPLITS[part]}" for label, part in about]))
    return {"count": len(np.unique(copies[rows])), "galleries": galleries}
