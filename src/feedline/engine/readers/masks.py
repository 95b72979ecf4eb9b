"""Find each image's mask: by the template `masks`, or else by the path in its label column."""

import os
import posixpath
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import Options
from feedline.engine.readers.entries import Finder
from feedline.engine.readers.join import skipping, with_columns
from feedline.engine.readers.tree import Tree
from feedline.engine.samples.columns import as_text, cells, is_blank, strings, tidy

MISSING = "its mask is missing"
_ADVICE = "Set masks to a mask's path below root, such as '{folder}/{stem}_mask.png' or 'masks/{stem}.png'."


def with_masks(rows: pa.Table, tree: Tree) -> pa.Table:
    """Add each row's `target_file`. A mask is used by its image, and has no line of its own."""
    options = tree.options
    paths = cells(as_text(rows["file" if "file" in rows.column_names else "id"]))
    if options.masks:
        masks = [_filled(path, options) for path in paths]
    elif "label" in rows.column_names:
        masks, rows = _named(cells(as_text(rows["label"])), tree), rows.drop_columns("label")
    else:
        raise DataError(f"{options.root}: the target mask needs masks. {_ADVICE} Or name a table's label_column.")
    used = is_blank(rows["skip"])
    found = [
        bool(usable) and mask != path and os.path.isfile(options.base_folder / mask)
        for usable, path, mask in zip(used, paths, masks, strict=True)
    ]
    if not any(found):
        pairs = [
            f"{mask or 'nothing'} for {path}" for usable, path, mask in zip(used, paths, masks, strict=True) if usable
        ]
        raise DataError(f"{options.root}: no image has a mask. Sought were {some(pairs, 3)}. {_ADVICE}")
    taken = {mask for mask, there in zip(masks, found, strict=True) if there}
    reasons = [
        "" if there else "a mask with no image" if mask == path else MISSING
        for there, path, mask in zip(found, paths, masks, strict=True)
    ]
    rows = skipping(with_columns(rows, target_file=strings(masks)), reasons)
    return rows.filter(np.array([path not in taken for path in paths]))


def _filled(path: str, options: Options) -> str:
    match = re.search(tidy(options.pattern or ""), tidy(path))
    if not match:
        return ""
    folder, name = posixpath.split(path)
    parts = {"folder": folder or ".", "name": name, "stem": posixpath.splitext(name)[0]} | match.groupdict("")
    try:
        return posixpath.normpath(re.sub(r"\{(\w*)\}", lambda field: parts[field[1]], str(options.masks)))
    except KeyError as error:
        raise DataError(f"masks can use {some(parts, 10)}, each in braces ({cause(error)}).") from None


def _named(entries: list[str], tree: Tree) -> list[str]:
    options, finder = tree.options, None
    beside = os.path.relpath(options.table.parent, options.base_folder) if options.table else "."
    masks = []
    for entry in (entry.strip().replace("\\", "/") for entry in entries):
        paths = (posixpath.normpath(posixpath.join(folder, entry)) for folder in (".", Path(beside).as_posix()))
        found = [path for path in paths if os.path.isfile(options.base_folder / path)][:1]
        if entry and not found:
            finder = finder or Finder(tree.listing[0], {})
            found = finder.find(entry)
        masks.append(found[0] if len(found) == 1 else entry)
    return masks
