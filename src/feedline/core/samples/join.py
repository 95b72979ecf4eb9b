"""Join a sheet to the files under a root: by path, else by a name or stem that only one file has."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from feedline.core.errors import DataError, some
from feedline.core.samples import tidy

Columns = dict[str, list[str]]  # the columns of Samples, and under "skip" any reason to leave a row out


def join(files: Columns, sheet: Columns, table: Path) -> Columns:
    """A line for each file and each of its rows in the sheet, then the rows that have no file."""
    paths = {row: tidy(id) for row, id in enumerate(files["id"]) if not files["skip"][row]}
    exactly, in_any_case = _matcher(paths), _matcher({row: path.casefold() for row, path in paths.items()})
    rows_of: dict[int, list[int]] = defaultdict(list)
    strays = {}
    for row, entry in enumerate(map(tidy, sheet["id"])):
        found = exactly(entry) or in_any_case(entry.casefold())
        if len(found) == 1:
            rows_of[found[0]].append(row)
        else:
            strays[row] = f"in {table.name}, but matches {'several files' if found else 'no file'}"
    if not rows_of:
        raise DataError(
            f"{table}: no row matches just one file. The table has {some(sheet['id'], 3)}, and the files under "
            f"root are like {some(files['id'], 3)}. Check root and input_column."
        )
    pairs = [(file, row) for file in range(len(files["id"])) for row in rows_of.get(file, [-1])]
    joined = {name: [column[file] for file, _ in pairs] for name, column in files.items()}
    for name in sheet.keys() - {"id"}:
        joined[name] = [sheet[name][row] if row >= 0 else "" for _, row in pairs]
    joined["skip"] = [files["skip"][file] or ("" if row >= 0 else f"not in {table.name}") for file, row in pairs]
    rest = {name: [column[row] for row in strays] for name, column in sheet.items()}
    return stack([joined, rest | {"skip": list(strays.values())}])


def stack(parts: list[Columns]) -> Columns:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: [cell for part in parts for cell in part.get(name, [""] * len(part["id"]))] for name in names}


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
