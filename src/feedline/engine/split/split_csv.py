"""Write split.csv, which has a line for each input row."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.readers.cells import write_csv
from feedline.engine.readers.tables import BLOCK
from feedline.engine.samples import SKIPPED, SPLITS, Samples

COLUMNS = ("id", "split", "label", "group", "note")  # those that every release has written
FAMILY = "family"
FAMILY_PREFIX = "f"  # before the key, so that no spreadsheet takes it for a number


def family_name(key: int) -> str:
    return f"{FAMILY_PREFIX}{key:016x}"


def family_key(name: str) -> int:
    """The inverse of `family_name`, or 0 for anything else."""
    match = re.fullmatch(FAMILY_PREFIX + "([0-9a-f]{16})", name)
    return int(match[1], 16) if match else 0


def write_split(path: Path, samples: Samples, split: Array, families: Array) -> None:
    """Write each row's id, split, label, group, notes and family key, a block at a time to bound the memory."""

    def lines() -> Iterator[tuple[str, ...]]:
        for start in range(0, len(samples), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(samples)))
            ids, labels, groups = (samples.texts(name, rows) for name in ("id", "label", "group"))
            parts = split[rows].tolist()
            keys = families[rows].tolist()
            notes = (samples.said.get(row, "") for row in rows.tolist())
            names = ("" if part == SKIPPED else family_name(key) for part, key in zip(parts, keys, strict=True))
            yield from zip(ids, (SPLITS[part] for part in parts), labels, groups, notes, names, strict=True)

    write_csv(path, (*COLUMNS, FAMILY), lines())
