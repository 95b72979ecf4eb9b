"""The context that `Target.columns` gets while the `predict` command writes its table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from feedline.engine.core import Calibration, Prepared
from feedline.engine.core.target import Columns
from feedline.engine.digests import Array

PROBABILITY = "\0"  # no name of a class or a number has this character


@dataclass(frozen=True)
class Sheet:
    """The table of predictions for one input: its data, its options, and where predicted masks are saved."""

    prepared: Prepared
    calibration: Calibration  # chosen on the run's validation rows
    probabilities: bool  # the user asked for a column for each class
    folder: Path = Path()  # where the files that go with the table, such as masks, end up
    draft: Path | None = None  # their temporary folder until all are written. If None, no file is written
    first_line: int = 0  # how many of the table's lines come before this input's rows

    def extent(self, row: int) -> tuple[int, ...]:
        """The original height and width of a row's input."""
        return tuple(self.prepared.decoded.modality.extents(self.prepared.decoded.store, np.array([row]))[0].tolist())

    def keep(self, row: int, picture: Image.Image) -> Image.Image | str:
        """Save a row's image as a PNG and return its final path, or return the image itself if there is no `draft`.

        The file name starts with the line number, which keeps inputs of the same name apart.
        """
        if self.draft is None:
            return picture
        stem = re.sub(r"[^\w.-]+", "_", Path(self.prepared.samples.cell("id", row)).stem)[:50]
        name = f"{self.first_line + row + 1:06}-{stem}.png"
        self.draft.mkdir(parents=True, exist_ok=True)
        picture.save(self.draft / name)
        return str(self.folder / name)

    def probability_columns(self, names: tuple[str, ...], values: Array) -> Columns:
        """The columns that `--probabilities` adds, one for each class, from `values` `[B,K]`.

        They come last, and the prefix of their keys keeps a class named `note` apart from the column of that name.
        """
        pairs = zip(names, values.T, strict=False) if self.probabilities else ()
        return {PROBABILITY + name: rounded(column) for name, column in pairs}


def rounded(values: Array) -> list[float]:
    return [round(value, 6) for value in values.tolist()]
