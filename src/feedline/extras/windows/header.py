"""Adapt the engine's search for a header to tables of measurements, in which no column need have a known name."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

from feedline.engine.errors import DataError
from feedline.engine.readers.header import Header, matches, usual_width
from feedline.engine.readers.separated import Row
from feedline.engine.readers.tables import TableFile
from feedline.engine.samples.columns import text

CLOCK_OF = "clock of "  # prefixes the name of the time-of-day column, where a space split a timestamp in two
_NUMBER = re.compile(r"\s*[+\-−]?[\d.,]*\d([eE][+-]?\d+)?\s*")
_COUNTER = re.compile(r"id|n|no|nr|i|t|index|row|step|sample|frame|time", re.IGNORECASE)
_SPLIT_TIMESTAMP = re.compile(r".*\d[-/.]\d+[-/.]\d+ \d\d?:\d\d(:\d\d(\.\d+)?)?")


class StepFile(TableFile):
    """A table with one time step per row, perhaps below a title or other preamble."""

    def fit(self, head: list[Row]) -> float:
        """Score one way of parsing the first rows.

        A title may contain a column's name too, so of two equal ways the one with more regular row widths wins.
        """
        width = usual_width(head)
        regular = sum(len(row) == width for _, row in head) / len(head) if width > 1 else 0
        return super().fit(head[: _first_data_row(head) + 10]) + regular / 20

    def locate(self, head: list[Row]) -> Header:
        """Find the header among the first rows, given as (line number, cells), or conclude that there is none."""
        if not head or not head[0][0]:  # Parquet and JSON Lines give their names as row 0
            return super().locate(head)
        first = _first_data_row(head)
        width = usual_width(head)
        by_name = {role: column for role, column in self.wanted.items() if not isinstance(column, int)}
        # A header has a wanted name, or is a nearly full row above the data, or is pandas' default of 0, 1, 2...
        candidates = {}
        for at, (line, row) in enumerate(head[: first + 10]):
            names = _names(row)
            is_full = at < first and len(names) >= width - 2 and 2 * len(names) > width
            is_default = at == first and names == list(map(str, range(width)))
            if is_full or is_default or matches(names, by_name, self.required):
                candidates[line] = names
        if candidates and len(by_name) < len(self.wanted):
            raise DataError(f"{self.path} has a header, but a column number means that there is none. Give names.")
        if not candidates:
            header = super().locate(head[first:]) if self.required else Header(0, [], width, {})
            return header if header.names else replace(header, line=head[first][0] - 1)

        # The engine takes the row with the most wanted names, and on a tie the first.
        lines = sorted(candidates, key=lambda line: -len(candidates[line]))
        lines = [line for line in lines if 2 * len(candidates[line]) >= width] or lines
        header = super().locate([(line, self._aligned(candidates[line], line, head)) for line in lines])
        for role, at in list(header.places.items()):
            if role.startswith("time:") and CLOCK_OF + header.names[at] in header.names:
                header.places[f"{role} clock"] = at + 1
        return header

    def _aligned(self, names: list[str], line: int, head: list[Row]) -> list[str]:
        """Align the `names` of a header `line` with the data, by adding some for R's row numbers and a split clock."""
        width = usual_width(head)
        steps = [_names(row) for below, row in head[_first_data_row(head) :] if below > line and len(row) == width]
        if not steps:
            return names
        padded = len(dict(head)[line]) == width  # it has as many cells as the data, counting empty ones
        if names[0] == "#" and len(names) > width:
            names = names[1:]
        lacking = max(map(len, steps)) - len(names)
        dates = [at for at, pair in enumerate(pairwise(steps[0])) if _SPLIT_TIMESTAMP.fullmatch(" ".join(pair))]
        first_cells = {"".join(step[:1]) for step in steps}
        numbered = len(first_cells) == len(steps) and all(map(str.isdecimal, first_cells)) and names[0]
        if numbered and lacking in (1, 1 + bool(dates)):
            if padded and _COUNTER.fullmatch(names[0]):
                raise DataError(
                    f"{self.path}: the header has a name too few, for the first column or the last. Add the name."
                )
            names = ["", *names]
            lacking -= 1
        if dates and lacking > 0:
            names = [*names[: dates[0] + 1], CLOCK_OF + names[dates[0]], *names[dates[0] + 1 :]]
        return names + [""] * (width - len(names)) if padded else names


def _names(row: list[Any]) -> list[str]:
    """Return a row's cells as text, without trailing empty cells or the `#` that NumPy puts before a header."""
    names = [re.sub(r"^# ?(\w+: )?(?=\w)", "", text(cell).strip()) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def _first_data_row(head: list[Row]) -> int:
    """Return the index of the first row that is mostly filled and has a number, or 0 if there is none."""
    width = usual_width(head)
    filled = ([cell for cell in map(text, row) if cell.strip()] for _, row in head)
    return next((at for at, row in enumerate(filled) if 2 * len(row) > width and any(map(_NUMBER.fullmatch, row))), 0)
