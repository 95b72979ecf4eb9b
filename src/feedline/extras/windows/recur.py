"""Find steps that were seen before, though a table has grown, lost its top, or been saved in another way."""

import numpy as np

from feedline.engine.digests import Array, mix
from feedline.extras.windows.cut import covered
from feedline.extras.windows.order import changes

SURE = 64  # bits that two passages must share. A few equal steps prove nothing, and an idle hour counts as one.


def recurring(known: Array, steps: Array) -> Array:
    """Which of these steps are in a passage that the known ones have too. Both are digests, in order."""
    (values, lengths), now = _runs(known), _runs(steps)
    shares = np.unique(mix(values, lengths), return_counts=True)[1] / len(values)
    size = int(np.clip(SURE / max(-np.sum(shares * np.log2(shares)), 1), 4, None))
    passages = _passages(*now, size)
    found = np.flatnonzero(np.isin(passages, _passages(values, lengths, size)))
    return np.repeat(covered(len(now[0]), found, found + size + 1), now[1])


def _runs(steps: Array) -> tuple[Array, Array]:
    starts = np.flatnonzero(changes(steps))
    return steps[starts], np.diff(np.r_[starts, len(steps)])


def _passages(values: Array, lengths: Array, size: int) -> Array:
    """A digest of each so many runs, and of the values on either side, whose runs may have been cut short."""
    count, runs = max(len(values) - size - 1, 0), mix(values, lengths)
    passages = mix(values[:count], values[size + 1 :][:count])
    for at in range(1, size + 1):
        passages = mix(passages, runs[at : at + count])
    return passages
