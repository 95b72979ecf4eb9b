"""Read one table file as rows of samples: choose its columns from the options, and give each row an id."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import Options, listed
from feedline.engine.readers.header import Wanted
from feedline.engine.readers.join import filled, skipping, stack, with_columns
from feedline.engine.readers.names import are_parts
from feedline.engine.readers.pattern import ROLES
from feedline.engine.readers.series import embedded_series, step_columns
from feedline.engine.readers.tables import UNUSED, TableFile
from feedline.engine.samples.columns import (
    Column,
    as_text,
    cells,
    end_to_end,
    factorize,
    is_blank,
    join_parts,
    numbered,
    repeated,
    strings,
)
from feedline.engine.samples.numbers import as_exact_text, parse_numbers, row_of_totals

TOTALS = r"^\s*((Grand [Tt]|Sub-?[Tt]|T)otals?|(GRAND |SUB-?)?TOTALS?|Sum|Average):?\s*$"
PATH_COLUMNS = ("path", "file_name", "filename", "file", "image", "audio")


@dataclass(frozen=True)
class Rows:
    """Reads table files into Arrow tables with the columns of `Samples`, plus `skip`: a reason to leave a row out.

    Args:
        options: The DataModule's options, which name the columns.
        inline: Whether the input column holds the samples themselves rather than their paths.
        series: Whether a table with no column of paths has a series on each line.
    """

    options: Options
    inline: bool
    series: bool = False

    def has_labels(self, path: Path, unless: type[DataError] = DataError) -> bool:
        """Whether a table has an input and a label column. An error of type `unless` means no; others propagate."""
        try:
            header = self._table_file(path, True, [], ()).header()
        except unless:
            return False
        return not self.series or "input" in header.places or bool(step_columns(header.names) or not header.names)

    def labelled(self, path: Path, needs_label: bool, split: str = "", expected: tuple[str, ...] = ()) -> pa.Table:
        """Read a table with its labels, groups, times and splits.

        Args:
            path: The table file.
            needs_label: Whether a missing label column is an error.
            split: The split that the table's name or folder implies. Its own split column takes precedence.
            expected: Roles that become required if the table has a column that no role claims.
        """
        named = [role for role in ROLES[1:] if getattr(self.options, f"{role}_column") is not None]
        required = [role for role in named if role != "split" or not split]
        file = self._table_file(path, needs_label, required, expected)
        table = self._read(file, "all" if self.options.has_own_sampler() else "short")[0]
        numbers = [table[name] for name in table.column_names if name.startswith(("label", "feature:", UNUSED))]
        if label_columns := [name for name in table.column_names if name.startswith("label:")]:
            columns = [as_exact_text(table[name]) for name in label_columns]
            labels = pc.make_struct(*columns, field_names=[name.partition(":")[2] for name in label_columns])
            table = with_columns(table.drop_columns(label_columns), label=labels)
        elif "label" in table.column_names and self.options.label_column is None:
            _refuse_split_names(table["label"], path)
        if split:
            splits = repeated(split, len(table))
            if "split" in table.column_names:
                splits = filled(table["split"], splits)
            table = with_columns(table, split=splits)
        return _without_totals(self._with_ids(table, path), numbers, self.options.target == "numbers")

    def unlabelled(self, path: Path, spacers: bool = False) -> pa.Table:
        """Read a table's inputs without labels, as for prediction.

        With `spacers`, each empty row is kept as a skipped row, so that the output lines up with the file.
        """
        file = self._table_file(path, False, [], ())
        wanted = {role: column for role, column in file.wanted.items() if role.startswith(("input", "feature:"))}
        if spacers and not isinstance(file.wanted["split"], int):  # for the rows that it marks as skipped
            wanted["split"] = file.wanted["split"]
        if "input" not in file.required:  # a series is whatever the other roles leave
            wanted = dict(file.wanted)
        table, above = self._read(replace(file, wanted=wanted), "none")
        table = table.drop_columns([name for name in table.column_names if name.startswith(("label", "group", "time"))])
        rows = self._with_ids(table, path)
        if not spacers or not above:
            return rows
        empty = pa.table({"id": repeated("", len(above)), "skip": repeated(f"empty in {path.name}", len(above))})
        positions = np.r_[np.arange(len(rows)), np.array(above) - 0.5]  # each spacer falls between its neighbours
        return stack([rows, empty]).take(np.argsort(positions, kind="stable"))

    def _table_file(self, path: Path, needs_label: bool, also: list[str], expected: tuple[str, ...]) -> TableFile:
        """Work out from the options which column each role has. `also` lists further roles that are required."""
        options = self.options
        given = {role: column for role in ROLES if (column := getattr(options, f"{role}_column")) is not None}
        inputs = self._input_columns(path)
        wanted = {**inputs, "label": "label", "group": "group", "split": "split"} | given
        label = wanted.pop("label")
        labels: Wanted = {"label": label}
        if options.label_column is not None and isinstance(label, list | tuple):
            labels = {f"label:{column}": column for column in label}
        # Named so that they are found beyond the unused columns that are kept. `with_named_columns` requires them.
        further: Wanted = {f"feature:{column}": column for column in listed(options.feature_columns)}
        if options.weight_column is not None:
            further = {**further, f"weight:{options.weight_column}": options.weight_column}
        may_be_series = self.series and options.input_column is None
        required = [*(() if may_be_series else inputs), *(labels if needs_label else ()), *also]
        roles = {**wanted, **labels, **further}
        return TableFile(path, roles, required, options.encoding, expected, spaces=not self.inline)

    def _input_columns(self, path: Path) -> Wanted:
        columns = listed(self.options.input_column)
        if len(columns) > 1:
            self.options.require("input_column", self.inline, "one column, as only texts can be joined")
            return {f"input:{column}": column for column in columns}
        if columns:
            return {"input": columns[0]}
        return {"input": "text" if self.inline else (*_embedded_file_columns(path), *PATH_COLUMNS)}

    def _read(self, file: TableFile, unused: Literal["none", "short", "all"]) -> tuple[pa.Table, list[int]]:
        """Read a table, and make its one column `input` of several texts or of a series' steps, if need be."""
        is_series = self.series and "input" not in file.header().places
        table, spacers = file.read("all" if is_series else unused)
        if is_series:
            further = [name.removeprefix(UNUSED) for name in table.column_names if name.startswith(UNUSED)]
            parts = [UNUSED + name for name in step_columns(further)]
            if not parts:
                replace(file, required=["input"]).header()  # which raises, and lists the columns
            input = embedded_series([table[name] for name in parts], self.options.decimal, file.path)
        elif parts := [name for name in table.column_names if name.startswith("input:")]:
            texts = zip(*(cells(as_text(table[name])) for name in parts), strict=True)
            input = strings(map(join_parts, texts))
        return (with_columns(table.drop_columns(parts), input=input) if parts else table), spacers

    def _with_ids(self, table: pa.Table, path: Path) -> pa.Table:
        """Turn the `input` column into `id`, `skip` and, where the table holds the samples, `inline` or `embedded`.

        The id is the path as written. For samples held in the table it is `table_name:row`, counted from 1.
        """
        count = len(table)
        further = (name for name in table.column_names if name.startswith(("feature:", "weight:")))
        table = table.rename_columns({name: UNUSED + name.partition(":")[2] for name in further})
        input = table["input"]
        base = self.options.base_folder
        name = path.relative_to(base).as_posix() if path.is_relative_to(base) else path.name
        skip = repeated("", count)
        rows = with_columns(table.drop_columns("input"), id=numbered(f"{name}:", count), skip=skip)
        if self.inline:
            return with_columns(rows, inline=as_text(input))
        if pa.types.is_struct(input.type):
            contents, input = (pc.struct_field(input, field) for field in ("bytes", "path"))
            if contents.null_count < count:
                empty = strings(f"no file in {name}" if null else "" for null in contents.is_null().to_pylist())
                return with_columns(rows, embedded=contents, file=filled(input, rows["id"]), skip=empty)
        ids = strings(entry.strip().replace("\\", "/") for entry in cells(as_text(input)))
        no_path = strings(f"no path in {name}" if blank else "" for blank in is_blank(ids))
        return with_columns(rows, id=ids, skip=no_path)


