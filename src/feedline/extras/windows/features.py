"""Select the feature columns, and forward-fill their missing values.

What is a number, a category or a sentinel such as -9999 goes by the same rules as for any table's `feature_columns`.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.features import holds_categories, is_declared_category
from feedline.engine.readers.header import plain
from feedline.engine.samples.columns import Column, as_text, factorize, is_blank
from feedline.engine.samples.numbers import MAX_STRAY, Fills, find_sentinels, without_sentinels
from feedline.extras.windows.columns import Table, is_row_number, parse_column, with_role
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order, changes
from feedline.extras.windows.undeclared import names_a_series

MAX_CLASSES = 100  # of a label that is one-hot encoded as a feature


@dataclass(frozen=True)
class Features:
    """The model's inputs and labels for all T steps, in sorted order."""

    values: dict[str, Array]  # [T] per feature, forward-filled. NaN before a series' first value
    categories: dict[str, Column]  # [T] per categorical feature, as text. Training rows decide its one-hot columns
    filled: Array  # [T] whether some feature was missing at the step
    fills: Fills
    labels: dict[str, Column]  # [T] per label column, as text
    numbers: dict[str, Array]  # [T] per regression label, with NaN where missing. Empty for other targets
    continued: list[int]  # the feature index of each regression label, if all of them are features too
    own_past: tuple[str, ...]  # the features that are the labels' earlier values


def select_features(table: Table, order: Order, options: WindowOptions, names: list[str], run: Statistics) -> Features:
    """Select and clean the features. With a horizon, the label's own past is a feature too.

    Args:
        table: The sorted steps. Its `messages` gain what was used, left out and filled.
        order: Their series and times.
        options: The options of the DataModule.
        names: The features to use. If empty, every numeric column that is no row number, time or id.
        run: The statistics of a restored run, with its sentinel values and categories. Empty for a new run.
    """
    faults = dict.fromkeys(table.absent, "not in every table")
    values, categories = {}, {}
    for name, column in with_role(table.columns, "number").items():
        if names and name not in names:
            continue
        parsed = np.asarray(column).copy()
        known, strays = int(np.sum(~np.isnan(parsed))), column.null_count
        if run:
            is_category = name in run["categories"]
        else:
            is_category = bool(names) and (is_declared_category(name, options) or holds_categories(name, known, strays))
        if is_category:
            categories[name] = as_text(table.columns[f"text:{name}"])
        elif strays > MAX_STRAY * (known + strays):
            faults[name] = "not numbers"
        elif not names and (fault := _not_a_measurement(name, parsed, table, order)):
            faults[name] = fault
        else:
            values[name] = parsed

    spellings = {plain(name): name for name in names}
    written = with_role(table.columns, "label").items()
    labels = {spellings.get(plain(name), name.strip()): as_text(label) for name, label in written}
    numbers = _numeric_labels(labels, table, options) if options.target == "numbers" else {}
    fills = find_sentinels(values | numbers, options.fill_values, run.get("fills", {}))
    for name, sentinels in fills.items():
        without_sentinels((values | numbers)[name], sentinels)
    own_past = (numbers or _class_features(labels, table, options, names)) if options.horizon else {}
    values |= own_past

    for name in names:
        if name in labels and not options.horizon:
            raise DataError(f"{name!r} is the label, so it is a feature only with a horizon. Change feature_columns.")
        if name not in values and name not in categories:
            why = faults.get(name, "not there, or has another role")
            raise DataError(f"{options.root}: the feature {name!r} is {why}. Check the table and feature_columns.")
    values = {name: values[name] for name in names or values if name not in categories}
    left_out = some((f"{name} ({fault})" for name, fault in faults.items()), 20)
    if not values:
        raise DataError(f"{options.root} has no column of numbers to learn from. Left out: {left_out or 'none'}.")
    used = some([*values, *(f"{name} (one-hot)" for name in categories)], 20)
    table.messages.append(f"The features are {used}." + (f" Left out: {left_out}." if left_out else ""))
    if fills:
        taken = some(sorted({f"{value:.10g}" for one in fills.values() for value in one}))
        table.messages.append(
            f"Taken for missing: {taken} in {some(fills)}. If such values are real, set fill_values to []."
        )
    filled = _fill_missing(values, order, table.messages)
    continued = [list(values).index(name) for name in numbers] if numbers.keys() <= values.keys() else []
    return Features(values, categories, filled, fills, labels, numbers, continued, tuple(own_past))


def forward_fill(values: Array, begins: Array) -> Array:
    """Forward-fill the NaNs of `values` `[T]`, starting afresh wherever the mask `begins` is true."""
    return np.asarray(values[np.maximum.accumulate(np.where(begins | ~np.isnan(values), np.arange(len(values)), 0))])


def _fill_missing(values: dict[str, Array], order: Order, messages: list[str]) -> Array:
    """Forward-fill each feature in the dict, and add a message. Returns a mask `[T]` of the steps that lacked one."""
    filled = np.zeros(len(order.rows), bool)
    counts: Counter[str] = Counter()
    for name, column in values.items():
        missing = np.isnan(column)
        if missing.any():
            values[name] = forward_fill(column, order.begins)
            counts[name] = missing.sum()
            filled |= missing
    if counts:
        each = some(f"{name} {count:,}" for name, count in counts.most_common())
        messages.append(f"{counted(counts.total(), 'missing value')} filled from the past: {each}.")
    return filled


def _not_a_measurement(name: str, values: Array, table: Table, order: Order) -> str:
    """Return why a numeric column `[T]` is no feature by default, or "" if it is one."""
    if np.isnan(values).all():
        return "empty"
    if name in table.row_numbers or is_row_number(values):
        return "a row number"
    within = ~changes(order.series)[1:]
    deltas = np.diff(values)[within]
    if names_a_series(name) and not np.any(np.abs(deltas) > 0):
        return "an id"
    if len(deltas) < 2 or max(np.mean(deltas >= 0), np.mean(deltas <= 0)) < 0.99:
        return ""
    intervals = np.diff(order.clock)[within]
    rates = deltas[intervals > 0] / intervals[intervals > 0]
    usual = np.median(rates) if len(rates) else 0
    return "a time" if usual and np.mean(np.abs(rates / usual - 1) < 0.25) > 0.99 else ""


def _numeric_labels(labels: dict[str, Column], table: Table, options: WindowOptions) -> dict[str, Array]:
    numbers = {}
    for name, label in labels.items():
        numbers[name], stray = parse_column(name, label, options.decimal, table.decimal)
        if stray.mean() > MAX_STRAY:
            cells = counted(stray.sum(), "cell")
            raise DataError(f"{cells} of {name!r} are no numbers. Check label_column and target.")
    return numbers


def _class_features(
    labels: dict[str, Column], table: Table, options: WindowOptions, names: list[str]
) -> dict[str, Array]:
    """Turn each label into features `[T]`: the label itself if it is numeric, or else one-hot columns `name=class`."""
    features = {}
    for name, label in labels.items():
        values, stray = parse_column(name, label, options.decimal, table.decimal)
        classes, codes = factorize(label)
        known = [one.removeprefix(f"{name}=") for one in names if one.startswith(f"{name}=")]
        if not stray.any() and not known:
            features[name] = values
        elif len(classes) > MAX_CLASSES:
            raise DataError(f"With a horizon, {name!r} may have {MAX_CLASSES} classes, and has {len(classes):,}.")
        else:
            for one in known or filter(None, classes):
                one_hot = np.equal(classes, one)[codes]
                features[f"{name}={one}"] = np.where(is_blank(label), np.nan, one_hot).astype(np.float32)
    return features
