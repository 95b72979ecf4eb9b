"""Which of the tables under a folder hold its rows. Each comes with the split that its name or place says."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from feedline.engine.readers.cells import SUFFIXES
from feedline.engine.readers.names import key, name_splits
from feedline.engine.samples import SPLITS, TRAIN

_SHEET = re.compile(r"metadata\.(jsonl|csv|parquet)|_classes\.csv")  # as Hugging Face and Roboflow call them
_PART = re.compile(r"-\d+-of-\d+(-\w+)?$")  # as in train-00000-of-00002

Tables = dict[str, str]


def tables_among(files: Iterable[str], numbered: bool) -> list[str]:
    """A train.txt is often something else, so it counts only when its columns are given."""
    return [file for file in files if file.lower().endswith(SUFFIXES) and (numbered or file[-4:].lower() != ".txt")]


def split_tables(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Those such as train.csv and test.csv, at the top."""
    top = {table: key(_name(table)) for table in tables if "/" not in table}
    return _in_order({table: meanings[name] for table, name in top.items() if name in meanings})


def sheets(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Those that describe the files beside them."""
    found = [table for table in tables if _SHEET.fullmatch(posixpath.basename(table).lower())]
    splits = _by_folder(found, meanings)
    given = TRAIN in splits.values() and len(set(splits.values())) > 1
    return {table: SPLITS[splits[table]] if given and table in splits else "" for table in found}


def other_split_tables(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Those with a longer name such as test_set.csv, or in a subfolder: data/train.parquet, train/labels.csv."""
    by_folder: dict[str, dict[str, int]] = {}
    for folder in set(map(posixpath.dirname, tables)):
        beside = [table for table in tables if posixpath.dirname(table) == folder]
        named = name_splits(set(map(_name, beside)), meanings)
        by_folder[folder] = {table: named[_name(table)] for table in beside if _name(table) in named}
    whole = [splits for splits in by_folder.values() if TRAIN in splits.values()]
    in_split_folders = _by_folder(tables, meanings)
    return _in_order(by_folder.get("") or in_split_folders or (whole[0] if len(whole) == 1 else {}))


def _by_folder(tables: list[str], meanings: Mapping[str, int]) -> dict[str, int]:
    named = name_splits({name for table in tables for name in table.split("/")[:-1]}, meanings)
    splits = {table: [named[name] for name in table.split("/")[:-1] if name in named] for table in tables}
    return {table: found[0] for table, found in splits.items() if found}


def _name(table: str) -> str:
    return _PART.sub("", posixpath.splitext(posixpath.basename(table))[0])


def _in_order(splits: dict[str, int]) -> Tables:
    return {table: SPLITS[splits[table]] for table in sorted(splits, key=lambda table: (splits[table], table))}
