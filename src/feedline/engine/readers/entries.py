"""Match a path written in a table (an entry) to a file, by one rule for both training and prediction.

An exact path wins. Otherwise the entry means the file that shares its longest suffix of whole path components, where
case, extension and leading zeros may differ. An entry of `train.csv` never matches a file in `test/` in that way.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from feedline.engine.readers.names import key, split_in
from feedline.engine.samples.columns import tidy


class Finder:
    """Looks up table entries among a set of files.

    Args:
        files: Relative paths, with forward slashes.
        meanings: From a lower-case folder name to its split, as `split_names` returns.
    """

    def __init__(self, files: Iterable[str], meanings: Mapping[str, int]) -> None:
        self.files = {tidy(file): file for file in files}
        self.meanings = meanings
        self._indexes: dict[Callable[[str], str], _SuffixIndex] = {}

    def find(self, entry: str, split: int | None = None) -> list[str]:
        """Return the files that an entry could mean: none, one, or several if it is ambiguous.

        If `split` has folders of its own, a loose match must lie in those or, failing that, in no split's folder.
        """
        entry = posixpath.normpath(tidy(entry))
        if entry in self.files:
            return [self.files[entry]]
        for normalise in (str, key, _without_zeros):  # from strict to loose
            if normalise not in self._indexes:
                self._indexes[normalise] = _SuffixIndex(self.files, normalise)
            found = self._indexes[normalise].match(normalise(entry))
            if split in self._splits_present:
                split_of = {path: self._split_of_folder[posixpath.dirname(path)] for path in found}
                wanted = split if split in split_of.values() else None
                found = [path for path in found if split_of[path] == wanted]
            if found:
                return [self.files[path] for path in found]
        return []

    def by_number(self, entry: str) -> list[str]:
        """Return the files whose name has this whole number, and no other."""
        return self._by_number.get(_without_zeros(entry), [])

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path, file in self.files.items():
            if len(numbers := re.findall(r"\d+", _stem(posixpath.basename(path)))) == 1:
                files[_without_zeros(numbers[0])].append(file)
        return files

    @cached_property
    def _split_of_folder(self) -> dict[str, int | None]:
        """The split that each folder's path names, if any."""
        splits = {}
        for folder in set(map(posixpath.dirname, self.files)):
            named = (split_in(name, self.meanings) for name in folder.split("/"))
            splits[folder] = next((split for split in named if split is not None), None)
        return splits

    @cached_property
    def _splits_present(self) -> set[int]:
        return {split for split in self._split_of_folder.values() if split is not None}


class _SuffixIndex:
    """Paths indexed by every suffix of whole components, after `normalise`, with and without the extension."""

    def __init__(self, paths: Iterable[str], normalise: Callable[[str], str]) -> None:
        self.whole: dict[str, list[str]] = defaultdict(list)
        self.named: dict[str, list[str]] = defaultdict(list)
        self.stemmed: dict[str, list[str]] = defaultdict(list)
        self.folders: set[str] = set()
        for path in paths:
            normalised = normalise(path)
            self.whole[normalised].append(path)
            self.folders.update(normalised.split("/")[:-1])
            for suffix in _suffixes(normalised):
                self.named[suffix].append(path)
                self.stemmed[_stem(suffix)].append(path)

    def match(self, entry: str) -> list[str]:
        """Return the paths that match the longest possible suffix of a normalised entry."""
        for suffix in _suffixes(entry):
            for index in (self.whole, self.named, self.stemmed):
                if found := index.get(suffix):
                    return found
            if found := self.stemmed.get(_stem(suffix)):
                return found
            if "/" in suffix and suffix.partition("/")[0] in self.folders:
                break  # its folder exists and lacks it, so a file of that name elsewhere is a different file
        return []


def _suffixes(path: str) -> list[str]:
    """`a/b/c` gives `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _stem(path: str) -> str:
    """Strip the extension. It must have a letter, so `1.5` is left alone."""
    return re.sub(r"\.\d*[A-Za-z]\w*$", "", path)


def _without_zeros(path: str) -> str:
    """Ignore case, leading zeros and a final `.0`, as a spreadsheet turns 007 into 7 or 7.0."""
    return re.sub(r"(?<![^/])0+(?=\d)|(?<=\d)\.0$", "", key(path))
