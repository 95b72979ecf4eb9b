"""The ways from a corpus to a split, as one value. A source whose rows overlap brings its own."""

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.split.assign import Assignment, as_stored, assign_splits
from feedline.engine.split.findings import Finding
from feedline.engine.split.recall import recall
from feedline.engine.split.record import Record
from feedline.engine.split.unseen import assign_unseen


class Splitter:
    """`index` is the store's, and `copies` the corpus's."""

    def assign_splits(
        self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options
    ) -> Assignment:
        return assign_splits(samples, strata, index["raw_digest"], copies, options, recall(samples, index, options))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
        return as_stored(samples, index, copies, run)

    def unseen(
        self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: bool
    ) -> Assignment:
        return assign_unseen(samples, index, copies, run, options, **how)

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        return Record.of(samples, index, split)

    def findings(self, split: Array) -> list[Finding]:
        """What there is to say that is about no one row."""
        return []
