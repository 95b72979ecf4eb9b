"""The files under a root: which of them are samples, and which file each entry of a table means."""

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
from feedline.engine.samples.columns import as_text, cells, loosely, strings

NOT_INCLUDED = "not matched by include"


@dataclass(frozen=True)
class Tree:
    options: Options
    is_sample: Callable[[str], bool]  # given a path below the root

    @cached_property
    def listing(self) -> tuple[list[str], dict[str, str]]:
        return list_folder(self.options.base_folder)

    @cached_property
    def includes(self) -> Callable[[str], bool]:
        return includer(self.options.include)

    @cached_property
    def reasons(self) -> dict[str, str]:
        """For each file, why it is no sample, or nothing."""
        other = f"not a kind of file that {type(self.options).__name__} reads"
        return {
            file: NOT_INCLUDED if not self.includes(file) else "" if self.is_sample(file) else other
            for file in self.listing[0]
        }

    @cached_property
    def samples(self) -> list[str]:
        return [file for file, reason in self.reasons.items() if not reason]

    def with_paths(self, rows: pa.Table, table: Path, strict: bool) -> pa.Table:
        """Add the `file` of each row of a table of paths. One that has none keeps its entry, and is unreadable."""
        folder = table.parent.relative_to(self.options.base_folder).as_posix()
        written = [entry if folder == "." else posixpath.join(folder, entry) for entry in cells(rows["id"])]
        prefix = os.path.join(self.options.base_folder, "")
        exists = [os.path.isfile(path if path.startswith("/") else prefix + path) for path in written]
        found = [[path] if there else [] for path, there in zip(written, exists, strict=True)]
        if not all(exists):
            # Where most entries are whole paths, the others are too, and a namesake elsewhere is another file.
            near = {posixpath.dirname(path) for path in written} if 2 * sum(exists) > len(exists) else None
            sought = self._find(rows, table, self.samples if near is None else self._samples_in(near), exists)
            found = [own or other for own, other in zip(found, sought, strict=True)]
            if strict:
                self._refuse_unfound(found, rows, table)
        files = [some[0] if len(some) == 1 else path for path, some in zip(written, found, strict=True)]
        reasons = [
            f"matches several files in {table.name}" if len(some) > 1 else NOT_INCLUDED * (not self.includes(file))
            for file, some in zip(files, found, strict=True)
        ]
        return skipping(with_columns(rows, file=strings(files)), reasons)

    def with_matches(self, rows: pa.Table, sheet: Path, files: list[str], folder: str = "") -> pa.Table:
        """Add the `file` of each row of a sheet, which lies among these and below `folder`."""
        below = [file.removeprefix(folder) for file in files if file.startswith(folder)]
        found = self._find(rows, sheet, below, [False] * len(rows))
        self._refuse_unfound(found, rows, sheet, most_missing=1)
        what = ["no file", "", "several files"]
        reasons = [
            what[min(len(some), 2)] and f"in {sheet.name}, but matches {what[min(len(some), 2)]}" for some in found
        ]
        paths = strings(folder + some[0] if len(some) == 1 else "" for some in found)
        return skipping(with_columns(rows, file=paths), reasons)

    def _find(self, rows: pa.Table, table: Path, files: list[str], known: list[bool]) -> list[list[str]]:
        meanings = split_names(self.options.split_folders)
        finder, named = Finder(files, meanings), split_in(table.stem, meanings)
        splits = cells(as_text(rows["split"])) if "split" in rows.column_names else [""] * len(rows)
        found = [
            [] if done or not entry else finder.find(entry, meanings.get(key(split)) if named is None else named)
            for entry, split, done in zip(cells(rows["id"]), splits, known, strict=True)
        ]
        if "label" not in rows.column_names or all(len(some) < 2 for some in found):
            return found
        labels = list(map(loosely, cells(as_text(rows["label"]))))
        return list(map(partial(_in_its_class, set(labels)), labels, found))

    def _samples_in(self, folders: set[str]) -> list[str]:
        base = self.options.base_folder
        files = [
            posixpath.join(one, name)
            for one in sorted(folders)
            if os.path.isdir(base / one)
            for name in os.listdir(base / one)
        ]
        return [file for file in files if self.includes(file) and self.is_sample(file)]

    def _refuse_unfound(self, found: list[list[str]], rows: pa.Table, table: Path, most_missing: float = 0.5) -> None:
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


def _in_its_class(classes: set[str], label: str, files: list[str]) -> list[str]:
    """Of namesakes that all lie in class folders, as cat/1.jpg and dog/1.jpg do, those in the row's own."""
    folders = [classes.intersection(map(loosely, file.split("/")[:-1])) for file in files]
    own = [file for file, names in zip(files, folders, strict=True) if label in names]
    return own if own and all(folders) else files


def _glob_for(files: list[str]) -> str:
    """One that matches only the first of these namesakes."""
    first = Path(files[0])
    if Counter(Path(file).suffix for file in files)[first.suffix] == 1:
        return f"*{first.suffix}"
    return f"/{first.parent.as_posix()}/*".replace("/./", "/") + first.suffix
