"""The ways from a corpus to a split, as one value. A source whose rows overlap brings its own."""

from feedline.digests import Array
from feedline.options import Options
from feedline.samples import Samples
from feedline.split.deal import Deal, as_stored, deal
from feedline.split.findings import Finding
from feedline.split.recall import recall
from feedline.split.record import Record
from feedline.split.unseen import deal_unseen


class Dealer:
    """`index` is the store's, and `copies` the corpus's."""

    def deal(self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options) -> Deal:
        return deal(samples, strata, index["raw_digest"], copies, options, recall(samples, index, options))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Deal:
        return as_stored(samples, index, copies, run)

    def unseen(self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: bool) -> Deal:
        return deal_unseen(samples, index, copies, run, options, **how)

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        return Record.of(samples, index, split)

    def findings(self, split: Array) -> list[Finding]:
        """What there is to say that is about no one row."""
        return []
