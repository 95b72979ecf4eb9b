"""From `root` to the table of samples: folders, tables, a pattern, or a sheet joined to files.

On the way, a table has the columns of `Samples`, and under `skip` any reason to leave a row out.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from feedline.errors import DataError, some
from feedline.options import Options
from feedline.samples import SPLITS, Reason, Samples
from feedline.samples.columns import alike, as_text, cells, factorize, is_blank, numbered, repeated, strings, tidy
from feedline.sources.cells import SUFFIXES
from feedline.sources.folders import list_files, read_layout, split_names
from feedline.sources.join import join, stack, with_columns
from feedline.sources.tables import read_table

ROLES = ("label", "group", "time", "split")


@dataclass(frozen=True)
class Layout:
    """How one kind of data lies under a root."""

    options: Options
    is_sample: Callable[[str], bool]  # given a path below the root
    inline: bool  # a table holds the samples themselves, not their paths

    def labelled(self) -> Samples:
        """The rows to train on or to score."""
        options, roles = self.options, _pattern_roles(self.options.pattern)
        own_labels = not options.table and "label" not in roles  # rather than from the pattern or the sheet
        if tables := self._tables():
            # A test.csv without labels is listed, as an unlabelled test folder is.
            needs = {path: own_labels and (split != "test" or len(tables) == 1) for path, split in tables.items()}
            found = stack([self._rows(path, self._read(path, needs[path]), split) for path, split in tables.items()])
        else:
            found = self._in_folders(own_labels, {} if "split" in roles else split_names(options.split_folders))
        if options.pattern:
            found = _apply_pattern(found, options.pattern)
        if options.table:
            found = join(found, self._sheet(options.table, found, "label" in roles), options.table)
        return _samples(found)

    def inputs(self) -> Samples:
        """The rows to predict, which need no labels."""
        root = self.options.root
        if root.is_file() and (root.suffix.lower() not in SUFFIXES or self.is_sample(root.name)):
            return Samples([root.name])
        if (root.is_file() or self.inline) and (tables := self._tables()):
            wanted = {"input": self._input_column("text" if self.inline else "path")}
            read = {path: read_table(path, wanted, ["input"], self.options.encoding) for path in tables}
            return _samples(stack([self._rows(path, table, "") for path, table in read.items()]))
        return _samples(self._files())

    def _tables(self) -> dict[Path, str]:
        """The root if it is a table, or else those such as train.csv and test.csv in it, each with its split."""
        options, names = self.options, split_names(self.options.split_folders)
        if not options.root.exists():
            raise DataError(f"{options.root} does not exist. Set root to a folder or a table of your data.")
        if options.root.is_file():
            return {options.root: ""}
        found = sorted(
            (names[key], path)
            for path in options.root.iterdir()
            if (key := tidy(path.stem).casefold()) in names and path.suffix.lower() in SUFFIXES
            # A train.txt is often something else, so it counts only when its columns are given.
            if path.suffix.lower() != ".txt" or options.input_column is not None
        )
        return {} if options.table else {path: SPLITS[split] for split, path in found}

    def _input_column(self, default: str) -> str | int:
        return default if self.options.input_column is None else self.options.input_column

    def _read(self, path: Path, needs_label: bool, input: str = "", expected: tuple[str, ...] = ()) -> pa.Table:
        given = {role: column for role in ROLES if (column := getattr(self.options, f"{role}_column")) is not None}
        wanted = {"input": self._input_column(input or ("text" if self.inline else "path"))}
        wanted |= {"label": "label", "group": "group", "split": "split"} | given
        required = ["input", *["label"] * needs_label, *(role for role in given if role != "label")]
        return read_table(path, wanted, required, self.options.encoding, expected)

    def _rows(self, path: Path, table: pa.Table, split: str) -> pa.Table:
        """A table's rows with their ids."""
        count, rest = len(table), table.drop_columns("input")
        if self.inline:
            ids = numbered(f"{path.name}:", count)
            rows = with_columns(rest, id=ids, inline=as_text(table["input"]), skip=repeated("", count))
        else:
            ids = _paths(table["input"])
            skips = strings(f"no path in {path.name}" if blank else "" for blank in is_blank(ids))
            rows = with_columns(rest, id=ids, skip=skips)
        return with_columns(rows, split=repeated(split, count)) if split else rows

    def _files(self) -> pa.Table:
        root, reader = self.options.root, type(self.options).__name__
        ids = list_files(root)
        skips = ["" if self.is_sample(id) else f"not a kind of file that {reader} reads" for id in ids]
        if all(skips):
            sheets = [id for id in ids if Path(id).suffix.lower() in SUFFIXES]
            hint = f" To use a table, set root to it: {some(sheets)}." if sheets else ""
            raise DataError(f"{root} holds no file that {reader} reads.{hint}")
        return pa.table({"id": strings(ids), "skip": strings(skips)})

    def _in_folders(self, own_labels: bool, splits: dict[str, int]) -> pa.Table:
        options, files = self.options, self._files()
        listed = [(id.rpartition("/")[0], skip) for id, skip in zip(*map(cells, files.columns), strict=True)]
        holding = {folder for folder, skip in listed if not skip}
        layout = read_layout(options.root, holding, splits, own_labels, bool(options.split_folders))
        # Samples would strip the spaces, and merge two folders unasked.
        spaced = alike({label for label, _, _ in layout.values()}, str.strip)
        if spaced and own_labels and options.similar_classes != "merge":
            raise DataError(
                f"{options.root}: the class folders {some(map(repr, spaced))} differ only in outer spaces. Rename "
                "them, or set similar_classes to merge."
            )
        labels, sides, skips = zip(
            *(("", "", skip) if skip else layout[folder] for folder, skip in listed), strict=True
        )
        return with_columns(files, label=strings(labels), split=strings(sides), skip=strings(skips))

    def _sheet(self, table: Path, files: pa.Table, in_pattern: bool) -> pa.Table:
        if not table.is_file():
            raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
        in_folders = "label" in files.column_names and not is_blank(files["label"]).all()
        needs_label = self.options.label_column is not None or not (in_pattern or in_folders)
        # The folders may give the labels, but not if they could be in a column of the sheet under another name.
        sheet = self._read(table, needs_label, "path", () if in_pattern else ("label",))
        return with_columns(sheet.drop_columns("input"), id=_paths(sheet["input"]))


