"""Recognise steps that were seen before, even if the table has grown, lost its first rows or changed format."""

import numpy as np
from scipy.stats import entropy

from feedline.engine.digests import Array, mix
from feedline.extras.windows.cut import covered
from feedline.extras.windows.order import changes

MIN_BITS = 64  # of information in a match. A few equal steps prove nothing, and an idle hour counts as one value


def recurring(known: Array, steps: Array) -> Array:
    """Mask the `steps` that lie in a sequence which also occurs in `known`. Both are step digests, in order.

    Both are run-length encoded and compared by shingles: hashes of consecutive runs. The lower the entropy of the known
    runs, the longer a shingle is.
    """
    known_values, known_lengths = _run_lengths(known)
    values, lengths = _run_lengths(steps)
    bits = entropy(np.unique(mix(known_values, known_lengths), return_counts=True)[1], base=2)
    size = max(4, int(MIN_BITS / max(bits, 1)))
    shingles = _shingles(values, lengths, size)
    found = np.flatnonzero(np.isin(shingles, _shingles(known_values, known_lengths, size)))
    return np.repeat(covered(len(values), found, found + size + 1), lengths)


def _run_lengths(steps: Array) -> tuple[Array, Array]:
    """Run-length encode: return the value and the length of each run of equal steps."""
    starts = np.flatnonzero(changes(steps))
    return steps[starts], np.diff(starts, append=len(steps))


def _shingles(values: Array, lengths: Array, size: int) -> Array:
    """Hash every `size` consecutive runs together with the value of the run on either side.

    The lengths of those two outer runs are left out, as they may have been cut short.
    """
    count = max(len(values) - size - 1, 0)
    runs = mix(values, lengths)
    shingles = mix(values[:count], values[size + 1 :][:count])
    for at in range(1, size + 1):
        shingles = mix(shingles, runs[at : at + count])
    return shingles
