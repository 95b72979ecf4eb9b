"""A table's columns as model inputs. Numbers are standardised and categories one-hot, by the training rows alone.

Windows take the same rules for what is a number, a category and a missing value.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.options import Options, listed
from feedline.engine.readers.header import plain
from feedline.engine.samples import Note, Reason, Samples
from feedline.engine.samples.columns import Column, cells, factorize, loose_key
from feedline.engine.samples.numbers import (
    MAX_STRAY,
    STAND_IN,
    decimal_signs,
    find_sentinels,
    parse_numbers,
    read_numbers,
    without_sentinels,
)
from feedline.engine.samples.usual import UNUSUAL
from feedline.engine.spikes import clipped_moments, is_spike, note_spikes, z_bounds
from feedline.engine.targets.written import columns_of

MAX_CATEGORIES = 1000
MANY_AMOUNTS = 20  # fewer cells such as 3a or 16gb may well be categories
FAR = 50  # standard deviations, beyond which a number is pointed out
MISSING = Reason("a feature is missing, so it counts as the training mean", skips=False)
NOT_A_NUMBER = Reason("a feature is no number, so it counts as missing", skips=False, grave=True)
NEW_CATEGORY = Reason("a feature has a category that no training row has, so it counts as none", skips=False)


@dataclass(frozen=True)
class FeatureRows:
    """The features of N rows in sparse form: each of C columns sets one value of a row, at its index in `places`."""

    places: Array  # [N,C]
    values: Array  # [N,C]
    width: int

    def __getitem__(self, rows: Array) -> Array:
        """Return `[B,F]` float32, or `[F]` for one row."""
        features = np.zeros((*np.shape(rows), self.width), np.float32)
        np.put_along_axis(features, self.places[rows], self.values[rows], axis=-1)
        return features


def fit_features(samples: Samples, train_rows: Array, options: Options) -> Statistics:
    """Fit each of `feature_columns`: its `categories`, or its `mean`, `std`, sentinels and whether it has gaps."""
    if "features" not in samples:
        return {}
    fitted: dict[str, dict[str, Any]] = {}
    numbers = {}
    columns = columns_of(samples["features"].take(train_rows))
    undeclared = {name: column for name, column in columns.items() if not is_declared_category(name, options)}
    others = (column.take(train_rows) for column in samples.unused.values())
    parsed = read_numbers(undeclared, options.decimal, others)
    for name, column in columns.items():
        read = parsed.get(name)
        if read and not holds_categories(name, np.isfinite(read.values).sum(), read.stray.sum()):
            fitted[name] = {"decimal": read.decimal, "thousands": read.has_thousands}
            numbers[name] = read.values
        else:
            categories = fit_categories(name, factorize(column)[0])
            fitted[name] = {"categories": categories}
            if read:
                _refuse_units(name, categories)
    fills = find_sentinels(numbers, options.fill_values, {})
    for name, values in numbers.items():
        sentinels = options.fill_values or fills.get(name, [])
        known = values[~np.isnan(without_sentinels(values, sentinels))]
        if not len(known):
            raise DataError(f"The feature {name!r} has no value in any training row. Leave it out of feature_columns.")
        mean, std, bounds = clipped_moments(known, options.clip_spikes)
        fitted[name].update(mean=mean, std=std, bounds=bounds, fills=sentinels, gaps=len(known) < len(values))
    return {"feature_columns": fitted, "num_features": sum(map(_width, fitted.values()))}


def encode_features(
    samples: Samples, statistics: Statistics, options: Options
) -> tuple[FeatureRows | None, list[Note]]:
    """Encode all rows as `fit_features` says, and note those with a cell that it does not provide for."""
    fitted = statistics.get("feature_columns")
    if not fitted:
        return None, []
    columns = columns_of(samples["features"]) if "features" in samples else {}
    if absent := fitted.keys() - columns.keys():
        raise DataError(f"The run has the features {some(sorted(absent))}. Leave feature_columns as it had them.")
    places = np.zeros((len(samples), len(fitted)), np.int32)
    values = np.zeros(places.shape, np.float32)
    notes = []
    start = 0
    for at, (name, fit) in enumerate(fitted.items()):
        column = columns[name]
        if "categories" in fit:
            codes = category_codes(column, fit["categories"])
            places[:, at] = start + codes.clip(0)
            values[:, at] = codes >= 0
            faults = {NEW_CATEGORY: codes < 0}
        else:
            decimal = options.decimal or decimal_signs({name: column}, samples.unused.values(), fit["decimal"])[name]
            read = parse_numbers(column, decimal, trusts_thousands=fit["thousands"] or bool(options.decimal))
            numbers = read.values
            blank = np.isnan(numbers)
            missing = np.isnan(without_sentinels(numbers, fit["fills"]))
            scaled = ((numbers - fit["mean"]) / fit["std"]).clip(*z_bounds(fit))
            spikes = np.flatnonzero(is_spike(numbers, fit["bounds"]) & ~samples.skipped)
            notes.append(note_spikes(spikes, len(spikes), name))
            # A column with gaps in training has a second value, which is 1 where the first is missing.
            places[:, at] = start + (missing & fit["gaps"])
            values[:, at] = np.where(missing, fit["gaps"], scaled)
            faults = {NOT_A_NUMBER: read.stray, MISSING: blank & ~read.stray, STAND_IN: missing & ~blank}
            faults[UNUSUAL] = np.abs(numbers - fit["mean"]) > FAR * fit["std"]
        for reason, has_fault in faults.items():
            rows = has_fault & ~samples.skipped
            notes.append(reason.at(rows, (f"{name} is {cell!r:.40}" for cell in cells(column.filter(rows)))))
        start += _width(fit)
    return FeatureRows(places, values, start), notes


def describe_features(statistics: Statistics) -> list[str]:
    """How each column was read, for the summary."""
    described = [
        f"{name} ({counted(len(fit['categories']), 'value') + ', one-hot' if 'categories' in fit else 'a number'})"
        for name, fit in statistics.get("feature_columns", {}).items()
    ]
    return [f"Features: {some(described, 20)}"] if described else []


def feature_columns(features: Array, statistics: Statistics) -> dict[str, Array]:
    """Split encoded features `[B,F]` into the values of each column, by name."""
    fitted = statistics["feature_columns"]
    ends = np.cumsum(list(map(_width, fitted.values())))
    return dict(zip(fitted, np.split(features, ends[:-1], axis=1), strict=True))


def feature_layout(statistics: Statistics) -> list[object]:
    """What each value of a batch's `features` means. It is equal for two runs if weights for one suit the other."""
    fitted = statistics.get("feature_columns", {})
    return [(plain(name), fit.get("categories"), fit.get("gaps")) for name, fit in fitted.items()]


