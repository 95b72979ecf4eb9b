"""The table that the `predict` command and `feedline.load` both give: a line for each input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning import LightningModule

from feedline.engine.core import Calibration, Prepared
from feedline.engine.errors import DataError
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.prediction import PredictionRoute
from feedline.engine.files import writing_to
from feedline.engine.targets.own import Own
from feedline.engine.targets.sheet import PROBABILITY, Sheet

Cells = dict[str, Any]  # one input's prediction, by column


class Prediction(NamedTuple):
    id: Any
    cells: Cells  # empty if the input could not be read
    note: str


class PredictionTable:
    """Collects the predictions for one set of inputs after another.

    Args:
        probabilities: Whether to add a column for each class.
        folder: Where the files that go with the table, such as masks, end up.
        draft: Where those are written first. With None, they stay in memory.
    """

    def __init__(
        self, calibration: Calibration, probabilities: bool, folder: Path = Path(), draft: Path | None = None
    ) -> None:
        self._settings = calibration, probabilities, folder, draft
        self.lines: list[Prediction] = []

    def cells(
        self, model: LightningModule, route: PredictionRoute, prepared: Prepared, outputs: Any, batch: Any
    ) -> list[Cells]:
        """Each row's cells, from the `outputs` that the route gave for a batch of `prepared`."""
        sheet = Sheet(prepared, *self._settings, len(self.lines))
        if route.own_columns:
            columns = Own().columns(outputs, batch, sheet)
        else:
            with writing_to(sheet.folder):
                columns = prepared.target.columns(outputs, as_dict(batch, model), sheet)
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=False)]

    def add(self, prepared: Prepared, ids: Sequence[Any], cells: list[Cells]) -> None:
        """Add a line for each of the inputs `ids`. `cells` are those of the readable ones, in order."""
        rows = prepared.rows_in("test").tolist()
        if len(cells) != len(rows):
            raise DataError(
                f"predict_step gave {len(cells):,} results for {len(rows):,} rows. It must give one for each."
            )
        by_row = dict(zip(rows, cells, strict=True))
        self.lines += [
            Prediction(id, by_row.get(row, {}), prepared.samples.said.get(row, "")) for row, id in enumerate(ids)
        ]

    def header_and_rows(self) -> tuple[list[str], list[list[Any]]]:
        """The id comes first. The note follows the prediction, and any probabilities come last."""
        names = list(dict.fromkeys(name for line in self.lines for name in line.cells)) or ["prediction", "confidence"]
        first = [name for name in names if not name.startswith(PROBABILITY)]
        last = [name for name in names if name.startswith(PROBABILITY)]
        rows = [[id, *map(cells.get, first), note, *map(cells.get, last)] for id, cells, note in self.lines]
        id_name, note_name = (f"feedline_{name}" if name in first else name for name in ("id", "note"))
        return [id_name, *first, note_name, *(name.removeprefix(PROBABILITY) for name in last)], rows
