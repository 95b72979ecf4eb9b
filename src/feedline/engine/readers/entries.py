"""Match a path written in a table (an entry) to a file, by one rule for both training and prediction.

An exact path wins. Otherwise the entry means the file that shares its longest suffix of whole path components, where
case, extension and leading zeros may differ. An entry of `train.csv` never matches a file in `test/` in that way.
`Tree` adds the rules that need a whole table: if most entries are exact paths, only their folders are searched; among
namesakes in class folders, the row's label decides; and if no entry matches, `7` finds `walk_7.csv`.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial

from feedline.engine.readers.names import key, split_in
from feedline.engine.samples.columns import tidy


class Finder:
    """Looks up table entries among a set of files.

    Args:
        files: Relative paths, with forward slashes.
        meanings: From a lower-case folder name to its split, as `split_names` returns.
    """

    def __init__(self, files: list[str], meanings: Mapping[str, int]) -> None:
        self._exact = {tidy(file): file for file in files}
        self._index = cache(partial(_SuffixIndex, self._exact))
        self._split_of = {folder: _split_of(folder, meanings) for folder in set(map(posixpath.dirname, files))}
        self._splits = set(self._split_of.values()) - {None}

    def find(self, entry: str, split: int | None = None) -> list[str]:
        """Return the files that an entry could mean: none, one, or several if it is ambiguous.

        If `split` has folders of its own, a loose match must lie in those or, failing that, in no split's folder.
        """
        entry = posixpath.normpath(tidy(entry))
        if entry in self._exact:
            return [self._exact[entry]]
        for normalise in (str, key, _without_zeros):  # from strict to loose
            found = self._index(normalise).match(normalise(entry))
            if split in self._splits:
                split_of = {file: self._split_of[posixpath.dirname(file)] for file in found}
                wanted = split if split in split_of.values() else None
                found = [file for file in found if split_of[file] == wanted]
            if found:
                return found
        return []


def files_by_number(entries: list[str], files: list[str]) -> list[list[str]]:
    """For each entry, return the files whose name has it as its only number."""
    numbered = defaultdict(list)
    for file in files:
        if number := re.fullmatch(r"\D*(\d+)\D*", _stem(posixpath.basename(file))):
            numbered[_without_zeros(number[1])].append(file)
    return [numbered[_without_zeros(entry)] for entry in entries]


class _SuffixIndex:
    """Files indexed by every suffix of whole components of their normalised paths, with and without the extension."""

    def __init__(self, files: dict[str, str], normalise: Callable[[str], str]) -> None:
        self.whole, self.named, self.stemmed = (defaultdict[str, list[str]](list) for _ in range(3))
        self.folders = set()
        for path, file in files.items():
            normalised = normalise(path)
            self.whole[normalised].append(file)
            self.folders.update(normalised.split("/")[:-1])
            for suffix in _suffixes(normalised):
                self.named[suffix].append(file)
                self.stemmed[_stem(suffix)].append(file)

    def match(self, entry: str) -> list[str]:
        """Return the files that match the longest possible suffix of a normalised entry."""
        for suffix in _suffixes(entry):
            found = self.whole.get(suffix) or self.named.get(suffix) or self.stemmed.get(suffix)
            if found := found or self.stemmed.get(_stem(suffix)):
                return found
            if suffix.partition("/")[0] in self.folders:
                break  # its folder exists and lacks it, so a file of that name elsewhere is a different file
        return []


def _split_of(folder: str, meanings: Mapping[str, int]) -> int | None:
    """The split that the outermost part of a folder's path names, if any."""
    named = (split_in(name, meanings) for name in folder.split("/"))
    return next((split for split in named if split is not None), None)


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
