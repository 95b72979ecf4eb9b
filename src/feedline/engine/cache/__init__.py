"""The cache of decoded samples: each is decoded once, kept on disk between runs, and read back by row.

- Entries are keyed on file content. Inode, size, mtime and ctime stand in for it while they are unchanged, so an
  unchanged set is not read. Windows has no ctime, so there each file is hashed.
- Entries are appended under a lock, and flushed before the index is replaced. If the two disagree, the entries that
  fail their checksum are decoded again.
- When a sixth of the data file is dead, it is compacted into a new one. Running jobs keep reading the old.
- Each root keeps its two latest recipes, and a deleted root loses its cache.
"""

from feedline.engine.cache.index import Decoded, Fields, Sample, describe, new_index, pool
from feedline.engine.cache.store import LocalStore, Store

__all__ = ["Decoded", "Fields", "LocalStore", "Sample", "Store", "describe", "new_index", "pool"]
