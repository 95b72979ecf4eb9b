"""Join a sheet to the files under a root: by path, else by a name or stem that only one file has."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.errors import DataError, some
from feedline.samples.columns import cells, end_to_end, is_text, repeated, strings, tidy


def join(files: pa.Table, sheet: pa.Table, table: Path) -> pa.Table:
    """A line for each file and each of its rows in the sheet, then the rows that have no file."""
    ids, reasons, entries = cells(files["id"]), cells(files["skip"]), cells(sheet["id"])
    paths = {row: tidy(id) for row, id in enumerate(ids) if not reasons[row]}
    exactly, in_any_case = _matcher(paths), _matcher({row: path.casefold() for row, path in paths.items()})
    rows_of: dict[int, list[int | None]] = defaultdict(list)
    strays = {}
    for row, entry in enumerate(map(tidy, entries)):
        found = exactly(entry) or in_any_case(entry.casefold())
        if len(found) == 1:
            rows_of[found[0]].append(row)
        else:
            strays[row] = f"in {table.name}, but matches {'several files' if found else 'no file'}"
    if not rows_of:
        raise DataError(
            f"{table}: no row matches just one file. The table has {some(entries, 3)}, and the files under "
            f"root are like {some(ids, 3)}. Check root and input_column."
        )
    pairs = [(file, match) for file in range(len(ids)) for match in rows_of.get(file) or [None]]
    joined, matched = files.take([file for file, _ in pairs]), sheet.take([match for _, match in pairs])
    skips = [reasons[file] or (f"not in {table.name}" if match is None else "") for file, match in pairs]
    joined = with_columns(joined, skip=strings(skips), **_columns(matched.drop_columns("id")))
    rest = sheet.take(np.array(list(strays), np.int64))
    return stack([joined, with_columns(rest, skip=strings(strays.values()))])


def with_columns(table: pa.Table, **columns: pa.Array) -> pa.Table:
    return pa.table(_columns(table) | columns)


def stack(parts: list[pa.Table]) -> pa.Table:
    """Tables one below the other. A column that one lacks is empty there."""
    models = {name: column for part in parts for name, column in _columns(part).items()}

    def filled(part: pa.Table, name: str) -> pa.Array:
        if name in part.column_names:
            return part[name]
        return repeated("", len(part)) if is_text(models[name]) else pa.nulls(len(part), models[name].type)

    return pa.table({name: end_to_end([filled(part, name) for part in parts]) for name in models})


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _matcher(paths: dict[int, str]) -> Callable[[str], list[int]]:
    """Finds the files that share the longest ending of whole folders with an entry."""
    whole: dict[str, list[int]] = defaultdict(list)
    named: dict[str, list[int]] = defaultdict(list)
    stemmed: dict[str, list[int]] = defaultdict(list)
    for row, path in paths.items():
        whole[path].append(row)
        for ending in _endings(path):
            named[ending].append(row)
            stemmed[posixpath.splitext(ending)[0]].append(row)
    folders = {folder for path in paths.values() for folder in path.split("/")[:-1]}

    def match(entry: str) -> list[int]:
        for ending in _endings(posixpath.normpath(entry)):
            if ending in whole:
                return whole[ending]
            if found := named.get(ending) or stemmed.get(ending) or stemmed.get(posixpath.splitext(ending)[0]):
                return found
            if "/" in ending and ending.partition("/")[0] in folders:
                break  # its folder exists and lacks it, so a namesake elsewhere is another file
        return []

    return match


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
