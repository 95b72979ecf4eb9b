"""Find the header of a table of measurements, which may have no column with a known name."""

import re
from collections.abc import Sequence
from dataclasses import replace

from feedline.engine.errors import DataError
from feedline.engine.readers.header import Header, matches, usual_width
from feedline.engine.readers.separated import Row
from feedline.engine.readers.tables import TableFile
from feedline.engine.samples.columns import text

CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
CLOCK_OF = "clock of "  # prefixes the name of the time-of-day column, where a space split a timestamp in two
_NUMBER = re.compile(r"\s*[+\-−]?[\d.,]*\d([eE][+-]?\d+)?\s*")
_COUNTER = re.compile(r"id|n|no|nr|i|t|index|row|step|sample|frame|time", re.IGNORECASE)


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
        top = [(line, _names(row)) for line, row in head[: first + 10]]
        by_name = {role: column for role, column in self.wanted.items() if not isinstance(column, int)}
        # A header has a wanted name, or is a nearly full row above the data, or is pandas' default of 0, 1, 2...
        candidates = [entry for entry in top if matches(entry[1], by_name, self.required)]
        candidates += [entry for entry in top[:first] if len(entry[1]) >= width - 2 and 2 * len(entry[1]) > width]
        candidates += [entry for entry in top[first : first + 1] if entry[1] == list(map(str, range(width)))]
        if len(by_name) < len(self.wanted):
            if candidates:
                raise DataError(f"{self.path} has a header, but a column number means that there is none. Give names.")
            return replace(super().locate(head), line=head[first][0] - 1)
        if not candidates:
            return super().locate(head[first:]) if self.required else Header(head[first][0] - 1, [], width, {})
        line, names = max(
            candidates,
            key=lambda entry: (2 * len(entry[1]) >= width, matches(entry[1], self.wanted, ()), len(entry[1])),
        )
        steps = [list(map(text, row)) for at, row in head[first:] if at > line and len(row) == width]
        padded = len(dict(head)[line]) == width
        return super().locate([(line, self._aligned_names(names, steps, padded) if steps else names)])

    def _aligned_names(self, names: list[str], steps: list[list[str]], padded: bool) -> list[str]:
        """Align header `names` with the data rows `steps`, by adding names for R's row numbers and a split-off clock.

        `padded` says that the header line has as many cells as the data, counting empty ones.
        """
        filled = max(len(_names(step)) for step in steps)
        if names[0] == "#" and len(names) > len(steps[0]):
            names = names[1:]
        clocks = [at for at, cell in enumerate(steps[0]) if at and CLOCK.fullmatch(cell)]
        split_timestamp = (
            bool(clocks) and len(names) < filled and bool(re.search(r"\d[-/.]\d+[-/.]\d", steps[0][clocks[0] - 1]))
        )
        first_cells = {step[0].strip() for step in steps}
        numbered = len(first_cells) == len(steps) and all(map(str.isdecimal, first_cells)) and bool(names[0])
        if numbered and len(names) + 1 in (filled, filled - split_timestamp):
            if padded and _COUNTER.fullmatch(names[0]):
                raise DataError(
                    f"{self.path}: the header has a name too few, for the first column or the last. Add the name."
                )
            names = ["", *names]
        if split_timestamp and len(names) < filled:
            names = [*names[: clocks[0]], CLOCK_OF + names[clocks[0] - 1], *names[clocks[0] :]]
        if padded:
            return names + [""] * (len(steps[0]) - len(names))
        return names


def _names(row: Sequence[object]) -> list[str]:
    """Return a row's cells as names, without trailing empty cells or the `#` that NumPy puts before a header."""
    names = [re.sub(r"^# ?(\w+: )?(?=\w)", "", text(cell).strip()) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def _first_data_row(head: list[Row]) -> int:
    """Return the index of the first row that is mostly filled and has a number, or 0 if there is none."""
    width = usual_width(head)
    filled = ([cell for cell in map(text, row) if cell.strip()] for _, row in head)
    return next((at for at, row in enumerate(filled) if 2 * len(row) > width and any(map(_NUMBER.fullmatch, row))), 0)
