"""The header of a table of measurements, in which no column's name need be known."""

import re
from collections.abc import Sequence
from dataclasses import replace

from feedline.engine.errors import DataError
from feedline.engine.readers.header import Header, matches, usual_width
from feedline.engine.readers.separated import Row
from feedline.engine.readers.tables import TableFile
from feedline.engine.samples.columns import text

CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?")
CLOCK_OF = "clock of "  # names the second half of a time that a space has parted
_NUMBER = re.compile(r"\s*[+\-−]?[\d.,]*\d([eE][+-]?\d+)?\s*")
_COUNTER = re.compile(r"id|n|no|nr|i|t|index|row|step|sample|frame|time", re.IGNORECASE)


class StepFile(TableFile):
    def fit(self, head: list[Row]) -> float:
        """A title may hold a column's name too, so of two equal ways to read, the more regular wins."""
        width = usual_width(head)
        regular = sum(len(row) == width for _, row in head) / len(head) if width > 1 else 0
        return super().fit(head[: _first_step(head) + 10]) + regular / 20

    def locate(self, head: list[Row]) -> Header:
        if not head or not head[0][0]:  # Parquet and JSON Lines give their names as row 0
            return super().locate(head)
        first, width = _first_step(head), usual_width(head)
        top = [(line, _names(row)) for line, row in head[: first + 10]]
        by_name = {role: column for role, column in self.wanted.items() if not isinstance(column, int)}
        named = [one for one in top if matches(one[1], by_name, self.required)]
        named += [one for one in top[:first] if len(one[1]) >= width - 2 and 2 * len(one[1]) > width]
        named += [one for one in top[first : first + 1] if one[1] == list(map(str, range(width)))]  # as pandas has it
        if len(by_name) < len(self.wanted):
            if named:
                raise DataError(f"{self.path} has a header, but a column number means that there is none. Give names.")
            return replace(super().locate(head), line=head[first][0] - 1)
        if not named:
            return super().locate(head[first:]) if self.required else Header(head[first][0] - 1, [], width, {})
        line, names = max(
            named, key=lambda one: (2 * len(one[1]) >= width, matches(one[1], self.wanted, ()), len(one[1]))
        )
        steps = [list(map(text, row)) for at, row in head[first:] if at > line and len(row) == width]
        padded = len(dict(head)[line]) == width
        return super().locate([(line, self._fitted(names, steps, padded) if steps else names)])

    def _fitted(self, names: list[str], steps: list[list[str]], padded: bool) -> list[str]:
        """With a name for the columns that have none: R's row numbers, and the clock after a date."""
        filled = max(len(_names(step)) for step in steps)
        names = names[1:] if names[0] == "#" and len(names) > len(steps[0]) else names
        clocks = [at for at, cell in enumerate(steps[0]) if at and CLOCK.fullmatch(cell)]
        parted = bool(clocks) and len(names) < filled and bool(re.search(r"\d[-/.]\d+[-/.]\d", steps[0][clocks[0] - 1]))
        numbers = {step[0].strip() for step in steps}
        numbered = len(numbers) == len(steps) and all(map(str.isdecimal, numbers)) and bool(names[0])
        if numbered and len(names) + 1 in (filled, filled - parted):
            if padded and _COUNTER.fullmatch(names[0]):
                raise DataError(
                    f"{self.path}: the header has a name too few, for the first column or the last. Add the name."
                )
            names = ["", *names]
        if parted and len(names) < filled:
            names = [*names[: clocks[0]], CLOCK_OF + names[clocks[0] - 1], *names[clocks[0] :]]
        return names + [""] * (len(steps[0]) - len(names)) * padded


def _names(row: Sequence[object]) -> list[str]:
    """Without the empty cells at the end, and without the # that NumPy puts first."""
    names = [re.sub(r"^# ?(\w+: )?(?=\w)", "", text(cell).strip()) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def _first_step(head: list[Row]) -> int:
    """The place of the first row that is mostly filled, and has a number."""
    width = usual_width(head)
    filled = ([cell for cell in map(text, row) if cell.strip()] for _, row in head)
    return next((at for at, row in enumerate(filled) if 2 * len(row) > width and any(map(_NUMBER.fullmatch, row))), 0)
