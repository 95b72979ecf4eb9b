"""Match up the test rows of two finished runs, from the files in their folders.

A row's "family" is the column of split.csv that names the rows kept in one split: a group, or near duplicates.
"""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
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
from feedline.engine.samples import SKIPPED
from feedline.engine.samples.columns import as_text, cells
from feedline.engine.split.recall import read_record, read_split_csv
from feedline.engine.split.split_csv import family_key
from feedline.engine.targets.registry import target_class

MIN_AGREEING_IDS = 0.75  # ids are trusted if this fraction of those in both runs name the same rows
MIN_SKETCH_COSINE = 0.95  # between two rows of one name, for one to be the other saved anew


class Row(NamedTuple):
    """What split.csv says of one row."""

    label: str
    group: str
    family: str


class Content(NamedTuple):
    digest: int
    sketch: Array  # empty if there is none


@dataclass(frozen=True)
class Finished:
    """What a comparison needs from the folder of a finished run."""

    path: Path
    options: dict[str, Any]  # config.yaml
    of_windows: bool  # whether the rows are windows of a time series
    target: Target
    lines: dict[str, list[str]]  # the columns of predictions.csv, for the test rows
    rows: dict[str, Row]  # every row of split.csv, by id
    contents: dict[str, Content]  # by id, for the rows whose content is known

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
        table = _read_columns(path / "predictions.csv", of_windows, ("id", "split", "label", "prediction"), "counts")
        tested = [at for at, split in enumerate(table["split"]) if split == "test"]
        lines = {name: [column[at] for at in tested] for name, column in table.items()}
        rows = {id: Row(label, "", "") for id, label in zip(lines["id"], lines["label"], strict=True)}
        for file in sorted([*path.glob("split.csv"), *path.glob("fold-*/split.csv")]):
            sheet = _read_columns(file, of_windows, ("id", *Row._fields))
            listed = zip(sheet["id"], map(Row, sheet["label"], sheet["group"], sheet["family"]), strict=True)
            rows |= {id: row for id, row in listed if row.family}  # a skipped row has none
        if not (scores := json.loads((path / "metrics.json").read_text("utf-8")).get("test")):
            raise DataError(f"{path} has no test rows.")
        target = target_class(scores.get("target", "class"))()
        return cls(path, options, of_windows, target, lines, rows, {} if of_windows else _contents(path, rows))

    @property
    def ids(self) -> list[str]:
        return self.lines["id"]

    def ids_by_family(self) -> dict[tuple[str, str], list[str]]:
        """The ids of the rows of each (family, label). The family of a lone row is the hash of its content."""
        ids = defaultdict(list)
        for id, row in self.rows.items():
            if row.family:
                ids[row.family, row.label].append(id)
        return ids


def shared_rows(one: Finished, other: Finished) -> tuple[list[int], list[int]]:
    """The positions, in each run's `ids`, of the test rows that both runs have.

    Rows are matched by family first and by id second, as files get renamed and the rows of a table shift. Rows whose
    contents are known to differ are never matched.
    """
    ours, theirs = one.ids_by_family(), other.ids_by_family()
    matched: dict[str, str] = {}  # from an id of `other` to an id of `one`
    for key, ids in theirs.items():
        if len(ours.get(key, ())) == len(ids):  # scores sum over a family, so any pairing within it will do
            matched.update(zip(ids, ours[key], strict=True))
    common = one.rows.keys() & other.rows.keys()
    taken = set(matched.values())
    agreeing = {
        id for id in common if matched.get(id, id) == id and _same_label_and_group(one.rows[id], other.rows[id])
    }
    if len(agreeing) >= MIN_AGREEING_IDS * len(common):
        matched |= {id: id for id in agreeing - taken}
    elif not one.of_windows:  # a family with no group holds duplicates, any of which can stand for another
        for key, ids in theirs.items():
            if not other.rows[ids[0]].group:
                matched.update(zip(ids, ours.get(key, ()), strict=False))
    known = {content.digest for content in one.contents.values()}
    matched = {
        id: ours_id
        for id, ours_id in matched.items()
        if not _differ(one.contents.get(ours_id), other.contents.get(id), known)
    }
    position = {id: at for at, id in enumerate(one.ids)}
    other_rows = [at for at, id in enumerate(other.ids) if matched.get(id) in position]
    return [position[matched[other.ids[at]]] for at in other_rows], other_rows


def _differ(ours: Content | None, theirs: Content | None, known: set[int]) -> bool:
    """Whether `theirs` can be told to be another sample: no row of ours has its digest, and the sketches are unlike."""
    if ours is None or theirs is None or theirs.digest in known:
        return False
    if len(ours.sketch) != len(theirs.sketch):
        return True
    one, other = ours.sketch.astype(float), theirs.sketch.astype(float)
    return not one @ other > MIN_SKETCH_COSINE * np.linalg.norm(one) * np.linalg.norm(other)


def _contents(path: Path, rows: dict[str, Row]) -> dict[str, Content]:
    """From the run's checkpoint or, with none, from the family keys of the rows that have no group or duplicate."""
    for folder in (path, path / "fold-0"):
        if any(folder.glob("checkpoints/*.ckpt")):
            with suppress(DataError):
                samples, families = read_split_csv(folder)
                record = read_record(folder, samples, families)
                used = record.split != SKIPPED
                contents = map(Content, record.raw[used].tolist(), record.sketch[used])
                return dict(zip(samples.texts("id"), contents, strict=True))
    sizes = Counter(row.family for row in rows.values())
    return {
        id: Content(key, np.zeros(0))
        for id, row in rows.items()
        if sizes[row.family] == 1 and not row.group and (key := family_key(row.family))
    }


def _same_label_and_group(one: Row, other: Row) -> bool:
    return one.label == other.label and (one.group == other.group or not (one.group and other.group))


def joined_groups(one: Finished, one_rows: list[int], other: Finished, other_rows: list[int]) -> Array:
    """A group number `[N]` for each shared row. Rows count as one group if either run kept them together."""
    count = len(one_rows)
    families = []
    for run, positions in ((one, one_rows), (other, other_rows)):
        names = [run.rows[run.ids[at]].family or str(at) for at in positions]
        families.append(np.unique(names, return_inverse=True)[1])
    if one.of_windows:  # blocks of time with different starts would chain into one, so take the coarser
        return min(families, key=np.max)
    return np.asarray(components(2 * count, families[0], count + families[1])[families[0]])


def _read_columns(path: Path, of_windows: bool, required: tuple[str, ...], *others: str) -> dict[str, list[str]]:
    """Read the `required` columns of a CSV file as text, and any of the `others` that it has."""
    table = read_table(path, {name: name for name in (*required, *others)}, required)
    columns = {name: cells(as_text(table[name])) for name in table.column_names}
    if of_windows:  # name a window by its last step, so that windows of different lengths match
        columns["id"] = [re.sub(r":\d+-(?=\d+$)", ":-", id) for id in columns["id"]]
    return columns
