"""Read and check the four files of a GlyphLab set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause, some
from feedline.engine.npy import read_npy
from feedline.engine.readers.tables import read_table
from feedline.engine.samples.columns import as_text, cells, tidy

FILES = ("images.npy", "labels.npy", "masks.npy", "metadata.csv")
HEADER = ("index", "scene_id", "view_id", "label", "split", "xmin", "ymin", "xmax", "ymax")
MAX_LABEL = 100_000


@dataclass(frozen=True)
class GlyphFiles:
    """A GlyphLab set: `images` and `masks` `[N,1,H,W]`, `labels` `[N]`, and the columns of metadata.csv."""

    images: Array
    masks: Array
    labels: Array
    classes: list[str]
    metadata: dict[str, list[str]]


def read_files(root: Path, encoding: str) -> GlyphFiles:
    """Open the set in `root`, memory-mapping its arrays. Raises `DataError` if its files do not agree."""
    if missing := [name for name in FILES if not (root / name).is_file()]:
        raise DataError(f"{root} lacks {some(missing)}. A GlyphLab set has {some(FILES)}.")
    images, labels, masks = (_open_array(root / name) for name in FILES[:3])
    table = root / "metadata.csv"
    found = read_table(table, {name: name for name in HEADER}, [], encoding)
    metadata = {name: cells(as_text(found[name])) for name in found.column_names}
    if missing := [name for name in HEADER if name not in metadata]:
        raise DataError(f"{table}: the header lacks {some(missing, 9)}. It must be {','.join(HEADER)}.")
    if images.ndim != 4 or images.dtype.kind != "f" or masks.shape[1:] != (1, *images.shape[2:]):
        raise DataError(
            f"{root}: images.npy is {images.dtype} {images.shape} and masks.npy is {masks.shape}. Both must be "
            "(N,1,H,W), and the images floats."
        )
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not np.all((labels >= 0) & (labels < MAX_LABEL)):
        raise DataError(f"{root / 'labels.npy'} must hold one whole number from 0 to {MAX_LABEL - 1:,} for each image.")
    lengths = dict(zip(FILES, (len(images), len(labels), len(masks), len(metadata["index"])), strict=True))
    if len(set(lengths.values())) > 1:
        raise DataError(
            f"{root}: the files are of unequal length: {some(f'{name} has {n} rows' for name, n in lengths.items())}."
        )
    for row, index in enumerate(metadata["index"]):
        if not index.strip().isdecimal() or int(index) != row:
            raise DataError(
                f"{table}, data row {row + 1}: index is {index!r}, not {row}. It must follow the order of the arrays."
            )
    return GlyphFiles(images, masks, np.array(labels), _class_names(table, labels, metadata["label"]), metadata)


def _open_array(path: Path) -> Array:
    try:
        return np.asarray(read_npy(path))
    except (ValueError, OSError) as error:
        raise DataError(f"{path} is not a whole NumPy array of numbers ({cause(error)}).") from None


def _class_names(table: Path, labels: Array, names: list[str]) -> list[str]:
    """The name of each number in labels.npy. A number that is never used is its own name."""
    name_of: dict[int, str] = {}
    number_of: dict[str, int] = {}
    for row, (label, name) in enumerate(zip(labels.tolist(), map(tidy, names), strict=True)):
        if not name or name_of.setdefault(label, name) != name or number_of.setdefault(name, label) != label:
            raise DataError(
                f"{table}, data row {row + 1}: the label {name!r} and the number {label} in labels.npy are paired "
                "otherwise in other rows. Each number needs one name."
            )
    return [name_of.get(label, f"unused {label}") for label in range(max(name_of) + 1)]
