"""Read one table file as rows of samples: choose its columns from the options, and give each row an id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, listed
from feedline.engine.readers.cells import embedded_file_columns
from feedline.engine.readers.header import Wanted
from feedline.engine.readers.names import are_parts
from feedline.engine.readers.pattern import ROLES
from feedline.engine.readers.rows import Rows, stack
from feedline.engine.readers.series import embedded_series, step_columns
from feedline.engine.readers.tables import UNUSED, TableFile, Unused
from feedline.engine.samples.columns import (
    Column,
    as_text,
    cells,
    end_to_end,
    factorize,
    filled,
    join_parts,
    numbered,
    repeated,
    strings,
)
from feedline.engine.samples.numbers import as_exact_text, parse_numbers, row_of_totals

TOTALS = r"^\s*((Grand [Tt]|Sub-?[Tt]|T)otals?|(GRAND |SUB-?)?TOTALS?|Sum|Average):?\s*$"
PATH_COLUMNS = ("path", "file_name", "filename", "file", "image", "audio")


@dataclass(frozen=True)
class TableReader:
    """Reads table files into `Rows`.

    Args:
        options: The DataModule's options, which name the columns.
        inline: Whether the input column holds the samples themselves rather than their paths.
        series: Whether a table with no column of paths has a series on each line.
    """

    options: Options
    inline: bool = False
    series: bool = False

    def has_labels(self, path: Path, unless: type[DataError] = DataError) -> bool:
        """Whether a table has an input and a label column. An error of type `unless` means no; others propagate."""
        try:
            header = self._table_file(path, ["label"]).header()
        except unless:
            return False
        return "input" in header.places or not (self.series and header.names) or bool(step_columns(header.names))

    def labelled(self, path: Path, needs_label: bool, split: str = "", expected: Sequence[str] = ()) -> Rows:
        """Read a table with its labels, groups, times and splits.

        Args:
            path: The table file.
            needs_label: Whether a missing label column is an error.
            split: The split that the table's name or folder implies. Its own split column takes precedence.
            expected: Roles that become required if the table has a column that no role claims.
        """
        options = self.options
        needs = {
            "label": needs_label,
            "group": options.group_column is not None,
            "time": options.time_column is not None,
            "split": options.split_column is not None and not split,
        }
        file = replace(self._table_file(path, list(filter(needs.get, needs))), expected=expected)
        rows, _ = self._read(file, "all" if options.has_own_sampler() else "short")
        _skip_totals(rows, by_name=options.target == "numbers")
        if labels := _pop_columns(rows, "label:"):
            rows["label"] = pc.make_struct(*map(as_exact_text, labels.values()), field_names=list(labels))
        elif "label" in rows and options.label_column is None:
            _refuse_split_names(rows["label"], path)
        if split:
            implied = repeated(split, rows.count)
            rows["split"] = filled(rows.get("split", implied), implied)
        return rows

    def unlabelled(self, path: Path, spacers: bool = False) -> Rows:
        """Read a table's inputs without labels, as for prediction.

        With `spacers`, each empty row is kept as a skipped row, so that the output lines up with the file.
        """
        file = self._table_file(path, [])
        if file.required:  # otherwise the input is a series, which is whatever the other roles leave
            kept = ("input", "feature:")
            has_splits = spacers and not isinstance(self.options.split_column, int)  # which may mark rows as skipped
            roles = [role for role in file.wanted if role.startswith(kept) or (has_splits and role == "split")]
            file = replace(file, wanted={role: file.wanted[role] for role in roles})
        rows, above = self._read(file, "none")
        for role in ("label", "group", "time"):
            _pop_columns(rows, role)
        if not spacers or not above:
            return rows
        padded = stack(rows, Rows.of({"": f"empty in {path.name}"}))
        return padded.take(np.insert(np.arange(rows.count), above, rows.count))

    def _table_file(self, path: Path, required: list[str]) -> TableFile:
        """Work out from the options which column each role has. `required` lists the roles that must have one."""
        options = self.options
        wanted = {**self._input_columns(path), "label": "label", "group": "group", "split": "split"}
        wanted |= {role: column for role in ROLES if (column := getattr(options, f"{role}_column")) is not None}
        if isinstance(options.label_column, list | tuple):
            del wanted["label"]
            wanted |= _roles("label", options.label_column)
        # Named so that they are found beyond the unused columns that are kept. `with_named_columns` requires them.
        wanted |= _roles("feature", listed(options.feature_columns)) | _roles("weight", listed(options.weight_column))
        if not self.series or options.input_column is not None:
            required = ["input", *required]
        required = [role for role in wanted if role.partition(":")[0] in required]
        return TableFile(path, wanted, required, options.encoding, spaces=not self.inline)

    def _input_columns(self, path: Path) -> Wanted:
        columns = listed(self.options.input_column)
        if len(columns) > 1:
            self.options.require("input_column", self.inline, "one column, as only texts can be joined")
            return _roles("input", columns)
        if columns:
            return {"input": columns[0]}
        return {"input": "text" if self.inline else (*embedded_file_columns(path), *PATH_COLUMNS)}

    def _read(self, file: TableFile, unused: Unused) -> tuple[Rows, list[int]]:
        """Read a table as `TableFile.read` does, and make one input of several texts or of a series' steps."""
        is_series = self.series and "input" not in file.header().places
        columns, spacers = file.read("all" if is_series else unused)
        rows = Rows(columns)
        if is_series:
            names = step_columns([name.removeprefix(UNUSED) for name in rows if name.startswith(UNUSED)])
            if not names:
                replace(file, required=["input"]).header()  # which raises, and lists the columns
            input = embedded_series([rows.pop(UNUSED + name) for name in names], self.options.decimal, file.path)
        elif parts := _pop_columns(rows, "input:"):
            texts = (cells(as_text(column)) for column in parts.values())
            input = strings(map(join_parts, zip(*texts, strict=True)))
        else:
            input = rows.pop("input")
        self._add_ids(rows, input, file.path)
        return rows, spacers

    def _add_ids(self, rows: Rows, input: Column, path: Path) -> None:
        """From the input column, add `id`, `skip` and, where the table holds the samples, `inline` or `embedded`.

        The id is the path as written. For samples held in the table it is `table_name:row`, counted from 1.
        """
        base = self.options.base_folder
        name = path.relative_to(base).as_posix() if path.is_relative_to(base) else path.name
        rows.update(id=numbered(f"{name}:", len(input)), skip=repeated("", len(input)))
        if self.inline:
            rows["inline"] = as_text(input)
            return
        if pa.types.is_struct(input.type):
            contents, input = (pc.struct_field(input, field) for field in ("bytes", "path"))
            if contents.null_count < rows.count:
                rows.update(embedded=contents, file=filled(input, rows["id"]))
                rows.skip(f"no file in {name}" if null else "" for null in cells(contents.is_null()))
                return
        entries = [entry.strip().replace("\\", "/") for entry in cells(as_text(input))]
        rows["id"] = strings(entries)
        rows.skip("" if entry else f"no path in {name}" for entry in entries)


