"""The files under a root: which of them are samples, and which file each row of a table refers to."""

import os
import posixpath
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from feedline.engine.errors import DataError, counted, some
from feedline.engine.options import Options
from feedline.engine.readers.entries import Finder, files_by_number
from feedline.engine.readers.listing import includer, list_folder
from feedline.engine.readers.names import key, split_in, split_names
from feedline.engine.readers.rows import Rows
from feedline.engine.samples.columns import loose_key, strings

NOT_INCLUDED = "not matched by include"
Matches = list[list[str]]  # for each row, the files that it could mean


class Tree:
    """The data root, listed once and only when needed. All paths are relative to it.

    Args:
        options: The DataModule's options.
        is_sample: Whether the modality reads a file.
    """

    def __init__(self, options: Options, is_sample: Callable[[str], bool]) -> None:
        self.options = options
        self.is_sample = is_sample
        self.base = options.base_folder
        self.includes = includer(options.include)
        self.meanings = split_names(options.split_folders)

    @cached_property
    def _listing(self) -> tuple[list[str], dict[str, str]]:
        return list_folder(self.base)

    @property
    def files(self) -> list[str]:
        return self._listing[0]

    @property
    def left_out(self) -> dict[str, str]:
        """The hidden files, empty folders and looping links, each with the reason."""
        return self._listing[1]

    @cached_property
    def reasons(self) -> dict[str, str]:
        """For each file, the reason why it is not a sample, or "" if it is one."""
        return {file: self._reason(file) for file in self.files}

    @cached_property
    def samples(self) -> list[str]:
        return [file for file, reason in self.reasons.items() if not reason]

    def match_table(self, rows: Rows, table: Path, strict: bool) -> Rows:
        """Resolve the entries of a table that lists the samples, and add them to `rows` as the column `file`.

        A row that matches no file keeps its path as written, and is later reported as unreadable.

        Args:
            rows: The table's rows, with each entry in `id`.
            table: The table file. Entries are relative to its folder.
            strict: Whether to raise if many rows match no file, or several.
        """
        folder = table.parent.relative_to(self.base).as_posix()
        written = [entry if folder == "." else posixpath.join(folder, entry) for entry in rows.ids]
        found = [[path] if os.path.isfile(os.path.join(self.base, path)) else [] for path in written]
        if not all(found):
            # If most entries are exact paths, so are the rest: a file of the same name elsewhere is a different file.
            is_exact = 2 * found.count([]) < len(found)
            candidates = self._samples_in(set(map(posixpath.dirname, written))) if is_exact else self.samples
            found = self._find(rows, table, candidates, found)
            if strict:
                self._refuse_unmatched(found, rows, table, max_missing=0.5)
        files = [matches[0] if len(matches) == 1 else path for path, matches in zip(written, found, strict=True)]
        rows["file"] = strings(files)
        several = f"matches several files in {table.name}"
        rows.skip(several if len(matches) > 1 else "" for matches in found)
        rows.skip("" if self.includes(file) else NOT_INCLUDED for file in files)
        return rows

    def match_sheet(self, rows: Rows, sheet: Path, files: list[str], folder: str = "") -> Rows:
        """Match a label sheet to files, and add the column `file` to `rows`. Those with no unique match are skipped.

        Args:
            rows: The sheet's rows, with each entry in `id`.
            sheet: The sheet's file.
            files: The candidates.
            folder: Only files below this prefix are candidates. It is empty, or ends in a slash.
        """
        below = [file.removeprefix(folder) for file in files if file.startswith(folder)]
        found = self._find(rows, sheet, below, [[]] * rows.count)
        self._refuse_unmatched(found, rows, sheet, max_missing=1)
        rows["file"] = strings(folder + matches[0] if len(matches) == 1 else "" for matches in found)
        prefix = f"in {sheet.name}, but matches "
        rows.skip(
            "" if len(matches) == 1 else prefix + ("several files" if matches else "no file") for matches in found
        )
        return rows

    def _reason(self, file: str) -> str:
        if not self.includes(file):
            return NOT_INCLUDED
        return "" if self.is_sample(file) else f"not a kind of file that {type(self.options).__name__} reads"

    def _find(self, rows: Rows, table: Path, files: list[str], known: Matches) -> Matches:
        """Return each row's candidates among `files`, unless they are `known`."""
        finder = Finder(files, self.meanings)
        table_split = split_in(table.stem, self.meanings)
        splits = (self.meanings.get(key(name)) if table_split is None else table_split for name in rows.texts("split"))
        found = [own or finder.find(entry, split) for own, entry, split in zip(known, rows.ids, splits, strict=True)]
        if not any(found):  # a sheet may know walk_7.csv as 7
            found = files_by_number(rows.ids, files)
        if max(map(len, found)) < 2:
            return found
        labels = list(map(loose_key, rows.texts("label")))
        return list(map(partial(_in_own_class_folder, set(labels)), labels, found))

    def _samples_in(self, folders: set[str]) -> list[str]:
        """List the samples directly in these folders, without walking the whole root."""
        existing = (folder for folder in sorted(folders) if os.path.isdir(self.base / folder))
        files = (posixpath.join(folder, name) for folder in existing for name in os.listdir(self.base / folder))
        return [file for file in files if not self._reason(file)]

    def _refuse_unmatched(self, found: Matches, rows: Rows, table: Path, max_missing: float) -> None:
        """Raise if over a tenth of the entries match several files, or a share of `max_missing` matches none."""
        entries = dict(zip(rows.ids, found, strict=True))
        entries.pop("", None)
        several = [entry for entry, files in entries.items() if len(files) > 1]
        if len(several) > max(1, 0.1 * len(entries)):
            files = entries[several[0]]
            raise DataError(
                f"{table}: {len(several):,} rows match several files, as {several[0]!r} does {some(files, 3)}. Set "
                f"include to the files that are the samples, such as {_glob_for(files)!r}."
            )
        missing = [entry for entry, files in entries.items() if not files]
        if missing and len(missing) >= max_missing * len(entries):
            raise DataError(
                f"{table}: {len(missing):,} of {counted(len(entries), 'row')} match no file. The table has "
                f"{some(missing, 3)}, and the files in {self.base} are like "
                f"{some(self.samples, 3) or 'none that can be read'}. Check root, input_column and include."
            )


def _in_own_class_folder(classes: set[str], label: str, files: list[str]) -> list[str]:
    """If all candidates lie in class folders, as cat/1.jpg and dog/1.jpg do, keep those in the folder of `label`."""
    folders = [classes.intersection(map(loose_key, file.split("/")[:-1])) for file in files]
    own = [file for file, names in zip(files, folders, strict=True) if label in names]
    return own if own and all(folders) else files


def _glob_for(files: list[str]) -> str:
    """Suggest an `include` glob that matches only the first of these same-named files."""
    suffix, *others = (Path(file).suffix for file in files)
    glob = f"*{suffix}"
    return posixpath.join("/", posixpath.dirname(files[0]), glob) if suffix in others else glob
