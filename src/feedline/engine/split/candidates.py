"""Candidates for undeclared groups: each folder level, each part of the file names, and each unused column."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import as_text, cells, is_blank, tidy

MAX_FOLDER_LEVELS = 6
MAX_NAME_PARTS = 6
FOLDERS = "(?:.*/)?"  # matches everything before the file name


@dataclass(frozen=True)
class Candidate:
    """One possible source of group names: a column, or a part of the paths."""

    place: str  # a description for the user, such as "folder level 2"
    values: list[str]  # the group name that it gives each inspected row, or ""
    column: str | None = None
    regex: str = ""  # if there is no column: matches from the start of a path, and captures `group`


def candidates(samples: Samples, rows: Array, options: Options) -> Iterator[Candidate]:
    """Yield the candidates, with their values for `rows`.

    If groups are already declared, yield only those that could replace that declaration.
    """
    in_pattern = "(?P<group>" in (options.pattern or "")
    if not in_pattern:
        for name, column in samples.unused.items():
            yield Candidate(f"the column {name!r}", cells(as_text(column.take(rows))), column=name)
    if "inline" not in samples and (in_pattern or is_blank(samples["group"]).all()):
        ids = list(map(tidy, samples.texts(samples.path_column, rows)))
        for place, regex in _path_patterns(ids):
            matches = map(re.compile(regex).match, ids)
            yield Candidate(place, [match["group"] if match else "" for match in matches], regex=regex)


def option_for(candidate: Candidate, samples: Samples, options: Options) -> str:
    """Build the shell-quoted command-line option that declares this candidate as the groups."""
    if candidate.column is not None:
        separator = "=" if candidate.column.startswith("-") else " "
        return f"--data.group_column{separator}{shlex.quote(candidate.column)}"
    regex = candidate.regex
    ids = map(tidy, samples.texts(samples.path_column, samples.used))
    if not all(map(re.compile(regex).match, ids)):  # keep the files that do not match, with no group
        regex = f"(?:{regex})?"
    flags = user_pattern = ""
    if options.pattern:
        user_pattern = options.pattern.replace("(?P<group>", "(")
        if leading := re.match(r"(\(\?[aiLmsux]+\))+", user_pattern):
            flags = leading[0]  # inline flags must stay at the very start
            user_pattern = user_pattern[leading.end() :]
            if "x" in flags:  # a verbose pattern may end in a comment
                user_pattern += "\n"
        if "|" in user_pattern:
            user_pattern = f"(?:{user_pattern})"
        # A lookahead captures what the user's pattern did, and lets the new regex match from the start of the path.
        user_pattern = f"(?={user_pattern[1:]})" if user_pattern.startswith("^") else f"(?=.*?{user_pattern})"
    return f"--data.pattern {shlex.quote(f'{flags}^{user_pattern}{regex}')}"


def _path_patterns(ids: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a description and a regex for each part of the paths that could name a group.

    The simplest come first, because of two that give the same groups, the first is suggested.
    """
    depth = min(max(id.count("/") for id in ids), MAX_FOLDER_LEVELS)
    for level in range(depth):
        yield f"folder level {level + 1}", f"{_repeat('[^/]*/', level)}(?P<group>[^/]*)/"
    for level in range(1, depth):
        yield f"the first {level + 1} folder levels", f"(?P<group>{_repeat('[^/]*/', level)}[^/]*)/"
    if depth > 1:
        yield "the innermost folder", f"{FOLDERS}(?P<group>[^/]*)/"
        yield "the whole folder", "(?P<group>.*)/"

    stems = [id.rpartition("/")[2].rsplit(".", 1)[0] for id in ids]
    separators = [separator for separator in ("_", r"\-", r"\s", ".") if re.search(f"[{separator}]", "/".join(stems))]
    for chars in dict.fromkeys([*separators, "".join(separators)] if separators else []):
        part = f"[^/{chars}]+"
        gap = f"[{chars}]+".replace("[_]", "_")
        counts = [len(found) for found in map(re.compile(part).findall, stems)]
        most = min(max(counts), MAX_NAME_PARTS)
        rest = f"(?:{gap}[^/]*|\\.[^/.]*)$"
        for n in range(most):
            yield f"part {n + 1} of the file name", f"{FOLDERS}{_repeat(part + gap, n)}(?P<group>{part}){rest}"
        for n in range(1, most - 1):
            regex = f"{FOLDERS}(?P<group>{_repeat(part + gap, n)}{part}){rest}"
            yield f"the first {n + 1} parts of the file name", regex
        if min(counts) < max(counts):
            yield "the file name but for its last part", f"{FOLDERS}(?P<group>[^/]+){gap}{part}$"
            for n in range(min(most, 3)):
                regex = f".*[/{chars}](?P<group>{part}){_repeat(gap + part, n)}\\.[^/.]*$"
                yield f"part {n + 1} from the end of the file name", regex
        if depth:
            yield "the folder and part 1 of the file name", f"(?P<group>.*/{part}){rest}"
    yield "the file name up to its last number", FOLDERS + r"(?P<group>[^/]*[^/\d])\d+[^/\d]*\.[^/.]*$"
    yield "the file name up to its first number", FOLDERS + r"(?P<group>[^/\d]+)\d[^/]*$"
    for n in range(min(int(np.max([len(re.findall(r"\d+", stem)) for stem in stems])), MAX_NAME_PARTS)):
        before = _repeat(r"[^/\d]*\d+(?!\d)", n)
        yield f"number {n + 1} in the file name", FOLDERS + before + r"[^/\d]*(?P<group>\d+)[^/]*$"
    yield "the file name", FOLDERS + r"(?P<group>[^/]+)\.[^/.]*$"


def _repeat(expression: str, count: int) -> str:
    return expression * count if count < 2 else f"(?:{expression}){{{count}}}"
