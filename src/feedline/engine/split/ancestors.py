"""A model that began with another run's weights is never scored on the rows that those had seen."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.options import Options, pick
from feedline.engine.samples import SKIPPED, TEST, VAL, Note, Reason, Samples
from feedline.engine.split.record import Record

INHERITED = Reason("seen, or related to a row seen, by the run that gave the first weights")


def seen_by_ancestors(
    decoded: Any, samples: Samples, split: Array, statistics: dict[str, Any], options: Options, named_groups: bool
) -> Iterator[Note]:
    """The held-out rows that have to go. What an earlier run validated on may be validated on again."""
    how = {"own_root": False, "named_groups": named_groups and decoded.modality.named_groups}
    for record in map(Record.from_tensors, statistics.get("ancestors", ())):
        record = replace(record, row=record.row * (record.split != SKIPPED))  # what it left out may come back
        for part in filter(lambda part: part in split, (VAL, TEST)):
            seen = replace(record, split=np.where(record.split == part, TEST, record.split))
            every_row = pick(Options, options, resplit=True)
            unseen = decoded.splitter.unseen(samples, decoded.store.index, decoded.copies, seen, every_row, **how)
            yield INHERITED.at((split == part) & (unseen.split != TEST))
