"""Infer labels and splits from folder names, as in `train/cat/1.jpg`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations, compress
from pathlib import Path

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.readers.conflicts import merge_from_paths
from feedline.engine.readers.names import are_parts, key, name_splits, split_names
from feedline.engine.readers.pattern import pattern_roles
from feedline.engine.readers.rows import Rows
from feedline.engine.samples import SPLITS, TEST, TRAIN
from feedline.engine.samples.columns import alike, loose_key

Place = tuple[str, str, str]  # a folder's label, its predefined split, and the reason to skip it. Each may be "".
Paths = dict[str, list[str]]  # the parts of each folder's path


class NoLabels(DataError):
    """The folders name no classes."""


def apply_folders(rows: Rows, options: Options, needs_labels: bool) -> None:
    """Add the splits and labels that the folder names give, checked against those that the rows already have."""
    captured = pattern_roles(options)
    splits = {} if "split" in captured else split_names(options.split_folders)
    has_labels = "label" in rows
    if has_labels:  # a folder named `train` may be a class
        classes = _class_folders(rows)
        splits = {name: split for name, split in splits.items() if name not in classes}
    folders = [id.rpartition("/")[0] for id in rows.ids]
    places = _places(set(compress(folders, rows.used)), splits, needs_labels and not has_labels, options)
    of_rows = (places[folder] if used else ("", "", "") for folder, used in zip(folders, rows.used, strict=True))
    labels, given_splits, reasons = map(list, zip(*of_rows, strict=True))
    rows.skip(reasons)
    merge_from_paths(rows, "split", given_splits, "folders", options)
    if not has_labels or ("label" not in captured and _are_classes(labels, rows)):
        merge_from_paths(rows, "label", labels, "folders", options)


def _class_folders(rows: Rows) -> set[str]:
    """Return the top-level folders whose labelled files all have the folder's own name as their label."""
    labels = defaultdict(set)
    for id, label in zip(rows.ids, rows.texts("label"), strict=True):
        labels[key(id.partition("/")[0])].add(label)
    return {top for top, names in labels.items() if _loose_keys(names) == {top}}


def _are_classes(folders: list[str], rows: Rows) -> bool:
    """Whether these folders are named after the rows' classes, rather than after something else, such as days."""
    labels = _loose_keys(rows.texts("label"))
    names = _loose_keys(folders)
    shared = len(names & labels)
    return 2 * shared > len(names) or (shared > 1 and 2 * shared > len(labels))


def _loose_keys(names: Iterable[str]) -> set[str]:
    return set(map(loose_key, set(names))) - {""}


def _places(folders: set[str], splits: Mapping[str, int], labels: bool, options: Options) -> dict[str, Place]:
    """Work out the label and split that each folder gives its files.

    Args:
        folders: The folders that hold samples, relative to the root.
        splits: From a lower-case folder name to its split. If empty, no folder is a split.
        labels: Whether the folders give the labels. If not, only split folders matter.
        options: The DataModule's options.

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
    split_of = name_splits(subfolders, splits)
    if len(subfolders) > 1 and (TRAIN not in split_of.values() or len(split_of) == 1):
        # Alone among other folders, a longer name such as train_set may be anything.
        split_of = {top: split for top, split in split_of.items() if key(top) in splits}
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
    if labels and not (TRAIN in found and len(found) >= (2 if options.split_folders else 3)):
        _refuse_ambiguous(options.root, paths, others, bool(split_of), splits)

    def place(parts: list[str]) -> Place:
        top, below, *_ = *parts, "", ""
        if top in split_of:
            reason = f"no label, as it is not in a class folder of {top}/" if labels and not below else ""
            return below, SPLITS[split_of[top]], reason
        if TRAIN in found:
            return "", "", "outside the split folders"
        return top, "", "no label, as it is not in a class folder" if labels and not top else ""

    places = {folder: place(parts) for folder, parts in paths.items()}
    if labels:
        _check_classes(sorted({label for label, _, reason in places.values() if not reason}), paths, options)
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


def _check_classes(classes: list[str], paths: Paths, options: Options) -> None:
    """Raise if no folder is a class, if the classes are named like splits or folds, or if only spaces part two."""
    root = options.root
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
    spaced = alike(classes, str.strip)  # `Samples` would strip the spaces, and so silently merge two folders
    if spaced and options.similar_classes != "merge":
        raise DataError(
            f"{root}: the class folders {some(map(repr, spaced))} differ only in outer spaces. Rename them, or set "
            "similar_classes to merge."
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
    branching = [top for top in nested if len(nested[top]) > 1]
    if not branching or len(nested) > 3:
        return
    tops = some(sorted(nested))
    if has_splits:
        raise DataError(
            f"{root}: {tops} could be a split, or no part of the data. Name all the split folders with split_folders, "
            "such as {train: NAME, test: NAME}: any other is then left out."
        )
    share_subfolders = any(len(one & other) > 1 for one, other in combinations(nested.values(), 2))
    if (share_subfolders and len(nested) >= len(classes) - 1) or TRAIN in map(splits.get, map(key, branching)):
        raise DataError(
            f"{root}: {tops} could be splits or classes. If they are splits, name them with split_folders, such as "
            "{train: NAME, test: NAME}. If they are classes, set pattern to '^(?P<label>[^/]+)/'."
        )
