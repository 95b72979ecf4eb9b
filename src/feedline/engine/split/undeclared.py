"""Detect undeclared groups: values, such as a speaker's name, whose rows are far more similar than other rows.

This is a nearest-neighbour test. In a trial, a row is compared with a few rows that share its value and as many that do
not, all of its class and none in its group or family. If the value means nothing, the nearest of them shares it half of
the time.

Rows are compared by the modality's `profile`: colour, layout and grain for images, level and spread for clips and
arrays, and shared words for texts. A candidate needs three values, about twenty rows, and several values in most
classes.
"""

from collections.abc import Callable
from itertools import starmap
from statistics import fmean
from typing import NamedTuple

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array, digest, digest_code, mix
from feedline.engine.duplicates.cache_file import CacheFile
from feedline.engine.errors import some
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TRAIN, Samples
from feedline.engine.samples.columns import as_text, cells, factorize, is_blank, loose_key, tidy
from feedline.engine.split import candidates as candidates_module
from feedline.engine.split.assign import Assignment
from feedline.engine.split.candidates import Candidate, candidates, option_for
from feedline.engine.split.findings import FIRST, Finding
from feedline.engine.split.groups import per_key, varies_by_key

Profile = Callable[[Store, Array], Array | None]  # feature vectors [M,D] for M rows, if the modality has any
MAX_ROWS = 20_000  # inspected, however large the dataset
TRIALS = 200  # for each candidate
NEIGHBOURS = 10  # rows with the value, and rows without it, in each trial
MIN_WIN_RATE = 0.78  # the share of its trials that a candidate must win
MIN_Z_SCORE = 4.5  # and by how many standard errors it must beat chance
# The share of a candidate's rows that must be in classes with several of its values. A class that is a single group
# could never be tested.
MIN_WITHIN_CLASS = 0.75
WIN_RATE_MARGIN = 0.03  # win rates that differ by less count as equal
MIN_VALUES = 3
MAX_FINDINGS = 2
_CODE = digest_code(__file__, candidates_module.__file__)


class _Suspect(NamedTuple):
    """A candidate whose values leak across the split, with the trials that will test it."""

    candidate: Candidate
    value: Array  # each inspected row's value as a number, or -1 if it has none
    trials: list[tuple[int, Array, Array]]  # a row, some rows with its value, and as many without


def undeclared_groups(
    samples: Samples, assigned: Assignment, strata: Array, store: Store, profile: Profile, options: Options
) -> list[Finding]:
    """Warn of columns and path parts that behave like groups but span splits. The result is cached.

    Args:
        samples: The table of N samples.
        assigned: Their split.
        strata: `[N]` classes. Rows are only compared within one.
        store: The decoded samples.
        profile: Computes the feature vectors by which rows are compared.
        options: The options of the DataModule.

    Returns:
        Up to `MAX_FINDINGS` findings, each saying how to declare the groups.
    """
    if store.blocks is not None:  # a stream would have to fetch its rows, and takes no pattern
        return []
    if "inline" in samples and not samples.unused:
        return []
    rows = np.flatnonzero(assigned.split != SKIPPED)
    # Subsample by a hash of the content, so that names and order do not matter.
    hashes = mix(store.index["raw_digest"][rows], 0)
    lowest = np.argpartition(hashes, min(MAX_ROWS, len(rows)) - 1)[:MAX_ROWS]
    rows = rows[lowest[np.argsort(hashes[lowest], kind="stable")]]
    if profile(store, rows[:1]) is None:
        return []

    cache = CacheFile(store, "undeclared", _CODE, _inputs(samples, assigned, strata, store, rows, options))
    if not (saved := cache.load()):
        suspects = _suspects(samples, assigned, strata[rows], rows, options)
        significant = _significant(suspects, store, profile, rows) if suspects else []
        saved = [np.array([_advice(*found, samples, assigned, rows, options) for found in significant], str)]
        cache.save(*saved)
    return [Finding(FIRST, text + paste, paste=paste) for text, paste in saved[0].tolist()]


def _inputs(
    samples: Samples, assigned: Assignment, strata: Array, store: Store, rows: Array, options: Options
) -> list[object]:
    """List everything that the result depends on, with digests in place of columns."""
    columns = {"": samples[samples.path_column], **samples.unused}
    texts = [(name, digest("\0".join(cells(as_text(column.take(rows)))))) for name, column in columns.items()]
    arrays = store.index["decoded_digest"], assigned.split, assigned.groups, strata, is_blank(samples["group"])
    settings = options.pattern, options.split_from, options.lists_own_samples(), assigned.shares
    return [len(samples), settings, texts, [digest(array[rows]) for array in arrays]]


def _suspects(samples: Samples, assigned: Assignment, strata: Array, rows: Array, options: Options) -> list[_Suspect]:
    """Keep the candidates that could be declared as groups, now leak across the split, and allow enough trials.

    `strata` has the classes of the inspected `rows` alone.
    """
    suspects, tried = [], set()
    trained = assigned.split[rows] == TRAIN
    declared = factorize(samples["group"].take(rows))[1]
    grouped = ~is_blank(samples["group"])[rows]
    for candidate in candidates(samples, rows, options):
        value = _numbered(candidate.values)
        splits_a_group = (varies_by_key(value, declared) | (value < 0))[grouped].any()
        if value.max() + 1 < MIN_VALUES or digest(value) in tried or splits_a_group:
            continue
        tried.add(digest(value))
        if varies_by_key(value, strata)[value >= 0].mean() < MIN_WITHIN_CLASS:
            continue
        shared = (value >= 0) & (per_key(value, value, "size") > 1)
        leaking = np.isin(value[shared & ~trained], value[trained])
        if leaking.sum() > 0.1 * len(leaking):
            suspects.append(_Suspect(candidate, value, _trials(value, strata, assigned.groups[rows])))
    return [suspect for suspect in suspects if len(suspect.trials) >= MIN_Z_SCORE**2]


