"""Support for the shards that release 0.1.0 packed. It applies only when such a set is opened."""

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.samples import Note, Reason

NOTED = Reason("noted in split.csv when packed", skips=False)
LEFT_OUT = Reason("left out when packed, as split.csv says")


def notes_from_split(texts: list[str], skipped: Array) -> list[Note]:
    """Make notes of the `note` column of split.csv, for a set that has no notes.json to give their reasons."""
    rows = np.arange(len(texts))
    return [
        Note(LEFT_OUT, rows, texts).only(skipped),
        Note(NOTED, rows, texts).only(~skipped & np.array(texts, object).astype(bool)),
    ]
