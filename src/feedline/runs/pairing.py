"""Which test rows two finished runs share, as their folders tell."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from feedline.core import Target
from feedline.core.target import target_class
from feedline.digests import Array
from feedline.errors import DataError
from feedline.samples.columns import as_text, cells
from feedline.sources.tables import read_table
from feedline.split.copies import components


class Row(NamedTuple):
    label: str
    group: str
    family: str


@dataclass(frozen=True)
class Finished:
    path: Path
    options: dict[str, Any]
    target: Target
    lines: dict[str, list[str]]  # the columns of predictions.csv, for the test rows
    rows: dict[str, Row]  # all that split.csv has, by id

    @classmethod
    def read(cls, path: Path) -> "Finished":
        if not all((path / name).is_file() for name in ("config.yaml", "metrics.json")):
            raise DataError(f"{path} is not the folder of a finished run of train, evaluate or crossval.")
        if not (path / "predictions.csv").is_file():
            raise DataError(
                f"{path} has no predictions.csv. If it has a checkpoint and a target with scores, run evaluate on "
                "that, and give the folder that it writes."
            )
        table = _columns(path / "predictions.csv", ("id", "split", "label", "prediction"), "counts")
        tested = [at for at, split in enumerate(table["split"]) if split == "test"]
        lines = {name: [column[at] for at in tested] for name, column in table.items()}
        rows = {id: Row(label, "", "") for id, label in zip(lines["id"], lines["label"], strict=True)}
        for file in sorted([*path.glob("split.csv"), *path.glob("fold-*/split.csv")]):
            sheet = _columns(file, ("id", *Row._fields))
            listed = zip(sheet["id"], map(Row, sheet["label"], sheet["group"], sheet["family"]), strict=True)
            rows |= {id: row for id, row in listed if row.family}  # a skipped row has none
        options = yaml.safe_load((path / "config.yaml").read_text("utf-8"))
        if not (scores := json.loads((path / "metrics.json").read_text("utf-8")).get("test")):
            raise DataError(f"{path} has no test rows.")
        return cls(path, options, target_class(scores.get("target", "class"))(), lines, rows)

    @property
    def ids(self) -> list[str]:
        return self.lines["id"]

    def by_content(self) -> dict[str, str]:
        """The id of each row that has no group and no copy, by its family, which is then the digest of its content."""
        sizes = Counter(row.family for row in self.rows.values())
        return {
            row.family: id for id, row in self.rows.items() if row.family and sizes[row.family] == 1 and not row.group
        }


def shared_rows(one: Finished, other: Finished) -> tuple[list[int], list[int]]:
    """Their places in each. Content comes before ids, as files are renamed and the rows of a table shift."""
    ours, theirs = one.by_content(), other.by_content()
    moved = {id: ours[family] for family, id in theirs.items() if family in ours}
    taken, place = set(moved.values()), {id: at for at, id in enumerate(one.ids)}
    here, there = [], []
    for at, id in enumerate(other.ids):
        same = moved.get(id, None if id in taken else id)
        if same in place and one.rows[same].label == other.rows[id].label:
            here.append(place[same])
            there.append(at)
    return here, there


def joined_groups(one: Finished, here: list[int], other: Finished, there: list[int]) -> Array:
    """Rows count as one group if either run kept them together."""
    count, families = len(here), []
    for run, places in ((one, here), (other, there)):
        names = [run.rows[run.ids[at]].family or str(at) for at in places]
        families.append(np.unique(names, return_inverse=True)[1])
    return np.asarray(components(2 * count, families[0], count + families[1])[families[0]])


def _columns(path: Path, required: tuple[str, ...], *others: str) -> dict[str, list[str]]:
    table = read_table(path, {name: name for name in (*required, *others)}, required)
    return {name: cells(as_text(table[name])) for name in table.column_names}
