"""What a target may ask while `predict` writes its columns."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core import Prepared
from feedline.digests import Array


@dataclass(frozen=True)
class Sheet:
    prepared: Prepared
    chosen: dict[str, Any]  # on the validation rows
    probabilities: bool  # the user asked for a column for each class
    folder: Path  # for files that belong to the sheet
    draft: Path  # where they lie until all are written
    first_line: int  # of this input's rows

    def extent(self, row: int) -> tuple[int, ...]:
        """The height and width of a row's input, as its file has them."""
        return tuple(self.prepared.corpus.kind.extents(self.prepared.corpus.store, np.array([row]))[0].tolist())

    def file_for(self, row: int, ending: str) -> tuple[Path, str]:
        """Where to write a row's file now, and the path that it will have. The line's number keeps namesakes apart."""
        stem = re.sub(r"[^\w.-]+", "_", Path(self.prepared.samples.cell("id", row)).stem)[:50]
        name = f"{self.first_line + row + 1:06}-{stem}{ending}"
        self.draft.mkdir(parents=True, exist_ok=True)
        return self.draft / name, str(self.folder / name)

    def each_name(self, names: tuple[str, ...], shares: Array) -> dict[str, list[Any]]:
        """The columns that `--probabilities` adds. They come last, so the mark keeps a class called note apart."""
        pairs = zip(names, shares.T, strict=False) if self.probabilities else ()
        return {f"+{name}": rounded(column) for name, column in pairs}


def rounded(values: Array) -> list[float]:
    return [round(value, 6) for value in values.tolist()]
