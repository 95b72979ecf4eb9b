"""Gather each sample's labels, for multi-label classification, however a table writes them."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import Column, factorize, is_blank, legible, strings
from feedline.engine.samples.table import DESCRIBING
from feedline.engine.samples.tags import joined, parted
from feedline.engine.targets.label_checks import respellings
from feedline.engine.targets.written import (
    NO_LABEL,
    UNKNOWN_LABEL,
    UNKNOWN_MARK,
    columns_in_cells,
    columns_of,
    label_meanings,
    marks_of,
    split_labels,
)

GATHERED = Reason("the same input as an earlier row, to which its labels are added")


def with_label_lists(samples: Samples, options: Options) -> Samples:
    """Write each row's labels as one cell of sorted names, from columns of marks, lists or separated text."""
    columns = columns_of(samples["label"]) or columns_in_cells(samples["label"])
    samples = _from_marks(samples, columns, options) if columns else _from_lists(samples, options)
    samples = _gathered(samples, by_text=not columns)
    if not columns and options.label_separator is None:
        _refuse_spaces(samples, options)
    return samples


def _from_marks(samples: Samples, columns: dict[str, Column], options: Options) -> Samples:
    """From a column for each label. The labels that a row leaves unknown go into the column `unknown`."""
    names = np.array(list(map(legible, columns)), object)
    marks, codes = np.unique(marks_of(columns, samples.used, options), axis=0, return_inverse=True)
    missing = np.all([is_blank(one) for one in columns.values()], axis=0)
    missing &= any("0" in factorize(one)[0] for one in columns.values())  # with no 0s, empty means 0
    missing &= "" not in (options.label_values or {})
    samples = samples.with_notes(NO_LABEL.at(missing | (marks.max(axis=1) < 0)[codes]))
    samples = samples.with_column("label", strings(joined(sorted(names[row > 0])) for row in marks).take(codes))
    if (marks < 0).any():
        samples = samples.with_column("unknown", strings(joined(names[row < 0]) for row in marks).take(codes))
    return samples.with_classes(samples.classes or tuple(names))


def _from_lists(samples: Samples, options: Options) -> Samples:
    """From a list of names in each cell. A null among lists is a missing label, unlike an empty list.

    `label_values` may rename a label, drop it, or have it mark an unlabelled row.
    """
    column = samples["label"]
    cells, codes = factorize(column)
    lists = [split_labels(cell, options.label_separator) for cell in cells]
    meanings = label_meanings((name for names in lists for name in names), options, UNKNOWN_MARK)
    meanings = {name: "" if meaning == "0" else meaning for name, meaning in meanings.items()}
    lists = [list(filter(None, (meanings.get(name, name) for name in names))) for names in lists]
    unknown = np.array([UNKNOWN_MARK in names for names in lists])[codes]
    missing = np.asarray(column.is_null()) & pa.types.is_list(column.type)
    samples = samples.with_notes(NO_LABEL.at(missing | unknown))
    label_counts: Counter[str] = Counter()
    for names, count in zip(lists, np.bincount(codes[samples.used], minlength=len(lists)).tolist(), strict=True):
        label_counts.update(dict.fromkeys(names, count))
    spellings = respellings(+label_counts, options) | {UNKNOWN_MARK: UNKNOWN_LABEL}
    cells = [joined(sorted({spellings.get(name, name) for name in names})) for names in lists]
    return samples.with_column("label", strings(cells).take(codes))


def _gathered(samples: Samples, by_text: bool) -> Samples:
    """Give the first row of each file the labels of all its rows, and skip the others.

    Two people may write the same text. So with `by_text`, equal texts count as one only if no row has several labels.
    """
    rows = samples.used
    cells, codes = factorize(samples["label"])
    is_long_table = by_text and "inline" in samples and all(len(parted(cell)) < 2 for cell in cells)
    same = ["inline" if is_long_table else samples.path_column if "embedded" not in samples else "id"]
    same += [name for name in DESCRIBING if name in samples and name not in ("id", "label")]
    keys = np.stack([factorize(samples[name])[1][rows] for name in same], axis=1)
    _, first, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    heads = rows[first][which]
    varying = np.isin(heads, heads[codes[rows] != codes[heads]])
    if not varying.any():
        return samples
    gathered: dict[int, set[str]] = defaultdict(set)
    for head, code in zip(heads[varying].tolist(), codes[rows[varying]].tolist(), strict=True):
        gathered[head].update(parted(cells[code]))
    codes[list(gathered)] = len(cells) + np.arange(len(gathered))
    labels = strings([*cells, *(joined(sorted(names)) for names in gathered.values())]).take(codes)
    return samples.with_column("label", labels).with_notes(GATHERED.at(rows[varying & (rows != heads)]))


def _refuse_spaces(samples: Samples, options: Options) -> None:
    """Ask whether spaces separate labels, if no row has several, or if some names are made of other names."""
    lists = [parted(cell) for cell in factorize(samples["label"].take(samples.used))[0]]
    names = {name for names in lists for name in names}
    spaced = sorted(name for name in names if " " in name)
    if max(map(len, lists), default=0) > 1:
        spaced = [name for name in spaced if names.issuperset(name.split())]
    if spaced:
        raise DataError(
            f"{options.root}: {spaced[0]!r} could be one label or several. If spaces part the labels, set "
            "label_separator to ' '. If they do not, set it to the sign that does, such as ';'."
        )
