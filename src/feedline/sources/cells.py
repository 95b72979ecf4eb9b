"""A table file as rows of cells, whatever its format, and rows as a safe CSV file."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from feedline.errors import DataError, cause
from feedline.samples.columns import text

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson", ".txt")
MAX_BYTES = 1 << 30
MAX_ROWS = 10_000_000
HEAD = 100  # the header is among this many rows

Row = tuple[int, list[Any]]  # the number that an editor shows, and the cells: text, unless the format has types
Fit = Callable[[list[Row]], float]  # how well the first rows of one way of reading match the wanted columns

_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def read_rows(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    """The rows that are not empty. `fit` picks among separators, or among the sheets of a workbook."""
    readers = {".xlsx": _workbook, ".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines}
    try:
        _check_size(path, size=path.stat().st_size)
        for count, row in enumerate(readers.get(path.suffix.lower(), _separated)(path, encoding, fit)):
            if count > MAX_ROWS:
                _check_size(path, rows=count)
            yield row
    except DataError:
        raise
    except Exception as error:  # each format's library has exceptions of its own
        raise DataError(f"{path} cannot be read as a table ({cause(error)}).") from error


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


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table in which no text can run as a formula. `read_rows` gives the text back as it was."""
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape, header))
        writer.writerows(map(_escape, row) for row in rows)


def _escape(cell: object) -> object:
    return (
        f"'{cell}" if cell and isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    )


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise DataError(
            f"{path} is past the limit for a table of {MAX_BYTES >> 20:,} MiB unpacked or {MAX_ROWS:,} rows. "
            "Leave out the columns or rows that training does not need."
        )


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if not is_empty(row[1]))


def is_empty(cells: list[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 - this runs for every row, and `all` takes three times as long
        if text(cell).strip():
            return False
    return True


def _separated(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    stated = re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', next(read_lines(path, encoding), ""), re.IGNORECASE)
    skipped = 1 if stated else 0

    def parse(separator: str, quotes: bool = True, strict: bool = True) -> Iterator[Row]:
        quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
        lines = islice(read_lines(path, encoding), skipped, None)
        reader = csv.reader(lines, delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=True)  # type: ignore[arg-type]
        start = skipped + 1
        try:
            for cells in reader:
                yield start, [_unescape(cell) for cell in cells] if "'" in "".join(cells) else cells
                start = skipped + reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{path}, row {start}: a quote is left open, or text follows it ({error}). Put such a cell in "
                'quotes, and write each " inside it twice.'
            ) from None

    def head(separator: str) -> list[Row]:
        return list(islice(_filled(parse(separator, strict=False)), HEAD))

    # Where nothing tells them apart, as in a table of one column, a cell is the whole line.
    separator = stated[1] if stated else max("\t;,", key=lambda candidate: fit(head(candidate)))
    quoted_tabs = separator == "\t" and any('"' in line for line in read_lines(path, encoding))
    if quoted_tabs and _quotes_are_text(parse("\t"), parse("\t", quotes=False)):
        return _filled(parse(separator, quotes=False))
    return _filled(parse(separator))


def _quotes_are_text(quoted: Iterator[Row], plain: Iterator[Row]) -> bool:
    """Many TSV files are not quoted at all: there, obeying a stray quote would swallow the rows after it."""
    widths = [len(cells) for _, cells in _filled(plain)]
    try:
        rows = [len(cells) for _, cells in _filled(quoted)]
    except DataError:
        return True
    whole_lines = widths.count(widths[-1])
    return (
        widths[-1] > 1
        and whole_lines > len(rows) - rows.index(rows[-1])
        and len(set(widths[widths.index(widths[-1]) :])) == 1
    )


def _workbook(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)

    def rows(name: str) -> Iterator[Row]:
        book[name].reset_dimensions()  # the size that a sheet states can be wrong
        values = book[name].iter_rows(values_only=True)
        return _filled((line, list(cells)) for line, cells in enumerate(values, 1))

    try:
        fits = {sheet.title: fit(list(islice(rows(sheet.title), HEAD))) for sheet in book.worksheets}
        best = [name for name in fits if fits[name] == max(fits.values())]
        if len(best) > 1 and fits[best[0]] > 0:
            raise DataError(f"{path}: the sheets {', '.join(best)} all have the columns. Put the rows on one sheet.")
        yield from rows(best[0])
    finally:
        book.close()


def _parquet(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        meta = file.metadata
        _check_size(path, sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups)), meta.num_rows)
        yield 0, file.schema_arrow.names
        line = size = 0
        for batch in file.iter_batches(batch_size=256):
            size += batch.nbytes  # repeated values are stored once, so a file can be far larger than it says
            _check_size(path, size)
            values = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            yield from _filled((line + n, list(cells)) for n, cells in enumerate(values, 1))
            line += len(batch)


def _json_lines(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    records = []
    for line, content in enumerate(read_lines(path, encoding), 1):
        try:
            records.append((line, {**json.loads(content.strip() or "{}")}))
        except (ValueError, TypeError) as error:
            raise DataError(f"{path}, row {line}: not a JSON object ({error}). Write one on each line.") from None
    names = list(dict.fromkeys(name for _, record in records for name in record))
    _check_size(path, size=len(names) * len(records))
    yield 0, names
    yield from _filled((line, [record.get(name) for name in names]) for line, record in records)
