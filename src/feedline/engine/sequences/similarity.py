"""Near-duplicate detection for arrays (exactly shared stretches) and audio clips (spectrogram correlation)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft, ndimage

from feedline.engine.digests import Array, digest_code, mix
from feedline.engine.duplicates.nearby import close_pairs, equal_pairs
from feedline.engine.duplicates.similarity import Search, SearchRows, Similarity

CODE = digest_code(__file__)

RUN_LENGTH = 6  # consecutive changes of value that one fingerprint hashes
MIN_SECTIONS = 16  # a sequence has a fingerprint in any stretch of 1/16 of its length
MAX_GAP = 256  # and, however long it is, in any stretch of this many steps
MIN_BITS = 48  # the entropy that a shared stretch needs, so that chance cannot have made it
FINGERPRINT = np.dtype([("key", "u8"), ("step", "i4")])
_HASH_MULTIPLIERS = mix(np.arange(RUN_LENGTH, dtype=np.uint64), 0) | 1

DYNAMIC_RANGE = 7.0  # nepers (30 dB) below a clip's peak. Anything fainter may be lost when the clip is encoded.
LOW_BANDS = 0.6  # the fraction of the mel bands that survives even a telephone's sample rate
# The effective number of values that must carry a clip's fine structure. A pure tone has fewer, and would match any
# other of its pitch.
MIN_FINE_VALUES = 15
TIME_BINS, FREQUENCY_BINS = 8, 8  # of a clip's descriptor
OUTLINE = np.dtype([("vector", "i1", TIME_BINS * FREQUENCY_BINS)])


@dataclass(frozen=True)
class Stretches(Similarity):
    """Arrays are near duplicates if they share, value for value, a stretch of at least `least_steps` steps."""

    least_steps: int

    descriptor_part = "input"
    code = CODE

    def searches(self) -> list[Search]:
        """First for windows of one recording, which agree over their whole overlap, then for any shared stretch.

        The second is weaker evidence, as such a stretch might be a preamble that every sequence has.
        """
        windows, any_stretch = (partial(self._differ, whole=whole) for whole in (True, False))
        return [Search(_equal_stretches, windows, proves=True), Search(_equal_stretches, any_stretch)]

    def descriptors(self, part: Array) -> Array:
        """Fingerprint a sequence by winnowing: keep the locally smallest hashes of its runs of steps.

        The values alone decide which are kept, so sequences that share a stretch keep the same ones from it.
        """
        keys, changes = _run_hashes(part.reshape(len(part), -1))
        ranks = (keys >> 12).astype(np.float64)
        sections = max(MIN_SECTIONS, len(part) // MAX_GAP)
        lowest = ndimage.minimum_filter1d(ranks, max(1, len(part) // sections), mode="nearest")
        chosen = np.flatnonzero(np.isin(ranks, lowest))
        chosen = chosen[np.unique(keys[chosen], return_index=True)[1][: 4 * sections]]
        fingerprints = np.zeros(len(chosen), FINGERPRINT)
        fingerprints["key"] = keys[chosen]
        fingerprints["step"] = changes[chosen]
        return fingerprints

    def _differ(self, searched: SearchRows, one: int, other: int, whole: bool) -> float:
        """0 if two sequences share a long, informative stretch (with `whole`, their entire overlap), else 1."""
        ours, theirs = searched.descriptors_of(one), searched.descriptors_of(other)
        _, here, there = np.intersect1d(ours["key"], theirs["key"], assume_unique=True, return_indices=True)
        first, second = (array.reshape(len(array), -1) for array in searched.parts("input", one, other))
        steps = ours["step"][here]
        shifts = steps - theirs["step"][there]
        step_by_shift = dict(zip(shifts.tolist(), steps.tolist(), strict=True))
        for shift, step in list(step_by_shift.items())[:3]:
            start = max(shift, 0)
            end = min(len(first), len(second) + shift)
            breaks = start + np.flatnonzero(np.any(first[start:end] != second[start - shift : end - shift], axis=1))
            break_before = breaks[breaks < step].max(initial=start - 1)
            break_after = breaks[breaks > step].min(initial=end)
            shared = first[break_before + 1 : break_after]
            if not (whole and len(breaks)) and len(shared) >= self.least_steps and _is_informative(shared):
                return 0.0
        return 1.0


def _equal_stretches(searched: SearchRows) -> Array:
    """Candidate pairs `[N,2]` that share a fingerprint. Those that share the most come first."""
    by_step = np.argsort(searched.descriptors["step"], kind="stable")  # so that each window is paired with the next
    owners = searched.owners[by_step].astype(np.int64)
    pairs = np.sort(owners[equal_pairs(searched.descriptors["key"][by_step])], axis=1)
    numbers, counts = np.unique(pairs[:, 0] * len(searched.rows) + pairs[:, 1], return_counts=True)
    return np.stack(np.divmod(numbers[np.argsort(-counts, kind="stable")], len(searched.rows)), axis=1)


def _run_hashes(steps: Array) -> tuple[Array, Array]:
    """A rolling hash of each `RUN_LENGTH` consecutive changes in `[T,F]`, and the steps at which the values change.

    A constant stretch has none.
    """
    values = (steps.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    digests = mix(values ^ (values >> 32), np.arange(values.shape[1])).sum(axis=1)
    changes = np.flatnonzero(digests[1:] != digests[:-1]) + 1
    held = mix(digests[changes[:-1]], np.diff(changes))  # each new value, and how long it stays
    if len(held) < RUN_LENGTH:
        return held[:0], changes[:0]
    return np.lib.stride_tricks.sliding_window_view(held, RUN_LENGTH) @ _HASH_MULTIPLIERS, changes


def _is_informative(steps: Array) -> bool:
    """Whether a stretch has too much entropy to recur by chance. Flat or straight lines and short cycles do not."""
    runs = _run_hashes(steps)[0]
    deltas = np.diff(steps.astype(np.float64), axis=0)
    deltas = np.rint(1000 * deltas / (np.abs(deltas).max(axis=0) + 1e-300))  # rounding must not make a line look rough
    unique_fraction = len(np.unique(runs)) / max(len(runs), 1)
    bits = 0.0
    for feature in deltas.T:
        counts = np.unique(feature, return_counts=True)[1]
        bits += unique_fraction * float(counts @ np.log2(len(feature) / counts))
        if bits >= MIN_BITS:
            return True
    return False


@dataclass(frozen=True)
class Sounds(Similarity):
    """Clips are near duplicates if their log-mel spectrograms are equal up to gain, delay and codec loss."""

    descriptor_part = "input"
    code = CODE

    def searches(self) -> list[Search]:
        return [Search(_close_outlines, _sounds_differ, allowed=0.235, usual=_sounds_differ)]

    def descriptors(self, part: Array) -> Array:
        """One descriptor for a clip: a coarse spectrum for each of `TIME_BINS` periods of equal total loudness."""
        loud = _loud_part(part)
        weights = loud.sum(axis=1)
        if min(loud.shape) < 4:
            return np.zeros(0, OUTLINE)
        progress = (np.cumsum(weights) - weights / 2) / weights.sum()
        in_time = _soft_bins(progress, TIME_BINS) * weights
        in_frequency = _soft_bins(np.linspace(0, 1, loud.shape[1]), FREQUENCY_BINS)
        outline = in_time @ loud @ in_frequency.T
        outline /= outline.sum(axis=1, keepdims=True) + 1e-9
        outline -= 0.8 * outline.mean(axis=0) + 0.2 * outline.mean()  # what changes says more than what stays
        descriptors = np.zeros(1, OUTLINE)
        descriptors["vector"] = np.rint(127 * outline.ravel() / (np.abs(outline).max() + 1e-9))
        return descriptors


def _soft_bins(positions: Array, count: int) -> Array:
    """Triangular weights `[count,N]` that share `N` positions from 0 to 1 among `count` overlapping bins."""
    return np.asarray(np.maximum(0, 1 - np.abs(positions * count - np.arange(count)[:, None] - 0.5)))


def _loud_part(frames: Array) -> Array:
    """The low mel bands, shifted to run from 0 to `DYNAMIC_RANGE` and trimmed, so neither gain nor silence shows."""
    low = frames[:, : max(1, round(LOW_BANDS * frames.shape[1]))]
    loud = np.maximum(low - low.max() + DYNAMIC_RANGE, 0)
    heard = np.flatnonzero(loud.any(axis=1))
    return np.asarray(loud[heard[0] : heard[-1] + 1])


def _close_outlines(searched: SearchRows) -> Array:
    return close_pairs(searched.descriptors["vector"], 0.8, searched.owners)


def _sounds_differ(searched: SearchRows, one: int, other: int) -> float:
    """One minus the normalised cross-correlation of two clips' fine structure, at the best delay."""
    ours, theirs = map(_fine_structure, searched.parts("input", one, other))
    if any(np.sum(detail**2) ** 2 <= MIN_FINE_VALUES * np.sum(detail**4) for detail in (ours, theirs)):
        return 1.0
    size = fft.next_fast_len(len(ours) + len(theirs), real=True)
    spectra = fft.rfft(ours, size, axis=0) * fft.rfft(theirs, size, axis=0).conj()
    shared = fft.irfft(spectra.sum(axis=1), 4 * size).max() * 4  # a delay need not be a whole number of frames
    return float(1 - shared / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-9))


def _fine_structure(frames: Array) -> Array:
    """What sets a recording apart from another take: the spectrogram, band-passed in time, differenced over bands."""
    loud = _loud_part(frames)
    quick = ndimage.gaussian_filter1d(loud, 0.7, axis=0) - ndimage.gaussian_filter1d(loud, 2, axis=0)
    return np.asarray(np.diff(quick, axis=1))
