"""Merge the labels or splits that a file's path gives with those that a table gives, and resolve their conflicts."""

from itertools import compress

from feedline.engine.errors import DataError, counted
from feedline.engine.options import Options
from feedline.engine.readers.names import key, split_names
from feedline.engine.readers.rows import Rows
from feedline.engine.samples import TRAIN
from feedline.engine.samples.columns import filled, loose_key, strings

Pairs = set[tuple[str, str]]  # the values that some row has, by the table and by its path


def merge_from_paths(rows: Rows, role: str, by_path: list[str], source: str, options: Options) -> None:
    """Fill in the column `role` of `rows` from the paths.

    Args:
        rows: The table, which need not have that column yet.
        role: `label` or `split`.
        by_path: The value that each row's path gives, or "".
        source: What gave those values, for the error message: `folders` or `pattern`.
        options: Its `conflicts` says whether the table wins, the path wins, or a conflict raises.
    """
    column = strings(by_path)
    if role not in rows:
        rows[role] = column
        return
    if options.conflicts == "refuse":
        pairs = list(compress(zip(rows.texts(role), by_path, strict=True), rows.used))
        distinct = {pair for pair in set(pairs) if all(map(str.strip, pair))}
        conflicting = _conflicting_splits(distinct, options) if role == "split" else _conflicting_labels(distinct)
        if found := [(id, pair) for id, pair in zip(rows.used_ids, pairs, strict=True) if pair in conflicting]:
            id, (one, other) = found[0]
            raise DataError(
                f"{options.root}: the table and the {source} give {counted(len(found), 'row')} different {role}s, such "
                f"as {id}: {one!r} against {other!r}. Check that the table is of these files. Then set conflicts to "
                "table or to path, to say which is right."
            )
    rows[role] = filled(column, rows[role]) if options.conflicts == "path" else filled(rows[role], column)


def _conflicting_labels(pairs: Pairs) -> Pairs:
    return {(one, other) for one, other in pairs if loose_key(one) != loose_key(other)}


def _conflicting_splits(pairs: Pairs, options: Options) -> Pairs:
    """It is no conflict if the table holds out training files for a split that the paths do not have."""
    meanings = {} if options.resplit else split_names(options.split_folders)
    splits = {pair: [meanings.get(key(name)) for name in pair] for pair in pairs}
    in_paths = {by_path for _, by_path in splits.values()}
    return {
        pair
        for pair, (by_table, by_path) in splits.items()
        if None not in (by_table, by_path) and by_table != by_path and (by_path != TRAIN or by_table in in_paths)
    }
