"""How a kind tells that two samples come from one original: it proposes pairs, and confirms them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array


@dataclass(frozen=True)
class Searched:
    """The rows of a search, in an order that only their content decides. A pair is two positions in `rows`."""

    store: Store
    rows: Array
    marks: Array  # of all rows, end to end
    starts: Array  # where each row's marks begin, and where the last one's end

    @property
    def owners(self) -> Array:
        """The position of the row that each mark belongs to."""
        return np.repeat(np.arange(len(self.rows), dtype=np.int32), np.diff(self.starts))

    def marks_of(self, position: int) -> Array:
        return self.marks[self.starts[position] : self.starts[position + 1]]

    def part(self, position: int, name: str) -> Array:
        return self.store.read(self.rows[position : position + 1], [name])[0][name]


Differ = Callable[[Searched, int, int], float]  # from 0 to 1, and from that pair alone


@dataclass(frozen=True)
class Search:
    propose: Callable[[Searched], Array]  # [pair, 2], the likeliest first, and at most some dozens for each row
    differ: Differ | None = None  # with None, all that it proposes are relatives
    allowed: float = 0.0  # how much relatives may differ
    usual: Differ | None = None  # asked of random pairs. Where those differ by less than 1, so must relatives.
    proves: bool = False  # what it finds cannot be mere likeness, however much of the set it joins


@dataclass(frozen=True)
class Similarity:
    """By default, only exact copies are related."""

    marked: ClassVar[str] = ""  # the part of a sample that `marks` is given, if the searches need marks
    code: ClassVar[int] = 0  # a digest of the source that the results depend on. It keys their cache.

    def searches(self) -> list[Search]:
        """The strictest first."""
        return []

    def marks(self, part: Array) -> Array:
        """A few records by which a sample's relatives can be looked up. They are worked out once."""
        raise NotImplementedError
