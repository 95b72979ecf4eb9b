"""Find each image's segmentation mask: from the `masks` path template, or else from a path in the label column."""

import os
import posixpath
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from feedline.engine.errors import DataError, cause, some
from feedline.engine.options import Options
from feedline.engine.readers.diagnosis import refuse_unread_masks
from feedline.engine.readers.entries import Finder
from feedline.engine.readers.join import skipping, with_columns
from feedline.engine.readers.tree import Tree
from feedline.engine.samples.columns import as_text, cells, is_blank, strings, tidy

MISSING = "its mask is missing"
_ADVICE = "Set masks to a mask's path below root, such as '{folder}/{stem}_mask.png' or 'masks/{stem}.png'."


def with_masks(rows: pa.Table, tree: Tree) -> pa.Table:
    """Add each row's mask path as `target_file`. Skip images with no mask, and drop the rows that are masks."""
    options = tree.options
    paths = cells(as_text(rows["file" if "file" in rows.column_names else "id"]))
    if options.masks:
        masks = [_path_from_template(path, options) for path in paths]
    elif "label" in rows.column_names:
        masks = _paths_from_entries(cells(as_text(rows["label"])), tree)
        rows = rows.drop_columns("label")
    else:
        raise DataError(
            f"{options.root}: the target mask needs masks. {_ADVICE} Or name a table's label_column. For polygons, run "
            "lengths or a file for each object, see examples/masks.py."
        )
    used = is_blank(rows["skip"])
    found = [
        bool(usable) and mask != path and os.path.isfile(options.base_folder / mask)
        for usable, path, mask in zip(used, paths, masks, strict=True)
    ]
    if not any(found):
        refuse_unread_masks(masks, options.masks)
        pairs = [
            f"{mask or 'nothing'} for {path}" for usable, path, mask in zip(used, paths, masks, strict=True) if usable
        ]
        raise DataError(f"{options.root}: no image has a mask. Sought were {some(pairs, 3)}. {_ADVICE}")
    mask_files = {mask for mask, exists in zip(masks, found, strict=True) if exists}
    if_missing = ("a mask with no image" if mask == path else MISSING for path, mask in zip(paths, masks, strict=True))
    reasons = ["" if exists else reason for exists, reason in zip(found, if_missing, strict=True)]
    rows = skipping(with_columns(rows, target_file=strings(masks)), reasons)
    return rows.filter(np.array([path not in mask_files for path in paths]))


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
    options = tree.options
    finder = None
    table_folder = os.path.relpath(options.table.parent, options.base_folder) if options.table else "."
    masks = []
    for entry in (entry.strip().replace("\\", "/") for entry in entries):
        paths = (posixpath.normpath(posixpath.join(folder, entry)) for folder in (".", Path(table_folder).as_posix()))
        found = [path for path in paths if os.path.isfile(options.base_folder / path)][:1]
        if entry and not found:
            finder = finder or Finder(tree.listing[0], {})
            found = finder.find(entry)
        masks.append(found[0] if len(found) == 1 else entry)
    return masks