def _samples(found: pa.Table) -> Samples:
    reasons, reason = factorize(found["skip"])
    samples = Samples(**{name: found[name] for name in found.column_names if name != "skip"})
    return samples.noting(*(Reason(text).at(reason == n) for n, text in enumerate(reasons) if text))


def _paths(entries: pa.Array) -> pa.Array:
    return strings(entry.strip().replace("\\", "/") for entry in cells(as_text(entries)))


def _pattern_roles(pattern: str | None) -> list[str]:
    if not pattern:
        return []
    try:
        roles = list(re.compile(pattern).groupindex)
    except re.error as error:
        raise DataError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
    if not roles or set(roles) - set(ROLES):
        raise DataError(
            f"The groups of a pattern are named {some(ROLES)}, as in (?P<label>...). "
            f"This one has {some(roles) or 'none'}."
        )
    return roles


def _apply_pattern(found: pa.Table, pattern: str) -> pa.Table:
    ids, search = cells(found["id"]), re.compile(tidy(pattern)).search
    matches = [search(tidy(id)) for id in ids]
    if not any(matches):
        raise DataError(f"The pattern {pattern!r} matches no path. The paths are like {some(ids, 3)}.")
    columns = {
        role: strings((match[role] or "") if match else "" for match in matches) for role in _pattern_roles(pattern)
    }
    skips = (
        reason or ("" if match else "does not match the pattern")
        for reason, match in zip(cells(found["skip"]), matches, strict=True)
    )
    return with_columns(found, **columns, skip=strings(skips))
