"""Split the steps, and keep the windows that lie on one side."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, pick
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Reason, Samples
from feedline.engine.samples.columns import Column, is_blank
from feedline.engine.split.assign import LATER_FOLD, TEST_PART, Assignment, by_time, out_of_order, shares_to_hold_out
from feedline.engine.split.findings import GRAVE, NOTED, Finding
from feedline.engine.split.given import read_given
from feedline.engine.split.record import Record
from feedline.engine.split.splitter import Splitter
from feedline.engine.split.unseen import SEEN
from feedline.extras.windows.leakage import leaking_columns
from feedline.extras.windows.order import changes
from feedline.extras.windows.recur import recurring
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.units import units

FEWEST_SERIES = 3  # of a class, to put one on each side
CROSSES = Reason("has steps on both sides of a cut")
REPEATS = Reason("repeats steps of an earlier split")
ALL_REPEAT = Reason("repeats steps of an earlier split, as all of its split does", skips=False, grave=True)
ONE_RECORDING = Reason(
    "of a series that is in training too, as a class has too few to hold one out. The score says little about new ones",
    skips=False,
    grave=True,
)


@dataclass(frozen=True)
class WindowSplitter(Splitter):
    steps: Steps
    uncut: bool  # a row is a whole series
    said: list[str]

    @cached_property
    def labels_of_series(self) -> Array | None:
        """Where there are several series, and each has one label throughout."""
        answers, order = np.nan_to_num(self.steps.answers, nan=np.inf), self.steps.order
        steady = np.all((answers[1:] == answers[:-1]).all(axis=1) | changes(order.series)[1:])
        return answers[order.starts, 0] if steady and len(order.starts) > 1 else None

    @cached_property
    def whole(self) -> bool:
        """A model could know such a series by any part of it, so each stays on one side if there are enough."""
        if self.uncut or (labels := self.labels_of_series) is None:
            return self.uncut
        counts = np.unique(labels, return_counts=True)[1] if not self.steps.features.numbers else len(labels)
        return bool(np.median(counts) >= FEWEST_SERIES)

    def assign_splits(
        self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options
    ) -> Assignment:
        steps, order = self.steps, self.steps.order
        if _grouped(samples) or self.whole:
            keyed = self._with_series(samples)
            if not _grouped(samples) and options.time_column and order.times is not None:
                begun = order.times[order.starts]
                if 2 * len(np.unique(begun)) > len(begun):  # otherwise each series counts from its own start
                    keyed = keyed.with_column("time", self._of_rows(begun))
            assigned = super().assign_splits(keyed, strata, index, copies, pick(Options, options, time_format="number"))
        else:
            assigned = self._by_steps(samples, options)
        split, notes = assigned.split, list(assigned.notes)
        for part in filter(lambda part: part in split, (VAL, TEST)):
            earlier, own = (steps.within(np.flatnonzero(rows)) for rows in (split < part, split == part))
            own[own.copy()] = recurring(steps.digests[earlier], steps.digests[own])
            repeats = steps.holding(own) & (split == part)
            notes.append((REPEATS if repeats.sum() < np.sum(split == part) else ALL_REPEAT).at(repeats))
            split[repeats & notes[-1].reason.skips] = SKIPPED
        return self._in_units(samples, replace(assigned, notes=notes))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
        return self._in_units(samples, super().as_stored(self._with_series(samples), index, copies, run))

    def unseen(
        self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: bool
    ) -> Assignment:
        assert run.steps is not None
        seen = self.steps.holding(recurring(run.steps, self.steps.digests))
        note = SEEN.at(seen & ~np.isin(index["raw_digest"], run.raw[run.split == TEST]))
        assigned = super().unseen(self._with_series(samples).noting(note), index, copies, run, options, **how)
        return self._in_units(samples, replace(assigned, notes=[note, *assigned.notes]))

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        seen = self.steps.within(np.flatnonzero(split < TEST))
        return replace(super().record(samples, index, split), steps=self.steps.digests[seen])

    def findings(self, split: Array) -> list[Finding]:
        findings = [Finding(NOTED, text) for text in self.said]
        if names := leaking_columns(self.steps, np.flatnonzero(split == TRAIN)):
            text = f"The label all but follows from {some(names)} alone. If that will not be known when the model is "
            findings.append(Finding(GRAVE, text + "used, leave it out with feature_columns."))
        return findings

    def _with_series(self, samples: Samples) -> Samples:
        """As the groups, if they are to stay whole and no others are declared. Copies of a series are one."""
        if _grouped(samples) or not self.whole:
            return samples
        contents = np.add.reduceat(mix(self.steps.digests, self.steps.order.places()), self.steps.order.starts)
        return samples.with_column("group", self._of_rows(contents).cast(pa.large_string()))

    def _of_rows(self, of_series: Array) -> Column:
        values = self.steps.order.spread(of_series)[self.steps.spans.first]
        return pa.array(np.pad(values, (0, self.steps.rows - len(values))))

    def _clock(self) -> Array:
        """What the steps are cut by. Where each series is of one class, each is cut, or a side would lack classes."""
        order = self.steps.order
        if self.labels_of_series is None:
            return order.rows if order.times is None else order.times
        return np.asarray(order.places() / order.spread(np.diff(order.starts, append=len(order.rows))))

    def _by_steps(self, samples: Samples, options: Options) -> Assignment:
        steps, spans, clock = self.steps, self.steps.spans, self._clock()
        given, without = read_given(samples, options)
        notes = [without, TEST_PART.at((given == TEST) & bool(options.fold))]
        left = samples.noting(*notes)
        if not len(rows := np.flatnonzero((given == TRAIN) & ~left.skipped)):
            raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true.")
        pool, side, later = steps.within(rows), np.zeros(len(clock), np.int8), np.zeros(len(clock), bool)
        shares = shares_to_hold_out(given[left.used], options)
        later[pool], side[pool], shares = by_time(clock[pool], clock[pool], shares, options)
        first, last = spans.first[rows], spans.last[rows] + spans.horizon
        notes += [LATER_FOLD.at(rows[later[first]]), CROSSES.at(rows[side[first] != side[last]])]
        given[rows] = side[first]
        split = np.where(left.noting(*notes).skipped, SKIPPED, given).astype(np.int8)
        if (part := next((part for part in (TRAIN, *shares) if part not in split), None)) is not None:
            raise DataError(
                f"{options.root}: no window fits in the {np.sum(pool & (side == part)):,} steps of {SPLITS[part]}. "
                f"Lower window, stride, horizon or the number of folds, or raise {SPLITS[part or VAL]}_fraction."
            )
        sides = split[: len(spans.first)]
        if self.labels_of_series is not None:
            series = steps.order.series[spans.first]
            notes.append(ONE_RECORDING.at((sides == TEST) & np.isin(series, series[sides == TRAIN])))
        elif steps.order.times is not None:
            notes += out_of_order(sides, clock[spans.last])
        return Assignment(split, np.zeros(len(split), np.uint64), notes)

    def _in_units(self, samples: Samples, assigned: Assignment) -> Assignment:
        if _grouped(samples) or self.whole:
            return assigned
        clock = self._clock() if self.labels_of_series is None else None
        return replace(assigned, groups=units(self.steps, assigned.split, clock))


def _grouped(samples: Samples) -> bool:
    return not is_blank(samples["group"]).all()
