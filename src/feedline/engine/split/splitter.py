"""The interface through which a decoded dataset is split."""

from typing import Any

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, Samples
from feedline.engine.split.assign import Assignment, assign_splits
from feedline.engine.split.findings import Finding
from feedline.engine.split.groups import join_groups, note_copies
from feedline.engine.split.recall import recall
from feedline.engine.split.record import Record
from feedline.engine.split.unseen import LEFT_OUT, assign_unseen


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
        """Restore the split that `run` recorded, for when splitting again would give another result.

        The record does not say why a row was skipped: only the run's split.csv does.
        """
        split = np.full(len(samples), SKIPPED, np.int8)
        split[index["readable"]] = run.split
        left_out = LEFT_OUT.at(split == SKIPPED)
        noted = samples.with_notes(left_out)
        groups, _ = join_groups(noted, index["raw_digest"], copies)
        return Assignment(split, groups, [left_out, *note_copies(noted, copies)])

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