def _numbered(values: list[str]) -> Array:
    """Factorize `values` into a number for each row, with -1 for an empty value.

    Numbers follow first appearance, so that candidates which group the rows alike get the same numbers.
    """
    numbers, known = {"": -1}, {}
    for value in dict.fromkeys(values):
        known[value] = numbers.setdefault(loose_key(tidy(value)), len(numbers) - 1)
    return np.array([known[value] for value in values])


def _trials(value: Array, strata: Array, groups: Array) -> list[tuple[int, Array, Array]]:
    """Draw up to `TRIALS` trials: a row, rows of its class that share its `value`, and as many that do not."""
    random = np.random.default_rng(0)
    trials = []
    class_and_value = strata * (len(value) + 1) + value + 1
    testable = (value >= 0) & varies_by_key(groups, class_and_value) & varies_by_key(value, strata)
    for row in np.flatnonzero(testable)[:TRIALS]:
        others = np.flatnonzero((strata == strata[row]) & (groups != groups[row]))
        same = others[value[others] == value[row]]
        different = others[value[others] != value[row]]
        if count := min(NEIGHBOURS, len(same), len(different)):
            trials.append((row, random.choice(same, count, False), random.choice(different, count, False)))
    return trials


def _significant(suspects: list[_Suspect], store: Store, profile: Profile, rows: Array) -> list[tuple[_Suspect, float]]:
    """Run the trials, and return the best suspects that win far more often than chance, each with its win rate."""
    needed = np.unique(np.concatenate([np.hstack(trial) for suspect in suspects for trial in suspect.trials]))
    vectors = profile(store, rows[needed])
    store.release_memory()
    assert vectors is not None
    # Standardise each feature, clip outliers, and scale each vector to unit length.
    vectors -= vectors.mean(axis=0)
    vectors /= np.maximum(vectors.std(axis=0), 1e-30)
    np.clip(vectors, -5, 5, out=vectors)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)

    vector_of = dict(zip(needed, vectors, strict=True))

    def won(row: int, *neighbours: Array) -> float:
        """Return 1 if the nearest neighbour shares the row's value, 0 if it does not, and 0.5 for a tie."""
        same, different = (min(np.linalg.norm(vector_of[at] - vector_of[row]) for at in side) for side in neighbours)
        return 0.5 if same == different else float(same < different)

    remaining = []
    for suspect in suspects:
        rate = fmean(starmap(won, suspect.trials))
        if rate >= max(MIN_WIN_RATE, 0.5 + MIN_Z_SCORE / 2 / len(suspect.trials) ** 0.5):
            remaining.append((suspect, rate))
    chosen: list[tuple[_Suspect, float]] = []
    while remaining and len(chosen) < MAX_FINDINGS:
        best = max(rate for _, rate in remaining)
        good = [pair for pair in remaining if pair[1] >= best - WIN_RATE_MARGIN]
        # Among near ties take the simplest, which comes first, unless another has far fewer and so larger groups.
        counts = np.array([one.value.max() + 1 + np.sum(one.value < 0) for one, _ in good])
        chosen.append(good[int(np.argmax(counts <= 1.25 * counts.min()))])
        remaining = [pair for pair in remaining if not _nested(pair[0].value, chosen[-1][0].value)]
    return chosen


def _nested(one: Array, other: Array) -> bool:
    """Whether one grouping mostly refines the other: for most rows, one of the two values determines the other."""
    return bool(min(varies_by_key(one, other).mean(), varies_by_key(other, one).mean()) < 0.5)


def _advice(
    suspect: _Suspect, rate: float, samples: Samples, assigned: Assignment, rows: Array, options: Options
) -> tuple[str, str]:
    """Return the text of the finding, and the command-line options that follow it."""
    names = sorted(set(suspect.candidate.values) - {""})
    text = (
        f"Rows that share {suspect.candidate.place} ({some(names, 3)}) are far more alike than others of their class, "
        f"and are in more than one split. For {rate:.0%} of {len(suspect.trials)} rows tried, the most alike row "
        "shared it, where chance gives 50%. If the score should hold for new ones, as for new speakers or patients, "
    )
    if options.lists_own_samples():
        return text + "return it as the group from find_samples.", ""
    paste = option_for(suspect.candidate, samples, options)
    has_value = suspect.value >= 0
    drawn = np.isin(assigned.split[rows], [TRAIN, *assigned.shares]) | bool(options.fold)
    if varies_by_key(np.where(drawn, TRAIN, assigned.split[rows])[has_value], suspect.value[has_value]).any():
        paste += " --data.resplit true"  # the groups span the given split, which would be refused
    if options.split_from:
        paste += " --data.split_from null"
    return text + "add: ", paste
