"""Put tables together, and settle what a table and a path both say of a row."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.errors import DataError, counted
from feedline.engine.options import Options
from feedline.engine.readers.names import key, split_names
from feedline.engine.samples import TRAIN
from feedline.engine.samples.columns import (
    Column,
    as_text,
    cells,
    end_to_end,
    is_blank,
    is_text,
    loosely,
    repeated,
    strings,
)


def join(files: pa.Table, sheet: pa.Table, name: str) -> pa.Table:
    """A line for each file and each row of the sheet that has it as its `file`, then the rows that have none."""
    ids, reasons = cells(files["id"]), cells(files["skip"])
    rows_of: dict[str, list[int | None]] = defaultdict(list)
    strays, own_reasons = is_blank(sheet["file"]), cells(sheet["skip"])
    for row, file in enumerate(cells(sheet["file"])):
        if not strays[row]:
            rows_of[file].append(row)
    pairs = [(file, match) for file, id in enumerate(ids) for match in rows_of.get(id) or [None]]
    joined, matched = files.take([file for file, _ in pairs]), sheet.take(pa.array([row for _, row in pairs], "int64"))
    skips = [reasons[file] or (f"not in {name}" if match is None else own_reasons[match]) for file, match in pairs]
    joined = with_columns(joined, **_columns(matched.drop_columns(["id", "file", "skip"])), skip=strings(skips))
    return stack([joined, sheet.drop_columns("file").filter(strays)])


def with_columns(table: pa.Table, **columns: Column) -> pa.Table:
    return pa.table(_columns(table) | columns)


def stack(parts: list[pa.Table]) -> pa.Table:
    """Tables one below the other. A column that one lacks is empty there."""
    models = {name: column for part in parts for name, column in _columns(part).items()}

    def column_in(part: pa.Table, name: str) -> pa.Array:
        if name in part.column_names:
            return part[name]
        return repeated("", len(part)) if is_text(models[name]) else pa.nulls(len(part), models[name].type)

    return pa.table({name: end_to_end([column_in(part, name) for part in parts]) for name in models})


def filled(column: Column, other: Column) -> Column:
    """A column whose empty cells are taken from another."""
    if not (blank := is_blank(column)).any():
        return column
    return pa.chunked_array(end_to_end([as_text(column), as_text(other)])).take(
        np.arange(len(column)) + len(column) * blank
    )


def skipping(rows: pa.Table, reasons: list[str]) -> pa.Table:
    """A row keeps the first reason for which it is skipped."""
    return with_columns(rows, skip=filled(rows["skip"], strings(reasons)))


def settle(rows: pa.Table, role: str, by_path: list[str], source: str, options: Options) -> pa.Table:
    """Add what the `source` in the paths says of a label or a split. Where the table says otherwise, stop."""
    if role not in rows.column_names:
        return with_columns(rows, **{role: strings(by_path)})
    written, used = cells(as_text(rows[role])), np.flatnonzero(is_blank(rows["skip"])).tolist()
    pairs = {(written[row], by_path[row]) for row in used if written[row].strip() and by_path[row]}
    clashing = _clashing_splits(pairs, options) if role == "split" else _clashing_labels(pairs)
    if clashing and options.conflicts == "refuse":
        at = [row for row in used if (written[row], by_path[row]) in clashing]
        raise DataError(
            f"{options.root}: the table and the {source} give {counted(len(at), 'row')} different {role}s, such as "
            f"{cells(rows['id'])[at[0]]}: {written[at[0]]!r} against {by_path[at[0]]!r}. Check that the table is of "
            "these files. Then set conflicts to table or to path, to say which is right."
        )
    first, second = (strings(by_path), rows[role]) if options.conflicts == "path" else (rows[role], strings(by_path))
    return with_columns(rows, **{role: filled(first, second)})


def name_the_same(rows: pa.Table, folders: list[str]) -> bool:
    """Whether these folders are named for the table's classes, rather than for days, say."""
    labels = set(map(loosely, cells(pc.unique(as_text(rows["label"]))))) - {""}
    names = set(map(loosely, set(folders))) - {""}
    return 2 * len(names & labels) > len(names) or (len(names & labels) > 1 and 2 * len(names & labels) > len(labels))


def _clashing_labels(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    return {(one, other) for one, other in pairs if loosely(one) != loosely(other)}


def _clashing_splits(pairs: set[tuple[str, str]], options: Options) -> set[tuple[str, str]]:
    """A table may take a split out of the training files, if the paths have no such split."""
    meanings = {} if options.resplit else split_names(options.split_folders)
    splits = {pair: (meanings.get(key(pair[0])), meanings.get(key(pair[1]))) for pair in pairs}
    in_paths = {by_path for _, by_path in splits.values()}
    return {
        pair
        for pair, (written, by_path) in splits.items()
        if None not in (written, by_path) and written != by_path and (by_path != TRAIN or written in in_paths)
    }


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, table.columns, strict=True))
