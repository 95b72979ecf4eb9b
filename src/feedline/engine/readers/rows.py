"""One table file as rows of samples: which columns are wanted, and what a row's cells mean."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import Options
from feedline.engine.readers.header import Wanted
from feedline.engine.readers.join import filled, stack, with_columns
from feedline.engine.readers.names import are_parts
from feedline.engine.readers.pattern import ROLES
from feedline.engine.readers.tables import TableFile
from feedline.engine.samples.columns import Column, as_text, cells, factorize, is_blank, numbered, repeated, strings

PATH_COLUMNS = ("path", "file_name", "filename", "file", "image", "audio")


@dataclass(frozen=True)
class Rows:
    """What it reads has the columns of `Samples`, and under `skip` any reason to leave a row out."""

    options: Options
    inline: bool  # the input column holds the samples themselves, not their paths

    def has_labels(self, path: Path, unless: type[DataError] = DataError) -> bool:
        """Whether a table has both the input and the label column. Any fault but `unless` is raised."""
        try:
            self._file(path, True, [], ()).header()
        except unless:
            return False
        return True

    def labelled(self, path: Path, needs_label: bool, split: str = "", expected: tuple[str, ...] = ()) -> pa.Table:
        """`split` is what the table's name or place says. Its own column wins over that."""
        named = [role for role in ROLES[1:] if getattr(self.options, f"{role}_column") is not None]
        file = self._file(path, needs_label, [role for role in named if role != "split" or not split], expected)
        table = file.read(unused=True)[0]
        if several := [name for name in table.column_names if name.startswith("label:")]:
            columns = [as_text(table[name]) for name in several]
            labels = pc.make_struct(*columns, field_names=[name.partition(":")[2] for name in several])
            table = with_columns(table.drop_columns(several), label=labels)
        elif "label" in table.column_names and self.options.label_column is None:
            _refuse_parts(table["label"], path)
        if split:
            by_name = repeated(split, len(table))
            table = with_columns(
                table, split=filled(table["split"], by_name) if "split" in table.column_names else by_name
            )
        return self._with_ids(table, path)

    def unlabelled(self, path: Path, spacers: bool = False) -> pa.Table:
        """With `spacers`, a row of separators alone has a line too, so that all lines keep their places."""
        file = self._file(path, False, [], ())
        wanted = {"input": file.wanted["input"]}
        if spacers and not isinstance(file.wanted["split"], int):  # for the rows that it marks as skipped
            wanted["split"] = file.wanted["split"]
        table, above = replace(file, wanted=wanted).read()
        rows = self._with_ids(table, path)
        if not spacers or not above:
            return rows
        empty = pa.table({"id": repeated("", len(above)), "skip": repeated(f"empty in {path.name}", len(above))})
        return stack([rows, empty]).take(np.argsort(np.r_[np.arange(len(rows)), np.array(above) - 0.5], kind="stable"))

    def _file(self, path: Path, needs_label: bool, also: list[str], expected: tuple[str, ...]) -> TableFile:
        options = self.options
        given = {role: column for role in ROLES if (column := getattr(options, f"{role}_column")) is not None}
        wanted = {"input": self._input_column(path), "label": "label", "group": "group", "split": "split"} | given
        labels: Wanted = {"label": (label := wanted.pop("label"))}
        if options.label_column is not None and isinstance(label, list | tuple):
            labels = {f"label:{column}": column for column in label}
        required = ["input", *(labels if needs_label else ()), *also]
        return TableFile(path, {**wanted, **labels}, required, options.encoding, expected, spaces=not self.inline)

    def _input_column(self, path: Path) -> int | str | tuple[str, ...]:
        if self.options.input_column is not None:
            return self.options.input_column
        return "text" if self.inline else (*_columns_of_files(path), *PATH_COLUMNS)

    def _with_ids(self, table: pa.Table, path: Path) -> pa.Table:
        count, input, base = len(table), table["input"], self.options.base_folder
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


def _columns_of_files(path: Path) -> list[str]:
    """Those of a Parquet table that hold pictures or sounds."""
    if path.suffix.lower() != ".parquet":
        return []
    import pyarrow.parquet as pq

    try:
        columns = pq.read_schema(path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as a table ({cause(error)}).") from error
    return [one.name for one in columns if pa.types.is_struct(one.type) and one.type.get_field_index("bytes") >= 0]


def _refuse_parts(labels: Column, path: Path) -> None:
    if are_parts(names := [name for name in factorize(labels)[0] if name]):
        raise DataError(
            f"{path}: the labels {some(names)} look like splits or folds. Set label_column to the column of "
            "classes or, if these are the classes, to label."
        )
