"""Split overlapping windows without leakage: split whole series, or split the steps and skip windows across a cut."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError
from feedline.engine.options import Options, pick
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Note, Reason, Samples
from feedline.engine.samples.columns import is_blank
from feedline.engine.split.assign import (
    LATER_FOLD,
    TEST_PART,
    Assignment,
    out_of_order,
    shares_to_hold_out,
    split_by_time,
    with_train_share,
)
from feedline.engine.split.findings import NOTED, Finding
from feedline.engine.split.given import read_given, refuse_crossing_groups
from feedline.engine.split.groups import group_digests
from feedline.engine.split.record import Record
from feedline.engine.split.splitter import Splitter
from feedline.engine.split.timeline import group_periods
from feedline.engine.split.unseen import SEEN
from feedline.extras.windows.cut import covered
from feedline.extras.windows.dependence import series_strata
from feedline.extras.windows.history import History
from feedline.extras.windows.policy import Policy
from feedline.extras.windows.recur import recurring
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.units import resampling_units

CROSSES = Reason("has steps on both sides of a cut")
OTHER_PERIOD = Reason(
    "its series is used for another period, as series on one clock are split by time too. For a score on the later "
    "steps of these same series, give series_column in place of group_column. If they are independent, set "
    "shared_clock to false"
)
HELD_OUT_TIME = Reason(
    "at a time that is held out in another series. If they are independent, set shared_clock to false"
)
SEEN_TIME = Reason("at a time that the run saw. If this series is independent of those, set shared_clock to false")
SAME_SERIES = "The test has later steps of the training series. For a score on new ones, set whole_series to true."
REPEATS = Reason("repeats steps of an earlier split")
ALL_REPEAT = Reason("repeats steps of an earlier split, as all of its split does", skips=False, grave=True)
ONE_RECORDING = Reason(
    "of a series that is in training too, and whose label belongs to it. The score says little about new ones",
    skips=False,
    grave=True,
)


@dataclass(frozen=True)
class WindowSplitter(Splitter):
    """Splits by group or whole series where it can, and otherwise by time within the series."""

    steps: Steps
    policy: Policy
    messages: list[str]  # from reading the tables, to report as findings

    def assign_splits(
        self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options
    ) -> Assignment:
        """Draw the split, then skip held-out windows that repeat a sequence of steps from an earlier split."""
        policy, order = self.policy, self.steps.order
        grouped = _has_groups(samples)
        if policy.question and not grouped:
            raise DataError(f"{options.root}: {policy.question}")
        keyed = self._with_series_as_groups(samples)
        if policy.shared_clock or not (grouped or policy.whole):
            assigned = self._split_by_steps(keyed, options)
        else:
            if not grouped and len(self.steps.spans) > len(order.starts):
                strata = self._series_to_rows(series_strata(self.steps))
            if not grouped and policy.by_start_time:
                keyed = keyed.with_column("time", pa.array(self._series_to_rows(order.clock[order.starts])))
            assigned = super().assign_splits(keyed, strata, index, copies, pick(Options, options, time_format="number"))
        notes = [self._skip_repeats(assigned.split, part) for part in (VAL, TEST) if part in assigned.split]
        return self._with_resampling_units(samples, replace(assigned, notes=assigned.notes + notes))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
        return self._with_resampling_units(
            samples, super().as_stored(self._with_series_as_groups(samples), index, copies, run)
        )

    def unseen(
        self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: Any
    ) -> Assignment:
        """Also skip the windows that contain steps or times which the run saw, unless they were its own test rows."""
        assert run.steps is not None
        steps = self.steps
        history = History(**run.step_history)
        was_seen = history.split < (TEST if VAL in run.split else VAL)
        seen = recurring(run.steps, steps.digests) | history.recurring(was_seen, steps)
        seen_times = history.at_times(was_seen, steps) & (history.shared_clock & self.policy.shared_clock)
        new = ~np.isin(index["raw_digest"], run.raw[run.split == TEST])
        notes = [SEEN.at(steps.holding(seen) & new), SEEN_TIME.at(steps.holding(seen_times) & new)]
        keyed = self._with_series_as_groups(samples).with_notes(*notes)
        assigned = super().unseen(keyed, index, copies, run, options, **how)
        return self._with_resampling_units(samples, replace(assigned, notes=[*notes, *assigned.notes]))

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        """Add what `unseen` recognises the training and validation steps by."""
        step_split = np.full(len(self.steps.labels), SKIPPED, np.int8)
        for part in (TEST, VAL, TRAIN):
            step_split[self.steps.within(np.flatnonzero(split == part))] = part
        history = History.of(self.steps, step_split, self.policy.shared_clock)
        seen = self.steps.digests[step_split < TEST]
        return replace(super().record(samples, index, split), steps=seen, step_history=vars(history))

    def findings(self, split: Array) -> list[Finding]:
        series = self.steps.window_series
        tested, trained = (series[split[: len(series)] == part] for part in (TEST, TRAIN))
        same = len(np.intersect1d(tested, trained)) > 1 and not self.policy.per_series
        return [Finding(NOTED, text) for text in [*self.messages, *[SAME_SERIES] * same]]

    def _with_series_as_groups(self, samples: Samples) -> Samples:
        """Use the series as groups, if they stay whole and no groups are declared. Identical series are one group."""
        if _has_groups(samples) or not self.policy.whole:
            return samples
        contents = np.add.reduceat(mix(self.steps.digests, self.steps.order.positions), self.steps.order.starts)
        return samples.with_column("group", pa.array(self._series_to_rows(contents)).cast(pa.large_string()))

    def _series_to_rows(self, of_series: Array) -> Array:
        """Expand one value per series to one per row of the table of samples `[N]`, with 0 for what is no window."""
        return self.steps.padded(of_series[self.steps.order.series_numbers[self.steps.spans.first]])

    def _skip_repeats(self, split: Array, part: int) -> Note:
        """Skip, in place, the windows of a held-out `part` that repeat a sequence of steps from an earlier split."""
        steps = self.steps
        earlier, own = steps.within(np.flatnonzero(split < part)), steps.within(np.flatnonzero(split == part))
        repeated = np.zeros_like(own)
        repeated[own] = recurring(steps.digests[earlier], steps.digests[own])
        repeats = steps.holding(repeated) & (split == part)
        if repeats.sum() == np.sum(split == part):  # skipping them would empty the split
            return ALL_REPEAT.at(repeats)
        split[repeats] = SKIPPED
        return REPEATS.at(repeats)

    def _split_by_steps(self, samples: Samples, options: Options) -> Assignment:
        """Split the steps chronologically, and skip each window whose steps and label are not all in one split.

        With groups, each is used for one period only.
        """
        steps, spans, axis = self.steps, self.steps.spans, self.policy.axis
        given, no_split = read_given(samples, options)
        notes = [no_split, TEST_PART.at((given == TEST) & bool(options.fold))]
        if given.any():
            advice = "Fix the split, or set resplit to true"
            used = samples.with_notes(no_split).used
            refuse_crossing_groups(samples, used, given, f"{options.root}: the given split", advice)
            notes += self._at_held_out_times(given, used) if self.policy.shared_clock else []
        noted = samples.with_notes(*notes)
        rows = np.flatnonzero((given == TRAIN) & ~noted.skipped)
        if not len(rows):
            why = f" All are {HELD_OUT_TIME.text}." if HELD_OUT_TIME in noted.reasons else ""
            raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true.{why}")
        pool = steps.within(rows)
        step_split = np.zeros(len(axis), np.int8)
        later = np.zeros(len(axis), bool)
        shares = shares_to_hold_out(given[noted.used], options)
        later[pool], step_split[pool], shares = split_by_time(axis[pool], axis[pool], shares, options)
        first, last = spans.first[rows], spans.label[rows]
        notes += [LATER_FOLD.at(rows[later[first]]), CROSSES.at(rows[step_split[first] != step_split[last]])]
        given[rows] = step_split[first]
        split = np.where(noted.with_notes(*notes).skipped, SKIPPED, given).astype(np.int8)
        for part in (TRAIN, *shares):
            if part not in split:
                advice = " If the series are independent, set shared_clock to false." if _has_groups(samples) else ""
                raise DataError(
                    f"{options.root}: no window fits in the {np.sum(pool & (step_split == part)):,} steps of "
                    f"{SPLITS[part]}. Lower window, stride, horizon or the number of folds, or raise "
                    f"{SPLITS[part or VAL]}_fraction.{advice}"
                )
        groups = group_digests(samples)
        series = steps.window_series
        if groups.any():
            groups = np.where(groups, groups, steps.padded(series))
            notes.append(_outside_their_period(split, rows[split[rows] != SKIPPED], groups, shares, options))
            split[notes[-1].rows] = SKIPPED
        window_split = split[: len(spans)]
        if self.policy.per_series:
            notes.append(ONE_RECORDING.at((window_split == TEST) & np.isin(series, series[window_split == TRAIN])))
        elif steps.order.times is not None:
            notes += out_of_order(window_split, axis[spans.last])
        return Assignment(split, groups, notes)

    def _at_held_out_times(self, given: Array, rows: Array) -> list[Note]:
        """Skip those of the windows `rows` that overlap in time with a window of a later given split."""
        spans = self.steps.spans
        moments, moment = np.unique(self.policy.axis, return_inverse=True)
        first, last = moment[spans.first[rows]], moment[spans.label[rows]]
        notes = []
        for part in (TRAIN, VAL):
            later = given[rows] > part
            held_out_before = np.cumsum(np.append(0, covered(len(moments), first[later], last[later])))
            overlaps = held_out_before[last + 1] > held_out_before[first]
            notes.append(HELD_OUT_TIME.at(rows[overlaps & (given[rows] == part)]))
        return notes

    def _with_resampling_units(self, samples: Samples, assigned: Assignment) -> Assignment:
        """Set the group keys to the units that confidence intervals count, where those are not the groups."""
        grouped = _has_groups(samples) or self.policy.whole
        if grouped and not self.policy.shared_clock:
            return assigned
        groups = assigned.groups if grouped else None
        return replace(assigned, groups=resampling_units(self.steps, assigned.split, self.policy, groups))


def _outside_their_period(split: Array, rows: Array, groups: Array, shares: dict[int, float], options: Options) -> Note:
    """Give each group among `rows` one split, and skip its windows in the others."""
    period = np.searchsorted([TRAIN, *shares], split[rows])
    try:
        return OTHER_PERIOD.at(rows[group_periods(period, groups[rows], with_train_share(shares)) < 0])
    except DataError as error:
        raise DataError(
            f"{options.root}: series on one clock are split by time too, and {error} Give series_column in place of "
            "group_column or, if the series are independent, set shared_clock to false."
        ) from None


def _has_groups(samples: Samples) -> bool:
    return not is_blank(samples["group"]).all()
