"""A text file as rows of cells: which sign parts the cells, and which quotes are only text."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from feedline.engine.errors import DataError
from feedline.engine.samples.columns import text

HEAD = 100  # the header is among this many rows
FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_BREAK = re.compile(r"\r\n?|\n")
_QUOTING = 'Put such a cell in quotes, and write each " inside it twice.'

# The number that an editor shows, and the cells: text, unless the format has types. A spacer has no cells: that is
# what a spreadsheet saves for an empty row.
Row = tuple[int, list[Any]]
Fit = Callable[[list[Row]], float]  # how well the first rows of one way of reading match the wanted columns


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of a text file, with their ends."""
    try:
        with open(path, encoding=encoding, newline="") as file:
            for number, line in enumerate(file):
                if "\0" in line:
                    raise UnicodeError("it holds zero bytes")
                yield line if number else line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text ({getattr(error, 'reason', error)}). Set encoding to the one that it was "
            "saved in, such as cp1252 or utf-16."
        ) from None


def is_empty(cells: list[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - this runs for every row, and `all` takes three times as long
        if text(cell).strip():
            return False
    return True


def head_of(rows: Iterable[Row]) -> list[Row]:
    return list(islice((row for row in rows if row[1]), HEAD))


def read_separated(path: Path, encoding: str, fit: Fit, spaces: bool) -> Iterator[Row]:
    """With `spaces`, runs of them may part the cells too."""
    csv.field_size_limit(1 << 30)
    stated = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', next(read_lines(path, encoding), ""), re.IGNORECASE)

    def parse(separator: str, quotes: bool = True, strict: bool = True) -> Iterator[Row]:
        lines = islice(enumerate(read_lines(path, encoding), 1), 1 if stated else 0, None)
        return _parse(path, lines, separator, quotes, strict)

    # Where nothing tells them apart, as in a table of one column, a cell is the whole line.
    candidates = stated[1] if stated else "\t;,|" + " " * spaces
    separator = max(candidates, key=lambda candidate: fit(head_of(parse(candidate, strict=False))))
    if separator == " ":
        return ((line, _with_whole_paths(cells)) for line, cells in parse(" "))
    if not any('"' in line for line in read_lines(path, encoding)):
        return parse(separator)
    rows = _refusing_swallowed(path, parse(separator), head_of(parse(separator, strict=False)), separator)
    if separator != "\t":
        return rows
    return parse("\t", quotes=not _quotes_are_text(rows, parse("\t", quotes=False)))


def _parse(path: Path, lines: Iterator[tuple[int, str]], separator: str, quotes: bool, strict: bool) -> Iterator[Row]:
    taken: list[tuple[int, str]] = []  # the lines of the row that is being read

    def feed() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line[1].strip().replace("\t", " ") if separator == " " else line[1]

    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    try:
        for cells in csv.reader(feed(), delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=True):
            number, line = taken[0]
            taken.clear()
            if not is_empty(cells):
                yield number, [unescaped(cell) for cell in cells] if "'" in "".join(cells) else cells
            elif len(cells) > 1:
                yield number, []
            elif line.strip():  # "" is how a table of one column writes an empty cell
                yield number, cells
    except csv.Error as error:
        raise DataError(
            f"{path}, row {taken[0][0]}: a quote is left open, or text follows it ({error}). {_QUOTING}"
        ) from None


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _with_whole_paths(cells: list[str]) -> list[str]:
    """A path at the start of a line may hold spaces itself. It ends with its extension."""
    last = next((at for at, cell in enumerate(cells) if re.search(r"\.[A-Za-z]\w{1,3}$", cell)), 0)
    is_path = last and not cells[0].isdecimal()
    return [" ".join(cells[: last + 1]), *cells[last + 1 :]] if is_path else cells


def _refusing_swallowed(path: Path, rows: Iterator[Row], head: list[Row], separator: str) -> Iterator[Row]:
    """Two stray quotes make one cell of all the rows between them. Its lines then start or end as rows do."""
    edges = [{_kind_of(cells[side]) for _, cells in head if len(cells) > 1} - {""} for side in (0, -1)]
    for number, cells in rows:
        for at, cell in enumerate(cells):
            if separator in cell and ("\n" in cell or "\r" in cell):
                lines = [line.split(separator) for line in _BREAK.split(cell)]
                signs = [
                    _sign(after, 0, edges[0]) * (at > 0) or _sign(before, -1, edges[1]) * (at < len(cells) - 1)
                    for before, after in pairwise(lines)
                ]
                if sum(signs) >= 3 and 2 * signs.count(0) < len(signs):
                    raise DataError(
                        f"{path}, row {number}: a stray quote makes one cell of {len(lines)} rows. {_QUOTING}"
                    )
        yield number, cells


def _kind_of(cell: str) -> str:
    """A cell without its digits, so that any id is like another."""
    return re.sub(r"\d+", "0", cell.strip().strip('"'))


def _sign(cells: list[str], side: int, usual: set[str]) -> int:
    """How strongly a line's first or last cell says that it is a row. A number says less than a word."""
    if len(cells) < 2 or _kind_of(cells[side]) not in usual:
        return 0
    return 3 if any(map(str.isalpha, cells[side])) else 1


def _quotes_are_text(quoted: Iterator[Row], plain: Iterator[Row]) -> bool:
    """Many TSV files are not quoted at all: there, obeying a stray quote would swallow the rows after it."""
    widths = [len(cells) for _, cells in plain if cells]
    try:
        rows = [len(cells) for _, cells in quoted if cells]
    except DataError:
        return True
    width = max(set(rows), key=rows.count, default=1)
    # A cell that rightly spans lines leaves short lines when its quotes are ignored. Swallowed rows are whole ones.
    whole_gained, lines_gained = widths.count(width) - rows.count(width), len(widths) - len(rows)
    return width > 1 and lines_gained > 0 and whole_gained >= 0.9 * lines_gained
