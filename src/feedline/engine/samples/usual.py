"""Point out the inputs that are unlike all that a model was trained on. Each kind says what to measure."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.samples.table import Note, Reason

UNUSUAL = Reason("far outside the training data", skips=False)
LEAST_MARGIN = 0.25  # a measure is in deviations, or is a logarithm
Measures = Mapping[str, Array]  # a number for each row, under a name for people


def usual_ranges(measures: Measures) -> dict[str, Any]:
    """Of the training rows, for the checkpoint."""
    return {"usual": {name: np.quantile(values, (0.01, 0.99)).tolist() for name, values in measures.items()}}


def note_unusual(rows: Array, measures: Measures, statistics: Mapping[str, Any]) -> Note:
    said: dict[int, str] = {}
    for name, (low, high) in statistics["usual"].items():
        margin = (high - low) / 2 + LEAST_MARGIN
        for word, far in (("low", measures[name] < low - margin), ("high", measures[name] > high + margin)):
            said = dict.fromkeys(rows[far].tolist(), f"its {name} is too {word}") | said
    return UNUSUAL.at(np.array(sorted(said), np.int64), (said[row] for row in sorted(said)))
