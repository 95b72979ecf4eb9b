"""Where a group might be written down: each folder level, each part of the file names, each unused column."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import as_text, cells, is_blank, tidy

MOST_LEVELS, MOST_PARTS = 6, 6
NAME = "(?:.*/)?"  # all before the file's name


@dataclass(frozen=True)
class Candidate:
    place: str  # in words
    values: list[str]  # of the rows that are looked at
    column: str | None = None
    shape: str = ""  # otherwise an expression that matches from the start of an id


def candidates(samples: Samples, rows: Array, options: Options) -> Iterator[Candidate]:
    """Where groups are declared already, only what could be declared in their place."""
    in_pattern = "(?P<group>" in (options.pattern or "")
    if not in_pattern:
        for name, column in samples.unused.items():
            yield Candidate(f"the column {name!r}", cells(as_text(column.take(rows))), column=name)
    if "inline" not in samples and (in_pattern or is_blank(samples["group"]).all()):
        ids = list(map(tidy, samples.texts(samples.path_column, rows)))
        for place, shape in _shapes(ids):
            matches = map(re.compile(shape).match, ids)
            yield Candidate(place, [match["group"] if match else "" for match in matches], shape=shape)


def option_for(candidate: Candidate, samples: Samples, options: Options) -> str:
    """What declares these groups, as a shell takes it."""
    if candidate.column is not None:
        return f"--data.group_column{'=' if candidate.column.startswith('-') else ' '}{shlex.quote(candidate.column)}"
    shape, ids = candidate.shape, map(tidy, samples.texts(samples.path_column, samples.used))
    if not all(map(re.compile(shape).match, ids)):  # a file that does not fit has no group, and is not lost
        shape = f"(?:{shape})?"
    flags = own = ""
    if options.pattern:
        own = options.pattern.replace("(?P<group>", "(")
        if leading := re.match(r"(\(\?[aiLmsux]+\))+", own):
            flags, own = leading[0], own[leading.end() :] + "\n" * ("x" in leading[0])
        # Looking ahead finds what the user's pattern found, and then starts again from the beginning.
        own = f"(?:{own})" if "|" in own else own
        own = f"(?={own[1:]})" if own.startswith("^") else f"(?=.*?{own})"
    return f"--data.pattern {shlex.quote(f'{flags}^{own}{shape}')}"


def _shapes(ids: list[str]) -> Iterator[tuple[str, str]]:
    """The plainest first, as of two that give the same groups the first is suggested."""
    depth = min(max(id.count("/") for id in ids), MOST_LEVELS)
    for level in range(depth):
        yield f"folder level {level + 1}", f"{_times('[^/]*/', level)}(?P<group>[^/]*)/"
    for level in range(1, depth):
        yield f"the first {level + 1} folder levels", f"(?P<group>{_times('[^/]*/', level)}[^/]*)/"
    if depth > 1:
        yield "the innermost folder", f"{NAME}(?P<group>[^/]*)/"
        yield "the whole folder", "(?P<group>.*)/"

    stems = [id.rpartition("/")[2].rsplit(".", 1)[0] for id in ids]
    signs = [sign for sign in ("_", r"\-", r"\s", ".") if re.search(f"[{sign}]", "/".join(stems))]
    for between in dict.fromkeys([*signs, "".join(signs)] if signs else []):
        part, gap = f"[^/{between}]+", f"[{between}]+".replace("[_]", "_")
        counts = [len(found) for found in map(re.compile(part).findall, stems)]
        most, rest = min(max(counts), MOST_PARTS), f"(?:{gap}[^/]*|\\.[^/.]*)$"
        for n in range(most):
            yield f"part {n + 1} of the file name", f"{NAME}{_times(part + gap, n)}(?P<group>{part}){rest}"
        for n in range(1, most - 1):
            yield f"the first {n + 1} parts of the file name", f"{NAME}(?P<group>{_times(part + gap, n)}{part}){rest}"
        if min(counts) < max(counts):
            yield "the file name but for its last part", f"{NAME}(?P<group>[^/]+){gap}{part}$"
            for n in range(min(most, 3)):
                shape = f".*[/{between}](?P<group>{part}){_times(gap + part, n)}\\.[^/.]*$"
                yield f"part {n + 1} from the end of the file name", shape
        if depth:
            yield "the folder and part 1 of the file name", f"(?P<group>.*/{part}){rest}"
    yield "the file name up to its last number", NAME + r"(?P<group>[^/]*[^/\d])\d+[^/\d]*\.[^/.]*$"
    yield "the file name up to its first number", NAME + r"(?P<group>[^/\d]+)\d[^/]*$"
    for n in range(min(int(np.max([len(re.findall(r"\d+", stem)) for stem in stems])), MOST_PARTS)):
        before = _times(r"[^/\d]*\d+(?!\d)", n)
        yield f"number {n + 1} in the file name", NAME + before + r"[^/\d]*(?P<group>\d+)[^/]*$"
    yield "the file name", NAME + r"(?P<group>[^/]+)\.[^/.]*$"


def _times(expression: str, count: int) -> str:
    return expression * count if count < 2 else f"(?:{expression}){{{count}}}"
