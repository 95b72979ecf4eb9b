"""Read labels and splits from the folders in which the files lie."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from feedline.engine.errors import DataError, some
from feedline.engine.readers.names import are_parts, key, name_splits
from feedline.engine.samples import SPLITS, TEST, TRAIN

_TOP_AS_LABEL = "set pattern to '^(?P<label>[^/]+)/'"

Place = tuple[str, str, str]  # the label, the given split, and the reason to skip if there is one
Paths = dict[str, list[str]]  # the parts of each folder's path


class NoLabels(DataError):
    """The folders name no classes."""


def read_layout(
    root: Path, folders: Iterable[str], splits: Mapping[str, int], labels: bool, stated: bool
) -> dict[str, Place]:
    """What its folder says about a file, for each folder that holds samples.

    Without `labels`, they come from elsewhere, and only split folders matter. `stated` is whether the user has
    said which folders are the splits.
    """
    paths = {folder: unicodedata.normalize("NFC", folder).split("/") if folder else [] for folder in folders}
    while not labels and len(below := _below(paths)) == 1 and all(len(parts) > 1 for parts in paths.values()):
        if name_splits(below, splits):
            break
        paths = {folder: parts[1:] for folder, parts in paths.items()}  # the splits may be images/train and so on
    below = _below(paths)
    named = name_splits(below, splits) if splits else {}
    if TRAIN not in named.values() or len(named) == 1:  # alone, a longer name such as train_set may be anything
        named = {top: split for top, split in named.items() if key(top) in splits or len(below) == 1}
    others = set(below) - set(named)
    if len(named) == 1 and others and labels and TEST not in named.values():
        # One such name among others is a class, like train beside bus, or valid beside invalid.
        (top,) = named
        if not below[top] & others:
            named, others = {}, set(below)
    paths = _unwrapped(paths, named)
    # Once the splits are settled, any other folder is none of them, and its files are listed.
    found = set(named.values())
    if labels and not (TRAIN in found and len(found) >= (2 if stated else 3)):
        _refuse_unclear(root, paths, others, bool(named), splits)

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
    if labels:
        _refuse_no_classes(root, places, paths)
    return places


def _below(paths: Paths) -> dict[str, set[str]]:
    """Each top folder's subfolders, and "" if it holds files."""
    below = defaultdict(set)
    for parts in filter(None, paths.values()):
        below[parts[0]].add(parts[1] if len(parts) > 1 else "")
    return below


def _unwrapped(paths: Paths, named: Mapping[str, int]) -> Paths:
    """Without the folders that only wrap others: train/train/cat of an archive, or train/images/cat."""
    while True:
        below = _below(paths)
        classes = {name for top in named if len(below[top] - {""}) > 1 for name in below[top]}
        wrappers = {
            top
            for top, names in below.items()
            if len(names) == 1 and (names == {top} or (top in named and not names & classes))
        }
        nested = {parts[0] for parts in paths.values() if len(parts) > 2} & wrappers
        if not nested:
            return paths
        paths = {
            folder: [parts[0], *parts[2:]] if parts and parts[0] in nested else parts for folder, parts in paths.items()
        }


def _refuse_no_classes(root: Path, places: dict[str, Place], paths: Paths) -> None:
    classes = sorted({label for label, _, reason in places.values() if not reason})
    if not classes:
        raise NoLabels(
            f"{root}: the files are not in class folders, so they have no labels. Take them from the file "
            "names with pattern, such as '(?P<label>[^/_]+)_[^/]*$', or from a sheet with table."
        )
    if are_parts(classes):
        nested = all(parts[-1] not in classes for parts in paths.values() if parts)
        inner = "set pattern to '(?P<group>[^/]+)/(?P<label>[^/]+)/[^/]+$', which keeps each whole"
        raise NoLabels(
            f"{root}: {some(classes)} look like splits or folds, not classes. If so, "
            f"{inner if nested else 'take the labels from a sheet with table, or from the file names with pattern'}. "
            f"If they are classes, set pattern to '(?P<label>{'|'.join(map(re.escape, classes))})/'."
        )


def _refuse_unclear(root: Path, paths: Paths, classes: set[str], split: bool, splits: Mapping[str, int]) -> None:
    """Stop where the top folders that would be taken for classes look like something else."""
    nested = {top: names - {""} for top, names in _below(paths).items() if top in classes and names - {""}}
    holding_splits = [top for top, names in nested.items() if len(set(name_splits(names, splits).values())) > 1]
    if len(holding_splits) > 1 and all(len(parts) <= 2 for parts in paths.values()):
        raise DataError(
            f"{root}: the split folders lie inside the class folders. Set pattern to "
            "'^(?P<label>[^/]+)/(?P<split>[^/]+)/'."
        )
    if not split and (holding_splits or (len(classes) == 1 and nested)):
        inner = root / (holding_splits or list(nested))[0]
        raise NoLabels(f"{root} is one folder too high: the data is in {inner}. Set root to that.")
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
