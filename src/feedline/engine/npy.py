"""Read .npy files safely: nothing is unpickled, and an array that is too large is refused unread."""

import math
from io import BytesIO
from pathlib import Path

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError


def read_npy(file: Path | BytesIO) -> Array:
    """Memory-map a file, or load the bytes of a table's cell."""
    return np.lib.format.open_memmap(file, "r") if isinstance(file, Path) else np.load(file, allow_pickle=False)


def refuse_large(shape: tuple[int, ...], limit: int = 1 << 25) -> None:
    """Raise a `DataError` if a row of this shape has more than `limit` values. The default is that of sequences."""
    if math.prod(shape) > limit:
        raise DataError(f"{list(shape)} is past the limit of {limit:,} values in a row; cut it into several rows")
