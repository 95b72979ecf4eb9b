"""Prevent leakage through a warm start: do not score a model on rows that its initial weights were trained on."""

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
    """Yield notes that skip the validation and test rows which an ancestor run saw, or which are related to those.

    The ancestors are the runs that the initial weights came from, with a `Record` each in `statistics["ancestors"]`. An
    ancestor's validation rows may be used for validation again, but not for the test.
    """
    named_groups = named_groups and decoded.modality.named_groups
    for record in map(Record.from_tensors, statistics.get("ancestors", ())):
        # Clear the digests of the rows that the ancestor skipped, so that this run may use them.
        record = replace(record, row=record.row * (record.split != SKIPPED))
        for part in np.intersect1d(split, (VAL, TEST)):
            # The ancestor's rows of this same split count as unseen, like its test rows.
            seen = replace(record, split=np.where(record.split == part, TEST, record.split))
            every_row = pick(Options, options, resplit=True)
            unseen = decoded.splitter.unseen(
                samples, decoded.store.index, decoded.copies, seen, every_row, own_root=False, named_groups=named_groups
            )
            yield INHERITED.at((split == part) & (unseen.split != TEST))
