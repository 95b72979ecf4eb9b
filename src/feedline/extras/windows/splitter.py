"""Split overlapping windows without leakage: split whole series, or split the steps and skip windows across a cut."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from feedline.engine.digests import Array, mix
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, pick
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Reason, Samples
from feedline.engine.samples.columns import Column, is_blank
from feedline.engine.split.assign import (
    LATER_FOLD,
    TEST_PART,
    Assignment,
    out_of_order,
    shares_to_hold_out,
    split_by_time,
)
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

MIN_SERIES_PER_CLASS = 3  # to put one in each split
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
    """Splits by group or whole series where it can, and otherwise by time within the series."""

    steps: Steps
    uncut: bool  # each row is a whole series (`window` is null)
    messages: list[str]  # from reading the tables, to report as findings

    @cached_property
    def labels_of_series(self) -> Array | None:
        """Each series' label, if there are several series and each has a constant label. Otherwise None."""
        labels = np.nan_to_num(self.steps.answers, nan=np.inf)
        order = self.steps.order
        constant = np.all((labels[1:] == labels[:-1]).all(axis=1) | changes(order.series)[1:])
        return labels[order.starts, 0] if constant and len(order.starts) > 1 else None

    @cached_property
    def whole(self) -> bool:
        """Whether each series stays in one split.

        A model could recognise a series with a constant label from any part of it. So such series stay whole, provided
        that there are enough of them.
        """
        if self.uncut or (labels := self.labels_of_series) is None:
            return self.uncut
        counts = np.unique(labels, return_counts=True)[1] if not self.steps.features.numbers else len(labels)
        return bool(np.median(counts) >= MIN_SERIES_PER_CLASS)

    def assign_splits(
        self, samples: Samples, strata: Array, index: Array, copies: Array, options: Options
    ) -> Assignment:
        """Draw the split, then skip held-out windows that repeat a sequence of steps from an earlier split."""
        steps, order = self.steps, self.steps.order
        if _has_groups(samples) or self.whole:
            keyed = self._with_series_as_groups(samples)
            if not _has_groups(samples) and options.time_column and order.times is not None:
                start_times = order.times[order.starts]
                if 2 * len(np.unique(start_times)) > len(
                    start_times
                ):  # otherwise each series counts from its own start
                    keyed = keyed.with_column("time", self._series_to_rows(start_times))
            assigned = super().assign_splits(keyed, strata, index, copies, pick(Options, options, time_format="number"))
        else:
            assigned = self._split_by_steps(samples, options)
        split, notes = assigned.split, list(assigned.notes)
        for part in filter(lambda part: part in split, (VAL, TEST)):
            earlier = steps.within(np.flatnonzero(split < part))
            repeated = steps.within(np.flatnonzero(split == part))  # all of this split's steps, until narrowed below
            repeated[repeated.copy()] = recurring(steps.digests[earlier], steps.digests[repeated])
            repeats = steps.holding(repeated) & (split == part)
            # Skipping every window would empty the split, so that case only warns.
            reason = REPEATS if repeats.sum() < np.sum(split == part) else ALL_REPEAT
            notes.append(reason.at(repeats))
            split[repeats & reason.skips] = SKIPPED
        return self._with_resampling_units(samples, replace(assigned, notes=notes))

    def as_stored(self, samples: Samples, index: Array, copies: Array, run: Record) -> Assignment:
        return self._with_resampling_units(
            samples, super().as_stored(self._with_series_as_groups(samples), index, copies, run)
        )

    def unseen(
        self, samples: Samples, index: Array, copies: Array, run: Record, options: Options, **how: bool
    ) -> Assignment:
        """Also skip the windows that contain steps which the run saw, unless they were its own test rows."""
        assert run.steps is not None
        seen = self.steps.holding(recurring(run.steps, self.steps.digests))
        note = SEEN.at(seen & ~np.isin(index["raw_digest"], run.raw[run.split == TEST]))
        assigned = super().unseen(
            self._with_series_as_groups(samples).with_notes(note), index, copies, run, options, **how
        )
        return self._with_resampling_units(samples, replace(assigned, notes=[note, *assigned.notes]))

    def record(self, samples: Samples, index: Array, split: Array) -> Record:
        """Add the digests of the training and validation steps, by which `unseen` recognises them."""
        seen = self.steps.within(np.flatnonzero(split < TEST))
        return replace(super().record(samples, index, split), steps=self.steps.digests[seen])

    def findings(self, split: Array) -> list[Finding]:
        """Report the messages from reading, and any target leakage."""
        findings = [Finding(NOTED, text) for text in self.messages]
        if names := leaking_columns(self.steps, np.flatnonzero(split == TRAIN)):
            text = f"The label all but follows from {some(names)} alone. If that will not be known when the model is "
            findings.append(Finding(GRAVE, text + "used, leave it out with feature_columns."))
        return findings

    def _with_series_as_groups(self, samples: Samples) -> Samples:
        """Use the series as groups, if they stay whole and no groups are declared. Identical series are one group."""
        if _has_groups(samples) or not self.whole:
            return samples
        contents = np.add.reduceat(mix(self.steps.digests, self.steps.order.places()), self.steps.order.starts)
        return samples.with_column("group", self._series_to_rows(contents).cast(pa.large_string()))

    def _series_to_rows(self, of_series: Array) -> Column:
        """Expand one value per series to a column `[N]` of the table of samples, with 0 for skipped files."""
        values = self.steps.order.spread(of_series)[self.steps.spans.first]
        return pa.array(np.pad(values, (0, self.steps.rows - len(values))))

    def _split_axis(self) -> Array:
        """Return the value `[T]` along which the steps are split: their time, or else their row in the tables.

        If each series has a constant label, it is the relative position in the series instead. Then every series is
        cut, as otherwise a split would lack classes.
        """
        order = self.steps.order
        if self.labels_of_series is None:
            return order.rows if order.times is None else order.times
        return np.asarray(order.places() / order.spread(np.diff(order.starts, append=len(order.rows))))

    def _split_by_steps(self, samples: Samples, options: Options) -> Assignment:
        """Split the steps chronologically, and skip each window whose steps and label are not all in one split."""
        steps, spans = self.steps, self.steps.spans
        axis = self._split_axis()
        given, no_split = read_given(samples, options)
        notes = [no_split, TEST_PART.at((given == TEST) & bool(options.fold))]
        noted = samples.with_notes(*notes)
        rows = np.flatnonzero((given == TRAIN) & ~noted.skipped)
        if not len(rows):
            raise DataError(f"{options.root}: the given split has no training rows. Set resplit to true.")
        pool = steps.within(rows)
        step_split = np.zeros(len(axis), np.int8)
        later = np.zeros(len(axis), bool)
        shares = shares_to_hold_out(given[noted.used], options)
        later[pool], step_split[pool], shares = split_by_time(axis[pool], axis[pool], shares, options)
        first, last = spans.first[rows], spans.last[rows] + spans.horizon
        notes += [LATER_FOLD.at(rows[later[first]]), CROSSES.at(rows[step_split[first] != step_split[last]])]
        given[rows] = step_split[first]
        split = np.where(noted.with_notes(*notes).skipped, SKIPPED, given).astype(np.int8)
        for part in (TRAIN, *shares):
            if part not in split:
                raise DataError(
                    f"{options.root}: no window fits in the {np.sum(pool & (step_split == part)):,} steps of "
                    f"{SPLITS[part]}. Lower window, stride, horizon or the number of folds, or raise "
                    f"{SPLITS[part or VAL]}_fraction."
                )
        span_split = split[: len(spans.first)]
        if self.labels_of_series is not None:
            series = steps.order.series[spans.first]
            notes.append(ONE_RECORDING.at((span_split == TEST) & np.isin(series, series[span_split == TRAIN])))
        elif steps.order.times is not None:
            notes += out_of_order(span_split, axis[spans.last])
        return Assignment(split, np.zeros(len(split), np.uint64), notes)

    def _with_resampling_units(self, samples: Samples, assigned: Assignment) -> Assignment:
        """Unless there are groups or whole series, set the group keys to the units that confidence intervals count."""
        if _has_groups(samples) or self.whole:
            return assigned
        axis = self._split_axis() if self.labels_of_series is None else None
        return replace(assigned, groups=units(self.steps, assigned.split, axis))


def _has_groups(samples: Samples) -> bool:
    return not is_blank(samples["group"]).all()
