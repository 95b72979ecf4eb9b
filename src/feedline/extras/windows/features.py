"""Select the feature columns, and forward-fill their missing values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.features import holds_categories, is_declared_category
from feedline.engine.samples.columns import Column, end_to_end, factorize, is_blank
from feedline.engine.samples.numbers import Fills, find_sentinels, without_sentinels
from feedline.extras.windows.columns import ABSENT, Columns, is_row_number
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order, changes
from feedline.extras.windows.undeclared import names_a_series

MAX_CLASSES = 100  # of a label that is one-hot encoded as a feature


@dataclass(frozen=True)
class Features:
    """The model's inputs for all T steps, in sorted order."""

    values: dict[str, Array]  # [T] per feature, forward-filled. NaN before a series' first value
    categories: dict[str, Column]  # [T] per categorical feature, as text. Training rows decide its one-hot columns
    filled: Array  # [T] whether some feature was missing at the step
    fills: Fills
    numbers: dict[str, Array]  # [T] per regression label, with NaN where missing. Empty for other targets
    continued: list[int]  # the feature index of each regression label, if all of them are features too
    own_past: tuple[str, ...]  # the features that are the labels' earlier values
    said: list[str]  # messages for the user


def choose(
    columns: Columns,
    labels: dict[str, Column],
    order: Order,
    options: WindowOptions,
    names: list[str] | None,
    run: Statistics,
) -> Features:
    """Select and clean the features. With a horizon, the label's own past is a feature too.

    Args:
        columns: The parsed tables. The blocks of usable columns are removed from it, to free their memory.
        labels: The label columns as text, already in the order of the steps.
        order: The order of the steps.
        options: The options of the DataModule.
        names: The features to use. With None, every numeric column that is no row number, time or id.
        run: The statistics of a restored run, with its sentinel values and categories. Empty for a new run.
    """
    faults = {name: columns.why_unusable(name) for name in columns.numbers}
    categories = {}
    for name, blocks in columns.categories.items():
        if faults.get(name, ABSENT) != ABSENT and (
            run
            or is_declared_category(name, options)
            or holds_categories(name, columns.count_numbers(name), columns.non_numeric[name])
        ):
            texts = end_to_end([block.cast(pa.large_string()) for block in blocks])
            categories[name] = texts.take(order.rows)
            del faults[name]
    values = {}
    for name in [name for name, fault in faults.items() if not fault or (names and fault == "empty")]:
        written = np.concatenate(columns.numbers.pop(name))
        values[name] = written[order.rows]
        if names is None and (fault := _not_a_measurement(name, written, order)):
            faults[name] = fault
            del values[name]
    numbers = {}
    if options.target == "numbers":
        numbers = {name: _numeric_label(columns, label, name) for name, label in labels.items()}
    fills = find_sentinels(values | numbers, options.fill_values, run.get("fills", {}))
    for name, column in (values | numbers).items():
        without_sentinels(column, fills.get(name, []))
    own_past = (numbers or _label_features(columns, labels, names)) if options.horizon else {}
    values |= own_past
    if names is not None:
        _refuse_missing(names, values | categories, faults, labels, options)
        values = {name: values[name] for name in names if name not in categories}
    left_out = some((f"{name} ({fault})" for name, fault in faults.items() if fault), 20)
    if not values:
        raise DataError(f"{options.root} has no column of numbers to learn from. Left out: {left_out or 'none'}.")

    messages = [f"The features are {some([*values, *(f'{name} (one-hot)' for name in categories)], 20)}."]
    if left_out:
        messages[0] += f" Left out: {left_out}."
    if columns.totals:
        messages.append(f"The last row of {some(columns.totals)} is one of totals, and is no step.")
    if fills:
        messages.append(
            f"Taken for missing: {some(sorted({f'{value:.10g}' for one in fills.values() for value in one}))} in "
            f"{some(fills)}. If such values are real, set fill_values to []."
        )
    filled = np.zeros(len(order.rows), bool)
    missing_counts = {}
    for name, column in values.items():
        missing = np.isnan(column)
        if missing.any():
            values[name] = forward_fill(column, order.begins)
            missing_counts[name] = int(missing.sum())
            filled |= missing
    if missing_counts:
        each = some(f"{name} {count:,}" for name, count in sorted(missing_counts.items(), key=lambda hole: -hole[1]))
        messages.append(f"{counted(sum(missing_counts.values()), 'missing value')} filled from the past: {each}.")
    continued = [list(values).index(name) for name in numbers] if numbers.keys() <= values.keys() else []
    return Features(values, categories, filled, fills, numbers, continued, tuple(own_past), messages)


def forward_fill(values: Array, begins: Array) -> Array:
    """Forward-fill the NaNs of `values` `[T]`, starting afresh wherever the mask `begins` is true."""
    return np.asarray(values[np.maximum.accumulate(np.where(begins | ~np.isnan(values), np.arange(len(values)), 0))])


def _not_a_measurement(name: str, written: Array, order: Order) -> str:
    """Why this column `[T]`, in the tables' order, is no feature by default. Empty if it is one."""
    values = written[order.rows]
    if is_row_number(written) or is_row_number(values):
        return "a row number"
    within = ~changes(order.series)[1:]
    deltas = np.diff(values)[within]
    if names_a_series(name) and not np.any(np.abs(deltas) > 0):
        return "an id"
    if len(deltas) < 2 or max(np.mean(deltas >= 0), np.mean(deltas <= 0)) < 0.99:
        return ""
    intervals = np.ones(len(deltas)) if order.times is None else np.diff(order.times)[within]
    rates = deltas[intervals > 0] / intervals[intervals > 0]
    usual = np.median(rates) if len(rates) else 0
    return "a time" if usual and np.mean(np.abs(rates / usual - 1) < 0.25) > 0.99 else ""


def _numeric_label(columns: Columns, label: Column, name: str) -> Array:
    values, non_numeric = columns.read_float64(label, name)
    if non_numeric > len(values) / 10:
        raise DataError(f"{counted(non_numeric, 'cell')} of {name!r} are no numbers. Check label_column and target.")
    return values


def _label_features(columns: Columns, labels: dict[str, Column], names: list[str] | None) -> dict[str, Array]:
    """Turn each label into features `[T]`: the label itself if it is numeric, or else one-hot columns `name=class`."""
    features = {}
    for name, label in labels.items():
        values, non_numeric = columns.read_float64(label, name)
        classes, codes = factorize(label)
        known = [one.removeprefix(f"{name}=") for one in names or () if one.startswith(f"{name}=")]
        if not non_numeric and not known:
            features[name] = values
        elif len(classes) > MAX_CLASSES:
            raise DataError(f"With a horizon, {name!r} may have {MAX_CLASSES} classes, and has {len(classes):,}.")
        else:
            for one in known or filter(None, classes):
                one_hot = codes == (classes.index(one) if one in classes else -1)
                features[f"{name}={one}"] = np.where(is_blank(label), np.nan, one_hot).astype(np.float32)
    return features


def _refuse_missing(
    names: list[str],
    values: dict[str, Array],
    faults: dict[str, str],
    labels: dict[str, Column],
    options: WindowOptions,
) -> None:
    """Raise a DataError if a requested feature is unusable or absent, or is the label and there is no horizon."""
    for name in names:
        if name in labels and not options.horizon:
            raise DataError(f"{name!r} is the label, so it is a feature only with a horizon. Change feature_columns.")
        if name not in values:
            why = faults.get(name) or "not there, or has another role"
            raise DataError(f"{options.root}: the feature {name!r} is {why}. Check the table and feature_columns.")
