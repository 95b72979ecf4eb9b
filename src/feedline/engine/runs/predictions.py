"""Write predictions.csv, with a line for each scored row, and suspects.csv, with the rows that may be mislabelled."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline.engine.core import Results
from feedline.engine.files import written
from feedline.engine.readers.cells import write_csv
from feedline.engine.runs.data import PreparedData, RunData

Line = dict[str, Any]
COLUMNS = ("id", "split", "label", "prediction", "confidence")
SUSPECT_COLUMNS = ("id", "label", "prediction", "confidence")


def lines(data: RunData, split: str, results: Results) -> list[Line]:
    """One split's lines for predictions.csv, each a dict by column.

    With a datamodule that is not Feedline's, a row's id is its position in the loader, from 0.
    """
    rows = results["row"]
    columns: dict[str, list[Any]] = {"id": rows.tolist(), "split": [split] * len(rows)}
    if isinstance(data, PreparedData):
        columns |= {name: data.prepared.samples.texts(name, rows) for name in ("id", "label")}
    columns |= data.target.lines(results)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def write(out: Path, lines: list[Line]) -> None:
    if lines:
        _write(out / "predictions.csv", dict.fromkeys([*COLUMNS, *lines[0]]), lines)


def suspects(data: RunData, results: Results) -> dict[int, str]:
    """Each mistake's caption by row, with the highest loss first: those labels are the likeliest to be wrong."""
    mistakes = data.target.mistakes(results, len(results["row"]))
    positions = np.array(list(mistakes), np.int64)
    order = positions[np.argsort(-results["loss"][positions], kind="stable")].tolist()
    return {int(results["row"][at]): mistakes[at] for at in order}


def write_suspects(out: Path, lines: list[Line]) -> None:
    _write(out / "suspects.csv", SUSPECT_COLUMNS, lines)


def _write(path: Path, columns: Iterable[str], lines: list[Line]) -> None:
    header = list(columns)
    with written(path) as draft:
        write_csv(draft, header, (map(line.get, header) for line in lines))
