"""split.csv: a line for each input row."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline.digests import Array
from feedline.samples import SPLITS, Samples
from feedline.sources.cells import write_csv
from feedline.sources.tables import BLOCK

COLUMNS = ("id", "split", "label", "group", "note")
FAMILY, FAMILY_MARK = "family", "f"


def write_split(path: Path, samples: Samples, split: Array, families: Array) -> None:
    def lines() -> Iterator[tuple[str, ...]]:
        for start in range(0, len(samples), BLOCK):
            rows = np.arange(start, min(start + BLOCK, len(samples)))
            ids, labels, groups = (samples.texts(name, rows) for name in ("id", "label", "group"))
            splits = (SPLITS[part] for part in split[rows].tolist())
            yield from zip(
                ids, splits, labels, groups, (samples.said.get(row, "") for row in rows.tolist()), strict=True
            )

    write_csv(path, COLUMNS, lines())
