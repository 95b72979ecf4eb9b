"""Detect multispectral images: a fourth band, such as infrared, must not be read as an alpha channel."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.screen import MAX_UNREADABLE_FRACTION

USE_ARRAYS = "ArrayDataModule reads all bands, at their full depth: give --config configs/arrays.yaml"
EXTRA_BAND = Reason(f"its last band is no transparency, and would be lost. {USE_ARRAYS}", grave=True)
LOST_BAND = Reason("its last band is no transparency, and is lost", skips=False, grave=True)
EXTRA_SAMPLES = 338  # the TIFF tag that says what each band beyond the colours is. 0 stands for other data

logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)  # it logs a line for each TIFF of many bands


def declares_extra_band(image: Image.Image) -> bool:
    """Whether an opened TIFF says that it has a band which is neither colour nor alpha."""
    tags: Any = getattr(image, "tag_v2", {})
    return 0 in np.ravel(tags.get(EXTRA_SAMPLES, ()))


def alpha_is_a_band(pixels: Image.Image | Array) -> bool:
    """Whether the last of two or four channels varies, and leaves most pixels neither opaque nor clear."""
    if isinstance(pixels, Image.Image):
        if pixels.mode not in ("LA", "RGBA"):
            return False
        alpha = np.asarray(pixels.getchannel("A"))
    elif pixels.shape[2:] in ((2,), (4,)):
        alpha = pixels[..., -1]
    else:
        return False
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    return bool(alpha.min() < alpha.max() and np.mean((alpha != 0) & (alpha != opaque)) > 0.5)


def tiff_bands(path: Path) -> int:
    """The number of bands in a TIFF's header, or 0 for any other file."""
    try:
        with tifffile.TiffFile(path) as file:
            return int(file.pages.first.samplesperpixel)
    except (tifffile.TiffFileError, IndexError):
        return 0


def note_bands(samples: Samples, index: Array, new_run: bool) -> Note:
    """Skip the rows with an extra band, and raise if they are many. A restored run only flags them."""
    rows = samples.used[index["extra_band"][samples.used]]
    if not new_run:
        return LOST_BAND.at(rows)
    note = EXTRA_BAND.at(rows)
    if len(rows) > MAX_UNREADABLE_FRACTION * len(samples.used):
        raise DataError(
            f"{len(rows):,} of {len(samples.used):,} images, such as {samples.cell('id', rows[0])}, have a band that "
            f"is no colour and no transparency. {USE_ARRAYS}. To leave the band out, do so in your own read_file."
        )
    return note
