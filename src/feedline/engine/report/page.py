"""Gather what the report shows about the data, and render the HTML templates."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.errors import counted, some
from feedline.engine.files import written
from feedline.engine.gallery import Gallery
from feedline.engine.report import charts
from feedline.engine.report.charts import View as View
from feedline.engine.samples import SKIPPED, SPLITS
from feedline.engine.samples.columns import is_blank
from feedline.engine.split.findings import FIRST

# These keep the page small however large the data is. split.csv and metrics.json have the rest.
MAX_LISTED = 50  # rows for each finding
MAX_CLASSES = 1000
MAX_GROUPS = 50
MAX_FAMILIES = 12  # of near duplicates
MAX_MEMBERS = 6  # of each family


def write_report(
    out: Path, module: str, cautions: Sequence[str], data: View | None, training: View | None = None
) -> None:
    """Write a run's report.html. `data` comes from `about_data`, and `training` from `report/scores.py`."""
    write_page(out, "page", module=module, cautions=cautions, chart=charts, data=data, training=training)


def write_page(out: Path, template: str, **view: Any) -> None:
    """Render `<template>.html.jinja` with the variables in `view`, as report.html in the folder `out`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feedline.engine", "report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template(f"{template}.html.jinja").render(view)
    with written(out / "report.html") as draft:
        draft.write_text(page, "utf-8", "backslashreplace")


def about_data(module: ManagedData, prepared: Prepared) -> View:
    """The report's view of the data: split sizes, findings, classes, groups, sample batches and near duplicates."""
    samples = prepared.samples
    split = prepared.split
    decoded = prepared.decoded
    target = prepared.target
    used = np.flatnonzero(split != SKIPPED)
    tags = target.tags(samples)
    parts = list(map(prepared.rows_in, SPLITS[:SKIPPED]))
    by_tag = np.column_stack(list(map(tags.counts, parts)))
    rarest_first = [n for n in np.argsort(by_tag[:, 0], kind="stable") if by_tag[n].any()]

    def listed(rows: Array) -> list[tuple[str, str]]:
        return [(samples.cell("id", row), samples.said[row]) for row in rows[:MAX_LISTED].tolist()]

    return {
        "show": partial(_gallery, prepared),
        "root": "" if decoded.root == Path() else str(decoded.root),
        "rows": dict(zip(SPLITS, np.bincount(split, minlength=len(SPLITS)).tolist(), strict=True)),
        "first": [(one.text.removesuffix(one.paste), one.paste) for one in prepared.findings if one.urgency == FIRST],
        "findings": [(one.text, len(one.rows), listed(one.rows)) for one in prepared.findings if one.urgency != FIRST],
        "learnt": counted(len(target.names), target.noun) if target.names else "",
        "classes": [(tags.names[n], by_tag[n].tolist()) for n in rarest_first[:MAX_CLASSES]],
        "group_counts": [len(np.unique(prepared.groups[rows])) for rows in parts],
        "groups": _largest_groups(prepared, used),
        "sizes": [
            charts.histogram(name, values) for name, values in decoded.modality.sizes(decoded.store, used).items()
        ],
        "batches": {part: module.show_batch(part) for part in ("train", "val") if len(prepared.rows_in(part))},
        "families": _families(prepared),
    }


def _gallery(prepared: Prepared, rows: Array, captions: list[str]) -> Gallery:
    """Show rows with their ids under their captions."""
    ids = prepared.samples.texts("id", rows)
    return prepared.show(rows, [f"{text}\n{id}" for text, id in zip(captions, ids, strict=True)])


def _largest_groups(prepared: Prepared, used: Array) -> list[tuple[str, list[int]]]:
    """The names of the largest declared groups, each with its number of rows in each split.

    Groups are counted as the metrics count them: those that share duplicates, or differ only in spelling, are merged.
    """
    named = used[~is_blank(prepared.samples["group"])[used]]
    groups = prepared.groups[used]
    lines = []
    for key, _ in Counter(prepared.groups[named].tolist()).most_common(MAX_GROUPS):
        members = used[groups == key]
        names = set(prepared.samples.texts("group", members)) - {""}
        lines.append((some(sorted(names), 3), np.bincount(prepared.split[members], minlength=SKIPPED).tolist()))
    return lines


def _families(prepared: Prepared) -> View:
    """Galleries of some families (clusters) of near duplicates.

    They show the largest, where a false match would do most harm, and some that lost rows or have conflicting labels.
    """
    samples = prepared.samples
    copies = prepared.decoded.copies
    rows = prepared.decoded.store.held()
    size = np.bincount(copies[rows], minlength=copies.max() + 1)
    families = np.argsort(-size, kind="stable")[: np.sum(size > 1)]
    noted = [copies[at] for reason, at in samples.reasons.items() if reason.copies and (reason.skips or reason.grave)]
    order = np.concatenate([families[: MAX_FAMILIES // 2], *noted, families[:MAX_FAMILIES]])
    shown = []
    for family in sorted(pd.unique(order[size[order] > 1])[:MAX_FAMILIES], key=lambda n: -size[n]):
        members = rows[copies[rows] == family]
        labels = samples.texts("label", members)
        parts = prepared.split[members]
        captions = [f"{label}, {SPLITS[part]}".removeprefix(", ") for label, part in zip(labels, parts, strict=True)]
        # One member for each label and split, then evenly spaced ones, so that a chain of matches shows its drift.
        spread = np.linspace(0, len(members) - 1, MAX_MEMBERS).round().astype(int)
        firsts = np.sort(np.unique(captions, return_index=True)[1])
        chosen = np.sort(pd.unique(np.append(firsts, spread[::-1]))[:MAX_MEMBERS])
        shown.append((len(members), _gallery(prepared, members[chosen], [captions[n] for n in chosen])))
    return {"count": len(families), "rows": int(size[families].sum()), "shown": shown}
