"""From `root` to the table of samples: folders, tables, a pattern, or a sheet joined to files.

On the way, a table has the columns of `Samples`, and under `skip` any reason to leave a row out. Whatever else lies
under the root gets a line with such a reason.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers import finding
from feedline.engine.readers.cells import SUFFIXES
from feedline.engine.readers.folders import NoLabels, read_layout
from feedline.engine.readers.header import NoColumn
from feedline.engine.readers.join import filled, join, name_the_same, settle, skipping, stack, with_columns
from feedline.engine.readers.masks import with_masks
from feedline.engine.readers.names import key, name_splits, split_names
from feedline.engine.readers.pattern import apply_pattern, pattern_roles
from feedline.engine.readers.rows import Rows
from feedline.engine.readers.tables import UNUSED
from feedline.engine.readers.tree import Tree
from feedline.engine.samples import TRAIN, Reason, Samples
from feedline.engine.samples.columns import alike, as_text, cells, factorize, is_blank, loosely, strings

OTHER_TABLE = "a table that is not used. If it is a split, name it in split_folders, such as {train: [train, NAME]}"


@dataclass(frozen=True)
class Layout:
    """How one kind of data lies under a root."""

    options: Options
    is_sample: Callable[[str], bool]  # given a path below the root
    inline: bool  # a table holds the samples themselves, not their paths
    needs_labels: bool = True  # otherwise a label only stratifies
    finds_masks: bool = False
    own_read: bool = False  # the user's code reads the entries of a table, which need not be files
    restored: bool = False  # the options are a run's, and may be about another root

    def labelled(self) -> Samples:
        """The rows to train on or to score."""
        options = self.options
        if not options.root.exists():
            raise DataError(f"{options.root} does not exist. Set root to a folder or a table of your data.")
        if options.root.is_file():
            rows = self._in_tables({options.root.name: ""})
            return _samples(self._with_masks(self._with_table(rows, options.table)[0] if options.table else rows))
        if not options.table and (tables := self._split_tables()):
            return _samples(self._with_the_rest(self._with_masks(self._in_tables(tables)), tables))
        try:
            return _samples(self._in_folders())
        except NoLabels:
            if options.table:
                raise
            if not (tables := self._other_split_tables()):
                for table in self._likely_tables():  # its message names the columns that it has
                    self._rows.has_labels(options.root / table, unless=NoLabels)
                raise
        return _samples(self._with_the_rest(self._with_masks(self._in_tables(tables)), tables))

    def files(self) -> Samples:
        """The files under the root, for a kind whose samples are tables themselves."""
        return _samples(self._in_folders())

    def inputs(self) -> Samples:
        """The rows to predict, which need no labels."""
        root = self.options.root
        if root.is_file() and (root.suffix.lower() not in SUFFIXES or self.is_sample(root.name)):
            return Samples([root.name])
        if root.is_file():
            return _samples(self._with_files(self._rows.unlabelled(root, spacers=True), root, strict=False))
        tables = finding.split_tables(self._tables, self._meanings) if self.inline else {}
        if not tables and not self._tree.samples:
            tables = finding.other_split_tables(self._tables, self._meanings)
        if not tables:
            return _samples(self._with_the_rest(self._files(), {}))
        parts = [self._with_files(self._rows.unlabelled(root / name, True), root / name, False) for name in tables]
        return _samples(self._with_the_rest(stack(parts), tables))

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self.options, self.is_sample)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.options, self.inline)

    @cached_property
    def _meanings(self) -> dict[str, int]:
        return split_names(self.options.split_folders)

    @cached_property
    def _roles(self) -> list[str]:
        return pattern_roles(self.options)

    @cached_property
    def _tables(self) -> list[str]:
        """Where tables hold the samples, `include` chooses among them. Otherwise it is about the files they name."""
        tables = finding.tables_among(self._tree.listing[0], self.options.input_column is not None)
        return list(filter(self._tree.includes, tables)) if self.inline else tables

    # Tables of rows.

    def _split_tables(self) -> finding.Tables:
        """Beside train.csv, a test_set.csv counts too if it has the columns."""
        tables = finding.split_tables(self._tables, self._meanings)
        if tables and "train" not in tables.values() and not self.inline:
            tops = {key(file.partition("/")[0]) for file in self._tree.samples if file.count("/") > 1}
            tables = {} if TRAIN in map(self._meanings.get, tops) else tables  # the training rows are in class folders
        return tables and tables | self._other_split_tables()

    def _other_split_tables(self) -> finding.Tables:
        tables = finding.other_split_tables(self._tables, self._meanings)
        return {name: split for name, split in tables.items() if self._rows.has_labels(self.options.root / name)}

    def _likely_tables(self) -> finding.Tables:
        return finding.sheets(self._tables, self._meanings) or finding.other_split_tables(self._tables, self._meanings)

    def _in_tables(self, tables: finding.Tables) -> pa.Table:
        options, parts = self.options, []
        own_labels = not options.table and "label" not in self._roles  # rather than from the pattern or the sheet
        own_labels &= self.needs_labels or options.label_column is not None
        for name, split in tables.items():
            path = options.base_folder / name
            if own_labels and split == "test" and len(tables) > 1 and not self._rows.has_labels(path, NoColumn):
                rows = self._with_files(self._rows.unlabelled(path), path, strict=False)
                parts.append(skipping(rows, ["no label"] * len(rows)) if self.needs_labels else rows)
            else:
                parts.append(self._with_files(self._rows.labelled(path, own_labels, split), path, strict=True))
        return apply_pattern(_with_distinct_ids(stack(parts)), options)

    def _with_files(self, rows: pa.Table, table: Path, strict: bool) -> pa.Table:
        if self.inline or self.own_read or "embedded" in rows.column_names:
            return rows
        return self._tree.with_paths(rows, table, strict)

    def _with_masks(self, rows: pa.Table) -> pa.Table:
        return with_masks(rows, self._tree) if self.finds_masks else rows

    def _with_the_rest(self, rows: pa.Table, tables: finding.Tables) -> pa.Table:
        """Add a line for all under the root that has none yet."""
        (files, others), base = self._tree.listing, os.path.abspath(self.options.root)
        paths = [] if self.inline and tables else cells(rows["file" if "file" in rows.column_names else "id"])
        paths += cells(rows["target_file"]) if "target_file" in rows.column_names else []
        known = {*tables, *(os.path.relpath(p, base) if p.startswith("/") else posixpath.normpath(p) for p in paths)}
        unused_tables = set(finding.tables_among(files, numbered=False))
        rest = {
            file: OTHER_TABLE if file in unused_tables else self._tree.reasons[file] or f"not in {some(tables, 3)}"
            for file in files
            if file not in known
        } | {path: reason for path, reason in others.items() if path not in known}
        return stack([rows, pa.table({"id": strings(rest), "skip": strings(rest.values())})]) if rest else rows

    # Files, with what their folders, the pattern and any sheet say.

    def _files(self) -> pa.Table:
        reasons, root = self._tree.reasons, self.options.root
        if not self._tree.samples:
            sheets = [str(root / file) for file in reasons if file.lower().endswith(SUFFIXES)]
            hint = f" To use a table, set root to it: {some(sheets)}." if sheets else ""
            if self.options.include and any(map(self.is_sample, reasons)):
                hint = f" None matches include, and they are like {some(reasons, 3)}. Change it, or set it to null."
            raise NoLabels(f"{root} holds no file that {type(self.options).__name__} reads.{hint}")
        return pa.table({"id": strings(reasons), "skip": strings(reasons.values())})

    def _in_folders(self) -> pa.Table:
        options, rows = self.options, self._files()
        rows, sheets = self._with_table(rows, options.table) if options.table else self._with_sheets(rows)
        if not sheets and not self.restored:
            self._refuse_idle_columns()
        rows = self._with_folders(self._with_masks(apply_pattern(rows, options)))
        one_folder = self.needs_labels and len(set(cells(as_text(rows["label"]))) - {""}) < 2
        if not sheets and one_folder and self._other_split_tables():
            raise NoLabels(f"{options.root} has one folder of files, and tables.")
        return self._with_the_rest(rows, dict.fromkeys(sheets, ""))

    def _with_table(self, rows: pa.Table, table: Path) -> tuple[pa.Table, list[str]]:
        """With the columns of the option `table`. Also returns its path below the root."""
        sheet, path = self._sheet(table, rows), os.path.relpath(table, self.options.base_folder)
        itself = strings("the sheet itself" * (id == path) for id in cells(rows["id"]))
        return join(with_columns(rows, skip=filled(itself, rows["skip"])), sheet, table.name), [path]

    def _with_sheets(self, rows: pa.Table) -> tuple[pa.Table, list[str]]:
        """With the columns of the sheets that lie among the files. Also returns their paths."""
        paths, parts = Rows(self.options, inline=False), {}
        for name, split in finding.sheets(finding.tables_among(self._tree.listing[0], False), self._meanings).items():
            if paths.has_labels(path := self.options.root / name):
                sheet, folder = paths.labelled(path, True, split), name[: name.rfind("/") + 1]
                parts[name] = self._tree.with_matches(sheet, path, self._tree.samples, folder)
        if not parts:
            return rows, []
        files = rows.filter([id not in parts for id in cells(rows["id"])])
        return join(files, stack(list(parts.values())), posixpath.basename(next(iter(parts)))), list(parts)

    def _sheet(self, table: Path, rows: pa.Table) -> pa.Table:
        if not table.is_file():
            raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
        files = cells(rows["id"].filter(is_blank(rows["skip"])))
        splits = name_splits({file.partition("/")[0] for file in files if "/" in file}, self._meanings)
        if TRAIN in splits.values() and len(splits) > 1:  # a namesake outside the split folders is no rival
            files = [file for file in files if file.partition("/")[0] in splits]
        elsewhere = "label" in self._roles or "label" in rows.column_names or any("/" in file for file in files)
        needs_label = self.options.label_column is not None or (self.needs_labels and not elsewhere)
        # The folders may give the labels, but not if they could be in a column of the sheet under another name.
        expected = () if "label" in self._roles or needs_label or not self.needs_labels else ("label",)
        return self._tree.with_matches(
            Rows(self.options, False).labelled(table, needs_label, "", expected), table, files
        )

    def _refuse_idle_columns(self) -> None:
        for name in ("group_column", "time_column", "split_column"):
            if getattr(self.options, name) is not None:
                sheets = some(self.options.root / table for table in self._tables)
                raise NoLabels(
                    f"{self.options.root}: {name} is set, but no table is read, so it would do nothing. Set table to "
                    f"the sheet that has that column{f', such as {sheets}' if sheets else ''}, or leave {name} out."
                )

    def _with_folders(self, rows: pa.Table) -> pa.Table:
        options, own_labels = self.options, self.needs_labels and "label" not in rows.column_names
        listed = [
            (id.rpartition("/")[0], skip) for id, skip in zip(cells(rows["id"]), cells(rows["skip"]), strict=True)
        ]
        meanings = {} if "split" in self._roles else self._meanings
        if "label" in rows.column_names:  # train may be the vehicle
            classes = _named_for_their_class(rows)
            meanings = {name: split for name, split in meanings.items() if name not in classes}
        holding = {folder for folder, skip in listed if not skip}
        try:
            layout = read_layout(options.root, holding, meanings, own_labels, bool(options.split_folders))
        except NoLabels as error:
            sheets = some(options.root / table for table in self._tables)
            raise NoLabels(f"{error} The tables here are {sheets}." if sheets else str(error)) from None
        # Samples would strip the spaces, and merge two folders unasked.
        spaced = alike({label for label, _, _ in layout.values()}, str.strip)
        if spaced and own_labels and options.similar_classes != "merge":
            raise DataError(
                f"{options.root}: the class folders {some(map(repr, spaced))} differ only in outer spaces. Rename "
                "them, or set similar_classes to merge."
            )
        labels, splits, skips = map(
            list, zip(*(("", "", "") if skip else layout[folder] for folder, skip in listed), strict=True)
        )
        rows = settle(skipping(rows, skips), "split", splits, "folders", options)
        if "label" not in rows.column_names or ("label" not in self._roles and name_the_same(rows, labels)):
            rows = settle(rows, "label", labels, "folders", options)
        return rows


def _named_for_their_class(rows: pa.Table) -> set[str]:
    labels = defaultdict(set)
    for id, label in zip(cells(rows["id"]), cells(as_text(rows["label"])), strict=True):
        labels[key(id.partition("/")[0])].add(label)
    return {top for top, names in labels.items() if set(map(loosely, names - {""})) == {top}}


def _with_distinct_ids(rows: pa.Table) -> pa.Table:
    """An id is the table's own entry, unless one entry means two files, as 1 may in train.csv and in test.csv."""
    if "file" not in rows.column_names or "embedded" in rows.column_names:
        return rows
    ids, files = cells(rows["id"]), cells(rows["file"])
    return with_columns(rows, id=rows["file"]) if len(set(zip(ids, files, strict=True))) > len(set(ids)) else rows


def _samples(rows: pa.Table) -> Samples:
    reasons, reason = factorize(rows["skip"])
    columns = {name: rows[name] for name in rows.column_names if name != "skip"}
    unused = {name.removeprefix(UNUSED): columns.pop(name) for name in list(columns) if name.startswith(UNUSED)}
    samples = Samples(**columns, unused=unused)
    return samples.noting(*(Reason(text).at(reason == n) for n, text in enumerate(reasons) if text))
