"""Find a table's header row by its column names, and the index of each wanted column."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode

from feedline.engine.errors import DataError, counted, some
from feedline.engine.options import listed
from feedline.engine.readers.separated import Row
from feedline.engine.samples.columns import text, tidy

# From a role, such as "label", to its column: an index, a name, or several names of which the first present is used.
# A role with several columns is listed once for each, as "label:NAME".
Wanted = Mapping[str, int | str | tuple[str, ...]]
_USUAL_NAME = re.compile(
    r"([a-z]+[ _]?)?(label|class|category|target|text|sentence|path|file|filename|name|image|id)s?|[xy]"
)


class NoColumn(DataError):
    """A table lacks a wanted column."""


@dataclass(frozen=True)
class Header:
    """Where a table's data starts, and where its columns are.

    Args:
        line: The line number of the header. The data comes after it.
        names: The column names. Empty if the columns are given by index.
        width: The number of columns.
        places: The column index of each role that has one.
    """

    line: int
    names: list[str]
    width: int
    places: dict[str, int]


def plain(name: object) -> str:
    """Normalise a column name for comparison, ignoring case and extra whitespace."""
    return " ".join(tidy(text(name)).casefold().split())


def fit(head: list[Row], wanted: Wanted, required: Collection[str]) -> float:
    """Score one way of parsing a table, by its first rows.

    The score is above 0 if they hold wanted columns. Otherwise it is higher the more rows have the same width.
    """
    width = usual_width(head)
    regular = sum(len(row) == width for _, row in head) / len(head) if width > 1 else 0
    if numbers := _column_indices(wanted):
        return regular if width > max(numbers.values()) else -1
    return max((matches(row, wanted, required) for _, row in head), default=0) or regular - 2


def locate(path: Path, head: list[Row], wanted: Wanted, required: Collection[str], expected: Collection[str]) -> Header:
    """Find the header among a table's first rows. It may lie below a title.

    Args:
        path: The file, for error messages.
        head: Its first rows.
        wanted: From each role to its column. Any column index means that there is no header.
        required: The roles that must have a column.
        expected: Roles that become required if the table has a column that no role claims.

    Raises:
        NoColumn: If a required role has no column.
    """
    if not head:
        raise DataError(f"{path} is empty.")
    if numbers := _column_indices(wanted):
        return _headerless(path, head, numbers, required)
    width = usual_width(head)

    def score(at: int) -> float:
        """If no row has a wanted name, the first of the fullest rows is the likely header."""
        _, row = head[at]
        return matches(row, wanted, required) or min(sum(map(bool, map(text, row))) - width, 0)

    at = max(range(len(head)), key=score) if head[0][0] else 0  # Parquet and JSON give their names as row 0
    line, row = head[at]
    header = list(map(text, row))
    names = list(map(plain, header))
    places = _find_columns(header, wanted)
    if any(name and place not in places.values() for place, name in enumerate(names)):
        required = dict.fromkeys([*required, *expected])
    if missing := [role for role in required if role not in places]:
        sought = " or ".join(repr(listed(wanted[role])[0]) for role in missing)
        present = some((repr(cell.strip()[:40]) for cell in header), 20)
        one_hot = "label" in missing and len(names) > 2
        hint = " With a column for each class, set label_column to a list of them." if one_hot else ""
        raise NoColumn(
            f"{path} has no column named {sought}. Its columns are {present}. Set {_options(missing)} to the right "
            f"name or, if the table has no header, to a number from 0.{hint}"
        )
    for name in (names[place] for place in places.values()):
        if names.count(name) > 1:
            raise DataError(f"{path}, row {line}: {names.count(name)} columns are named {name!r}. Rename all but one.")
    if "label" in places:
        _refuse_rows_above(path, head[:at], head[at + 1 :], places["label"])
    return Header(line, header, len(header), places)


def _headerless(path: Path, head: list[Row], numbers: dict[str, int], required: Collection[str]) -> Header:
    """Build the `Header` of a table whose columns are given by index. Raises if it seems to have a header row."""
    width = usual_width(head)
    if unnumbered := _options(role for role in required if role not in numbers):
        raise DataError(f"{path}: a column number means there is no header, so number {unnumbered} too.")
    if beyond := some(f"{_options([role])} {number}" for role, number in numbers.items() if number not in range(width)):
        raise NoColumn(f"{path} has {counted(width, 'column')}, numbered from 0, so change {beyond}.")
    rows = [list(map(text, row)) for _, row in head if len(row) == width]
    has_both = {"input", "label"} <= numbers.keys()
    if head[0][0] and has_both and _is_header(rows, numbers["input"], numbers["label"]):
        options = " and ".join(f"{_options([role])} to {rows[0][at]!r}" for role, at in numbers.items())
        raise DataError(f"{path} starts with a header, but a column number means that there is none. Set {options}.")
    return Header(0, [], width, numbers)


def _is_header(rows: list[list[str]], input: int, label: int) -> bool:
    """Guess whether the first row is a header: its label occurs in no other row, and its cells look like names."""
    first, *others = rows
    if len(others) < 4 or not first[label].strip() or first[label] in [row[label] for row in others]:
        return False
    if _USUAL_NAME.fullmatch(plain(first[input])) and _USUAL_NAME.fullmatch(plain(first[label])):
        return True
    # A header cell has letters alone, where the cells below it all have a digit, a slash, a dot or several words.
    for column, data_regex in ((label, r"\d"), (input, r"[\d/.]|\s\S+\s")):
        if not re.search(data_regex, first[column]) and all(re.search(data_regex, row[column]) for row in others):
            return True
    return False


def _refuse_rows_above(path: Path, above: list[Row], below: list[Row], label: int) -> None:
    """Raise if the rows above the header look like data, as they would be dropped as a title."""
    labels = {plain(row[label]) for _, row in below if len(row) > label} - {""}
    lost = [line for line, row in above if len(row) > max(label, 1) and plain(row[label]) in labels]
    if 2 * len(lost) > max(len(above), 2):
        raise DataError(f"{path}, row {lost[0]}: rows of data stand above the header. Move the header to the top.")


def _options(roles: Iterable[str]) -> str:
    """Name the options that choose the columns of these roles."""
    stems = dict.fromkeys(role.partition(":")[0] for role in roles)
    return " and ".join("feature_columns" if stem == "feature" else f"{stem}_column" for stem in stems)


def _column_indices(wanted: Wanted) -> dict[str, int]:
    return {role: column for role, column in wanted.items() if isinstance(column, int)}


def usual_width(head: list[Row]) -> int:
    """Return the most common number of cells in a row, or the largest on a tie."""
    return max(multimode(len(row) for _, row in head), default=0)


def _find_columns(row: Sequence[object], wanted: Wanted) -> dict[str, int]:
    """Treat a row as the header, and return the column index of each role that it names."""
    names = list(map(plain, row))
    found = {role: [name for name in map(plain, listed(column)) if name in names] for role, column in wanted.items()}
    return {role: names.index(choices[0]) for role, choices in found.items() if choices}


def matches(row: Sequence[object], wanted: Wanted, required: Collection[str]) -> float:
    """Score a row as the header: 1 for each required role that it names, and 0.1 for each optional one."""
    return sum(1 if role in required else 0.1 for role in _find_columns(row, wanted))
