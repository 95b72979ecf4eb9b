"""The cache of decoded samples: each is decoded once, kept on disk between runs, and read back by row."""

from feedline.engine.cache.index import Decoded, Fields, Sample, describe, new_index, pool
from feedline.engine.cache.store import LocalStore, Store

__all__ = ["Decoded", "Fields", "LocalStore", "Sample", "Store", "describe", "new_index", "pool"]
