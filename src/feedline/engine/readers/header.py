"""Find the header of a table by its column names, and the place of each wanted column."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from feedline.engine.errors import DataError, counted, some
from feedline.engine.readers.separated import Row
from feedline.engine.samples.columns import text, tidy

# A role, such as "label", to its column: a number, a name, or names of which the first that is there counts.
# Where a role has several columns, each is wanted as "label:NAME".
Wanted = Mapping[str, int | str | tuple[str, ...]]
_USUAL_NAME = re.compile(
    r"([a-z]+[ _]?)?(label|class|category|target|text|sentence|path|file|filename|name|image|id)s?|[xy]"
)


class NoColumn(DataError):
    """A table lacks a wanted column."""


@dataclass(frozen=True)
class Header:
    line: int  # the data comes after this one
    names: list[str]  # none, where the columns are numbered
    width: int
    places: dict[str, int]  # of each role that has a column


def plain(name: object) -> str:
    return " ".join(tidy(text(name)).casefold().split())


def fit(head: list[Row], wanted: Wanted, required: Collection[str]) -> float:
    """Above 0 if these rows hold wanted columns. Otherwise higher the more they look like a table."""
    width = usual_width(head)
    regular = sum(len(row) == width for _, row in head) / len(head) if width > 1 else 0
    if numbers := _numbers(wanted):
        return regular if width > max(numbers.values()) else -1
    return max((matches(row, wanted, required) for _, row in head), default=0) or regular - 2


def locate(path: Path, head: list[Row], wanted: Wanted, required: Collection[str], expected: Collection[str]) -> Header:
    """An `expected` role is required if the table has a column that no role claims."""
    if not head:
        raise DataError(f"{path} is empty.")
    if _numbers(wanted):
        return _numbered(path, head, wanted, required)
    named = head[0][0] == 0  # Parquet and JSON Lines give their names as row 0
    at = 0 if named else max(range(len(head)), key=lambda index: matches(head[index][1], wanted, required))
    if not named and not matches(head[at][1], wanted, required):  # the first of the fullest rows is the likely header
        width = usual_width(head)
        at = max(range(len(head)), key=lambda index: min(width, sum(map(bool, map(text, head[index][1])))))
    line, header = head[at][0], list(map(text, head[at][1]))
    places, names = _places(header, wanted), list(map(plain, header))
    if any(name and place not in places.values() for place, name in enumerate(names)):
        required = [*required, *(role for role in expected if role not in required)]
    if missing := [role for role in required if role not in places]:
        raise NoColumn(
            f"{path} has no column named {' or '.join(repr(_choices(wanted[role])[0]) for role in missing)}. Its "
            f"columns are {some((repr(cell.strip()[:40]) for cell in header), 20)}. Set "
            f"{' and '.join(_options(missing))} to the right name or, if the table has no header, to a number from 0."
            + " With a column for each class, set label_column to a list of them."
            * ("label" in missing and len(names) > 2)
        )
    for name in (names[place] for place in places.values()):
        if names.count(name) > 1:
            raise DataError(f"{path}, row {line}: {names.count(name)} columns are named {name!r}. Rename all but one.")
    if "label" in places:
        _refuse_rows_above(path, head[:at], head[at + 1 :], places["label"])
    return Header(line, header, len(header), places)


def _numbered(path: Path, head: list[Row], wanted: Wanted, required: Collection[str]) -> Header:
    numbers, width = _numbers(wanted), usual_width(head)
    if unnumbered := _options([role for role in required if role not in numbers]):
        raise DataError(f"{path}: a column number means there is no header, so number {some(unnumbered)} too.")
    if beyond := [f"{_options([role])[0]} {number}" for role, number in numbers.items() if not 0 <= number < width]:
        raise NoColumn(f"{path} has {counted(width, 'column')}, numbered from 0, so change {some(beyond)}.")
    rows = [list(map(text, row)) for _, row in head if len(row) == width]
    if head[0][0] and {"input", "label"} <= numbers.keys() and _is_header(rows, numbers["input"], numbers["label"]):
        options = " and ".join(f"{_options([role])[0]} to {rows[0][at]!r}" for role, at in numbers.items())
        raise DataError(f"{path} starts with a header, but a column number means that there is none. Set {options}.")
    return Header(0, [], width, numbers)


def _is_header(rows: list[list[str]], input: int, label: int) -> bool:
    """Whether the first row has a label of its own, and is unlike the others."""
    first, others = rows[0], rows[1:]
    if len(others) < 4 or not first[label].strip() or first[label] in [row[label] for row in others]:
        return False
    if _USUAL_NAME.fullmatch(plain(first[input])) and _USUAL_NAME.fullmatch(plain(first[label])):
        return True
    # A name has letters alone, where the cells below it all have a digit, a slash, a full stop or several words.
    for column, sign in ((label, r"\d"), (input, r"[\d/.]|\s\S+\s")):
        if not re.search(sign, first[column]) and all(re.search(sign, row[column]) for row in others):
            return True
    return False


def _refuse_rows_above(path: Path, above: list[Row], below: list[Row], label: int) -> None:
    """What stands above the header is taken for a title, so it must not be data."""
    labels = {plain(row[label]) for _, row in below if len(row) > label} - {""}
    lost = [line for line, row in above if len(row) > max(label, 1) and plain(row[label]) in labels]
    if 2 * len(lost) > max(len(above), 2):
        raise DataError(f"{path}, row {lost[0]}: rows of data stand above the header. Move the header to the top.")


def _choices(column: int | str | tuple[str, ...]) -> tuple[str, ...]:
    return column if isinstance(column, tuple) else (str(column),)


def _options(roles: list[str]) -> list[str]:
    return list(dict.fromkeys(f"{role.partition(':')[0]}_column" for role in roles))


def _numbers(wanted: Wanted) -> dict[str, int]:
    return {role: column for role, column in wanted.items() if isinstance(column, int)}


def usual_width(head: list[Row]) -> int:
    widths = [len(row) for _, row in head]
    return max(sorted(set(widths), reverse=True), key=widths.count, default=0)


def _places(row: Sequence[object], wanted: Wanted) -> dict[str, int]:
    names = [plain(cell) if isinstance(cell, str | int | float) else "" for cell in row]
    found = {role: [name for name in map(plain, _choices(column)) if name in names] for role, column in wanted.items()}
    return {role: names.index(choices[0]) for role, choices in found.items() if choices}


def matches(row: Sequence[object], wanted: Wanted, required: Collection[str]) -> float:
    return sum(1 if role in required else 0.1 for role in _places(row, wanted))
