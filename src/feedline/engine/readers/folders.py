"""Infer labels and splits from folder names, as in `train/cat/1.jpg`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from feedline.engine.errors import DataError, some
from feedline.engine.readers.names import are_parts, key, name_splits
from feedline.engine.samples import SPLITS, TEST, TRAIN

_TOP_AS_LABEL = "set pattern to '^(?P<label>[^/]+)/'"

Place = tuple[str, str, str]  # a folder's label, its predefined split, and the reason to skip it. Each may be "".
Paths = dict[str, list[str]]  # the parts of each folder's path


class NoLabels(DataError):
    """The folders name no classes."""


def read_layout(
    root: Path, folders: Iterable[str], splits: Mapping[str, int], labels: bool, stated: bool
) -> dict[str, Place]:
    """Work out the label and split that each folder gives its files.

    Args:
        root: The data root, for error messages.
        folders: The folders that hold samples, relative to the root.
        splits: From a lower-case folder name to its split. If empty, no folder is a split.
        labels: Whether the folders give the labels. If not, only split folders matter.
        stated: Whether the user has named the split folders.

    Returns:
        A `Place` for each folder.

    Raises:
        NoLabels: If labels are needed and the folders name no classes.
        DataError: If the layout is ambiguous.
    """
    paths = {folder: unicodedata.normalize("NFC", folder).split("/") if folder else [] for folder in folders}
    subfolders = _subfolders(paths)
    # Without labels, descend through lone top folders: the splits may be images/train and so on.
    while not labels and len(subfolders) == 1 and all(len(parts) > 1 for parts in paths.values()):
        if name_splits(subfolders, splits):
            break
        paths = {folder: parts[1:] for folder, parts in paths.items()}
        subfolders = _subfolders(paths)
    split_of = name_splits(subfolders, splits) if splits else {}
    if TRAIN not in split_of.values() or len(split_of) == 1:  # alone, a longer name such as train_set may be anything
        split_of = {top: split for top, split in split_of.items() if key(top) in splits or len(subfolders) == 1}
    others = set(subfolders) - set(split_of)
    if len(split_of) == 1 and others and labels and TEST not in split_of.values():
        # One such name among others is a class, like train beside bus, or valid beside invalid.
        (top,) = split_of
        if not subfolders[top] & others:
            split_of = {}
            others = set(subfolders)
    paths = _without_wrappers(paths, split_of)
    # Once the split folders are certain, any other folder is simply outside them, and its files are listed as skipped.
    found = set(split_of.values())
    if labels and not (TRAIN in found and len(found) >= (2 if stated else 3)):
        _refuse_ambiguous(root, paths, others, bool(split_of), splits)

    def place(parts: list[str]) -> Place:
        if parts and parts[0] in split_of:
            split = SPLITS[split_of[parts[0]]]
            if len(parts) > 1 or not labels:
                return parts[1] if len(parts) > 1 else "", split, ""
            return "", split, f"no label, as it is not in a class folder of {parts[0]}/"
        if TRAIN in split_of.values():
            return "", "", "outside the split folders"
        if not parts:
            return "", "", "no label, as it is not in a class folder" if labels else ""
        return parts[0], "", ""

    places = {folder: place(parts) for folder, parts in paths.items()}
    if labels:
        _refuse_no_classes(root, places, paths)
    return places


def _subfolders(paths: Paths) -> dict[str, set[str]]:
    """Map each top-level folder to the names of its subfolders, including "" if it holds files itself."""
    below = defaultdict(set)
    for parts in filter(None, paths.values()):
        below[parts[0]].add(parts[1] if len(parts) > 1 else "")
    return below


def _without_wrappers(paths: Paths, split_of: Mapping[str, int]) -> Paths:
    """Drop the folder levels that only wrap others, as in an archive's train/train/cat, or in train/images/cat."""
    while True:
        subfolders = _subfolders(paths)
        classes = {name for top in split_of if len(subfolders[top] - {""}) > 1 for name in subfolders[top]}
        wrappers = {
            top
            for top, names in subfolders.items()
            if len(names) == 1 and (names == {top} or (top in split_of and not names & classes))
        }
        nested = {parts[0] for parts in paths.values() if len(parts) > 2} & wrappers
        if not nested:
            return paths
        paths = {
            folder: [parts[0], *parts[2:]] if parts and parts[0] in nested else parts for folder, parts in paths.items()
        }


def _refuse_no_classes(root: Path, places: dict[str, Place], paths: Paths) -> None:
    """Raise `NoLabels` if no folder is a class, or if the would-be classes are named like splits or folds."""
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


def _refuse_ambiguous(root: Path, paths: Paths, classes: set[str], has_splits: bool, splits: Mapping[str, int]) -> None:
    """Raise if the top-level folders that would be taken for classes look like splits or wrappers instead."""
    nested = {top: names - {""} for top, names in _subfolders(paths).items() if top in classes and names - {""}}
    holding_splits = [top for top, names in nested.items() if len(set(name_splits(names, splits).values())) > 1]
    if len(holding_splits) > 1 and all(len(parts) <= 2 for parts in paths.values()):
        raise DataError(
            f"{root}: the split folders lie inside the class folders. Set pattern to "
            "'^(?P<label>[^/]+)/(?P<split>[^/]+)/'."
        )
    if not has_splits and (holding_splits or (len(classes) == 1 and nested)):
        inner = root / (holding_splits or list(nested))[0]
        raise NoLabels(f"{root} is one folder too high: the data is in {inner}. Set root to that.")
    if 0 < len(nested) <= 3:
        tops = sorted(nested, key=lambda top: -len(nested[top]))
        share_subfolders = (
            len(tops) > 1 and len(nested[tops[0]] & nested[tops[1]]) > 1 and len(nested) >= len(classes) - 1
        )
        lone_train = any(splits.get(top.casefold()) == TRAIN and len(nested[top]) > 1 for top in tops)
        if has_splits and any(len(names) > 1 for names in nested.values()):
            raise DataError(
                f"{root}: {some(sorted(tops))} could be a split, or no part of the data. Name all the split folders "
                "with split_folders, such as {train: NAME, test: NAME}: any other is then left out."
            )
        if share_subfolders or lone_train:
            raise DataError(
                f"{root}: {some(sorted(tops))} could be splits or classes. If they are splits, name them with "
                f"split_folders, such as {{train: NAME, test: NAME}}. If they are classes, {_TOP_AS_LABEL}."
            )
