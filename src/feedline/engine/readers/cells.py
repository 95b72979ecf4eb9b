"""Read a table file of any supported format as rows of cells, and write CSV that is safe to open in a spreadsheet."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline.engine.errors import DataError, cause, some
from feedline.engine.readers.diagnosis import COCO, refuse_binary
from feedline.engine.readers.separated import (
    FORMULA,
    HEAD,
    MAX_BYTES,
    Fit,
    Row,
    head_of,
    is_empty,
    read_lines,
    read_separated,
)
from feedline.engine.readers.series import read_ts

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".xlsx", ".parquet", ".ts")
JSON_SUFFIXES = (".json", ".json.gz")  # tables too, but most such files in a folder are something else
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
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with _reading(path):
        _check_size(path, path.stat().st_size)
        if suffix == ".xlsx":
            rows = _read_xlsx(path, fit)
        elif suffix == ".parquet":
            rows = _read_parquet_head(path)
        else:
            refuse_binary(path)
            if suffix == ".ts":
                rows = read_ts(path, encoding)
            elif suffix in (".json", ".jsonl", ".ndjson"):
                rows = _read_json(path, encoding)
            else:
                rows = read_separated(path, encoding, fit, spaces)
        for count, row in enumerate(rows):
            if count > MAX_ROWS:
                _check_size(path, rows=count)
            yield row


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file, escaped against formula injection. `read_rows` undoes the escaping."""
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(escaped, header))
        writer.writerows(map(escaped, row) for row in rows)


def escaped(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Signed numbers are left alone."""
    if isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn any exception into a `DataError`, as each format's library has its own."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{path} cannot be read as a table ({cause(error)}).") from error


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise DataError(
            f"{path} is past the limit for a table of {MAX_BYTES >> 20:,} MiB unpacked or {MAX_ROWS:,} rows. "
            "Leave out the columns or rows that training does not need."
        )


def _read_xlsx(path: Path, fit: Fit) -> Iterator[Row]:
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

    with closing(book):
        fits = {sheet.title: fit(head_of(rows(sheet.title))) for sheet in book.worksheets}
        top = max(fits.values())
        best = [name for name in fits if fits[name] == top]
        if len(best) > 1 and top > 0:
            raise DataError(f"{path}: the sheets {some(best)} all have the columns. Put the rows on one sheet.")
        yield from rows(best[0])


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _read_parquet_head(path: Path) -> Iterator[Row]:
    """Yield the column names as row 0, and the first rows. All of them are read by column, with `parquet_blocks`."""
    with pq.ParquetFile(path) as file:
        meta = file.metadata
        _check_size(path, sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups)), meta.num_rows)
        yield 0, file.schema_arrow.names
        for batch in islice(file.iter_batches(HEAD), 1):
            yield from enumerate(map(list, zip(*(column.to_pylist() for column in batch.columns), strict=True)), 1)


def parquet_blocks(path: Path, places: Iterable[int]) -> Iterator[list[pa.Array]]:
    """Yield blocks of the columns at these positions."""
    size = 0
    with _reading(path), pq.ParquetFile(path) as file:
        names = [file.schema_arrow.names[place] for place in places]
        for batch in file.iter_batches(batch_size=2048, columns=list(dict.fromkeys(names))):
            size += batch.nbytes  # repeated values are stored once, so a file can be far larger than it says
            _check_size(path, size)
            yield [batch[name] for name in names]


def embedded_file_columns(path: Path) -> list[str]:
    """Return the columns of a Parquet file that hold images or audio, as structs with a `bytes` field."""
    with _reading(path):
        fields = pq.read_schema(path) if is_parquet(path) else []
    return [one.name for one in fields if pa.types.is_struct(one.type) and one.type.get_field_index("bytes") >= 0]


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yield the numbered records of a JSON array or of JSON Lines."""
    lines = list(read_lines(path, encoding))
    whole = None
    with suppress(ValueError):
        whole = json.loads("".join(lines))
    match whole:
        case list():
            yield from enumerate(whole, 1)
            return
        case {"images": _, "annotations": _}:
            raise DataError(f"{path} {COCO}")
        case dict() if ".json" in path.suffixes and any(isinstance(one, dict | list) for one in whole.values()):
            raise DataError(
                f"{path} is one JSON object, with the keys {some(whole)}. Save its records as an array of objects."
            )
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except ValueError as error:
            raise DataError(f"{path}, row {number}: not a JSON object ({error}). Write one on each line.") from None


def _read_json(path: Path, encoding: str) -> Iterator[Row]:
    """Yield the keys of all objects as row 0, then each object's values in that order."""
    records = [(line, {} if record is None else record) for line, record in _json_records(path, encoding)]
    for line, record in records:
        if not isinstance(record, dict):
            raise DataError(f"{path}, row {line}: not a JSON object. Write one for each row, with its columns as keys.")
    names = list(dict.fromkeys(name for _, record in records for name in record))
    _check_size(path, size=len(names) * len(records))
    yield 0, names
    yield from ((line, [record.get(name) for name in names]) for line, record in records)
