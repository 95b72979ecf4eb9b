"""Join and concatenate tables of rows, and resolve conflicts between what a table and a file's path say."""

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
    loose_key,
    repeated,
    strings,
)


def join(files: pa.Table, sheet: pa.Table, name: str) -> pa.Table:
    """Outer-join files to the rows of a label sheet, on `files["id"] == sheet["file"]`.

    Returns a row for each matching pair and a skipped row for each file that the sheet lacks, followed by the sheet's
    rows that have no file. `name` is the sheet's name, for the skip reasons.
    """
    ids = cells(files["id"])
    file_reasons = cells(files["skip"])
    rows_of: dict[str, list[int | None]] = defaultdict(list)
    unmatched = is_blank(sheet["file"])
    sheet_reasons = cells(sheet["skip"])
    for row, file in enumerate(cells(sheet["file"])):
        if not unmatched[row]:
            rows_of[file].append(row)
    pairs = [(file, match) for file, id in enumerate(ids) for match in rows_of.get(id) or [None]]
    joined = files.take([file for file, _ in pairs])
    matched = sheet.take(pa.array([row for _, row in pairs], "int64"))
    skips = [
        file_reasons[file] or (f"not in {name}" if match is None else sheet_reasons[match]) for file, match in pairs
    ]
    joined = with_columns(joined, **_columns(matched.drop_columns(["id", "file", "skip"])), skip=strings(skips))
    return stack([joined, sheet.drop_columns("file").filter(unmatched)])


def with_columns(table: pa.Table, **columns: Column) -> pa.Table:
    """Return the table with these columns added or replaced."""
    return pa.table(_columns(table) | columns)


def stack(parts: list[pa.Table]) -> pa.Table:
    """Concatenate tables by rows. A column that one of them lacks is blank or null in its rows."""
    examples = {name: column for part in parts for name, column in _columns(part).items()}

    def column_in(part: pa.Table, name: str) -> pa.Array:
        if name in part.column_names:
            return part[name]
        return repeated("", len(part)) if is_text(examples[name]) else pa.nulls(len(part), examples[name].type)

    return pa.table({name: end_to_end([column_in(part, name) for part in parts]) for name in examples})


def filled(column: Column, other: Column) -> Column:
    """Fill the blank cells of `column` from the same rows of `other`."""
    blank = is_blank(column)
    if not blank.any():
        return column
    both = pa.chunked_array(end_to_end([as_text(column), as_text(other)]))
    return both.take(np.arange(len(column)) + len(column) * blank)  # a blank row reads from the second half


def skipping(rows: pa.Table, reasons: list[str]) -> pa.Table:
    """Add a skip reason, or "", for each row. A row that is already skipped keeps its first reason."""
    return with_columns(rows, skip=filled(rows["skip"], strings(reasons)))


def settle(rows: pa.Table, role: str, by_path: list[str], source: str, options: Options) -> pa.Table:
    """Merge the labels or splits that the paths give into the table's own column.

    Args:
        rows: The table, which need not have that column yet.
        role: `label` or `split`.
        by_path: The value that each row's path gives, or "".
        source: What gave those values, for the error message: `folders` or `pattern`.
        options: Its `conflicts` says whether the table wins, the path wins, or a conflict raises.
    """
    if role not in rows.column_names:
        return with_columns(rows, **{role: strings(by_path)})
    by_table = cells(as_text(rows[role]))
    used = np.flatnonzero(is_blank(rows["skip"])).tolist()
    pairs = {(by_table[row], by_path[row]) for row in used if by_table[row].strip() and by_path[row]}
    conflicting = _conflicting_splits(pairs, options) if role == "split" else _conflicting_labels(pairs)
    if conflicting and options.conflicts == "refuse":
        at = [row for row in used if (by_table[row], by_path[row]) in conflicting]
        raise DataError(
            f"{options.root}: the table and the {source} give {counted(len(at), 'row')} different {role}s, such as "
            f"{cells(rows['id'])[at[0]]}: {by_table[at[0]]!r} against {by_path[at[0]]!r}. Check that the table is of "
            "these files. Then set conflicts to table or to path, to say which is right."
        )
    if options.conflicts == "path":
        return with_columns(rows, **{role: filled(strings(by_path), rows[role])})
    return with_columns(rows, **{role: filled(rows[role], strings(by_path))})


def name_the_same(rows: pa.Table, folders: list[str]) -> bool:
    """Whether these folders are named after the table's classes, rather than after something else, such as days."""
    labels = set(map(loose_key, cells(pc.unique(as_text(rows["label"]))))) - {""}
    names = set(map(loose_key, set(folders))) - {""}
    shared = len(names & labels)
    return 2 * shared > len(names) or (shared > 1 and 2 * shared > len(labels))


def _conflicting_labels(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    return {(one, other) for one, other in pairs if loose_key(one) != loose_key(other)}


def _conflicting_splits(pairs: set[tuple[str, str]], options: Options) -> set[tuple[str, str]]:
    """Return the (table, path) pairs that name different splits.

    It is no conflict if the table holds out training files for a split that the paths do not have.
    """
    meanings = {} if options.resplit else split_names(options.split_folders)
    splits = {pair: (meanings.get(key(pair[0])), meanings.get(key(pair[1]))) for pair in pairs}
    in_paths = {by_path for _, by_path in splits.values()}
    return {
        pair
        for pair, (by_table, by_path) in splits.items()
        if None not in (by_table, by_path) and by_table != by_path and (by_path != TRAIN or by_table in in_paths)
    }


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, table.columns, strict=True))
