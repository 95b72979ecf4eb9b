"""Which tables hold the steps, and which of their columns have a role."""

from copy import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError, cause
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
from feedline.extras.windows.options import WindowOptions, listed

OTHER_TABLE = Reason("not a table of steps", grave=True)
USUAL_TIMES = {"time:date": ("timestamp", "datetime", "date time", "date_time", "date"), "time:time": ("time",)}


def find_tables(options: WindowOptions, needs_labels: bool) -> Samples:
    """A row for each file, with what its folder, the pattern or a sheet says of it."""
    if not options.root.exists():
        raise DataError(f"{options.root} does not exist. Set root to a table of steps, or to a folder of them.")
    if options.root.is_file():
        return Samples([options.root.name])
    # Unless there is a sheet, these columns are those of the steps.
    own = dict.fromkeys(["time_column", *(() if options.table else ("label_column", "group_column", "split_column"))])
    vars(of_files := copy(options)).update(own)
    layout = Layout(of_files, lambda name: name.lower().endswith(SUFFIXES), False, False)
    files = layout.files()
    paths = files.texts("id", files.used)
    headers = (_file(options, path, False, False).header() for path in paths[:: len(paths) // 3 + 1])
    if needs_labels and options.label_column is None and not any("label:label" in one.places for one in headers):
        files = replace(layout, needs_labels=True).files()
    meanings = split_names(options.split_folders)
    named = finding.split_tables(paths, meanings) | finding.other_split_tables(paths, meanings)
    if "train" in named.values() and is_blank(files["split"]).all():
        files = files.with_column("split", pa.array([named.get(id, "") for id in files.texts("id")], pa.large_string()))
    return files


def read_tables(
    files: Samples, options: WindowOptions, features: list[str] | None, needs_labels: bool
) -> tuple[Samples, Columns, pa.Table]:
    """The files, of which some may now be skipped, their numbers, and each row's label, time and so on as text."""
    columns, faults = Columns(options.decimal, {plain(name): name for name in features or ()}), {}
    for row, id in zip(files.used.tolist(), files.texts(files.path_column, files.used), strict=True):
        own_labels = needs_labels and not files.cell("label", row) if options.label_column is None else needs_labels
        try:
            columns.add(_file(options, id, own_labels, needs_labels), features)
        except NoColumn as error:
            faults[row] = error
    if 2 * len(faults) > len(files.used):
        raise next(iter(faults.values()))
    files = files.noting(OTHER_TABLE.at(np.array(list(faults), int), map(cause, faults.values())))
    names = dict.fromkeys(["group", "split", *(role for roles in columns.roles for role in roles)])
    parts = list(zip(columns.roles, columns.counts, strict=True))
    roles = {name: end_to_end([own.get(name, repeated("", count)) for own, count in parts]) for name in names}
    from_labels = not any(name.startswith("label:") for name in roles)
    for name in ("group", "split", *(["label"] if from_labels else [])):
        if name in files and not is_blank(files[name]).all():
            of_file = files[name].take(np.repeat(files.used, columns.counts))
            roles[f"{name}:{name}" if name == "label" else name] = (
                filled(roles[name], of_file) if name in roles else of_file
            )
    return files, columns, pa.table(roles)


def _file(options: WindowOptions, id: str, own_labels: bool, strict: bool) -> StepFile:
    """Unless `strict`, as to predict, a table may lack its group and its split."""
    sheet = options.table is not None  # then it has the labels, the groups and the splits
    labels = {} if sheet else {f"label:{name}": name for name in listed(options.label_column) or ["label"]}
    times = {f"time:{name}": name for name in listed(options.time_column)}
    others = {"series": options.series_column} | (
        {} if sheet else {"group": options.group_column, "split": options.split_column}
    )
    named = {role: column for role, column in others.items() if column is not None}
    wanted = {"group": "group", "split": "split", **(USUAL_TIMES if options.time_column is None else times), **named}
    if not strict and not options.horizon:  # a column number would be that of another column
        labels = {role: name for role, name in labels.items() if isinstance(name, str)}
    required = [*(labels if own_labels or options.horizon else ()), *times, *(named if strict else ())]
    return StepFile(options.base_folder / id, {**wanted, **labels}, required, options.encoding, spaces=True)
