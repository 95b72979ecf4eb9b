"""Refuse a name in `include` or `split_folders` that matches nothing in the data."""

from pathlib import PurePosixPath

from feedline.engine.errors import DataError, some
from feedline.engine.options import listed
from feedline.engine.readers.listing import includer
from feedline.engine.readers.names import key, split_names
from feedline.engine.readers.tree import Tree
from feedline.engine.samples import SPLITS, Samples
from feedline.engine.samples.columns import factorize, text


def refuse_unmatched_options(
    samples: Samples, tree: Tree, names: tuple[str, ...] = ("include", "split_folders")
) -> None:
    options = tree.options
    if not any(map(options.is_given, names)):
        return
    paths = tree.listing[0] if options.root.is_dir() else samples.texts(samples.path_column)
    for glob in map(str, listed(options.include)) if options.is_given("include") else ():
        if not any(map(includer(glob.removeprefix("!")), paths)):
            raise DataError(f"In include, {glob!r} matches no file. They are like {some(paths, 3)}. Leave it out.")
    if "split_folders" not in names or not options.is_given("split_folders"):
        return
    written = factorize(samples["split"])[0]
    present = {split_names(options.split_folders).get(key(name)) for name in written}
    places = {*written, *paths}
    for path in map(PurePosixPath, paths):
        places.update(path.parts[:-1], [path.name.partition(".")[0], path.stem, path.stem.partition("-0")[0]])
    places = set(map(key, places))
    for split, given in (options.split_folders or {}).items():
        for name in map(text, listed(given)):
            if key(name) not in places or SPLITS.index(split) not in present:
                raise DataError(
                    f"In split_folders, {name!r} is no folder at the level of the splits, no table or list below root, "
                    f"and no value of a split column. The splits found are: {some(filter(None, written)) or 'none'}."
                )
