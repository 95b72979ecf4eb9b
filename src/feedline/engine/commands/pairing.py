"""Pair the test rows of two finished runs, from the files in their folders.

A row's "family" is the column of split.csv that names the rows kept in one split: a group, or near duplicates.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from feedline.engine.core import Target
from feedline.engine.digests import Array, digest_each, find, mix
from feedline.engine.errors import DataError
from feedline.engine.readers.tables import read_table
from feedline.engine.samples.columns import as_text, cells
from feedline.engine.split.groups import linked_components, per_key
from feedline.engine.split.matching import Key, contains, ids_agree, lookup, match_rows, take
from feedline.engine.split.split_csv import family_key, read_run
from feedline.engine.targets.registry import target_class

MAX_ID_CONFLICTS = 0.25  # if a larger share of the ids in both runs name different rows, no row is paired by id
MIN_SKETCH_COSINE = 0.95  # between two rows of one id, for one to be the other saved anew


class Rows:
    """Digests `[R]` of all that split.csv and the checkpoint say about the rows of a run. 0 stands for unknown.

    Args:
        folder: The run's folder.
        listed: Each row's label, group and family, by its id.
    """

    def __init__(self, folder: Path, listed: dict[str, tuple[str, str, str]]) -> None:
        labels, groups, families = zip(*listed.values(), strict=True)
        self.id = digest_each(listed)
        self.label, self.group, self.family = (
            digest_each(column) * np.fromiter(map(bool, column), bool) for column in (labels, groups, families)
        )
        alone = (self.group == 0) & (per_key(self.family, self.family, "size") == 1)
        self.raw = np.fromiter(map(family_key, families), np.uint64) * alone
        self.sketch = np.zeros((len(listed), 0))
        if checkpoint := min([*folder.glob("checkpoints/*.ckpt"), *folder.glob("fold-0/*/*.ckpt")], default=None):
            with suppress(DataError):
                samples, record = read_run(checkpoint.parents[1])
                at = lookup(self.id, digest_each(samples.texts("id")))
                self.raw = take(record.used().raw, at, 0)
                self.sketch = record.used().sketch[at]

    def names(self, grouped: bool) -> Array:
        """Key each row on its id and its label and, if both runs are `grouped`, on its group."""
        return mix(mix(self.id, self.label), self.group * grouped)

    def family_keys(self, whole: bool) -> Array:
        """Key each row on its family, its label and its rank among such rows. With `whole`, on their number too.

        Scores sum over a whole family, so any pairing within it will do. With no group, its rows are duplicates, and
        any of them can stand for another.
        """
        keys = mix(self.family, self.label)
        if whole:
            keys = mix(keys, per_key(keys, keys, "size"))
        return np.asarray(
            mix(keys, per_key(keys, keys, "cumcount")) * ((self.family != 0) & (whole | (self.group == 0)))
        )


@dataclass(frozen=True)
class Finished:
    """What a comparison needs from the folder of a finished run, which has T test rows."""

    path: Path
    options: dict[str, Any]  # config.yaml
    of_windows: bool  # whether the rows are windows of a time series
    target: Target
    lines: dict[str, list[str]]  # the columns of predictions.csv, for the test rows
    rows: Rows
    tested: Array  # [T] the positions of the test rows in `rows`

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
        scores = json.loads((path / "metrics.json").read_text("utf-8")).get("test")
        if not (scores and tested):
            raise DataError(f"{path} has no test rows.")
        lines = {name: [column[at] for at in tested] for name, column in table.items()}
        listed = {id: (label, "", "") for id, label in zip(lines["id"], lines["label"], strict=True)}
        for file in sorted([*path.glob("split.csv"), *path.glob("fold-*/split.csv")]):
            names = "id", "label", "group", "family"
            for id, label, group, family in zip(*_read_columns(file, of_windows, names).values(), strict=True):
                if family:  # a skipped row has none
                    listed[id] = label, group, family
        rows = Rows(path, listed)
        target = target_class(scores.get("target", "class"))()
        return cls(path, options, of_windows, target, lines, rows, lookup(digest_each(lines["id"]), rows.id))


def shared_rows(one: Finished, other: Finished) -> tuple[Array, Array]:
    """Return the positions, among each run's test rows, of those that both runs have.

    Rows are paired by family first and by id second, as files get renamed and the rows of a table shift. Rows whose
    contents are known to differ are never paired.
    """
    ours, theirs = one.rows, other.rows
    grouped = bool(ours.group.any() and theirs.group.any())
    names = Key(ours.names(grouped), theirs.names(grouped))
    keys = [Key(ours.family_keys(whole=True), theirs.family_keys(whole=True))]
    if ids_agree(Key(ours.id, theirs.id), names, keys[0], MAX_ID_CONFLICTS):
        keys.append(names)
    elif not one.of_windows:
        keys.append(Key(ours.family_keys(whole=False), theirs.family_keys(whole=False)))
    matched, _ = match_rows(np.ones(len(theirs.id), bool), *keys)
    if not one.of_windows:
        matched[_differ(ours, matched, theirs)] = -1
    one_rows = find(matched[other.tested], one.tested)
    return one_rows[one_rows >= 0], np.flatnonzero(one_rows >= 0)


def _differ(ours: Rows, matched: Array, theirs: Rows) -> Array:
    """Mask those of `theirs` whose content is none of ours, and whose sketch is unlike that of the `matched` row."""
    differ = (ours.raw[matched] != 0) & (theirs.raw != 0) & ~contains(theirs.raw, ours.raw)
    one, other = ours.sketch[matched[differ]].astype(float), theirs.sketch[differ].astype(float)
    if one.shape == other.shape:
        norms = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
        differ[differ] = np.vecdot(one, other) <= MIN_SKETCH_COSINE * norms
    return np.asarray(differ)


def joined_groups(one: Finished, one_rows: Array, other: Finished, other_rows: Array) -> Array:
    """Return a group key for each shared row. Rows count as one group if either run kept them together."""
    families = []
    for run, positions in ((one, one_rows), (other, other_rows)):
        family = run.rows.family[run.tested[positions]]
        families.append(np.unique(np.where(family, family, positions.astype(np.uint64)), return_inverse=True)[1])
    # Blocks of time with different starts would chain into one, so windows take the coarser blocks.
    return min(families, key=np.max) if one.of_windows else linked_components(*families)


def _read_columns(path: Path, of_windows: bool, required: tuple[str, ...], *others: str) -> dict[str, list[str]]:
    """Read the `required` columns of a CSV file as text, in that order, and any of the `others` that it has."""
    wanted = {name: name for name in (*required, *others)}
    table = read_table(path, wanted, required)
    columns = {name: cells(as_text(table[name])) for name in wanted if name in table.column_names}
    if of_windows:  # name a window by its last step, so that windows of different lengths match
        columns["id"] = [re.sub(r":\d+-(?=\d+$)", ":-", id) for id in columns["id"]]
    return columns
