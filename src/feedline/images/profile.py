"""A few numbers for each image, close for those that were taken in the same way."""

from feedline.digests import Array
from feedline.store import Store


def of_images(store: Store, rows: Array) -> Array | None:
    return None
