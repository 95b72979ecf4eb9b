"""A user's sampler or batch sampler, made a pure function of seed and epoch, so that it can be shared and resumed."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.job import seeded

EPOCHS_CHECKED = 3  # before training, for having the same length


class SeededSampler:
    """Makes a user's sampler under a seed, and iterates it once for each epoch, in order.

    So even one with a generator of its own gives the same in every process, and a resumed run replays earlier epochs.

    Args:
        make: Returns the sampler.
        size: How many rows it draws positions from.
    """

    def __init__(self, make: Callable[[], Iterable[Any]], size: int, seed: int) -> None:
        self.make = make
        self.size = size
        self.seed = seed
        self._sampler: Any = None
        self._epoch = -1  # the last that was drawn
        self._drawn: list[Any] = []
        first = self._advance_to(0)
        if not first:
            raise DataError("The sampler of train_sampler gives no rows.")
        self.makes_batches = np.ndim(first[0]) > 0
        self.count = len(first)  # of positions, or of batches
        for epoch in range(EPOCHS_CHECKED):
            self.draw(epoch)

    def __getstate__(self) -> dict[str, Any]:
        """Another process makes the sampler again."""
        return vars(self) | {"_sampler": None, "_epoch": -1, "_drawn": []}

    def draw(self, epoch: int) -> list[Array]:
        """Return this epoch's batches of positions. A sampler of single positions gives them all as one."""
        drawn = self._advance_to(epoch)
        if len(drawn) != self.count:
            raise DataError(
                f"The sampler of train_sampler has {self.count:,} items in its first epoch and {len(drawn):,} in epoch "
                f"{epoch + 1}. Lightning reads a loader's length once, so give it one length."
            )
        batches = [np.asarray(batch) for batch in (drawn if self.makes_batches else [drawn])]
        for batch in batches:
            if batch.ndim != 1 or batch.dtype.kind not in "iu" or not 0 <= batch.min() <= batch.max() < self.size:
                raise DataError(
                    f"The sampler of train_sampler must give positions in `rows`, from 0 to {self.size - 1:,}, or "
                    f"lists of them. It gave {batch.tolist()!s:.60}."
                )
        return batches

    def _advance_to(self, epoch: int) -> list[Any]:
        if self._sampler is None or epoch < self._epoch:
            with seeded(self._seed_of(-1)):
                self._sampler = self.make()
            self._epoch = -1
        while self._epoch < epoch:
            self._epoch += 1
            with seeded(self._seed_of(self._epoch)):
                if hasattr(self._sampler, "set_epoch"):  # torch's convention, which no base class declares
                    self._sampler.set_epoch(self._epoch)
                self._drawn = list(self._sampler)
        return self._drawn

    def _seed_of(self, epoch: int) -> int:
        return int(np.random.SeedSequence([self.seed, epoch + 1, 4]).generate_state(1)[0])
