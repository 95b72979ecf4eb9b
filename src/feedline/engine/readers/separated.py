"""Parse delimited text (CSV, TSV and the like), detecting the separator and stray quotes."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import Any

from feedline.engine.errors import DataError
from feedline.engine.samples.columns import text

MAX_BYTES = 1 << 30
HEAD = 100  # the header is among this many rows
FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")  # the start of a cell that a spreadsheet may run as a formula
_TERMINATED = re.compile(r"([^;,\t ]*[,\t ]){2}[^;]*\d,?;\s*")  # three or more cells, a number last, and a semicolon
_QUOTING_ADVICE = 'Put such a cell in quotes, and write each " inside it twice.'

# A line number as an editor shows it, and the cells: text, unless the format has types. A row with no cells is a
# spacer: a line of separators alone, which is what a spreadsheet saves for an empty row.
Row = tuple[int, list[Any]]
Fit = Callable[[list[Row]], float]  # scores how well the first rows, parsed in some way, match the wanted columns


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of a text file, with their line endings and without a byte order mark. It may be a .gz."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding=encoding, newline="") as file:
            size = 0
            for number, line in enumerate(iter(partial(file.readline, MAX_BYTES), "")):
                if (size := size + len(line)) >= MAX_BYTES:
                    raise DataError(f"{path} is past the limit of {MAX_BYTES >> 20:,} MiB unpacked.")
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
    """Return the first `HEAD` rows that are not spacers."""
    return list(islice((row for row in rows if row[1]), HEAD))


def read_separated(path: Path, encoding: str, fit: Fit, spaces: bool) -> Iterator[Row]:
    """Yield the rows of a delimited text file.

    The separator is the one that a first line such as `sep=;` states, or else the candidate that `fit` scores highest.
    With `spaces`, runs of spaces are a candidate too.
    """
    csv.field_size_limit(1 << 30)
    stated = re.match(r'(?i)"?sep=(.)"?[,;\t]*[\r\n]', next(read_lines(path, encoding), ""))

    # Some loggers end each record with a semicolon, and now and then lose the line break after it.
    first_lines = list(islice(filter(str.strip, read_lines(path, encoding)), HEAD))
    terminated = spaces and 2 * len(list(filter(_TERMINATED.fullmatch, first_lines))) > len(first_lines)

    def parse(separator: str, quotes: bool = True, strict: bool = True) -> Iterator[Row]:
        lines: Iterator[tuple[int, str]] = islice(enumerate(read_lines(path, encoding), 1), 1 if stated else 0, None)
        if terminated:
            lines = ((number, record) for number, line in lines for record in line.split(";"))
        return _parse(path, lines, separator, quotes, strict)

    # On a tie, as in a table of one column, the tab wins, so that a cell is the whole line.
    separators = "\t;,| " if spaces else "\t;,|"
    candidates = stated[1] if stated else separators
    separator = max(candidates, key=lambda candidate: fit(head_of(parse(candidate, strict=False))))
    if separator == " ":
        return ((line, _with_whole_paths(cells)) for line, cells in parse(" "))
    if not any('"' in line for line in read_lines(path, encoding)):
        return parse(separator)
    rows = _check_stray_quotes(path, parse(separator), head_of(parse(separator, strict=False)), separator)
    if separator != "\t":
        return rows
    return parse("\t", quotes=not _quotes_are_text(rows, parse("\t", quotes=False)))


def _parse(path: Path, lines: Iterator[tuple[int, str]], separator: str, quotes: bool, strict: bool) -> Iterator[Row]:
    """Run `csv.reader` over numbered lines. Each row gets the number of its first line, and blank lines are dropped."""
    row_lines: list[tuple[int, str]] = []  # the lines of the row that is being read

    def feed() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line[1].strip().replace("\t", " ") if separator == " " else line[1]

    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    try:
        for cells in csv.reader(feed(), delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=True):
            number, line = row_lines[0]
            row_lines.clear()
            if not is_empty(cells):
                yield number, [unescaped(cell) for cell in cells] if "'" in "".join(cells) else cells
            elif len(cells) > 1:
                yield number, []
            elif line.strip():  # "" is how a table of one column writes an empty cell
                yield number, cells
    except csv.Error as error:
        raise DataError(
            f"{path}, row {row_lines[0][0]}: a quote is left open, or text follows it ({error}). {_QUOTING_ADVICE}"
        ) from None


def unescaped(cell: str) -> str:
    """Remove the apostrophe that was put before a cell to keep a spreadsheet from running it as a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _with_whole_paths(cells: list[str]) -> list[str]:
    """Rejoin a path with spaces at the start of a space-separated line. The path ends at its extension."""
    last = next((at for at, cell in enumerate(cells) if re.search(r"\.[A-Za-z]\w{1,3}$", cell)), 0)
    is_path = last and not cells[0].isdecimal()
    return [" ".join(cells[: last + 1]), *cells[last + 1 :]] if is_path else cells


def _check_stray_quotes(path: Path, rows: Iterator[Row], head: list[Row], separator: str) -> Iterator[Row]:
    """Pass rows through, but raise if two stray quotes have merged the rows between them into one cell.

    The sign of that is a multi-line cell whose lines start or end as the rows in `head` do.
    """
    usual = {(end, _cell_shape(cells[end])) for _, cells in head if len(cells) > 1 for end in (0, -1)}

    def evidence(line: str, end: int) -> int:
        """Score how far a line's first (`end` 0) or last (-1) cell is like a row's: 3 for a word, 1 for a number."""
        shape = _cell_shape(line.split(separator)[end])
        if not shape or separator not in line or (end, shape) not in usual:
            return 0
        return 3 if any(map(str.isalpha, shape)) else 1

    for number, cells in rows:
        for at, cell in enumerate(cells):
            if separator in cell and ("\n" in cell or "\r" in cell):
                lines = re.split(r"\r\n?|\n", cell)
                scores = [
                    (at > 0 and evidence(after, 0)) or (at < len(cells) - 1 and evidence(before, -1))
                    for before, after in pairwise(lines)
                ]
                if sum(scores) >= 3 and 2 * scores.count(0) < len(scores):
                    raise DataError(
                        f"{path}, row {number}: a stray quote makes one cell of {len(lines)} rows. {_QUOTING_ADVICE}"
                    )
        yield number, cells


def _cell_shape(cell: str) -> str:
    """Replace each run of digits by 0, so that all ids of one form compare equal."""
    return re.sub(r"\d+", "0", cell.strip().strip('"'))


def _quotes_are_text(quoted: Iterator[Row], plain: Iterator[Row]) -> bool:
    """Decide whether a TSV file's quotes are literal text, given its rows parsed with and without quoting.

    Many TSV files are not quoted at all. There, obeying a stray quote would swallow the rows after it.
    """
    plain_widths = [len(cells) for _, cells in plain if cells]
    try:
        quoted_widths = [len(cells) for _, cells in quoted if cells]
    except DataError:
        return True
    width = mode(quoted_widths or [1])
    # A cell that rightly spans lines leaves short lines when its quotes are ignored. Swallowed rows are whole ones.
    whole_gained = plain_widths.count(width) - quoted_widths.count(width)
    lines_gained = len(plain_widths) - len(quoted_widths)
    return width > 1 and lines_gained > 0 and whole_gained >= 0.9 * lines_gained
