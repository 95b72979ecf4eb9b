"""Parse labels as people write them: lists in a cell, a column of 0 and 1 for each label, and `label_values`."""

import ast
import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.samples import Reason
from feedline.engine.samples.columns import NUMBER, Column, factorize, legible, loose_key, map_text, strings, text
from feedline.engine.samples.numbers import MISSING_WORDS

NO_LABEL = Reason("no label")
SEPARATORS = ",;|"
UNKNOWN_LABEL = "unknown"  # in `label_values`
UNKNOWN_MARK = "\0"  # stands for that while labels are parsed, as no real one is this
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PAIR = rf"[{{,]\s*({_QUOTED}|[\w ]+?)\s*:([^,}}]*)"  # a key of a dict, and its value
_MARKS = dict.fromkeys(["1", "true", "yes", "x"], 1) | dict.fromkeys(["0", "false", "no", ""], 0) | {UNKNOWN_MARK: -1}


def columns_of(labels: Column) -> dict[str, Column]:
    """The label columns by name, if `label_column` is a list of columns. Otherwise empty."""
    fields = labels.type if pa.types.is_struct(labels.type) else []
    return {field.name: pc.struct_field(labels, [at]) for at, field in enumerate(fields)}


def label_meanings(written: Iterable[str], options: Options, unknown: str = "") -> dict[str, str]:
    """Look these labels up in `label_values`, each of whose keys must occur. Those it calls unknown get `unknown`."""
    given = {loose_key(text(key)): legible(text(value)) for key, value in (options.label_values or {}).items()}
    meanings = {label: given[loose_key(label)] for label in written if loose_key(label) in given}
    if options.is_given("label_values") and (absent := given.keys() - set(map(loose_key, meanings))):
        raise DataError(f"label_values names {some(map(repr, sorted(absent)))}, which no label is. Leave that out.")
    return {label: unknown if meaning == UNKNOWN_LABEL else meaning for label, meaning in meanings.items()}


def relabelled(columns: dict[str, Column], options: Options) -> dict[str, Column]:
    """Apply `label_values` to columns of classes or numbers. An unknown cell becomes empty."""
    if not options.label_values:
        return columns
    meanings = label_meanings((cell for column in columns.values() for cell in factorize(column)[0]), options)
    return {name: map_text(column, lambda cell: meanings.get(cell, cell)) for name, column in columns.items()}


def marks_of(columns: dict[str, Column], used: Array, options: Options) -> Array:
    """Parse columns of yes and no into an int8 matrix `[rows,columns]` of 1, 0, and -1 for unknown.

    Only the rows `used` must have such marks.
    """
    factorized = {name: factorize(column) for name, column in columns.items()}
    meanings = label_meanings((cell for cells, _ in factorized.values() for cell in cells), options, UNKNOWN_MARK)
    marks = []
    for name, (cells, codes) in factorized.items():
        meant = [_mark_of(meanings.get(cell, cell)) for cell in cells]
        if invalid := [cells[code] for code in np.unique(codes[used]).tolist() if meant[code] is None]:
            raise DataError(
                f"The column {name!r} has {some(invalid, 3)}, where 0 or 1 is expected. Say whether each means 0, 1 or "
                f"unknown: set label_values to {as_option(invalid[:3], UNKNOWN_LABEL)}. Or check label_column or, to "
                "learn measurements, set target to numbers."
            )
        marks.append(np.array([mark or 0 for mark in meant], np.int8)[codes])
    return np.stack(marks, axis=1)


def _mark_of(cell: str) -> int | None:
    return _MARKS.get(text(float(cell)) if NUMBER.fullmatch(cell) else loose_key(cell))


def columns_in_cells(column: Column) -> dict[str, Column]:
    """A column of marks for each label, if the cells are dicts, or vectors of one length. Otherwise empty."""
    written, codes = factorize(column)
    cells = [re.sub(r"np\.\w+\(([^()]*)\)|np\.(True|False)_", r"\1\2", cell.strip()) for cell in written]
    dicts = [re.findall(_PAIR, cell) if cell.startswith("{") else [] for cell in cells]
    if any(dicts):
        if odd := [cell for cell, pairs in zip(cells, dicts, strict=True) if cell.strip("{}") and not pairs]:
            raise DataError(f"Some labels are dicts, but {odd[0]!r:.60} is not. Write all of them in one way.")
        rows = [{_unquoted(name): mark.strip(" '\"") for name, mark in pairs} for pairs in dicts]
    else:
        vectors = [re.findall(r"[^\s,;|\[\]()]+", cell) for cell in cells]
        if not _are_vectors([vector for vector in vectors if vector]):
            return {}
        rows = [{str(place): mark for place, mark in enumerate(vector)} for vector in vectors]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: strings(row.get(name, "") for row in rows).take(codes) for name in names}


def _are_vectors(lists: list[list[str]]) -> bool:
    """Tell multi-hot vectors from lists of numbered labels, which never repeat one and have no fractions."""
    if len(set(map(len, lists))) != 1 or len(lists[0]) < 2:
        return False
    entries = {loose_key(entry) for entries in lists for entry in entries} - MISSING_WORDS - {"true", "false"}
    if not all(map(NUMBER.fullmatch, entries)):
        return False
    numbers = set(map(float, entries))
    repeats = any(len(set(entries)) < len(entries) for entries in lists)
    return repeats or numbers <= {-1, 0, 1} or not all(map(float.is_integer, numbers))


def _unquoted(name: str) -> str:
    """A quoted name, with the escapes of JSON or Python undone."""
    for parse in (json.loads, ast.literal_eval) if "\\" in name else ():
        with suppress(ValueError, SyntaxError):
            return legible(parse(name))
    return legible(name[1:-1] if name[0] in "'\"" else name)


def as_option(cells: Iterable[str], meaning: str) -> str:
    """The `label_values` that gives these cells one meaning, quoted for a shell."""
    return shlex.quote(json.dumps(dict.fromkeys(cells, meaning), ensure_ascii=False))


def split_labels(cell: str, separator: str | None = None) -> list[str]:
    """Split a cell into label names. It may be `a, b`, or a list as Python, NumPy or JSON print it."""
    cell = "" if cell == "set()" else cell.strip()
    if bracketed := re.fullmatch(r"[\[({](.*)[\])}]", cell, re.DOTALL):
        quoted = re.findall(_QUOTED, bracketed[1])
        if quoted:
            return [name for name in map(_unquoted, quoted) if name]
        separator = separator or ("," if "," in cell else " ")
        cell = bracketed[1]
    parts = cell.split(separator) if separator else re.split(f"[{SEPARATORS}]", cell)
    return [legible(part) for part in parts if part.strip()]
