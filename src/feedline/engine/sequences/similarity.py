"""When two arrays, or two clips, come from one original."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import fft, ndimage

from feedline.engine.digests import Array, digest_code, mix
from feedline.engine.duplicates.nearby import close_pairs, equal_pairs
from feedline.engine.duplicates.similarity import Search, Searched, Similarity

CODE = digest_code(__file__)

RUN = 6  # changes of value that one mark stands for
PLACES = 16  # a row has a mark in any stretch that is this many times shorter than itself
FARTHEST = 256  # steps, in any so many of which even the longest row has one
LEAST_BITS = 48  # that a shared stretch must hold, so that chance cannot have made it
STRETCH = np.dtype([("key", "u8"), ("step", "i4")])

LOUD = 7.0  # nepers below a clip's loudest moment, which is 30 dB. What is fainter may be lost when it is saved.
LOW_BANDS = 0.6  # the share of the bands that even a telephone's rate keeps
LEAST_GRAIN = 15  # values that carry a clip's grain. A plain tone has fewer, and any other of its pitch would match.
PERIODS, PITCHES = 8, 8  # of an outline
OUTLINE = np.dtype([("look", "i1", PERIODS * PITCHES)])


@dataclass(frozen=True)
class Stretches(Similarity):
    """Arrays are related if they share a stretch of steps, value for value."""

    least_steps: int

    marked = "input"
    code = CODE

    def searches(self) -> list[Search]:
        """Windows of one recording agree wherever they overlap. A lesser stretch might be every row's preamble."""
        windows, lesser = (partial(self._differ, whole=whole) for whole in (True, False))
        return [Search(_equal_stretches, windows, proves=True), Search(_equal_stretches, lesser)]

    def marks(self, part: Array) -> Array:
        """The digests of some runs of steps. Their values choose which, so that any row that has them chooses alike."""
        keys, changes = _runs(part.reshape(len(part), -1))
        if not len(keys):
            return np.zeros(0, STRETCH)
        ranks = (keys >> np.uint64(12)).astype(np.float64)
        places = max(PLACES, len(part) // FARTHEST)
        lowest = ndimage.minimum_filter1d(ranks, max(1, len(part) // places), mode="nearest")
        chosen = np.flatnonzero(np.isin(ranks, lowest))
        chosen = chosen[np.unique(keys[chosen], return_index=True)[1][: 4 * places]]
        marks = np.zeros(len(chosen), STRETCH)
        marks["key"], marks["step"] = keys[chosen], changes[chosen]
        return marks

    def _differ(self, searched: Searched, one: int, other: int, whole: bool) -> float:
        ours, theirs = searched.marks_of(one), searched.marks_of(other)
        _, here, there = np.intersect1d(ours["key"], theirs["key"], assume_unique=True, return_indices=True)
        first, second = (searched.part(position, "input") for position in (one, other))
        first, second = first.reshape(len(first), -1), second.reshape(len(second), -1)
        places = dict(
            zip((ours["step"][here] - theirs["step"][there]).tolist(), ours["step"][here].tolist(), strict=True)
        )
        for shift, step in list(places.items())[:3]:
            start, end = max(shift, 0), min(len(first), len(second) + shift)
            breaks = start + np.flatnonzero(np.any(first[start:end] != second[start - shift : end - shift], axis=1))
            shared = first[breaks[breaks < step].max(initial=start - 1) + 1 : breaks[breaks > step].min(initial=end)]
            if not (whole and len(breaks)) and len(shared) >= self.least_steps and _is_telling(shared):
                return 0.0
        return 1.0


def _equal_stretches(searched: Searched) -> Array:
    """Those that share the most marks come first."""
    by_step = np.argsort(searched.marks["step"], kind="stable")  # so that each window is paired with the next
    pairs = np.sort(equal_pairs(searched.marks["key"][by_step], searched.owners[by_step]), axis=1).astype(np.int64)
    numbers, counts = np.unique(pairs[:, 0] * len(searched.rows) + pairs[:, 1], return_counts=True)
    return np.stack(np.divmod(numbers[np.argsort(-counts, kind="stable")], len(searched.rows)), axis=1)


def _runs(steps: Array) -> tuple[Array, Array]:
    """A digest of each run of changes, and the step at which it starts. A flat stretch has none."""
    values = (steps.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    digests = mix(values ^ (values >> np.uint64(32)), np.arange(values.shape[1])).sum(axis=1)
    changes = np.flatnonzero(digests[1:] != digests[:-1]) + 1
    held = mix(digests[changes[:-1]], np.diff(changes))  # each new value, and how long it stays
    if len(held) < RUN:
        return held[:0], changes[:0]
    return np.lib.stride_tricks.sliding_window_view(held, RUN) @ _ODD, changes


def _is_telling(steps: Array) -> bool:
    """Whether chance cannot have made a stretch twice. Flat lines, straight ones and short cycles hold too little."""
    runs, moves = _runs(steps)[0], np.diff(steps.astype(np.float64), axis=0)
    moves = np.rint(1000 * moves / (np.abs(moves).max(axis=0) + 1e-300))  # rounding must not make a line look rough
    bits, fresh = 0.0, len(np.unique(runs)) / max(len(runs), 1)
    for feature in moves.T:
        counts = np.unique(feature, return_counts=True)[1]
        bits += fresh * float(counts @ np.log2(len(feature) / counts))
        if bits >= LEAST_BITS:
            return True
    return False


@dataclass(frozen=True)
class Sounds(Similarity):
    """Clips are related if their log-mel frames are the same but for gain, delay and what a codec loses."""

    marked = "input"
    code = CODE

    def searches(self) -> list[Search]:
        return [Search(_close_outlines, _sounds_differ, allowed=0.235, usual=_sounds_differ)]

    def marks(self, part: Array) -> Array:
        """The clip's outline: a coarse spectrum for each of some periods that hold equal shares of its sound."""
        loud = _loud(part)
        weights = loud.sum(axis=1)
        if min(loud.shape) < 4:
            return np.zeros(0, OUTLINE)
        progress = (np.cumsum(weights) - weights / 2) / weights.sum()
        outline = _spread(progress, PERIODS) * weights @ loud @ _spread(np.linspace(0, 1, loud.shape[1]), PITCHES).T
        outline /= outline.sum(axis=1, keepdims=True) + 1e-9
        outline -= 0.8 * outline.mean(axis=0) + 0.2 * outline.mean()  # what changes tells more than what stays
        marks = np.zeros(1, OUTLINE)
        marks["look"] = np.rint(127 * outline.ravel() / (np.abs(outline).max() + 1e-9))
        return marks


def _spread(places: Array, count: int) -> Array:
    """[count,place]: how much each place, from 0 to 1, counts towards each of so many overlapping parts."""
    return np.asarray(np.maximum(0, 1 - np.abs(places * count - np.arange(count)[:, None] - 0.5)))


def _loud(frames: Array) -> Array:
    """The low bands, from 0 for all that is faint up to LOUD. So neither gain nor silence shows."""
    low = frames[:, : max(1, round(LOW_BANDS * frames.shape[1]))]
    loud = np.maximum(low - low.max() + LOUD, 0)
    heard = np.flatnonzero(loud.any(axis=1))
    return np.asarray(loud[heard[0] : heard[-1] + 1])


def _close_outlines(searched: Searched) -> Array:
    return close_pairs(searched.marks["look"], 0.8, searched.owners)


def _sounds_differ(searched: Searched, one: int, other: int) -> float:
    """How much of their fine grain two clips do not share, at the best delay."""
    ours, theirs = (_grain(searched.part(position, "input")) for position in (one, other))
    if any(np.sum(grain**2) ** 2 <= LEAST_GRAIN * np.sum(grain**4) for grain in (ours, theirs)):
        return 1.0
    size = fft.next_fast_len(len(ours) + len(theirs), real=True)
    spectra = fft.rfft(ours, size, axis=0) * fft.rfft(theirs, size, axis=0).conj()
    shared = fft.irfft(spectra.sum(axis=1), 4 * size).max() * 4  # a delay need not be a whole number of frames
    return float(1 - shared / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-9))


def _grain(frames: Array) -> Array:
    """What sets a recording apart from another take: quick changes that differ from band to band."""
    loud = _loud(frames)
    quick = ndimage.gaussian_filter1d(loud, 0.7, axis=0) - ndimage.gaussian_filter1d(loud, 2, axis=0)
    return np.asarray(np.diff(quick, axis=1))


_ODD = mix(np.arange(RUN, dtype=np.uint64), 0) | np.uint64(1)
