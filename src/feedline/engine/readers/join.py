"""Join label sheets to the files under the root: the option `table`, sheets such as metadata.csv, and lists of ids."""

import os
import posixpath
from collections import defaultdict
from copy import copy
from pathlib import Path

import numpy as np

from feedline.engine.errors import DataError, some
from feedline.engine.readers import finding
from feedline.engine.readers.names import name_splits
from feedline.engine.readers.pattern import pattern_roles
from feedline.engine.readers.rows import Rows, stack
from feedline.engine.readers.table_reader import TableReader
from feedline.engine.readers.tree import Tree
from feedline.engine.samples import TRAIN
from feedline.engine.samples.columns import cells, filled, strings


def with_table(rows: Rows, tree: Tree, table: Path, needs_labels: bool) -> Rows:
    """Join the sheet that the option `table` names."""
    options = tree.options
    files = rows.used_ids
    tops = [file.partition("/")[0] for file in files]
    splits = name_splits(set(tops).difference(files), tree.meanings)
    if TRAIN in splits.values() and len(splits) > 1:  # ignore files of the same name outside the split folders
        files = [file for file, top in zip(files, tops, strict=True) if top in splits]
    wants_labels = needs_labels and "label" not in pattern_roles(options)
    labels_elsewhere = "label" in rows or any("/" in file for file in files)
    needs_label = options.label_column is not None or (wants_labels and not labels_elsewhere)
    # The folders may give the labels, but not if they could be in a column of the sheet under another name.
    expected = ["label"] if wants_labels and not needs_label else []
    sheet = TableReader(options).labelled(_existing(table), needs_label, expected=expected)
    itself = os.path.relpath(table, options.base_folder)
    rows["skip"] = filled(strings("the sheet itself" if id == itself else "" for id in rows.ids), rows["skip"])
    return _join(rows, tree.match_sheet(sheet, table, files), table.name)


def with_features(rows: Rows, tree: Tree) -> Rows:
    """For files to predict, join the feature columns of the sheet that the option `table` names."""
    options = tree.options
    table = options.table
    if not (options.feature_columns and table):
        return rows
    sheet = TableReader(options).unlabelled(_existing(table))
    return _join(rows, tree.match_sheet(sheet, table, rows.used_ids), table.name)


def with_sheets(rows: Rows, tree: Tree) -> tuple[Rows, list[str]]:
    """Join the sheets that lie among the files, such as metadata.csv. Also returns their paths."""
    reader = TableReader(tree.options)
    sheets = {}
    for name, split in finding.sheets(tree.files, tree.meanings).items():
        path = tree.options.root / name
        if reader.has_labels(path):
            folder = name[: name.rfind("/") + 1]
            sheets[name] = tree.match_sheet(reader.labelled(path, True, split), path, tree.samples, folder)
    names = list(sheets)
    if names:
        rows = _join(rows.without(set(names)), stack(*sheets.values()), posixpath.basename(names[0]))
    return rows, names


def with_split_lists(rows: Rows, tree: Tree, lists: finding.Tables) -> Rows:
    """Join the lists that say which files are in each split. A .txt file has a name on each line."""
    parts = []
    for name, split in lists.items():
        options = copy(tree.options)
        if options.input_column is None and name.lower().endswith(".txt"):
            options.input_column = 0
        path = options.root / name
        parts.append(tree.match_sheet(TableReader(options).labelled(path, False, split), path, rows.used_ids))
    return _join(rows, stack(*parts), some(map(posixpath.basename, lists)))


def _existing(table: Path) -> Path:
    if not table.is_file():
        raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
    return table


def _join(files: Rows, sheet: Rows, name: str) -> Rows:
    """Outer-join files to a sheet, on `files["id"] == sheet["file"]`.

    Returns a row for each matching pair and a skipped row for each file that the sheet lacks, followed by the sheet's
    rows that have no file. `name` is the sheet's name, for the skip reasons.
    """
    rows_of = defaultdict(list)
    for row, file in enumerate(sheet.texts("file")):
        rows_of[file].append(row)
    del sheet["file"]
    unmatched = sheet.take(np.array(rows_of.pop("", []), int))
    padded = stack(sheet, Rows.of({"": f"not in {name}"}))  # the last row is for the files that match no other
    pairs = [(file, row) for file, id in enumerate(files.ids) for row in rows_of.get(id, [sheet.count])]
    file_rows, sheet_rows = np.transpose(pairs)
    joined = files.take(file_rows)
    matched = padded.take(sheet_rows)
    joined.skip(cells(matched.pop("skip")))
    del matched["id"]
    joined.update(matched)
    return stack(joined, unmatched)
