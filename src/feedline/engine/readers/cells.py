"""Read a table file of any supported format as rows of cells, and write CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from feedline.engine.errors import DataError, cause
from feedline.engine.readers.separated import FORMULA, Fit, Row, head_of, is_empty, read_lines, read_separated

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".ndjson", ".txt")
MAX_BYTES = 1 << 30
MAX_ROWS = 10_000_000

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def read_rows(path: Path, encoding: str, fit: Fit, spaces: bool = False) -> Iterator[Row]:
    """Yield a table's rows as (line number, cells), leaving out blank lines.

    Args:
        path: The file. Its extension picks the format, and any unknown one is read as delimited text.
        encoding: The encoding of a text file.
        fit: Scores the first rows, to choose among separators or among a workbook's sheets.
        spaces: Whether spaces may be the separator.
    """
    readers = {".xlsx": _read_xlsx, ".parquet": _read_parquet, ".jsonl": _read_json_lines, ".ndjson": _read_json_lines}
    try:
        _check_size(path, size=path.stat().st_size)
        reader = readers.get(path.suffix.lower())
        rows = reader(path, encoding, fit) if reader else read_separated(path, encoding, fit, spaces)
        for count, row in enumerate(rows):
            if count > MAX_ROWS:
                _check_size(path, rows=count)
            yield row
    except DataError:
        raise
    except Exception as error:  # each format's library has exceptions of its own
        raise DataError(f"{path} cannot be read as a table ({cause(error)}).") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file, escaped against formula injection. `read_rows` undoes the escaping."""
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(escaped, header))
        writer.writerows(map(escaped, row) for row in rows)


def escaped(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Signed numbers are left alone."""
    if cell and isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise DataError(
            f"{path} is past the limit for a table of {MAX_BYTES >> 20:,} MiB unpacked or {MAX_ROWS:,} rows. "
            "Leave out the columns or rows that training does not need."
        )


def _read_xlsx(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    """Yield the rows of the sheet that `fit` scores highest. Raises if several sheets have the wanted columns."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)

    def rows(name: str) -> Iterator[Row]:
        book[name].reset_dimensions()  # the size that a sheet states can be wrong
        last = 0
        for line, cells in enumerate(map(list, book[name].iter_rows(values_only=True)), 1):
            if not is_empty(cells):  # empty rows are spacers only if a row with content follows
                yield from ((spacer, []) for spacer in range(last + 1, line))
                last = line
                yield line, cells

    try:
        fits = {sheet.title: fit(head_of(rows(sheet.title))) for sheet in book.worksheets}
        best = [name for name in fits if fits[name] == max(fits.values())]
        if len(best) > 1 and fits[best[0]] > 0:
            raise DataError(f"{path}: the sheets {', '.join(best)} all have the columns. Put the rows on one sheet.")
        yield from rows(best[0])
    finally:
        book.close()


def _read_parquet(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    """Yield the column names as row 0, then the rows."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        meta = file.metadata
        stated_size = sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
        _check_size(path, stated_size, meta.num_rows)
        yield 0, file.schema_arrow.names
        line = size = 0
        for batch in file.iter_batches(batch_size=256):
            size += batch.nbytes  # repeated values are stored once, so a file can be far larger than it says
            _check_size(path, size)
            values = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            yield from ((line + n, list(cells)) for n, cells in enumerate(values, 1))
            line += len(batch)


def _read_json_lines(path: Path, encoding: str, fit: Fit) -> Iterator[Row]:
    """Yield the keys of all objects as row 0, then each object's values in that order."""
    records: list[tuple[int, dict[str, Any]]] = []
    for line, content in enumerate(read_lines(path, encoding), 1):
        try:
            if content.strip():
                record = json.loads(content)
                records.append((line, {} if record is None else {**record}))
        except (ValueError, TypeError) as error:
            raise DataError(f"{path}, row {line}: not a JSON object ({error}). Write one on each line.") from None
    names = list(dict.fromkeys(name for _, record in records for name in record))
    _check_size(path, size=len(names) * len(records))
    yield 0, names
    yield from ((line, [record.get(name) for name in names]) for line, record in records)
