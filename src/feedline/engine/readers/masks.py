"""Find each image's segmentation mask: from the `masks` path template, or else from a path in the label column."""

import os
import posixpath
import re
from functools import cache
from itertools import compress
from pathlib import Path

from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import Options
from feedline.engine.readers.diagnosis import refuse_unread_masks
from feedline.engine.readers.entries import Finder
from feedline.engine.readers.rows import Rows
from feedline.engine.readers.tree import Tree
from feedline.engine.samples.columns import strings, tidy

_ADVICE = "Set masks to a mask's path below root, such as '{folder}/{stem}_mask.png' or 'masks/{stem}.png'."


def with_masks(rows: Rows, tree: Tree) -> Rows:
    """Add each row's mask path as `target_file`. Skip images with no mask, and drop the rows that are masks."""
    options = tree.options
    if options.masks:
        masks = [_path_from_template(path, options) for path in rows.paths]
    elif "label" in rows:
        masks = _paths_from_entries(rows.texts("label"), tree)
        del rows["label"]
    else:
        raise DataError(
            f"{options.root}: the target mask needs masks. {_ADVICE} Or name a table's label_column. For polygons, run "
            "lengths or a file for each object, see examples/masks.py."
        )
    pairs = list(zip(rows.paths, masks, strict=True))
    sought = compress(pairs, rows.used)
    rows["target_file"] = strings(masks)
    rows.skip("a mask with no image" if mask == path else "" for path, mask in pairs)
    rows.skip("" if os.path.isfile(tree.base / mask) else "its mask is missing" for mask in masks)
    found = set(compress(masks, rows.used))
    if not found:
        refuse_unread_masks(masks, options.masks)
        examples = some((f"{mask or 'nothing'} for {path}" for path, mask in sought), 3)
        raise DataError(f"{options.root}: no image has a mask. Sought were {examples}. {_ADVICE}")
    return rows.without(found)


def _path_from_template(path: str, options: Options) -> str:
    """Fill in the `masks` template for one image. Returns "" if the image does not match `pattern`."""
    match = re.search(tidy(options.pattern or ""), tidy(path))
    if not match:
        return ""
    folder, name = posixpath.split(path)
    parts = {"folder": folder or ".", "name": name, "stem": posixpath.splitext(name)[0]} | match.groupdict("")
    try:
        return posixpath.normpath(re.sub(r"\{(\w*)\}", lambda field: parts[field[1]], str(options.masks)))
    except KeyError as error:
        raise DataError(f"masks can use {some(parts, 10)}, each in braces ({cause(error)}).") from None


def _paths_from_entries(entries: list[str], tree: Tree) -> list[str]:
    """Resolve a table's mask paths: against the root, then the table's folder, then by `Finder`'s loose matching.

    An entry with no unique match is returned unresolved.
    """
    table = tree.options.table
    folders = ["", Path(os.path.relpath(table.parent, tree.base)).as_posix()] if table else [""]
    finder = cache(lambda: Finder(tree.files, {}))

    def resolve(entry: str) -> str:
        for folder in folders:
            path = posixpath.normpath(posixpath.join(folder, entry))
            if os.path.isfile(tree.base / path):
                return path
        found = finder().find(entry)
        return found[0] if len(found) == 1 else entry

    return [resolve(entry.strip().replace("\\", "/")) for entry in entries]
