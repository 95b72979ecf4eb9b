"""Keep a result that was derived from a store in that store's cache folder."""

from contextlib import suppress

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.cache.disk import load_arrays, save_arrays
from feedline.engine.digests import Array, digest


class CacheFile:
    """A list of arrays in the file `NAME.npz`. A store with no cache folder keeps nothing.

    Args:
        store: Whose cache folder to use.
        name: The file's stem.
        version: The code and the inputs that the arrays depend on. A file of another version loads as empty.
    """

    def __init__(self, store: Store, name: str, *version: object) -> None:
        self.path = store.folder and store.folder / f"{name}.npz"
        self.version = np.array(digest(version), np.uint64)

    def load(self) -> list[Array]:
        arrays = load_arrays(self.path) if self.path else {}
        return list(arrays.values()) if arrays.pop("version", None) == self.version else []

    def save(self, *arrays: Array) -> None:
        with suppress(OSError):  # a failed save only makes the next run slower
            if self.path:
                save_arrays(self.path, version=self.version, **{str(n): array for n, array in enumerate(arrays)})
