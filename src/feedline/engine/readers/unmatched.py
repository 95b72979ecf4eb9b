"""Refuse a name in `include` or `split_folders` that matches nothing in the data."""

from feedline.engine.errors import DataError, some
from feedline.engine.options import listed
from feedline.engine.readers.finding import base_name
from feedline.engine.readers.listing import includer
from feedline.engine.readers.names import key
from feedline.engine.readers.rows import Rows
from feedline.engine.readers.tree import Tree
from feedline.engine.samples import SPLITS
from feedline.engine.samples.columns import text


def refuse_unmatched_include(rows: Rows, tree: Tree) -> None:
    if not tree.options.is_given("include"):
        return
    paths = _paths(rows, tree)
    for glob in map(str, listed(tree.options.include)):
        if not any(map(includer(glob.removeprefix("!")), paths)):
            raise DataError(f"In include, {glob!r} matches no file. They are like {some(paths, 3)}. Leave it out.")


def refuse_unmatched_splits(rows: Rows, tree: Tree) -> None:
    if not tree.options.is_given("split_folders"):
        return
    written = sorted(set(rows.texts("split")) - {""})
    present = {tree.meanings.get(key(name)) for name in written}
    places = set(map(key, written))
    for path in _paths(rows, tree):
        places.update(map(key, [path, base_name(path), *path.split("/")[:-1]]))
    for split, given in (tree.options.split_folders or {}).items():
        for name in map(text, listed(given)):
            if key(name) not in places or SPLITS.index(split) not in present:
                raise DataError(
                    f"In split_folders, {name!r} is no folder at the level of the splits, no table or list below root, "
                    f"and no value of a split column. The splits found are: {some(written) or 'none'}."
                )


def _paths(rows: Rows, tree: Tree) -> list[str]:
    return tree.files if tree.options.root.is_dir() else rows.paths
