"""Find and read the tables of steps, and work out which columns have a role: label, time, series, group or split."""

from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError, cause
from feedline.engine.options import listed
from feedline.engine.readers import finding
from feedline.engine.readers.cells import SUFFIXES
from feedline.engine.readers.header import NoColumn, plain
from feedline.engine.readers.join import filled
from feedline.engine.readers.layout import Layout
from feedline.engine.readers.names import split_names
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import end_to_end, is_blank, repeated
from feedline.extras.windows.columns import Columns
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
    # Hide from the file listing the options that name columns of the steps. With `table`, only the time does.
    step_columns = ["time_column"] if options.table else ["time_column", "label_column", "group_column", "split_column"]
    file_options = copy(options)
    vars(file_options).update(dict.fromkeys([*step_columns, "feature_columns", "weight_column"]))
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
        files = files.with_column("split", pa.array([named.get(id, "") for id in files.texts("id")], pa.large_string()))
    return files


def read_tables(
    files: Samples, options: WindowOptions, features: list[str] | None, categories: list[str], needs_labels: bool
) -> tuple[Samples, Columns, pa.Table]:
    """Read all tables. One that lacks a required column is skipped, unless most of them do.

    Args:
        features: The columns to read, or None for all.
        categories: Those of them that may hold categories.

    Returns:
        `files`, with notes on the skipped ones; the numeric columns; and a table of every step's roles as text, in
            columns such as `group`, `split`, `label:NAME` and `time:NAME`.
    """
    columns = Columns(
        options.decimal, {plain(name): name for name in features or ()}, {name: [] for name in categories}
    )
    faults = {}
    for row, id in zip(files.used.tolist(), files.texts(files.path_column, files.used), strict=True):
        own_labels = needs_labels and not files.cell("label", row) if options.label_column is None else needs_labels
        try:
            columns.add(_step_file(options, id, own_labels, needs_labels), features)
        except NoColumn as error:
            faults[row] = error
    if 2 * len(faults) > len(files.used):
        raise next(iter(faults.values()))
    files = files.with_notes(OTHER_TABLE.at(np.array(list(faults), int), map(cause, faults.values())))
    names = dict.fromkeys(["group", "split", *(role for roles in columns.roles for role in roles)])
    parts = list(zip(columns.roles, columns.counts, strict=True))
    roles = {name: end_to_end([own.get(name, repeated("", count)) for own, count in parts]) for name in names}
    # A file's own group, split and label apply to those of its steps that have none.
    labels_from_files = not any(name.startswith("label:") for name in roles)
    for name in ("group", "split", *(["label"] if labels_from_files else [])):
        if name in files and not is_blank(files[name]).all():
            of_file = files[name].take(np.repeat(files.used, columns.counts))
            role = "label:label" if name == "label" else name
            roles[role] = filled(roles[name], of_file) if name in roles else of_file
    return files, columns, pa.table(roles)


def _step_file(options: WindowOptions, id: str, own_labels: bool, strict: bool) -> StepFile:
    """Describe a table with the columns to look for in it.

    With `own_labels`, it must have the label columns. Unless `strict`, as when predicting, it may lack its series,
    group and split columns.
    """
    has_sheet = options.table is not None  # then the labels, groups and splits come from that
    labels = {} if has_sheet else {f"label:{name}": name for name in listed(options.label_column) or ["label"]}
    times = {f"time:{name}": name for name in listed(options.time_column)}
    others: dict[str, int | str | None] = {f"series:{name}": name for name in listed(options.series_column)}
    if not has_sheet:
        others |= {"group": options.group_column, "split": options.split_column}
    named = {role: column for role, column in others.items() if column is not None}
    wanted = {"group": "group", "split": "split", **(USUAL_TIMES if options.time_column is None else times), **named}
    if not strict and not options.horizon:  # if the labels are absent, their column number points at another column
        labels = {role: name for role, name in labels.items() if isinstance(name, str)}
    required = [*(labels if own_labels or options.horizon else ()), *times, *(named if strict else ())]
    return StepFile(options.base_folder / id, {**wanted, **labels}, required, options.encoding, spaces=True)
