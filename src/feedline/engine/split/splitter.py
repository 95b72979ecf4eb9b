"""The interface through which a decoded dataset is split."""

from typing import Any

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.split.assign import Assignment, as_stored, assign_splits
from feedline.engine.split.findings import Finding
from feedline.engine.split.recall import recall
from feedline.engine.split.record import Record
from feedline.engine.split.unseen import assign_unseen


class Splitter:
    """Splits independent rows. A source whose rows overlap, such as sliding windows, subclasses it.

    In every method, `index` is the store's index `[N]`, and `copies` holds the dataset's family numbers `[N]`.
    """

    def assign_splits(
        self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options
    ) -> Assignment:
        """Draw the split of a new run, stratified by `strata` `[N]`."""
        return assign_splits(samples, strata, index["raw_digest"], copies, options, recall(samples, index, options))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
        """Restore the split that `run` recorded."""
        return as_stored(samples, index, copies, run)

    def unseen(
        self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: Any
    ) -> Assignment:
        """Select the rows on which `run` may be scored. `how` holds the keyword arguments of `assign_unseen`."""
        return assign_unseen(samples, index, copies, run, options, **how)

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        """Build the fingerprints of the rows and their `split`, for a checkpoint."""
        return Record.of(samples, index, split)

    def findings(self, split: Array) -> list[Finding]:
        """Return warnings about the dataset as a whole, rather than about particular rows."""
        return []
