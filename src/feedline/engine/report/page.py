"""Gather what the report shows about the data, and render the HTML templates."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.errors import counted, some
from feedline.engine.files import written
from feedline.engine.gallery import Gallery
from feedline.engine.report import charts
from feedline.engine.samples import SKIPPED, SPLITS
from feedline.engine.samples.columns import is_blank
from feedline.engine.split.findings import FIRST

View = dict[str, Any]  # the values that a template reads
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


def about_data(module: ManagedData, prepared: Prepared) -> dict[str, Any]:
    """The report's view of the data: split sizes, findings, classes, groups, sample batches and near duplicates."""
    samples = prepared.samples
    split = prepared.split
    decoded = prepared.decoded
    target = prepared.target
    used = np.flatnonzero(split != SKIPPED)
    tags = target.tags(samples)
    by_tag = np.stack([tags.counts(prepared.rows_in(part)) for part in SPLITS[:SKIPPED]], axis=1)
    rarest_first = [n for n in np.argsort(by_tag[:, 0], kind="stable") if by_tag[n].any()]

    def listed(rows: Array) -> list[tuple[str, str]]:
        return [(samples.cell("id", row), samples.said[row]) for row in rows[:MAX_LISTED].tolist()]

    def show(rows: Array, captions: list[str]) -> Gallery:
        return prepared.show(
            rows, [f"{text}\n{id}" for text, id in zip(captions, samples.texts("id", rows), strict=True)]
        )

    return {
        "show": show,
        "root": "" if decoded.root == Path() else str(decoded.root),
        "rows": dict(zip(SPLITS, np.bincount(split, minlength=len(SPLITS)).tolist(), strict=True)),
        "first": [(one.text.removesuffix(one.paste), one.paste) for one in prepared.findings if one.urgency == FIRST],
        "findings": [(one.text, len(one.rows), listed(one.rows)) for one in prepared.findings if one.urgency != FIRST],
        "learnt": counted(len(target.names), target.noun) if target.names else "",
        "classes": [(tags.names[n], by_tag[n].tolist()) for n in rarest_first[:MAX_CLASSES]],
        **_groups(prepared, used),
        "sizes": [
            charts.histogram(name, values) for name, values in decoded.modality.sizes(decoded.store, used).items()
        ],
        "batches": {part: module.show_batch(part) for part in ("train", "val") if len(prepared.rows_in(part))},
        "families": _families(prepared, show),
    }


def _count_by_split(numbers: Array, split: Array, count: int) -> Array:
    """Count rows by group and split, as `[count,3]`, from each row's group number `[N]` and split `[N]`."""
    return np.bincount(numbers * SKIPPED + split, minlength=count * SKIPPED).reshape(count, SKIPPED)


def _groups(prepared: Prepared, used: Array) -> dict[str, Any]:
    """The number of groups in each split, and the row counts of the largest declared groups.

    Groups are counted as the metrics count them: those that share duplicates, or differ only in spelling, are merged.
    """
    samples = prepared.samples
    split = prepared.split
    named = used[~is_blank(samples["group"])[used]]
    keys, group = np.unique(prepared.groups[used], return_inverse=True)
    by_group = _count_by_split(group, split[used], len(keys))
    lines = []
    declared = np.flatnonzero(np.isin(keys, prepared.groups[named]))
    for n in declared[np.argsort(-by_group[declared].sum(axis=1), kind="stable")[:MAX_GROUPS]]:
        names = set(samples.texts("group", named[prepared.groups[named] == keys[n]]))
        lines.append((some(sorted(names), 3), by_group[n].tolist()))
    return {"group_counts": np.count_nonzero(by_group, axis=0).tolist(), "groups": lines}


def _families(prepared: Prepared, show: Callable[[Array, list[str]], Gallery]) -> dict[str, Any]:
    """Galleries of some families (clusters) of near duplicates.

    They show the largest, where a false match would do most harm, and some that lost rows or have conflicting labels.
    """
    samples = prepared.samples
    copies = prepared.decoded.copies
    rows = prepared.decoded.store.held()
    size = np.bincount(copies[rows], minlength=copies.max() + 1)
    families = np.flatnonzero(size > 1)
    by_size = families[np.argsort(-size[families], kind="stable")]
    noted = [members for reason, members in samples.reasons.items() if reason.copies and (reason.skips or reason.grave)]
    order = np.concatenate(
        [by_size[: MAX_FAMILIES // 2], *(copies[members] for members in noted), by_size[:MAX_FAMILIES]]
    )
    shown = []
    for family in sorted(list(dict.fromkeys(order[size[order] > 1].tolist()))[:MAX_FAMILIES], key=lambda n: -size[n]):
        members = rows[copies[rows] == family]
        labels = samples.texts("label", members)
        parts = prepared.split[members]
        captions = [f"{label}, {SPLITS[part]}".removeprefix(", ") for label, part in zip(labels, parts, strict=True)]
        # One member for each label and split, then evenly spaced ones, so that a chain of matches shows its drift.
        spread = np.linspace(0, len(members) - 1, MAX_MEMBERS).round().astype(int)
        firsts = np.sort(np.unique(captions, return_index=True)[1])
        chosen = sorted(list(dict.fromkeys([*firsts, *spread[::-1]]))[:MAX_MEMBERS])
        shown.append((len(members), show(members[chosen], [captions[n] for n in chosen])))
    return {"count": len(families), "rows": int(size[families].sum()), "shown": shown}
