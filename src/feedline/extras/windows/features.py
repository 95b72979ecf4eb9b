"""Choose the columns that a model sees, and fill their holes from the past."""

import re
from dataclasses import dataclass

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.readers.header import plain
from feedline.engine.samples.columns import Column, factorize, is_blank
from feedline.engine.sequences.steps import FILLS
from feedline.extras.windows.columns import Columns
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import Order

MOST_CLASSES = 100  # of a label that is a feature, in which each has a column
_NAMES_A_SERIES = re.compile(
    r"(.*[ _])?(id|subject|user|participant|patient|person|series|unit|device|station)([ _]?(id|no))?"
)
Fills = dict[str, list[float]]  # the values that stand for missing ones, by column


@dataclass(frozen=True)
class Features:
    values: dict[str, Array]  # of each step. NaN until the first one that its series has
    filled: Array  # a step lacked one
    fills: Fills
    numbers: dict[str, Array]  # the labels, if they are such, with NaN for missing ones
    continued: list[int]  # the places of the numbers to forecast, if all of them are features
    said: list[str]


def choose(
    columns: Columns,
    labels: dict[str, Column],
    order: Order,
    options: WindowOptions,
    names: list[str] | None,
    fills: Fills,
) -> Features:
    """`labels` are in the steps' order. Given `names`, those are the features."""
    faults = {name: columns.fault(name) for name in columns.numbers}
    values = {}
    for name in [name for name, fault in faults.items() if not fault or (names and fault == "empty")]:
        written = np.concatenate(columns.numbers.pop(name))
        values[name] = written[order.rows]
        if names is None and (_counts(written) or _counts(values[name])):
            faults[name] = "a row number"
            del values[name]
    numbers = (
        {name: _numbers(columns, one, name) for name, one in labels.items()} if options.target == "numbers" else {}
    )
    fills = _fills(values | numbers, options.fill_values, fills)
    for name, column in (values | numbers).items():
        column[np.isin(column.astype(np.float32), np.array(fills.get(name, []), np.float32))] = np.nan
    if options.horizon:
        values |= numbers or _classes(columns, labels, names)
    if names is not None:
        _refuse_missing(names, values, faults, labels, options)
        values = {name: values[name] for name in names}
    left_out = some((f"{name} ({fault})" for name, fault in faults.items() if fault), 20)
    if not values:
        raise DataError(f"{options.root} has no column of numbers to learn from. Left out: {left_out or 'none'}.")

    said = [f"The features are {some(values, 20)}.{f' Left out: {left_out}.' * bool(left_out)}"]
    if options.series_column is None and options.group_column is None:
        for name in filter(lambda name: _NAMES_A_SERIES.fullmatch(plain(name)), faults):
            said += [f"If {name} tells series apart, set group_column or series_column to it."] * (
                faults[name] != "a row number"
            )
    if fills:
        said.append(
            f"Taken for missing: {some(sorted({f'{value:.10g}' for one in fills.values() for value in one}))} in "
            f"{some(fills)}. If such values are real, set fill_values to []."
        )
    filled, holes = np.zeros(len(order.rows), bool), {}
    for name, column in values.items():
        if (missing := np.isnan(column)).any():
            values[name], holes[name] = from_the_past(column, order.begins), int(missing.sum())
            filled |= missing
    if holes:
        each = some(f"{name} {count:,}" for name, count in sorted(holes.items(), key=lambda hole: -hole[1]))
        said.append(f"{counted(sum(holes.values()), 'missing value')} filled from the past: {each}.")
    continued = [list(values).index(name) for name in numbers] if numbers.keys() <= values.keys() else []
    return Features(values, filled, fills, numbers, continued, said)


def from_the_past(values: Array, begins: Array) -> Array:
    """Each NaN becomes the latest value before it, within its series."""
    return np.asarray(values[np.maximum.accumulate(np.where(begins | ~np.isnan(values), np.arange(len(values)), 0))])


def _counts(values: Array) -> bool:
    """Whether these are row numbers, of which some may be gone. Unlike hours, they start again seldom or never."""
    leaps = np.diff(values)
    return len(leaps) > 1 and any(np.mean(leaps == way) > 0.8 and np.mean(leaps * way > 0) > 0.99 for way in (1, -1))


def _numbers(columns: Columns, label: Column, name: str) -> Array:
    values, odd = columns.exactly(label, name)
    if odd > len(values) / 10:
        raise DataError(f"{counted(odd, 'cell')} of {name!r} are no numbers. Check label_column and target.")
    return values


def _classes(columns: Columns, labels: dict[str, Column], names: list[str] | None) -> dict[str, Array]:
    """The label as a feature: its number, or else 0 or 1 for each class."""
    features = {}
    for name, label in labels.items():
        (values, odd), (classes, which) = columns.exactly(label, name), factorize(label)
        known = [one.removeprefix(f"{name}=") for one in names or () if one.startswith(f"{name}=")]
        if not odd and not known:
            features[name] = values
        elif len(classes) > MOST_CLASSES:
            raise DataError(f"With a horizon, {name!r} may have {MOST_CLASSES} classes, and has {len(classes):,}.")
        else:
            for one in known or filter(None, classes):
                is_it = which == (classes.index(one) if one in classes else -1)
                features[f"{name}={one}"] = np.where(is_blank(label), np.nan, is_it).astype(np.float32)
    return features


def _fills(values: dict[str, Array], given: list[float] | None, known: Fills) -> Fills:
    """A customary value that is far from all others of some column stands for a missing one wherever it is outside."""
    found, far = {}, set(given or ()) | {value for one in known.values() for value in one}
    sought = np.array(FILLS if given is None else given, np.float64)
    for name, column in values.items():
        column = column[~np.isnan(column)].astype(np.float32)
        if (hits := np.isin(column, sought.astype(np.float32))).any():
            present = sought[np.isin(sought.astype(np.float32), column[hits])].tolist()
            low, high = (0, 0) if hits.all() else (float(column[~hits].min()), float(column[~hits].max()))
            found[name] = [value for value in present if given or not low <= value <= high]
            far |= {value for value in found[name] if max(low - value, value - high) > high - low > 0}
    fills = {name: sorted({*known.get(name, ()), *far.intersection(found.get(name, ()))}) for name in values}
    return {name: one for name, one in fills.items() if one}


def _refuse_missing(
    names: list[str],
    values: dict[str, Array],
    faults: dict[str, str],
    labels: dict[str, Column],
    options: WindowOptions,
) -> None:
    for name in names:
        if name in labels and not options.horizon:
            raise DataError(f"{name!r} is the label, so it is a feature only with a horizon. Change feature_columns.")
        if name not in values:
            why = faults.get(name) or "not there, or has another role"
            raise DataError(f"{options.root}: the feature {name!r} is {why}. Check the table and feature_columns.")
