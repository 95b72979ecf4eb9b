"""Detect how the data is laid out under `root`, and build the table of samples from it.

The layout may be class folders, tables, a regex over paths, or a label sheet joined to files. The steps pass along
`rows`, an Arrow table with the columns of `Samples` plus `skip`, the reason to leave a row out or "". Every other file
under the root gets a skipped row, so that nothing is dropped silently.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, listed
from feedline.engine.readers import finding
from feedline.engine.readers.cells import JSON_SUFFIXES, SUFFIXES
from feedline.engine.readers.diagnosis import about_unread_files
from feedline.engine.readers.folders import NoLabels, read_layout
from feedline.engine.readers.header import NoColumn
from feedline.engine.readers.join import filled, join, name_the_same, settle, skipping, stack, with_columns
from feedline.engine.readers.masks import with_masks
from feedline.engine.readers.names import key, name_splits, split_names
from feedline.engine.readers.pattern import apply_pattern, pattern_roles
from feedline.engine.readers.rows import Rows
from feedline.engine.readers.tables import UNUSED
from feedline.engine.readers.tree import Tree
from feedline.engine.readers.unmatched import refuse_unmatched_options
from feedline.engine.samples import TRAIN, Reason, Samples
from feedline.engine.samples.columns import alike, as_text, cells, factorize, is_blank, loose_key, strings

OTHER_TABLE = "a table that is not used. If it is a split, name it in split_folders, such as {train: [train, NAME]}"


@dataclass(frozen=True)
class Layout:
    """Finds one modality's samples under a root. Call `labelled` to train or score, and `inputs` to predict.

    Args:
        options: The DataModule's options.
        is_sample: Whether the modality reads a file, given its path relative to the root.
        inline: Whether a table holds the samples themselves rather than their paths.
        needs_labels: Whether labels are required. If not, a label only stratifies the split.
        finds_masks: Whether to pair each image with a segmentation mask.
        own_read: Whether the user's code reads a table's entries, which then need not be files.
        series: Whether a table may have a series on each line.
    """

    options: Options
    is_sample: Callable[[str], bool]
    inline: bool
    needs_labels: bool = True
    finds_masks: bool = False
    own_read: bool = False
    series: bool = False

    def labelled(self) -> Samples:
        """Find the rows to train on or to score."""
        samples = self._labelled()
        refuse_unmatched_options(samples, self._tree)
        return samples

    def _labelled(self) -> Samples:
        """Tries in turn: the root as a table, split tables such as train.csv, folders, and less obvious tables."""
        options = self.options
        if not options.root.exists():
            raise DataError(f"{options.root} does not exist. Set root to a folder or a table of your data.")
        if options.root.is_file():
            rows = self._from_tables(self._with_test_table(options.root))
            if options.table:
                rows = self._with_table(rows, options.table)[0]
            return _to_samples(self._with_masks(rows))
        if self._split_lists and not self.inline:
            return _to_samples(self._from_folders())
        tables = {} if options.table else self._split_lists or self._split_tables()
        if tables:
            return _to_samples(self._with_unlisted_files(self._with_masks(self._from_tables(tables)), tables))
        try:
            return _to_samples(self._from_folders())
        except NoLabels:
            if options.table:
                raise
            tables = self._other_split_tables()
            if not tables:
                for table in self._likely_tables():  # for the better error, which lists the table's columns
                    self._rows.has_labels(options.root / table, unless=NoLabels)
                raise
        return _to_samples(self._with_unlisted_files(self._with_masks(self._from_tables(tables)), tables))

    def files(self) -> Samples:
        """List the files under the root, for a modality whose samples are themselves tables."""
        samples = _to_samples(self._from_folders())
        refuse_unmatched_options(samples, self._tree, names=("include",))
        return samples

    def inputs(self) -> Samples:
        """Find the rows to predict, which need no labels. The root may also be a single sample."""
        root = self.options.root
        if root.is_file() and (not root.name.lower().endswith(SUFFIXES + JSON_SUFFIXES) or self.is_sample(root.name)):
            return _to_samples(self._with_features(pa.table({"id": strings([root.name]), "skip": strings([""])})))
        if root.is_file():
            return _to_samples(self._with_files(self._rows.unlabelled(root, spacers=True), root, strict=False))
        tables = finding.split_tables(self._tables, self._split_names) if self.inline else {}
        if not tables and not self._tree.samples:
            tables = finding.other_split_tables(self._tables, self._split_names)
        if not tables:
            return _to_samples(self._with_unlisted_files(self._with_features(self._file_rows()), {}))
        paths = [root / name for name in tables]
        parts = [self._with_files(self._rows.unlabelled(path, spacers=True), path, strict=False) for path in paths]
        return _to_samples(self._with_unlisted_files(stack(parts), tables))

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self.options, self.is_sample)

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.options, self.inline, self.series)

    @cached_property
    def _split_names(self) -> dict[str, int]:
        return split_names(self.options.split_folders)

    @cached_property
    def _pattern_roles(self) -> list[str]:
        return pattern_roles(self.options)

    @cached_property
    def _tables(self) -> list[str]:
        """The table files under the root. `include` filters them only if they hold the samples themselves."""
        has_columns = self.options.input_column is not None or (
            self.series and isinstance(self.options.label_column, int)
        )
        tables = finding.tables_among(self._tree.listing[0], has_columns, json=self.inline or has_columns)
        return list(filter(self._tree.includes, tables)) if self.inline else tables

    @cached_property
    def _split_lists(self) -> finding.Tables:
        """The files that `split_folders` names by their paths, such as lists of ids in a subfolder."""
        named = {
            str(name): split for split, names in (self.options.split_folders or {}).items() for name in listed(names)
        }
        return {name: split for name, split in named.items() if (self.options.root / name).is_file()}

    # Samples that are listed in tables.

    def _with_test_table(self, table: Path) -> finding.Tables:
        """A table of series called NAME_TRAIN comes with the NAME_TEST beside it, as the archives publish them."""
        test = table.with_name(table.name.replace("_TRAIN.", "_TEST."))
        return (
            {table.name: "train", test.name: "test"}
            if self.series and table != test and test.is_file()
            else {table.name: ""}
        )

    def _split_tables(self) -> finding.Tables:
        """Find tables such as train.csv. Beside those, one such as test_set.csv counts too if it has the columns."""
        tables = finding.split_tables(self._tables, self._split_names)
        if tables and "train" not in tables.values() and not self.inline:
            tops = {key(file.partition("/")[0]) for file in self._tree.samples if file.count("/") > 1}
            if TRAIN in map(self._split_names.get, tops):  # the training rows are in class folders
                return {}
        return tables and tables | self._other_split_tables()

    def _other_split_tables(self) -> finding.Tables:
        tables = finding.other_split_tables(self._tables, self._split_names)
        return {name: split for name, split in tables.items() if self._rows.has_labels(self.options.root / name)}

    def _likely_tables(self) -> finding.Tables:
        sheets = finding.sheets(self._tables, self._split_names)
        return sheets or finding.other_split_tables(self._tables, self._split_names)

    def _from_tables(self, tables: finding.Tables) -> pa.Table:
        """Read and concatenate these tables. Beside other tables, a test table may lack labels."""
        options = self.options
        parts = []
        # Whether these tables must give the labels, rather than the pattern or the sheet.
        own_labels = not options.table and "label" not in self._pattern_roles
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
        """Resolve the rows' paths to files, unless the table holds the samples or the user's code reads them."""
        if self.inline or self.own_read or "embedded" in rows.column_names:
            return rows
        return self._tree.with_paths(rows, table, strict)

    def _with_masks(self, rows: pa.Table) -> pa.Table:
        return with_masks(rows, self._tree) if self.finds_masks else rows

    def _with_unlisted_files(self, rows: pa.Table, tables: finding.Tables) -> pa.Table:
        """Add a skipped row, with the reason, for everything under the root that has no row yet."""
        files, others = self._tree.listing
        base = os.path.abspath(self.options.root)
        paths = [] if self.inline and tables else cells(rows["file" if "file" in rows.column_names else "id"])
        if "target_file" in rows.column_names:
            paths += cells(rows["target_file"])
        known = {*tables, *(os.path.relpath(p, base) if p.startswith("/") else posixpath.normpath(p) for p in paths)}
        unused_tables = set(finding.tables_among(files, numbered=False))
        rest = {
            file: OTHER_TABLE if file in unused_tables else self._tree.reasons[file] or f"not in {some(tables, 3)}"
            for file in files
            if file not in known
        }
        rest |= {path: reason for path, reason in others.items() if path not in known}
        return stack([rows, pa.table({"id": strings(rest), "skip": strings(rest.values())})]) if rest else rows

    # Samples that are files, labelled by their folders, the pattern or a sheet.

    def _file_rows(self) -> pa.Table:
        """Make a row for each file, skipped if it is not a sample. Raises `NoLabels` if none is."""
        reasons = self._tree.reasons
        root = self.options.root
        if not self._tree.samples:
            sheets = [str(root / file) for file in reasons if file.lower().endswith(SUFFIXES)]
            hint = f" To use a table, set root to it: {some(sheets)}." if sheets else about_unread_files(reasons)
            if self.options.include and any(map(self.is_sample, reasons)):
                hint = f" None matches include, and they are like {some(reasons, 3)}. Change it, or set it to null."
            raise NoLabels(f"{root} holds no file that {type(self.options).__name__} reads.{hint}")
        return pa.table({"id": strings(reasons), "skip": strings(reasons.values())})

    def _from_folders(self) -> pa.Table:
        """List the files, then add what any sheet, the pattern, the masks and the folder names say, in that order."""
        options = self.options
        rows = self._file_rows()
        rows, sheets = self._with_table(rows, options.table) if options.table else self._with_sheets(rows)
        if self._split_lists:
            rows = self._with_split_lists(rows)
            sheets += self._split_lists
        if not sheets:
            self._refuse_columns_without_table()
        rows = apply_pattern(rows, options)
        rows = self._with_masks(rows)
        rows = self._with_folders(rows)
        one_folder = self.needs_labels and len(set(cells(as_text(rows["label"]))) - {""}) < 2
        if not sheets and one_folder and self._other_split_tables():
            raise NoLabels(f"{options.root} has one folder of files, and tables.")
        return self._with_unlisted_files(rows, dict.fromkeys(sheets, ""))

    def _with_table(self, rows: pa.Table, table: Path) -> tuple[pa.Table, list[str]]:
        """Join the sheet that the option `table` names. Also returns its path relative to the root, in a list."""
        sheet = self._read_sheet(table, rows)
        path = os.path.relpath(table, self.options.base_folder)
        itself = strings("the sheet itself" if id == path else "" for id in cells(rows["id"]))
        rows = with_columns(rows, skip=filled(itself, rows["skip"]))
        return join(rows, sheet, table.name), [path]

    def _with_split_lists(self, rows: pa.Table) -> pa.Table:
        """Join the lists that say which files are in each split. A .txt file has a name on each line."""
        files = cells(rows["id"].filter(is_blank(rows["skip"])))
        lists = []
        for name, split in self._split_lists.items():
            options = copy(self.options)
            if options.input_column is None and name.lower().endswith(".txt"):
                options.input_column = 0
            path = options.root / name
            entries = Rows(options, inline=False).labelled(path, needs_label=False, split=split)
            lists.append(self._tree.with_matches(entries, path, files))
        return join(rows, stack(lists), some(map(posixpath.basename, self._split_lists)))

    def _with_features(self, rows: pa.Table) -> pa.Table:
        """For files to predict, join the feature columns of the sheet that the option `table` names."""
        table = self.options.table
        if not (self.options.feature_columns and table):
            return rows
        if not table.is_file():
            raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
        sheet = Rows(self.options, inline=False).unlabelled(table)
        files = cells(rows["id"].filter(is_blank(rows["skip"])))
        return join(rows, self._tree.with_matches(sheet, table, files), table.name)

    def _with_sheets(self, rows: pa.Table) -> tuple[pa.Table, list[str]]:
        """Join the sheets that lie among the files, such as metadata.csv. Also returns their paths."""
        reader = Rows(self.options, inline=False)
        tables = finding.tables_among(self._tree.listing[0], numbered=False)
        parts = {}
        for name, split in finding.sheets(tables, self._split_names).items():
            path = self.options.root / name
            if reader.has_labels(path):
                sheet = reader.labelled(path, needs_label=True, split=split)
                folder = name[: name.rfind("/") + 1]
                parts[name] = self._tree.with_matches(sheet, path, self._tree.samples, folder)
        if not parts:
            return rows, []
        files = rows.filter([id not in parts for id in cells(rows["id"])])
        sheet_name = posixpath.basename(next(iter(parts)))
        return join(files, stack(list(parts.values())), sheet_name), list(parts)

    def _read_sheet(self, table: Path, rows: pa.Table) -> pa.Table:
        """Read the sheet that the option `table` names, and match its rows to the files in `rows`."""
        if not table.is_file():
            raise DataError(f"The table {table} does not exist. Its path is not relative to root.")
        files = cells(rows["id"].filter(is_blank(rows["skip"])))
        splits = name_splits({file.partition("/")[0] for file in files if "/" in file}, self._split_names)
        if TRAIN in splits.values() and len(splits) > 1:  # ignore files of the same name outside the split folders
            files = [file for file in files if file.partition("/")[0] in splits]
        from_pattern = "label" in self._pattern_roles
        labels_elsewhere = from_pattern or "label" in rows.column_names or any("/" in file for file in files)
        needs_label = self.options.label_column is not None or (self.needs_labels and not labels_elsewhere)
        # The folders may give the labels, but not if they could be in a column of the sheet under another name.
        expected = () if from_pattern or needs_label or not self.needs_labels else ("label",)
        sheet = Rows(self.options, inline=False).labelled(table, needs_label, expected=expected)
        return self._tree.with_matches(sheet, table, files)

    def _refuse_columns_without_table(self) -> None:
        """Raise if an option names a column although no table is read."""
        for name in ("group_column", "time_column", "split_column", "label_column", "input_column"):
            if self.options.is_given(name):
                sheets = some(self.options.root / table for table in self._tables)
                raise NoLabels(
                    f"{self.options.root}: {name} is set, but no table is read, so it would do nothing. Set table to "
                    f"the sheet that has that column{f', such as {sheets}' if sheets else ''}, or leave {name} out."
                )

    def _with_folders(self, rows: pa.Table) -> pa.Table:
        """Add the splits and labels that the folder names give, checked against those that the rows already have."""
        options = self.options
        labels_from_folders = self.needs_labels and "label" not in rows.column_names
        entries = [
            (id.rpartition("/")[0], skip) for id, skip in zip(cells(rows["id"]), cells(rows["skip"]), strict=True)
        ]
        meanings = {} if "split" in self._pattern_roles else self._split_names
        if "label" in rows.column_names:  # a folder named `train` may be a class
            classes = _class_folders(rows)
            meanings = {name: split for name, split in meanings.items() if name not in classes}
        sample_folders = {folder for folder, skip in entries if not skip}
        try:
            layout = read_layout(
                options.root, sample_folders, meanings, labels_from_folders, bool(options.split_folders)
            )
        except NoLabels as error:
            sheets = some(options.root / table for table in self._tables)
            raise NoLabels(f"{error} The tables here are {sheets}." if sheets else str(error)) from None
        # `Samples` would strip the spaces, and so silently merge two folders.
        spaced = alike({label for label, _, _ in layout.values()}, str.strip)
        if spaced and labels_from_folders and options.similar_classes != "merge":
            raise DataError(
                f"{options.root}: the class folders {some(map(repr, spaced))} differ only in outer spaces. Rename "
                "them, or set similar_classes to merge."
            )
        places = (("", "", "") if skip else layout[folder] for folder, skip in entries)
        labels, splits, skips = map(list, zip(*places, strict=True))
        rows = settle(skipping(rows, skips), "split", splits, "folders", options)
        if "label" not in rows.column_names or ("label" not in self._pattern_roles and name_the_same(rows, labels)):
            rows = settle(rows, "label", labels, "folders", options)
        return rows


def _class_folders(rows: pa.Table) -> set[str]:
    """Return the top-level folders whose labelled files all have the folder's own name as their label."""
    labels = defaultdict(set)
    for id, label in zip(cells(rows["id"]), cells(as_text(rows["label"])), strict=True):
        labels[key(id.partition("/")[0])].add(label)
    return {top for top, names in labels.items() if set(map(loose_key, names - {""})) == {top}}


def _with_distinct_ids(rows: pa.Table) -> pa.Table:
    """Use the resolved paths as ids if one entry means two files, as `1` may in train.csv and in test.csv."""
    if "file" not in rows.column_names or "embedded" in rows.column_names:
        return rows
    ids = cells(rows["id"])
    files = cells(rows["file"])
    ambiguous = len(set(zip(ids, files, strict=True))) > len(set(ids))
    return with_columns(rows, id=rows["file"]) if ambiguous else rows


def _to_samples(rows: pa.Table) -> Samples:
    """Convert rows to `Samples`, turning the `skip` column into notes."""
    reasons, reason_of_row = factorize(rows["skip"])
    columns = {name: rows[name] for name in rows.column_names if name != "skip"}
    unused = {name.removeprefix(UNUSED): columns.pop(name) for name in list(columns) if name.startswith(UNUSED)}
    samples = Samples(**columns, columns=unused)
    return samples.with_notes(*(Reason(text).at(reason_of_row == n) for n, text in enumerate(reasons) if text))