def _roles(role: str, columns: list[int | str]) -> dict[str, int | str]:
    """Make a role of its own, `ROLE:NAME`, for each of several columns."""
    return {f"{role}:{column}": column for column in columns}


def _pop_columns(rows: Rows, prefix: str) -> dict[str, Column]:
    """Remove the columns whose names have this prefix, and return them by the rest of their names."""
    return {name.removeprefix(prefix): rows.pop(name) for name in list(rows) if name.startswith(prefix)}


def _skip_totals(rows: Rows, by_name: bool) -> None:
    """Skip a first or last row that has the sum of a label or further column and, `by_name`, any row called Total."""
    columns = (rows[name] for name in rows if name.startswith(("label", "feature:", UNUSED)))
    numbers = (parse_numbers(*pair).values for pair in product(columns, ".,") if _has_large_end(*pair))
    is_total = np.zeros(rows.count, bool)
    if by_name:
        is_total |= np.asarray(pc.match_substring_regex(rows.get("inline", rows["id"]), TOTALS))
    if (row := row_of_totals(numbers)) is not None:
        is_total[row] = True
    if is_total.any():
        rows.skip("a row of totals" if total else "" for total in is_total)


def _has_large_end(column: Column, decimal: str) -> bool:
    """Whether the first or last cell could be a sum. This look at both ends spares most columns from being parsed."""
    if pa.types.is_nested(column.type):
        return False
    ends = np.abs(np.nan_to_num(parse_numbers(end_to_end([column[:50], column[-50:]]), decimal).values))
    return bool(max(ends[0], ends[-1]) > 2 * np.median(ends))


def _refuse_split_names(labels: Column, path: Path) -> None:
    names = list(filter(None, factorize(labels)[0]))
    if are_parts(names):
        raise DataError(
            f"{path}: the labels {some(names)} look like splits or folds. Set label_column to the column of "
            "classes or, if these are the classes, to label."
        )
