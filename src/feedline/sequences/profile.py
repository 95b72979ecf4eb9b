"""A few numbers for each sequence, close for those of one speaker, sensor or writer."""

from feedline.digests import Array
from feedline.store import Store


def of_sequences(store: Store, rows: Array, tokens: bool) -> Array | None:
    return None
