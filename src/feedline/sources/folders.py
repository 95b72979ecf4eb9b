"""List the files under a folder, and read labels and splits from where they lie."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from feedline.errors import DataError, some
from feedline.samples import SPLITS, TEST, TRAIN, VAL
from feedline.samples.columns import tidy

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r"}
_TOP_AS_LABEL = "set pattern to '^(?P<label>[^/]+)/'"

Place = tuple[str, str, str]  # the label, the given split, and the reason to skip if there is one


def list_files(root: Path) -> list[str]:
    """The relative paths of all files that are not hidden, sorted. Links are followed, but not in a loop."""
    files: list[str] = []
    real = root.resolve()
    pending = [("", frozenset(_identity(folder) for folder in (real, *real.parents)))]
    while pending:
        folder, above = pending.pop()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    if entry.name[0] == "." or entry.name.lower() in _CLUTTER:
                        continue
                    if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                        files.append(folder + entry.name)
                    elif (identity := _identity(entry.path)) not in above:
                        pending.append((f"{folder}{entry.name}/", above | {identity}))
        except OSError as error:
            raise DataError(f"{root / folder} cannot be listed: {error.strerror}.") from None
    return sorted(files)


def split_names(own: Mapping[str, str] | None) -> dict[str, int]:
    """Which split each name means, in lower case, with the user's own names added."""
    return SPLIT_NAMES | {tidy(str(name)).casefold(): SPLITS.index(split) for split, name in (own or {}).items()}


def read_layout(
    root: Path, folders: Iterable[str], splits: Mapping[str, int], labels: bool, stated: bool
) -> dict[str, Place]:
    """What its folder says about a file, for each folder that holds samples.

    Without `labels`, they come from elsewhere, and only split folders matter. `stated` is whether the user has
    said which folders are the splits.
    """
    paths = {folder: unicodedata.normalize("NFC", folder).split("/") if folder else [] for folder in folders}
    below: dict[str, set[str]] = defaultdict(set)  # each top folder's subfolders, and "" if it holds files
    for parts in filter(None, paths.values()):
        below[parts[0]].add(parts[1] if len(parts) > 1 else "")
    named = {top: splits[key] for top in below if (key := tidy(top).casefold()) in splits}
    others = set(below) - set(named)
    if len(named) == 1 and others and labels and TEST not in named.values():
        # One such name among others is a class, like train beside bus, or valid beside invalid.
        (top,) = named
        if not below[top] & others:
            named, others = {}, set(below)
    # Once the splits are settled, any other folder is none of them, and its files are listed.
    found = set(named.values())
    if labels and not (TRAIN in found and len(found) >= (2 if stated else 3)):
        _refuse_unclear(root, paths.values(), {top: below[top] for top in others}, bool(named), splits)

    def place(parts: list[str]) -> Place:
        if parts and parts[0] in named:
            split = SPLITS[named[parts[0]]]
            if len(parts) > 1 or not labels:
                return parts[1] if len(parts) > 1 else "", split, ""
            return "", split, f"no label, as it is not in a class folder of {parts[0]}/"
        if TRAIN in named.values():
            return "", "", "outside the split folders"
        if not parts:
            return "", "", "no label, as it is not in a class folder" if labels else ""
        return parts[0], "", ""

    places = {folder: place(parts) for folder, parts in paths.items()}
    if labels and all(reason for _, _, reason in places.values()):
        raise DataError(
            f"{root}: the files are not in class folders, so they have no labels. Take them from the file "
            "names with pattern, such as '(?P<label>[^/_]+)_[^/]*$', or from a sheet with table."
        )
    return places


def _refuse_unclear(
    root: Path, paths: Iterable[list[str]], classes: dict[str, set[str]], split: bool, splits: Mapping[str, int]
) -> None:
    """Stop where the top folders that would be taken for classes look like something else."""
    nested = {top: names - {""} for top, names in classes.items() if names - {""}}
    holding_splits = [
        top for top, names in nested.items() if len({splits.get(name.casefold()) for name in names} - {None}) > 1
    ]
    if len(holding_splits) > 1 and all(len(parts) <= 2 for parts in paths):
        raise DataError(
            f"{root}: the split folders lie inside the class folders. Set pattern to "
            "'^(?P<label>[^/]+)/(?P<split>[^/]+)/'."
        )
    if not split and (holding_splits or (len(classes) == 1 and nested)):
        inner = root / (holding_splits or list(nested))[0]
        raise DataError(f"{root} is one folder too high: the data is in {inner}. Set root to that.")
    if 0 < len(nested) <= 3:
        tops = sorted(nested, key=lambda top: -len(nested[top]))
        alike = len(tops) > 1 and len(nested[tops[0]] & nested[tops[1]]) > 1 and len(nested) >= len(classes) - 1
        lone_train = any(splits.get(top.casefold()) == TRAIN and len(nested[top]) > 1 for top in tops)
        if split and any(len(names) > 1 for names in nested.values()):
            raise DataError(
                f"{root}: {some(sorted(tops))} could be a split, or no part of the data. Name all the split folders "
                "with split_folders, such as {train: NAME, test: NAME}: any other is then left out."
            )
        if alike or lone_train:
            raise DataError(
                f"{root}: {some(sorted(tops))} could be splits or classes. If they are splits, name them with "
                f"split_folders, such as {{train: NAME, test: NAME}}. If they are classes, {_TOP_AS_LABEL}."
            )


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino
