"""What the report shows of the data."""

from pathlib import Path
from typing import Any

import numpy as np

from feedline.core.datamodule import DataModule
from feedline.core.prepare import Prepared
from feedline.digests import Array
from feedline.report import charts
from feedline.samples.columns import factorize, is_blank
from feedline.samples.table import SKIPPED, SPLITS

# These keep the page small however large the data is. split.csv and metrics.json have the rest.
LISTED, CLASSES, GROUPS, COPIES = 50, 1000, 50, 12


def about_data(module: DataModule, prepared: Prepared) -> dict[str, Any]:
    samples, split, corpus, classes = prepared.samples, prepared.split, prepared.corpus, prepared.target.names
    used = np.flatnonzero(split != SKIPPED)
    by_class = _by_split(prepared.labels[used], split[used], len(classes))
    grouped = used[~is_blank(samples["group"])[used]]
    groups, group = factorize(samples["group"].take(grouped))
    by_group = _by_split(group, split[grouped], len(groups))

    def listed(rows: Array) -> list[tuple[str, str]]:
        return [(samples.cell("id", row), samples.said[row]) for row in rows[:LISTED].tolist()]

    return {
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
        "copies": _copies(prepared),
    }


def _by_split(numbers: Array, split: Array, count: int) -> Array:
    return np.bincount(numbers * SKIPPED + split, minlength=count * SKIPPED).reshape(count, SKIPPED)


def _copies(prepared: Prepared) -> dict[str, Any]:
    """Some families of copies: first those with conflicting labels, then those across a given split."""
    samples, copies, rows = prepared.samples, prepared.corpus.copies, prepared.corpus.store.held()
    rows = rows[np.bincount(copies[rows])[copies[rows]] > 1]
    urgent = [members for reason, members in samples.reasons.items() if reason.copies]
    galleries = []
    for family in list(dict.fromkeys(copies[np.concatenate([*urgent, rows])].tolist()))[:COPIES]:
        members = rows[copies[rows] == family][:4]
        about = zip(samples.texts("label", members), prepared.split[members], samples.texts("id", members), strict=True)
        if len(members):
            galleries.append(prepared.show(members, [f"{label}, {SPLITS[part]}\n{id}" for label, part, id in about]))
    return {"count": len(np.unique(copies[rows])), "galleries": galleries}
