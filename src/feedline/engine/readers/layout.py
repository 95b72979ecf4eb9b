"""Detect how the data is laid out under `root`, and build the table of samples from it.

The layout may be class folders, tables, a regex over paths, or a label sheet joined to files. Every other file under
the root gets a skipped row, so that nothing is dropped silently.
"""

import os
import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, listed
from feedline.engine.readers import finding
from feedline.engine.readers.cells import JSON_SUFFIXES, SUFFIXES
from feedline.engine.readers.diagnosis import about_unread_files
from feedline.engine.readers.folders import NoLabels, apply_folders
from feedline.engine.readers.header import NoColumn
from feedline.engine.readers.join import with_features, with_sheets, with_split_lists, with_table
from feedline.engine.readers.masks import with_masks
from feedline.engine.readers.names import key
from feedline.engine.readers.pattern import ROLES, apply_pattern, pattern_roles
from feedline.engine.readers.rows import Rows, stack
from feedline.engine.readers.table_reader import TableReader
from feedline.engine.readers.tree import Tree
from feedline.engine.readers.unmatched import refuse_unmatched_include, refuse_unmatched_splits
from feedline.engine.samples import TRAIN, Samples

OTHER_TABLE = "a table that is not used. If it is a split, name it in split_folders, such as {train: [train, NAME]}"


