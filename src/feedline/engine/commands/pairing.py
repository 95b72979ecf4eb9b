"""Which test rows two finished runs share, as their folders tell."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from feedline.engine.core import Target
from feedline.engine.digests import Array
from feedline.engine.duplicates.families import components
from feedline.engine.errors import DataError
from feedline.engine.readers.tables import read_table
from feedline.engine.samples.columns import as_text, cells
from feedline.engine.targets.registry import target_class

LEAST_AGREEING = 0.75  # of the ids that both runs have. With fewer, they name other rows


class Row(NamedTuple):
    label: str
    group: str
    family: str


@dataclass(frozen=True)
class Finished:
    path: Path
    options: dict[str, Any]
    of_windows: bool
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
        options = yaml.safe_load((path / "config.yaml").read_text("utf-8"))
        of_windows = "horizon" in options.get("data", {}).get("init_args", {})
        table = _columns(path / "predictions.csv", of_windows, ("id", "split", "label", "prediction"), "counts")
        tested = [at for at, split in enumerate(table["split"]) if split == "test"]
        lines = {name: [column[at] for at in tested] for name, column in table.items()}
        rows = {id: Row(label, "", "") for id, label in zip(lines["id"], lines["label"], strict=True)}
        for file in sorted([*path.glob("split.csv"), *path.glob("fold-*/split.csv")]):
            sheet = _columns(file, of_windows, ("id", *Row._fields))
            listed = zip(sheet["id"], map(Row, sheet["label"], sheet["group"], sheet["family"]), strict=True)
            rows |= {id: row for id, row in listed if row.family}  # a skipped row has none
        if not (scores := json.loads((path / "metrics.json").read_text("utf-8")).get("test")):
            raise DataError(f"{path} has no test rows.")
        return cls(path, options, of_windows, target_class(scores.get("target", "class"))(), lines, rows)

    @property
    def ids(self) -> list[str]:
        return self.lines["id"]

    def kindred(self) -> dict[tuple[str, str], list[str]]:
        """The ids of each family and label. The family of a row by itself is the digest of its content."""
        ids = defaultdict(list)
        for id, row in self.rows.items():
            if row.family:
                ids[row.family, row.label].append(id)
        return ids


def shared_rows(one: Finished, other: Finished) -> tuple[list[int], list[int]]:
    """Their places in each. Families come before ids, as files are renamed and the rows of a table shift."""
    ours, theirs, same = one.kindred(), other.kindred(), dict[str, str]()
    for kin, ids in theirs.items():
        if len(ours.get(kin, ())) == len(ids):  # a score sums over a family, so it is no matter which meets which
            same.update(zip(ids, ours[kin], strict=True))
    common, taken = one.rows.keys() & other.rows.keys(), set(same.values())
    agreeing = {id for id in common if same.get(id, id) == id and _alike(one.rows[id], other.rows[id])}
    if len(agreeing) >= LEAST_AGREEING * len(common):
        same |= {id: id for id in agreeing - taken}
    elif not one.of_windows:  # a family with no group holds copies, any of which can stand for another
        for kin, ids in theirs.items():
            if not other.rows[ids[0]].group:
                same.update(zip(ids, ours.get(kin, ()), strict=False))
    place = {id: at for at, id in enumerate(one.ids)}
    there = [at for at, id in enumerate(other.ids) if same.get(id) in place]
    return [place[same[other.ids[at]]] for at in there], there


def _alike(one: Row, other: Row) -> bool:
    return one.label == other.label and (one.group == other.group or not (one.group and other.group))


def joined_groups(one: Finished, here: list[int], other: Finished, there: list[int]) -> Array:
    """Rows count as one group if either run kept them together."""
    count, families = len(here), []
    for run, places in ((one, here), (other, there)):
        names = [run.rows[run.ids[at]].family or str(at) for at in places]
        families.append(np.unique(names, return_inverse=True)[1])
    if one.of_windows:  # blocks of time that begin at other steps would chain into one
        return min(families, key=np.max)
    return np.asarray(components(2 * count, families[0], count + families[1])[families[0]])


def _columns(path: Path, of_windows: bool, required: tuple[str, ...], *others: str) -> dict[str, list[str]]:
    table = read_table(path, {name: name for name in (*required, *others)}, required)
    columns = {name: cells(as_text(table[name])) for name in table.column_names}
    if of_windows:  # each goes by its last step, so that windows of other lengths meet
        columns["id"] = [re.sub(r":\d+-(?=\d+$)", ":-", id) for id in columns["id"]]
    return columns
