"""Flag out-of-distribution inputs, by range checks on measures that each modality chooses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.samples.table import Note, Reason

UNUSUAL = Reason("far outside the training data", skips=False)
MIN_MARGIN = 0.25  # suits every measure, as each is in standard deviations or is a logarithm
Measures = Mapping[str, Array]  # from a readable name to one number for each row


def usual_ranges(measures: Measures) -> dict[str, Any]:
    """Return the 1st and 99th percentile of each measure of the training rows, under `usual`, for the checkpoint."""
    return {"usual": {name: np.quantile(values, (0.01, 0.99)).tolist() for name, values in measures.items()}}


def note_unusual(rows: Array, measures: Measures, statistics: Mapping[str, Any]) -> Note:
    """Flag the rows with a measure that lies outside its training range by over half that range plus a margin.

    Args:
        rows: Row indices `[N]`.
        measures: The values `[N]` of each measure for those rows.
        statistics: Fitted statistics that include the result of `usual_ranges`.
    """
    details: dict[int, str] = {}
    for name, (low, high) in statistics["usual"].items():
        margin = (high - low) / 2 + MIN_MARGIN
        for direction, outside in (("low", measures[name] < low - margin), ("high", measures[name] > high + margin)):
            details = dict.fromkeys(rows[outside].tolist(), f"its {name} is too {direction}") | details
    return UNUSUAL.at(np.array(sorted(details), np.int64), (details[row] for row in sorted(details)))
