"""The one rule that takes a table's entry to its file, for training and for prediction alike.

An entry is the file at its path. Failing that, it is the one file that shares its longest ending of whole folders,
where case, extension and leading zeros may differ. `train.csv` never reaches into `test/` for that.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from feedline.engine.readers.names import key, split_in
from feedline.engine.samples.columns import tidy


class Finder:
    def __init__(self, files: Iterable[str], meanings: Mapping[str, int]) -> None:
        """`files` are relative paths, and `meanings` says which folders are splits."""
        self.files, self.meanings = {tidy(file): file for file in files}, meanings
        self._indexes: dict[Callable[[str], str], _Index] = {}

    def find(self, entry: str, split: int | None = None) -> list[str]:
        """The files that an entry of this split could mean."""
        entry = posixpath.normpath(tidy(entry))
        if entry in self.files:
            return [self.files[entry]]
        for spell in (str, key, _without_zeros):
            if spell not in self._indexes:
                self._indexes[spell] = _Index(self.files, spell)
            found = self._indexes[spell].match(spell(entry))
            if split in self._split_folders:
                places = {path: self._splits[posixpath.dirname(path)] for path in found}
                wanted = split if split in places.values() else None
                found = [path for path in found if places[path] == wanted]
            if found:
                return [self.files[path] for path in found]
        return []

    @cached_property
    def _splits(self) -> dict[str, int | None]:
        """The split that each folder's path names, if any."""
        splits = {}
        for folder in set(map(posixpath.dirname, self.files)):
            named = (split_in(name, self.meanings) for name in folder.split("/"))
            splits[folder] = next((split for split in named if split is not None), None)
        return splits

    @cached_property
    def _split_folders(self) -> set[int]:
        return {split for split in self._splits.values() if split is not None}


class _Index:
    """Paths by each of their endings, as `spell` writes them."""

    def __init__(self, paths: Iterable[str], spell: Callable[[str], str]) -> None:
        self.whole: dict[str, list[str]] = defaultdict(list)
        self.named: dict[str, list[str]] = defaultdict(list)
        self.stemmed: dict[str, list[str]] = defaultdict(list)
        self.folders: set[str] = set()
        for path in paths:
            self.whole[spelt := spell(path)].append(path)
            self.folders.update(spelt.split("/")[:-1])
            for ending in _endings(spelt):
                self.named[ending].append(path)
                self.stemmed[_stem(ending)].append(path)

    def match(self, entry: str) -> list[str]:
        for ending in _endings(entry):
            for index, name in ((self.whole, ending), (self.named, ending), (self.stemmed, ending)):
                if found := index.get(name):
                    return found
            if found := self.stemmed.get(_stem(ending)):
                return found
            if "/" in ending and ending.partition("/")[0] in self.folders:
                break  # its folder exists and lacks it, so a namesake elsewhere is another file
        return []


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _stem(path: str) -> str:
    """An extension has a letter: 1.5 is no file called 1."""
    return re.sub(r"\.\d*[A-Za-z]\w*$", "", path)


def _without_zeros(path: str) -> str:
    """A spreadsheet makes 7, or 7.0, of 007."""
    return re.sub(r"(?<![^/])0+(?=\d)|(?<=\d)\.0$", "", key(path))
