"""What a target may ask while `predict` writes its columns."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from feedline.engine.core import Calibration, Prepared
from feedline.engine.digests import Array


@dataclass(frozen=True)
class Sheet:
    prepared: Prepared
    calibration: Calibration  # on the validation rows
    probabilities: bool  # the user asked for a column for each class
    folder: Path = Path()  # for files that belong to the sheet
    draft: Path | None = None  # where they lie until all are written. With none, nothing is written
    first_line: int = 0  # of this input's rows

    def extent(self, row: int) -> tuple[int, ...]:
        """The height and width of a row's input, as its file has them."""
        return tuple(self.prepared.decoded.modality.extents(self.prepared.decoded.store, np.array([row]))[0].tolist())

    def keep(self, row: int, picture: Image.Image) -> Image.Image | str:
        """The cell for a row's picture: the path of its file, in which the line's number keeps namesakes apart."""
        if self.draft is None:
            return picture
        stem = re.sub(r"[^\w.-]+", "_", Path(self.prepared.samples.cell("id", row)).stem)[:50]
        name = f"{self.first_line + row + 1:06}-{stem}.png"
        self.draft.mkdir(parents=True, exist_ok=True)
        picture.save(self.draft / name)
        return str(self.folder / name)

    def each_name(self, names: tuple[str, ...], shares: Array) -> dict[str, list[Any]]:
        """The columns that `--probabilities` adds. They come last, so the mark keeps a class called note apart."""
        pairs = zip(names, shares.T, strict=False) if self.probabilities else ()
        return {f"+{name}": rounded(column) for name, column in pairs}


def rounded(values: Array) -> list[float]:
    return [round(value, 6) for value in values.tolist()]
