"""Groups that nobody declared: values, such as a speaker's name, whose rows are far more alike than others.

A row is set beside a few rows with its value and as many without, all of its class and none of them its group or
copy. If the value means nothing, the nearest of them has it half of the time.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array, digest, digest_code, mix
from feedline.engine.duplicates.search import Kept
from feedline.engine.errors import some
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TRAIN, Samples
from feedline.engine.samples.columns import as_text, cells, factorize, is_blank, loosely, tidy
from feedline.engine.split import candidates as places
from feedline.engine.split.assign import Assignment
from feedline.engine.split.candidates import Candidate, candidates, option_for
from feedline.engine.split.findings import FIRST, Finding
from feedline.engine.split.groups import totals, varies

Profile = Callable[[Store, Array], Array | None]
MOST_ROWS = 20_000  # that are looked at, however many there are
TRIALS, RIVALS = 200, 10  # rows that are tried for each candidate, and rows with and without the value for each
FAR_MORE, SURE = 0.78, 4.5  # the share of trials that a candidate must win, and by how many standard errors
FINER = 0.75  # of its rows must be in classes with several values. A class that is one group could never be tested
AS_GOOD = 0.03  # shares that differ by less than this
FEWEST_VALUES, MOST_FINDINGS = 3, 2
_CODE = digest_code(__file__, places.__file__)


@dataclass(frozen=True)
class _Suspect:
    candidate: Candidate
    value: Array  # a number for each row that is looked at, or -1 if it has none
    trials: list[tuple[int, Array, Array]]  # a row, some with its value, and as many without


def undeclared_groups(
    samples: Samples, assigned: Assignment, strata: Array, store: Store, profile: Profile, options: Options
) -> list[Finding]:
    if store.blocks is not None:  # a stream would have to fetch its rows, and takes no pattern
        return []
    if "inline" in samples and not samples.unused:
        return []
    rows = np.flatnonzero(assigned.split != SKIPPED)
    tickets = mix(store.index["raw_digest"][rows], 0)  # by content, so that names and order do not matter
    lowest = np.argpartition(tickets, min(MOST_ROWS, len(rows)) - 1)[:MOST_ROWS]
    rows = rows[lowest[np.argsort(tickets[lowest], kind="stable")]]
    if profile(store, rows[:1]) is None:
        return []

    kept = Kept(store, _question(samples, assigned, strata, store, rows, options))
    if not (saved := kept.load("forgotten")):
        suspects = _suspects(samples, assigned, strata, rows, options)
        said = [_advice(*found, samples, assigned, rows, options) for found in _judged(suspects, store, profile, rows)]
        kept.save("forgotten", **(saved := {"said": np.array(json.dumps(said))}))
    return [Finding(FIRST, text + paste, paste=paste) for text, paste in json.loads(str(saved["said"]))]


def _question(
    samples: Samples, assigned: Assignment, strata: Array, store: Store, rows: Array, options: Options
) -> int:
    """A digest of all that the answer depends on."""
    columns = {"": samples[samples.path_column], **samples.unused} if "inline" not in samples else samples.unused
    texts = [(name, digest("\0".join(cells(as_text(column.take(rows)))))) for name, column in columns.items()]
    arrays = store.index["decoded_digest"], assigned.split, assigned.groups, strata, is_blank(samples["group"])
    chosen = options.pattern, options.split_from, _finds_its_own(options), list(assigned.shares)
    return digest([_CODE, len(samples), chosen, texts, [digest(array[rows]) for array in arrays]])


def _suspects(samples: Samples, assigned: Assignment, strata: Array, rows: Array, options: Options) -> list[_Suspect]:
    """The candidates that could be declared, and whose rows are on two sides now."""
    suspects, tried = [], set()
    trained, declared = assigned.split[rows] == TRAIN, factorize(samples["group"].take(rows))[1]
    grouped = ~is_blank(samples["group"])[rows]
    for candidate in candidates(samples, rows, options):
        names, value = _numbered(candidate.values)
        splits_a_group = (varies(value, declared) | (value < 0))[grouped].any()
        if len(names) < FEWEST_VALUES or digest(value) in tried or splits_a_group:
            continue
        tried.add(digest(value))
        if varies(value, strata[rows])[value >= 0].mean() < FINER:
            continue
        in_training, held_out = totals(np.stack([trained, ~trained], axis=1), value).T
        leaking = (in_training > 0)[~trained & (value >= 0) & (in_training + held_out > 1)]
        if leaking.sum() > 0.1 * len(leaking):
            suspects.append(_Suspect(candidate, value, _trials(value, strata[rows], assigned.groups[rows])))
    return [suspect for suspect in suspects if len(suspect.trials) >= SURE**2]


def _numbered(values: list[str]) -> tuple[list[str], Array]:
    """In the order in which they come, so that candidates with the same groups get the same numbers."""
    numbers, known = {"": -1}, {}
    for value in dict.fromkeys(values):
        known[value] = numbers.setdefault(loosely(tidy(value)), len(numbers) - 1)
    return list(numbers)[1:], np.array([known[value] for value in values])


def _trials(value: Array, strata: Array, groups: Array) -> list[tuple[int, Array, Array]]:
    random, trials = np.random.default_rng(0), []
    cell = strata * (len(value) + 1) + value + 1
    for row in np.flatnonzero((value >= 0) & varies(groups, cell) & varies(value, strata))[:TRIALS]:
        others = np.flatnonzero((strata == strata[row]) & (groups != groups[row]))
        mates, strangers = others[value[others] == value[row]], others[value[others] != value[row]]
        if count := min(RIVALS, len(mates), len(strangers)):
            trials.append((row, random.choice(mates, count, False), random.choice(strangers, count, False)))
    return trials


def _judged(suspects: list[_Suspect], store: Store, profile: Profile, rows: Array) -> list[tuple[_Suspect, float]]:
    """Those that win far more trials than chance would, each with its share."""
    if not suspects:
        return []
    needed = np.unique(np.concatenate([np.hstack(trial) for suspect in suspects for trial in suspect.trials]))
    numbers = profile(store, rows[needed])
    store.let_go()
    assert numbers is not None
    numbers -= numbers.mean(axis=0)
    numbers /= np.maximum(numbers.std(axis=0), 1e-30)
    np.clip(numbers, -5, 5, out=numbers)
    numbers /= np.maximum(np.linalg.norm(numbers, axis=1, keepdims=True), 1e-30)

    def won(row: int, *rivals: Array) -> float:
        own = numbers[np.searchsorted(needed, row)]
        mate, stranger = (np.linalg.norm(numbers[np.searchsorted(needed, some)] - own, axis=1).min() for some in rivals)
        return 0.5 if mate == stranger else float(mate < stranger)

    scored = [(suspect, float(np.mean([won(*trial) for trial in suspect.trials]))) for suspect in suspects]
    left = [(one, share) for one, share in scored if share >= max(FAR_MORE, 0.5 + SURE / 2 / len(one.trials) ** 0.5)]
    chosen: list[tuple[_Suspect, float]] = []
    while left and len(chosen) < MOST_FINDINGS:
        best = max(share for _, share in left)
        good = [pair for pair in left if pair[1] >= best - AS_GOOD]
        # Of those that are about as good, the plainest, unless another has much wider groups.
        counts = np.array([one.value.max() + 1 + np.sum(one.value < 0) for one, _ in good])
        chosen.append(good[int(np.argmax(counts <= 1.25 * counts.min()))])
        left = [pair for pair in left if not _nested(pair[0].value, chosen[-1][0].value)]
    return chosen


def _nested(one: Array, other: Array) -> bool:
    """Whether, for most rows, one of the two values tells the other."""
    return bool(min(varies(one, other).mean(), varies(other, one).mean()) < 0.5)


def _advice(
    suspect: _Suspect, share: float, samples: Samples, assigned: Assignment, rows: Array, options: Options
) -> tuple[str, str]:
    """The finding in words, and the options that end it."""
    names = sorted(set(suspect.candidate.values) - {""})
    text = (
        f"Rows that share {suspect.candidate.place} ({some(names, 3)}) are far more alike than others of their class, "
        f"and are on two sides of the split. For {share:.0%} of {len(suspect.trials)} rows tried, the most alike row "
        "shared it, where chance gives 50%. If the score should hold for new ones, as for new speakers or patients, "
    )
    if _finds_its_own(options):
        return text + "return it as the group from find_samples.", ""
    paste, has = option_for(suspect.candidate, samples, options), suspect.value >= 0
    carved = np.isin(assigned.split[rows], [TRAIN, *assigned.shares]) | bool(options.fold)
    if varies(np.where(carved, TRAIN, assigned.split[rows])[has], suspect.value[has]).any():
        paste += " --data.resplit true"  # the given split has them on two sides, and would be refused
    return text + "add: ", paste + " --data.split_from null" * bool(options.split_from)


def _finds_its_own(options: Options) -> bool:
    """Whether a subclass lists the samples, for which a pattern or a column may mean nothing."""
    return sum("find_samples" in vars(base) for base in type(options).__mro__) > 1
