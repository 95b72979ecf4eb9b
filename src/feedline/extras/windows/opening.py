"""From a list of tables to a decoded dataset whose samples are windows."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.core import DecodedDataset, Statistics, Target
from feedline.engine.errors import DataError
from feedline.engine.options import Options, listed, pick
from feedline.engine.samples import TEST, Reason, Samples
from feedline.engine.samples.columns import Column, legible, map_text, repeated
from feedline.engine.split.given import read_given
from feedline.extras.windows.clock import step_times
from feedline.extras.windows.columns import Table, TableReader
from feedline.extras.windows.cut import cut_windows, window_samples
from feedline.extras.windows.features import Features, select_features
from feedline.extras.windows.legacy import is_legacy, legacy_steps
from feedline.extras.windows.modality import Windows
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order, sort_steps
from feedline.extras.windows.policy import choose_policy
from feedline.extras.windows.splitter import WindowSplitter
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.tables import read_tables
from feedline.extras.windows.timing import describe_times, refuse_other_rates, without_repeats
from feedline.extras.windows.undeclared import ask_about_columns

MAX_WINDOW_VALUES = 1 << 22
NO_VALUES = Reason("no feature has had a value yet", grave=True)
FILLED = Reason("has missing values, which are filled", skips=False)


def open_windows(files: Samples, target: Target | None, options: WindowOptions, run: Statistics) -> DecodedDataset:
    """Read the tables, sort their steps, select the features, and cut the series into windows.

    Args:
        files: The tables, from `find_tables`.
        target: Parses the labels. None for inputs to predict.
        options: The options of the DataModule.
        run: The statistics of a restored run, whose features are then used. Empty for a new run.
    """
    names = categories = [str(name).strip() for name in listed(options.feature_columns)]
    if run:
        categories = list(run["categories"])
        names = run["features"] + categories
    files, table = read_tables(files, TableReader(options.decimal, names, categories), options, bool(target))
    table = legacy_steps(table, options) if is_legacy(run) else _checked_steps(table, options)
    order = Order.of(table, options)
    messages = table.messages
    messages += describe_times(order, options)
    if run.get("step"):
        refuse_other_rates(order, run["step"], options)
    features = select_features(table, order, options, names, run)
    per_step = Samples(repeated("", len(order.rows)), group=table.columns["group"], split=table.columns["split"])
    del table
    pa.default_memory_pool().release_unused()  # or Arrow would keep the table's memory
    if target:
        per_step = per_step.with_column("label", _label_column(features, options))
        per_step = target.screen(per_step, pick(Options, options, decimal=".", fill_values=[]))

    spans = cut_windows(order, options, bool(target))
    if target and options.window is None and len(spans) == 1:
        raise DataError(
            f"{options.root} is one series, with a step on each line. Set series_column or window. If each line is a "
            "whole series, give --config configs/series.yaml, with no window."
        )
    values = int(spans.lengths.max()) * len(features.values)
    if values > MAX_WINDOW_VALUES:
        raise DataError(
            f"A window has {values:,} values, past the limit of {MAX_WINDOW_VALUES:,}. Set a shorter window."
        )
    samples = window_samples(spans, order, files, per_step.unlabelled() if options.target == "steps" else per_step)
    all_missing = reduce(np.logical_and, map(np.isnan, features.values.values()))
    samples = samples.with_notes(NO_VALUES.at(all_missing[spans.last]))
    samples = samples.with_notes(FILLED.at((spans.sums(features.filled) > 0) & ~samples.skipped[: len(spans)]))
    if samples.skipped.all():
        raise DataError(f"{options.root}: no window can be used, such as {samples.cell('id', 0)}: {samples.said[0]}.")

    pa.default_memory_pool().release_unused()
    steps = Steps(order, features, per_step["label"], target or Target(), spans, len(samples))
    policy = choose_policy(steps, options, TEST in read_given(samples, options)[0] and not options.fold)
    if policy.whole:  # so that the paths can be searched for undeclared groups
        samples = samples.with_column("file", pc.replace_substring_regex(samples["id"], r":\d+-\d+$", ""))
    splitter = WindowSplitter(steps, policy, messages)
    modality = Windows(steps, policy.whole)
    return DecodedDataset(options.root, modality, samples, steps, np.arange(len(samples)), splitter=splitter)


def _checked_steps(table: Table, options: WindowOptions) -> Table:
    """Sort the steps, ask about undeclared times and series, and drop the rows that were logged twice."""
    table = sort_steps(table, step_times(table, options), options)
    order = Order.of(table, options)
    ask_about_columns(table, order, options)
    return without_repeats(table, order)


def _label_column(features: Features, options: WindowOptions) -> Column:
    """Combine the label columns into the one column that a target parses: text, or a struct with a field for each."""
    labels = features.numbers or features.labels
    if not labels or (len(labels) > 1 and options.target == "steps"):
        raise DataError(f"{options.root}: set label_column to the one column of labels.")
    if len(labels) == 1 and not features.numbers:
        return map_text(next(iter(labels.values())), legible)
    return pc.make_struct(*labels.values(), field_names=list(labels))
