"""Write split.csv, which has a line for each input row, and read a run's rows back from its folder."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.readers.cells import write_csv
from feedline.engine.readers.tables import BLOCK, read_table
from feedline.engine.samples import SKIPPED, SPLITS, Samples
from feedline.engine.samples.columns import as_text, cells, factorize
from feedline.engine.split.groups import group_digests
from feedline.engine.split.record import Record

COLUMNS = ("id", "split", "label", "group", "note")  # those that every release has written
FAMILY = "family"  # the row's group key in hex, after an "f" so that no spreadsheet takes it for a number


def family_key(name: str) -> int:
    """Parse a `family` cell, or return 0. For a row with no group or duplicate, it is the digest of its raw input."""
    return int(name[1:], 16) if re.fullmatch("f[0-9a-f]{16}", name) else 0


def write_split(path: Path, samples: Samples, split: Array, families: Array) -> None:
    """Write each row's id, split, label, group, notes and family key, a block at a time to bound the memory."""

    def lines() -> Iterator[tuple[str, ...]]:
        for rows in np.array_split(np.arange(len(samples)), len(samples) // BLOCK + 1):
            ids, labels, groups = (samples.texts(name, rows) for name in ("id", "label", "group"))
            parts = split[rows].tolist()
            keys = families[rows].tolist()
            notes = (samples.said.get(row, "") for row in rows.tolist())
            names = ("" if part == SKIPPED else f"f{key:016x}" for part, key in zip(parts, keys, strict=True))
            yield from zip(ids, (SPLITS[part] for part in parts), labels, groups, notes, names, strict=True)

    write_csv(path, (*COLUMNS, FAMILY), lines())


def read_run(folder: Path) -> tuple[Samples, Record]:
    """Read the rows of a finished `train` or `audit`.

    Returns:
        The rows of split.csv that were not skipped, and the record from a checkpoint, whose `used()` rows are the same.
            With no checkpoint, the record has only what split.csv can tell.
    """
    if not (path := folder / "split.csv").is_file():
        raise DataError(f"{folder} has no split.csv. Set split_from to the folder of an earlier run, or leave it out.")
    table = read_table(path, {name: name for name in (*COLUMNS, FAMILY)}, COLUMNS)
    names, codes = factorize(table["split"])
    if set(names) - set(SPLITS) or "train" not in names:
        raise DataError(f"{path} is not the split of a run of train or audit. Set split_from to one, or leave it out.")
    split = np.array(list(map(SPLITS.index, names)), np.int8)[codes]
    table = table.filter(split != SKIPPED)
    split = split[split != SKIPPED]
    further = {FAMILY: cells(as_text(table[FAMILY]))} if FAMILY in table.column_names else {}
    samples = Samples(table["id"], table["label"], table["group"], columns=further)

    checkpoint = min(folder.glob("checkpoints/*.ckpt"), default=None)
    if checkpoint is None:
        unknown = np.zeros(len(split), np.uint64)
        raw = np.fromiter(map(family_key, further[FAMILY]), np.uint64) if further else unknown
        return samples, Record(unknown, raw, unknown, group_digests(samples), np.zeros((len(split), 0)), split)
    try:
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        record = Record.from_tensors(saved["feedline"]["data"]["rows"])
    except Exception as error:  # torch has many ways to fail on a file that is not its own
        raise DataError(f"{checkpoint} does not hold the rows of its run ({type(error).__name__}).") from None
    if not np.array_equal(record.used().split, split):
        raise DataError(f"{folder}: split.csv has been changed since the run. Put it back, or leave out split_from.")
    return samples, record
