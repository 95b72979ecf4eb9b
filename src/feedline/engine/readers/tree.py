"""The files under a root: which of them are samples, and which file each row of a table refers to."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from feedline.engine.errors import DataError, counted, some
from feedline.engine.options import Options
from feedline.engine.readers.entries import Finder
from feedline.engine.readers.join import skipping, with_columns
from feedline.engine.readers.listing import includer, list_folder
from feedline.engine.readers.names import key, split_in, split_names
from feedline.engine.samples.columns import as_text, cells, loose_key, strings

NOT_INCLUDED = "not matched by include"


@dataclass(frozen=True)
class Tree:
    """A cached listing of the data root.

    Args:
        options: The DataModule's options.
        is_sample: Whether the modality reads a file, given its path relative to the root.
    """

    options: Options
    is_sample: Callable[[str], bool]

    @cached_property
    def listing(self) -> tuple[list[str], dict[str, str]]:
        """All files, and the paths that were left out with their reasons. See `list_folder`."""
        return list_folder(self.options.base_folder)

    @cached_property
    def includes(self) -> Callable[[str], bool]:
        return includer(self.options.include)

    @cached_property
    def reasons(self) -> dict[str, str]:
        """For each file, the reason why it is not a sample, or "" if it is one."""
        other = f"not a kind of file that {type(self.options).__name__} reads"

        def reason(file: str) -> str:
            if not self.includes(file):
                return NOT_INCLUDED
            return "" if self.is_sample(file) else other

        return {file: reason(file) for file in self.listing[0]}

    @cached_property
    def samples(self) -> list[str]:
        return [file for file, reason in self.reasons.items() if not reason]

    def with_paths(self, rows: pa.Table, table: Path, strict: bool) -> pa.Table:
        """Resolve the paths in a table that lists the samples, and add them as the column `file`.

        A row that matches no file keeps its path as written, and is later reported as unreadable.

        Args:
            rows: The table's rows, with each path as written in `id`.
            table: The table file. Paths are relative to its folder.
            strict: Whether to raise if many rows match no file, or several.
        """
        folder = table.parent.relative_to(self.options.base_folder).as_posix()
        written = [entry if folder == "." else posixpath.join(folder, entry) for entry in cells(rows["id"])]
        prefix = os.path.join(self.options.base_folder, "")
        exists = [os.path.isfile(path if path.startswith("/") else prefix + path) for path in written]
        found = [[path] if there else [] for path, there in zip(written, exists, strict=True)]
        if not all(exists):
            # If most entries are exact paths, so are the rest: a file of the same name elsewhere is a different file.
            near = {posixpath.dirname(path) for path in written} if 2 * sum(exists) > len(exists) else None
            sought = self._find(rows, table, self.samples if near is None else self._samples_in(near), exists)
            found = [own or other for own, other in zip(found, sought, strict=True)]
            if strict:
                self._refuse_unmatched(found, rows, table)
        files = [matches[0] if len(matches) == 1 else path for path, matches in zip(written, found, strict=True)]

        def reason(file: str, matches: list[str]) -> str:
            if len(matches) > 1:
                return f"matches several files in {table.name}"
            return "" if self.includes(file) else NOT_INCLUDED

        reasons = list(map(reason, files, found))
        return skipping(with_columns(rows, file=strings(files)), reasons)

    def with_matches(self, rows: pa.Table, sheet: Path, files: list[str], folder: str = "") -> pa.Table:
        """Match the rows of a label sheet to files, and add the column `file`. Rows with no unique match are skipped.

        Args:
            rows: The sheet's rows, with each entry in `id`.
            sheet: The sheet's file.
            files: The candidate files, relative to the root.
            folder: Only files below this prefix are candidates. It is empty, or ends in a slash.
        """
        below = [file.removeprefix(folder) for file in files if file.startswith(folder)]
        found = self._find(rows, sheet, below, [False] * len(rows))
        self._refuse_unmatched(found, rows, sheet, most_missing=1)
        prefix = f"in {sheet.name}, but matches"
        reason_by_count = [f"{prefix} no file", "", f"{prefix} several files"]
        reasons = [reason_by_count[min(len(matches), 2)] for matches in found]
        paths = strings(folder + matches[0] if len(matches) == 1 else "" for matches in found)
        return skipping(with_columns(rows, file=paths), reasons)

    def _find(self, rows: pa.Table, table: Path, files: list[str], known: list[bool]) -> list[list[str]]:
        """Return each row's candidates among `files`. Rows marked in `known` are not looked up, and get none."""
        meanings = split_names(self.options.split_folders)
        finder = Finder(files, meanings)
        table_split = split_in(table.stem, meanings)
        splits = cells(as_text(rows["split"])) if "split" in rows.column_names else [""] * len(rows)
        found = [
            []
            if done or not entry
            else finder.find(entry, meanings.get(key(split)) if table_split is None else table_split)
            for entry, split, done in zip(cells(rows["id"]), splits, known, strict=True)
        ]
        if not any(found) and not any(known):  # a sheet may know walk_7.csv as 7
            found = list(map(finder.by_number, cells(rows["id"])))
        if "label" not in rows.column_names or all(len(matches) < 2 for matches in found):
            return found
        labels = list(map(loose_key, cells(as_text(rows["label"]))))
        return list(map(partial(_in_own_class_folder, set(labels)), labels, found))

    def _samples_in(self, folders: set[str]) -> list[str]:
        """List the samples directly in these folders, without walking the whole root."""
        base = self.options.base_folder
        files = [
            posixpath.join(folder, name)
            for folder in sorted(folders)
            if os.path.isdir(base / folder)
            for name in os.listdir(base / folder)
        ]
        return [file for file in files if self.includes(file) and self.is_sample(file)]

    def _refuse_unmatched(self, found: list[list[str]], rows: pa.Table, table: Path, most_missing: float = 0.5) -> None:
        """Raise if over a tenth of the entries match several files, or a share of `most_missing` matches none."""
        entries = {entry: files for entry, files in zip(cells(rows["id"]), found, strict=True) if entry}
        several = {entry: files for entry, files in entries.items() if len(files) > 1}
        if len(several) > 1 and len(several) > 0.1 * len(entries):
            entry, files = next(iter(several.items()))
            raise DataError(
                f"{table}: {counted(len(several), 'row')} match several files, as {entry!r} does {some(files, 3)}. Set "
                f"include to the files that are the samples, such as {_glob_for(files)!r}."
            )
        missing = [entry for entry, files in entries.items() if not files]
        if missing and len(missing) >= most_missing * len(entries):
            raise DataError(
                f"{table}: {len(missing):,} of {counted(len(entries), 'row')} match no file. The table has "
                f"{some(missing, 3)}, and the files in {self.options.base_folder} are like "
                f"{some(self.samples, 3) or 'none that can be read'}. Check root, input_column and include."
            )


def _in_own_class_folder(classes: set[str], label: str, files: list[str]) -> list[str]:
    """If all candidates lie in class folders, as cat/1.jpg and dog/1.jpg do, keep those in the folder of `label`."""
    folders = [classes.intersection(map(loose_key, file.split("/")[:-1])) for file in files]
    own = [file for file, names in zip(files, folders, strict=True) if label in names]
    return own if own and all(folders) else files


def _glob_for(files: list[str]) -> str:
    """Suggest an `include` glob that matches only the first of these same-named files."""
    first = Path(files[0])
    if Counter(Path(file).suffix for file in files)[first.suffix] == 1:
        return f"*{first.suffix}"
    return f"/{first.parent.as_posix()}/*".replace("/./", "/") + first.suffix