def _embedded_file_columns(path: Path) -> list[str]:
    """Return the columns of a Parquet file that hold images or audio, as structs with a `bytes` field."""
    if path.suffix.lower() != ".parquet":
        return []
    try:
        columns = pq.read_schema(path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as a table ({cause(error)}).") from error
    return [
        field.name for field in columns if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    ]


def _without_totals(rows: pa.Table, columns: list[Column], by_name: bool) -> pa.Table:
    """Skip a first or last row that has the sum of one of these columns and, `by_name`, any row called Total."""

    def candidates() -> Iterator[Array]:
        for column, sign in product(columns, ".,"):
            if not pa.types.is_nested(column.type):  # a look at both ends spares most columns from being parsed
                ends = np.abs(np.nan_to_num(parse_numbers(end_to_end([column[:50], column[-50:]]), sign).values))
                if len(ends) > 2 and max(ends[0], ends[-1]) > 2 * np.median(ends):
                    yield parse_numbers(column, sign).values

    is_total = np.zeros(len(rows), bool)
    if by_name:
        inputs = rows["inline" if "inline" in rows.column_names else "id"]
        is_total |= np.asarray(pc.match_substring_regex(inputs, TOTALS))
    if (row := row_of_totals(candidates())) is not None:
        is_total[row] = True
    return skipping(rows, np.where(is_total, "a row of totals", "").tolist()) if is_total.any() else rows


def _refuse_split_names(labels: Column, path: Path) -> None:
    names = [name for name in factorize(labels)[0] if name]
    if are_parts(names):
        raise DataError(
            f"{path}: the labels {some(names)} look like splits or folds. Set label_column to the column of "
            "classes or, if these are the classes, to label."
        )
