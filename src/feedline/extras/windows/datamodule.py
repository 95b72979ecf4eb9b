"""The DataModule for time series in tables, with one time step in each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import ClassVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lightning import Callback
from torch import nn

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import DecodedDataset, FittedSplit, Modality, Statistics, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Collate
from feedline.engine.options import Options, listed, pick
from feedline.engine.samples import TEST, Reason, Samples
from feedline.engine.samples.columns import Column, is_blank, legible, map_text, repeated
from feedline.engine.split.given import read_given
from feedline.extras.windows.clock import refuse_other_steps
from feedline.extras.windows.cut import cut, lines
from feedline.extras.windows.features import choose
from feedline.extras.windows.modality import Slices, Windows
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import sort_steps
from feedline.extras.windows.policy import choose_policy
from feedline.extras.windows.rules import ChooseRule, describe_winner
from feedline.extras.windows.splitter import WindowSplitter
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.tables import find_tables, read_tables

MAX_WINDOW_VALUES = 1 << 22  # in a window
NO_VALUES = Reason("no feature has had a value yet", grave=True)
FILLED = Reason("has missing values, which are filled", skips=False)


@dataclass(eq=False)
class WindowDataModule(WindowOptions, DataModule):
    """Windows of a table with a step in each row, of a folder of such tables, or of class folders of them."""

    many_rows_in_an_input: ClassVar[bool] = True
    __decoded = cast(DecodedDataset | None, None)
    __strict = True
    __inputs = cast(DecodedDataset | None, None)

    def check_options(self) -> None:
        super().check_options()
        if any(map(self.user_code().has, ("read", "read_file", "read_target"))):
            raise DataError(f"{type(self).__name__} reads its tables itself. Write yours in prepare_data, as Parquet.")

    def find_samples(self) -> Samples:
        """List the tables, each with any label, group or split that applies to all its steps."""
        return find_tables(self, needs_labels=True)

    def used_layout(self) -> bool:
        return True

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        if self.root.is_file():
            yield Idle(("table", "pattern", "include", "conflicts"), "root is one table")
        if self.window is None:
            yield Idle(("stride", "whole_series"), "each series is one row")
        if len(cast(Steps, fitted.decoded.store).order.starts) == 1:
            yield Idle(("whole_series", "shared_clock"), "there is only one series")
        if not is_blank(fitted.samples["group"]).all():
            yield Idle(("whole_series",), "groups always stay whole")
        if self.target != "class":
            yield Idle(("linear_rules",), "target is not class")
        if cast(Steps, fitted.decoded.store).order.times is None:
            yield Idle(("max_gap", "time_format"), "the steps have no times")

    def make_modality(self) -> Modality:
        """Return a placeholder that needs no data. The decoded dataset has the real `Windows`, with its steps."""
        return Modality()

    def decode_samples(self) -> DecodedDataset:
        run = self.restored_run()
        statistics = run.statistics if run else {}
        # Lightning restores a run after setup, and its features must win.
        stale = (
            self.__decoded
            and run
            and (
                list(cast(Steps, self.__decoded.store).features.values) != statistics["features"]
                or self.__strict != _is_strict(statistics)
            )
        )
        if not self.__decoded or stale:
            self.__strict = _is_strict(statistics)
            self.__decoded = open_windows(self.find_samples(), self.make_target(), self, statistics)
        return self.__decoded

    def open_inputs(self, path: Path) -> DecodedDataset:
        self.root = path
        self.table = self.pattern = None
        run = self.restored_run()
        assert run is not None
        self.__inputs = open_windows(find_tables(self, needs_labels=False), None, self, run.statistics)
        return self.__inputs

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        assert isinstance(store, Steps)
        return Windows(store, whole=False).step_statistics(train_rows, self.clip_spikes)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """Windows are slices of the scaled steps, and are not augmented."""
        return Slices(cast(Steps, (self.__inputs or self.decode_samples()).store), statistics)

    make_train_transform = make_eval_transform

    def model_callbacks(self) -> list[Callback]:
        return [ChooseRule()] if self.linear_rules else []

    def describe_network(self, net: nn.Module) -> str | None:
        fitted = self.fitted_state()
        return describe_winner(net, fitted.statistics) if fitted else None


def open_windows(files: Samples, target: Target | None, options: WindowOptions, run: Statistics) -> DecodedDataset:
    """Read the tables, sort their steps, choose the features, and cut the series into windows.

    Args:
        files: The tables, from `find_tables`.
        target: Parses the labels. None for inputs to predict.
        options: The DataModule's options.
        run: The statistics of a restored run, whose features are then used. Empty for a new run.

    Returns:
        A decoded dataset whose samples are the windows.
    """
    named = [str(name).strip() for name in listed(options.feature_columns)]
    categories = list(run.get("categories", ())) if run else named
    names = ([*run["features"], *categories] if run else named) or None
    files, columns, roles = read_tables(files, options, names, categories, target is not None)
    order, messages = sort_steps(files.texts("id", files.used), columns, roles, options, _is_strict(run))
    if run.get("step"):
        refuse_other_steps(order.intervals(), order.series, run["step"], options)
    roles = roles.select([name for name in roles.column_names if not name.startswith("time:")]).take(order.rows)
    labels = {columns.name(role[6:]): roles[role] for role in roles.column_names if role.startswith("label:")}
    columns.roles.clear()
    columns.unread.clear()
    pa.default_memory_pool().release_unused()  # or Arrow would keep the memory of the timestamp strings
    features = choose(columns, labels, order, options, names, run)

    per_step = Samples(repeated("", len(roles)), group=roles["group"], split=roles["split"])
    if target:
        per_step = per_step.with_column("label", _label_column(features.numbers or labels, options))
        per_step = target.screen(per_step, pick(Options, options, decimal=".", fill_values=[]))
    spans = cut(order, options, target is not None)
    if target and options.window is None and spans.windows == 1:
        raise DataError(
            f"{options.root} is one series, with a step on each line. Set series_column or window. If each line is a "
            "whole series, give --config configs/series.yaml, with no window."
        )
    values = (int((spans.last - spans.first)[: spans.windows].max()) + 1) * len(features.values)
    if values > MAX_WINDOW_VALUES:
        raise DataError(
            f"A window has {values:,} values, past the limit of {MAX_WINDOW_VALUES:,}. Set a shorter window."
        )
    samples = lines(
        spans, order, files, columns.counts, per_step.unlabelled() if options.target == "steps" else per_step
    )
    all_missing = reduce(np.logical_and, map(np.isnan, features.values.values()))
    samples = samples.with_notes(NO_VALUES.at(all_missing[spans.last]))
    samples = samples.with_notes(FILLED.at((spans.sums(features.filled) > 0) & ~samples.skipped[: spans.windows]))
    if not len(samples.used):
        raise DataError(f"{options.root}: no window can be used, such as {samples.cell('id', 0)}: {samples.said[0]}.")

    pa.default_memory_pool().release_unused()
    steps = Steps(order, features, per_step["label"], target or Target(), spans, len(samples))
    policy = choose_policy(steps, options, TEST in read_given(samples, options)[0] and not options.fold)
    splitter = WindowSplitter(steps, policy, [*messages, *features.said])
    if policy.whole:  # so that the paths can be searched for undeclared groups
        samples = samples.with_column("file", pc.replace_substring_regex(samples["id"], r":\d+-\d+$", ""))
    return DecodedDataset(
        options.root, Windows(steps, policy.whole), samples, steps, np.arange(len(samples)), splitter=splitter
    )


def _is_strict(run: Statistics) -> bool:
    """False for a run of 0.2.0, which did not know its step."""
    return not run or "step" in run


def _label_column(labels: dict[str, Column], options: WindowOptions) -> Column:
    """Combine the label columns into the one column that a target parses: text, or a struct with a field for each."""
    if not labels or (len(labels) > 1 and options.target == "steps"):
        raise DataError(f"{options.root}: set label_column to the one column of labels.")
    if len(labels) == 1 and options.target != "numbers":
        return map_text(next(iter(labels.values())), legible)
    return pc.make_struct(*labels.values(), field_names=list(labels))