def _width(fit: dict[str, Any]) -> int:
    return len(fit["categories"]) if "categories" in fit else 1 + int(fit["gaps"])


def is_declared_category(name: str, options: Options) -> bool:
    return plain(name) in map(plain, listed(options.category_columns))


def holds_categories(name: str, numbers: int, texts: int) -> bool:
    """Whether a column with so many cells of numbers and of other text is categorical. Raises if it is unclear."""
    if min(numbers, texts) > MAX_STRAY * (numbers + texts):
        raise DataError(
            f"The feature {name!r} has {counted(numbers, 'number')} and {counted(texts, 'cell')} of other text. Write "
            "each as a plain number or, if they are categories, add the column to category_columns."
        )
    return texts > numbers


def _refuse_units(name: str, categories: list[str]) -> None:
    amounts = [one for one in categories if re.fullmatch(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[^\d\s.,]{1,4}", one)]
    if len(amounts) > max(MANY_AMOUNTS, (1 - MAX_STRAY) * len(categories)):
        raise DataError(
            f"The feature {name!r} has cells such as {amounts[0]!r}, which look like numbers with a unit. Write them "
            "without it or, if they are categories, add the column to category_columns."
        )


def fit_categories(name: str, values: Iterable[str]) -> list[str]:
    """The sorted categories among a column's training values, whatever their case and spacing. Blank is one too."""
    categories = sorted(set(map(loose_key, values)))
    if len(categories) > MAX_CATEGORIES:
        raise DataError(
            f"The feature {name!r} has {len(categories):,} categories, past the limit of {MAX_CATEGORIES:,}. Merge the "
            "rare ones, or leave it out of feature_columns."
        )
    return categories


def category_codes(column: Column, categories: list[str]) -> Array:
    """Each cell's index `[N]` among the categories, or -1."""
    index = {category: code for code, category in enumerate(categories)}
    values, positions = factorize(column)
    return np.array([index.get(loose_key(value), -1) for value in values], np.int32)[positions]