@dataclass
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

    def __post_init__(self) -> None:
        self.root = self.options.root
        self.tree = Tree(self.options, self.is_sample)
        self.reader = TableReader(self.options, self.inline, self.series)

    def labelled(self) -> Samples:
        """Find the rows to train on or to score."""
        if not self.root.exists():
            raise DataError(f"{self.root} does not exist. Set root to a folder or a table of your data.")
        rows = self._from_root_table() if self.root.is_file() else self._from_root_folder()
        refuse_unmatched_include(rows, self.tree)
        refuse_unmatched_splits(rows, self.tree)
        return rows.to_samples()

    def files(self) -> Samples:
        """List the files under the root, for a modality whose samples are themselves tables."""
        rows = self._from_files()
        refuse_unmatched_include(rows, self.tree)
        return rows.to_samples()

    def inputs(self) -> Samples:
        """Find the rows to predict, which need no labels. The root may also be a single sample."""
        root, tree = self.root, self.tree
        if root.is_file():
            if root.name.lower().endswith(SUFFIXES + JSON_SUFFIXES) and not self.is_sample(root.name):
                return self._read_unlabelled(root, spacers=True).to_samples()
            return with_features(Rows.of({root.name: ""}), tree).to_samples()
        tables = finding.split_tables(self._tables, tree.meanings) if self.inline else {}
        if not tables and not tree.samples:
            tables = finding.other_split_tables(self._tables, tree.meanings)
        parts = [self._read_unlabelled(root / name, spacers=True) for name in tables]
        rows = stack(*parts) if parts else with_features(self._file_rows(), tree)
        return self._with_unlisted_files(rows, tables).to_samples()

    def _from_root_table(self) -> Rows:
        """A table of series called NAME_TRAIN comes with the NAME_TEST beside it, as the archives publish them."""
        name = self.root.name
        test = name.replace("_TRAIN.", "_TEST.")
        has_test = self.series and name != test and self.root.with_name(test).is_file()
        rows = self._from_tables({name: "train", test: "test"} if has_test else {name: ""})
        if table := self.options.table:
            rows = with_table(rows, self.tree, table, self.needs_labels)
        return self._with_masks(rows)

    def _from_root_folder(self) -> Rows:
        """Try in turn: split tables such as train.csv, the files themselves, and less obvious tables."""
        if self.options.table or (self._split_lists and not self.inline):
            return self._from_files()
        tables = self._split_lists or self._split_tables()
        if not tables:
            try:
                return self._from_files()
            except NoLabels:
                tables = self._other_split_tables()
                if not tables:
                    self._refuse_likely_tables()
                    raise
        return self._with_unlisted_files(self._with_masks(self._from_tables(tables)), tables)

    def _with_masks(self, rows: Rows) -> Rows:
        return with_masks(rows, self.tree) if self.finds_masks else rows

    def _with_unlisted_files(self, rows: Rows, tables: Collection[str]) -> Rows:
        """Add a skipped row, with the reason, for everything under the root that has no row yet."""
        tree = self.tree
        paths = [] if "inline" in rows else {*rows.paths, *rows.texts("target_file")}
        known = {os.path.relpath(path, self.root) if path[:1] == "/" else posixpath.normpath(path) for path in paths}
        known.update(tables)
        other_tables = dict.fromkeys(finding.tables_among(tree.files, numbered=False), OTHER_TABLE)
        not_listed = f"not in {some(tables, 3)}"
        reasons = {file: reason or not_listed for file, reason in tree.reasons.items()} | other_tables | tree.left_out
        rest = {path: reason for path, reason in reasons.items() if path not in known}
        return stack(rows, Rows.of(rest)) if rest else rows

    # Samples that are listed in tables.

    @cached_property
    def _tables(self) -> list[str]:
        """The table files under the root. `include` filters them only if they hold the samples themselves."""
        options = self.options
        has_columns = options.input_column is not None or (self.series and isinstance(options.label_column, int))
        tables = finding.tables_among(self.tree.files, has_columns, json=self.inline or has_columns)
        return list(filter(self.tree.includes, tables)) if self.inline else tables

    @cached_property
    def _split_lists(self) -> finding.Tables:
        """The files that `split_folders` names by their paths, such as lists of ids in a subfolder."""
        given = self.options.split_folders or {}
        return {
            name: split for split in given for name in map(str, listed(given[split])) if (self.root / name).is_file()
        }

    def _split_tables(self) -> finding.Tables:
        """Find tables such as train.csv. Beside those, one such as test_set.csv counts too if it has the columns."""
        meanings = self.tree.meanings
        tables = finding.split_tables(self._tables, meanings)
        if tables and "train" not in tables.values() and not self.inline:
            tops = {key(file.partition("/")[0]) for file in self.tree.samples if file.count("/") > 1}
            if TRAIN in map(meanings.get, tops):  # the training rows are in class folders
                return {}
        return tables and tables | self._other_split_tables()

    def _other_split_tables(self) -> finding.Tables:
        tables = finding.other_split_tables(self._tables, self.tree.meanings)
        return {name: split for name, split in tables.items() if self.reader.has_labels(self.root / name)}

    def _refuse_likely_tables(self) -> None:
        """Raise the error of a table that seems meant to be read, as that lists its columns."""
        meanings = self.tree.meanings
        for table in finding.sheets(self._tables, meanings) or finding.other_split_tables(self._tables, meanings):
            self.reader.has_labels(self.root / table, unless=NoLabels)

    def _from_tables(self, tables: finding.Tables) -> Rows:
        """Read and concatenate these tables. Beside other tables, a test table may lack labels."""
        options = self.options
        labels_elsewhere = options.table or "label" in pattern_roles(options)
        own_labels = not labels_elsewhere and (self.needs_labels or options.label_column is not None)
        parts = []
        for name, split in tables.items():
            path = options.base_folder / name
            if own_labels and split == "test" and len(tables) > 1 and not self.reader.has_labels(path, NoColumn):
                rows = self._read_unlabelled(path, spacers=False)
                if self.needs_labels:
                    rows.skip(["no label"] * rows.count)
            else:
                rows = self._with_files(self.reader.labelled(path, own_labels, split), path, strict=True)
            parts.append(rows)
        rows = stack(*parts)
        if "file" in rows and "embedded" not in rows:
            # One entry may mean two files, as `1` does in train.csv and in test.csv. Then the paths are the ids.
            ids = rows.ids
            if len(set(zip(ids, rows.paths, strict=True))) > len(set(ids)):
                rows["id"] = rows["file"]
        apply_pattern(rows, options)
        return rows

    def _read_unlabelled(self, table: Path, spacers: bool) -> Rows:
        return self._with_files(self.reader.unlabelled(table, spacers), table, strict=False)

    def _with_files(self, rows: Rows, table: Path, strict: bool) -> Rows:
        """Resolve the rows' paths to files, unless the table holds the samples or the user's code reads them."""
        if self.inline or self.own_read or "embedded" in rows:
            return rows
        return self.tree.match_table(rows, table, strict)

    # Samples that are files, labelled by their folders, the pattern or a sheet.

    def _file_rows(self) -> Rows:
        """Make a row for each file, skipped if it is not a sample. Raises `NoLabels` if none is."""
        files = self.tree.files
        if not self.tree.samples:
            sheets = some(self.root / file for file in finding.tables_among(files, numbered=True))
            hint = f" To use a table, set root to it: {sheets}." if sheets else about_unread_files(files)
            if any(map(self.is_sample, files)):
                hint = f" None matches include, and they are like {some(files, 3)}. Change it, or set it to null."
            raise NoLabels(f"{self.root} holds no file that {type(self.options).__name__} reads.{hint}")
        return Rows.of(self.tree.reasons)

    def _from_files(self) -> Rows:
        """List the files, then add what any sheet, the pattern, the masks and the folder names say, in that order."""
        options, tree = self.options, self.tree
        rows = self._file_rows()
        if options.table:
            rows = with_table(rows, tree, options.table, self.needs_labels)
            sheets = [options.table.name]
        else:
            rows, sheets = with_sheets(rows, tree)
        if lists := self._split_lists:
            rows = with_split_lists(rows, tree, lists)
            sheets += lists
        tables = some(self.root / table for table in self._tables)
        for name in (f"{role}_column" for role in (*ROLES[1:], "label", "input")):
            if not sheets and options.is_given(name):
                raise NoLabels(
                    f"{self.root}: {name} is set, but no table is read, so it would do nothing. Set table to the sheet "
                    f"that has that column{f', such as {tables}' if tables else ''}, or leave {name} out."
                )
        apply_pattern(rows, options)
        rows = self._with_masks(rows)
        try:
            apply_folders(rows, options, self.needs_labels)
        except NoLabels as error:
            raise NoLabels(f"{error} The tables here are {tables}." if tables else str(error)) from None
        if self.needs_labels and not sheets and len(set(rows.texts("label")) - {""}) < 2 and self._other_split_tables():
            raise NoLabels(f"{self.root} has one folder of files, and tables.")
        return self._with_unlisted_files(rows, sheets)
