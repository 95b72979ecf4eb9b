"""Find the tables under a root that list its samples, and the split that each one's name or folder implies."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from feedline.engine.readers.cells import JSON_SUFFIXES, SUFFIXES
from feedline.engine.readers.names import key, name_splits
from feedline.engine.samples import SPLITS, TRAIN

_SHEET = re.compile(r"metadata\.(jsonl|csv|parquet)|_classes\.csv")  # as Hugging Face and Roboflow call them
_SHARD_SUFFIX = re.compile(r"-\d+-of-\d+(-\w+)?$")  # as in train-00000-of-00002

Tables = dict[str, str]  # from a table's relative path to the name of its split, or ""


def tables_among(files: Iterable[str], numbered: bool, json: bool = False) -> list[str]:
    """Keep the table files. A train.txt is often something else, so it counts only if `numbered`: columns are set."""
    suffixes = SUFFIXES + JSON_SUFFIXES * json
    return [file for file in files if file.lower().endswith(suffixes) and (numbered or file[-4:].lower() != ".txt")]


def split_tables(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Find the top-level tables that are named exactly after a split, such as train.csv and test.csv."""
    top = {table: key(base_name(table)) for table in tables if "/" not in table}
    return _sorted_by_split({table: meanings[name] for table, name in top.items() if name in meanings})


def sheets(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Find the label sheets that describe the files beside them, such as metadata.csv."""
    found = [table for table in tables if _SHEET.fullmatch(posixpath.basename(table).lower())]
    splits = _splits_by_folder(found, meanings)
    given = set(splits.values()) > {TRAIN}
    return {table: SPLITS[splits[table]] if given and table in splits else "" for table in found}


def other_split_tables(tables: list[str], meanings: Mapping[str, int]) -> Tables:
    """Find split tables with a longer name (test_set.csv) or in a subfolder (data/train.parquet, train/labels.csv)."""
    by_folder = {}
    for folder in set(map(posixpath.dirname, tables)):
        beside = [table for table in tables if posixpath.dirname(table) == folder]
        named = name_splits(set(map(base_name, beside)), meanings)
        by_folder[folder] = {table: named[base_name(table)] for table in beside if base_name(table) in named}
    with_train = [splits for splits in by_folder.values() if TRAIN in splits.values()]
    in_one_folder = with_train[0] if len(with_train) == 1 else {}
    return _sorted_by_split(by_folder.get("") or _splits_by_folder(tables, meanings) or in_one_folder)


def _splits_by_folder(tables: list[str], meanings: Mapping[str, int]) -> dict[str, int]:
    """Return the split of each table that lies in a split folder. The outermost such folder decides."""
    named = name_splits({name for table in tables for name in table.split("/")[:-1]}, meanings)
    return {table: named[name] for table in tables for name in reversed(table.split("/")[:-1]) if name in named}


def base_name(table: str) -> str:
    """A table's name without folder, extension and shard number: `data/train-00000-of-00002.parquet` gives `train`."""
    return _SHARD_SUFFIX.sub("", posixpath.splitext(posixpath.basename(table).removesuffix(".gz"))[0])


def _sorted_by_split(splits: dict[str, int]) -> Tables:
    return {table: SPLITS[split] for split, table in sorted(zip(splits.values(), splits, strict=True))}
