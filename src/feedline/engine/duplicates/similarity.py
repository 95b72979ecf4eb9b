"""The interface by which a modality defines near duplicates: it proposes candidate pairs, then verifies them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array


@dataclass(frozen=True)
class SearchRows:
    """The M rows being searched, in an order that depends only on their content. A pair is two positions in `rows`."""

    store: Store
    rows: Array  # [M] rows of the store
    descriptors: Array  # the descriptors of all rows, concatenated
    starts: Array  # [M+1] offsets into `descriptors`

    @property
    def owners(self) -> Array:
        """For each descriptor, the position of the row that it belongs to."""
        return np.repeat(np.arange(len(self.rows), dtype=np.int32), np.diff(self.starts))

    def descriptors_of(self, position: int) -> Array:
        return self.descriptors[self.starts[position] : self.starts[position + 1]]

    def parts(self, name: str, one: int, other: int) -> tuple[Array, Array]:
        """Read one stored part, such as the thumbnail, of both samples of a pair."""
        ours, theirs = self.store.read(self.rows[[one, other]], [name])
        return ours[name], theirs[name]


# The difference between the rows at two positions, from 0 to 1. It is cached, so it must depend on that pair alone.
Differ = Callable[[SearchRows, int, int], float]


@dataclass(frozen=True)
class Search:
    """One way of finding near duplicates.

    Attributes:
        propose: Returns candidates `[pairs,2]`, the likeliest first, and at most a few dozen for each row.
        differ: Verifies a candidate pair. With None, every candidate is accepted.
        allowed: The largest difference between near duplicates.
        usual: Measured on random pairs. Its median scales `allowed`, so a uniform dataset gets a stricter limit.
        proves: Whether a match is certain, rather than mere similarity, however much of the dataset it links.
    """

    propose: Callable[[SearchRows], Array]
    differ: Differ | None = None
    allowed: float = 0.0
    usual: Differ | None = None
    proves: bool = False


@dataclass(frozen=True)
class Similarity:
    """A modality's near-duplicate searches. This base class has none, so only exact duplicates are found."""

    descriptor_part: ClassVar[str] = ""  # the part of a sample that is passed to `descriptors`, if any are needed
    code: ClassVar[int] = 0  # a digest of the source code that the results depend on, which keys their cache

    def searches(self) -> list[Search]:
        """Return the searches, the strictest first."""
        return []

    def descriptors(self, part: Array) -> Array:
        """Compute one sample's descriptors: a few records by which to look up its near duplicates. They are cached."""
        raise NotImplementedError
