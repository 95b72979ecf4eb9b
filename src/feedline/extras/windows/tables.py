"""Find and read the tables of steps, and work out which columns have a role: label, time, series, group or split."""

from collections import Counter
from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import listed
from feedline.engine.readers import finding
from feedline.engine.readers.cells import SUFFIXES
from feedline.engine.readers.header import NoColumn
from feedline.engine.readers.layout import Layout
from feedline.engine.readers.names import split_names
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import as_text, filled, is_blank, strings
from feedline.engine.samples.numbers import row_of_totals
from feedline.extras.windows.columns import Table, TableReader, is_row_number, with_role
from feedline.extras.windows.header import StepFile
from feedline.extras.windows.options import WindowOptions

OTHER_TABLE = Reason("not a table of steps", grave=True)
USUAL_TIMES = {"time:date": ("timestamp", "datetime", "date time", "date_time", "date"), "time:time": ("time",)}


def find_tables(options: WindowOptions, needs_labels: bool) -> Samples:
    """List the tables under the root, with any label, group or split from their folders, `pattern` or `table`."""
    if not options.root.exists():
        raise DataError(f"{options.root} does not exist. Set root to a table of steps, or to a folder of them.")
    if options.root.is_file():
        return Samples([options.root.name])
    # Hide from the file listing the options that name columns of the steps. With `table`, the others name its columns.
    file_options = copy(options)
    file_options.time_column = file_options.feature_columns = file_options.weight_column = None
    if not options.table:
        file_options.label_column = file_options.group_column = file_options.split_column = None
    layout = Layout(file_options, lambda name: name.lower().endswith(SUFFIXES), False, False)
    files = layout.files()
    paths = files.texts("id", files.used)
    # If a few sampled tables have no label column, the labels must come from the files' folders or names.
    headers = (_step_file(options, path, False, False).header() for path in paths[:: len(paths) // 3 + 1])
    if needs_labels and options.label_column is None and not any("label:label" in one.places for one in headers):
        files = replace(layout, needs_labels=True).files()
    meanings = split_names(options.split_folders)
    named = finding.split_tables(paths, meanings) | finding.other_split_tables(paths, meanings)
    if "train" in named.values() and is_blank(files["split"]).all():
        files = files.with_column("split", strings(named.get(id, "") for id in files.texts("id")))
    return files


def read_tables(files: Samples, reader: TableReader, options: WindowOptions, labelled: bool) -> tuple[Samples, Table]:
    """Read and concatenate the tables. One that lacks a required column is skipped, unless most of them do.

    Returns:
        `files` with notes on the skipped ones, and the steps of the others.
    """
    parts, totals, faults = [], [], {}
    for file, path in zip(files.used.tolist(), files.texts(files.path_column, files.used), strict=True):
        needs_labels = labelled and (options.label_column is not None or not files.cell("label", file))
        try:
            part = reader.read(_step_file(options, path, needs_labels, labelled))
        except NoColumn as error:
            faults[file] = error
            continue
        if row_of_totals(map(np.asarray, with_role(part, "number").values())) == -1:
            part = part[:-1]
            totals.append(path)
        part = part.append_column("file", pa.repeat(np.int32(file), len(part)))
        parts.append(part.append_column("row", pa.array(np.arange(len(part), dtype=np.int32))))
    if len(faults) > len(parts):
        raise next(iter(faults.values()))
    files = files.with_notes(OTHER_TABLE.at(np.array(list(faults), int), map(cause, faults.values())))

    uses = Counter(name for part in parts for name in with_role(part, "number"))
    absent = [name for name in uses if uses[name] < len(parts)]
    steps = pa.concat_tables(parts, promote_options="permissive").drop_columns([f"number:{name}" for name in absent])
    row_numbers = [name for name, column in with_role(steps, "number").items() if is_row_number(np.asarray(column))]
    messages = [f"The last row of {some(totals)} is one of totals, and is no step."] if totals else []
    steps = _with_file_columns(steps, files)
    return files, Table(steps, files.texts("id"), absent, row_numbers, reader.shown_decimal, messages)


def _with_file_columns(steps: pa.Table, files: Samples) -> pa.Table:
    """Give each file's group and split to its steps that have none, and its label too if no table has labels."""
    columns = dict(zip(steps.column_names, steps.columns, strict=True))
    for name in ("group", "split"):
        of_file = files[name].take(steps["file"])
        columns[name] = filled(as_text(columns[name]), of_file) if name in columns else of_file
    if not with_role(steps, "label") and not is_blank(files["label"]).all():
        columns["label:label"] = files["label"].take(steps["file"])
    return pa.table(columns)


def _step_file(options: WindowOptions, path: str, needs_labels: bool, labelled: bool) -> StepFile:
    """Describe a table by the columns to look for in it.

    Args:
        options: The options of the DataModule.
        path: The table, below the root.
        needs_labels: Whether it must have the label columns.
        labelled: False for inputs to predict, which may lack their series, group and split columns.
    """
    labels = {}
    others: dict[str, int | str | None] = {f"series:{name}": name for name in listed(options.series_column)}
    if options.table is None:  # or these come from that sheet
        labels = {f"label:{name}": name for name in listed(options.label_column) or ["label"]}
        others |= {"group": options.group_column, "split": options.split_column}
    if not labelled and not options.horizon:  # if the labels are absent, their column number points at another column
        labels = {role: name for role, name in labels.items() if isinstance(name, str)}
    times = {f"time:{name}": name for name in listed(options.time_column)}
    named = {role: column for role, column in others.items() if column is not None}
    wanted = {"group": "group", "split": "split", **(USUAL_TIMES if options.time_column is None else times), **named}
    required = [*(labels if needs_labels or options.horizon else ()), *times, *(named if labelled else ())]
    return StepFile(options.base_folder / path, {**wanted, **labels}, required, options.encoding, spaces=True)
