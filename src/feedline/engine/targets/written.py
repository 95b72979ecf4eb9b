"""Parse labels as people write them: lists in a cell, a 0/1 column for each label, numbers with a decimal comma."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.options import Options
from feedline.engine.samples import Reason
from feedline.engine.samples.columns import NUMBER, Column, alike, factorize, legible, loose_key

NO_LABEL = Reason("no label")
SEPARATORS = ",;|"
_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", ".", "--"}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d*)?"  # digits grouped in thousands, as in 1,234.5


def columns_of(labels: Column) -> dict[str, Column]:
    """The label columns by name, if `label_column` is a list of columns. Otherwise empty."""
    fields = labels.type if pa.types.is_struct(labels.type) else []
    return {field.name: pc.struct_field(labels, [at]) for at, field in enumerate(fields)}


def marks_of(columns: dict[str, Column]) -> Array:
    """Parse yes/no columns into a boolean multi-hot matrix `[rows,columns]`."""
    multi_hot = []
    for name, column in columns.items():
        values, codes = factorize(column)
        if invalid := [value for value in values if loose_key(value) not in _YES | _NO]:
            raise DataError(
                f"The column {name!r} has {some(invalid, 3)}, where 0 or 1 is expected. Check label_column or, to "
                "learn measurements, set target to numbers."
            )
        multi_hot.append(np.array([loose_key(value) in _YES for value in values])[codes])
    return np.stack(multi_hot, axis=1)


def split_labels(cell: str, separator: str | None = None) -> list[str]:
    """Split a cell into label names. It may be `a, b`, or a list as Python, NumPy or JSON print it."""
    cell = cell.strip()
    if bracketed := re.fullmatch(r"[\[({](.*)[\])}]", cell, re.DOTALL):
        quoted = re.findall(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""", bracketed[1])
        if quoted:
            return [legible(one or other) for one, other in quoted if (one or other).strip()]
        separator = separator or ("," if "," in cell else " ")
        cell = bracketed[1]
    parts = cell.split(separator) if separator else re.split(f"[{SEPARATORS}]", cell)
    return [legible(part) for part in parts if part.strip()]


def parse_numbers(column: Column, name: str, decimal: str | None) -> tuple[Array, Array]:
    """Parse a column as numbers. `decimal` is the decimal separator, or None to infer it.

    Returns each cell's number or NaN, and a mask of the cells that are neither a number nor a missing value.
    """
    values, codes = factorize(column)
    values = [re.sub(r"[\s'’]", "", value).replace("−", "-") for value in values]
    point = decimal or _decimal_sign(values, name)
    thousands = "," if point == "." else "."
    numbers = np.full(len(values), np.nan)
    for at, value in enumerate(values):
        if re.fullmatch(_GROUPED.format(thousands, point), value):
            value = value.replace(thousands, "")
        value = value.replace(point, ".")
        if NUMBER.fullmatch(value) and abs(float(value)) < 1e100:
            numbers[at] = float(value)
    invalid = np.isnan(numbers) & np.array([value.casefold() not in _MISSING for value in values])
    return numbers[codes], invalid[codes]


def _decimal_sign(values: list[str], name: str) -> str:
    """Infer whether a column's decimal separator is a comma or a point. Raises `DataError` if it is ambiguous."""
    commas = [value for value in values if re.fullmatch(r"[+-]?[\d.]*,[\d,.]+([eE][+-]?\d+)?", value)]
    if not all(re.fullmatch(_GROUPED.format(",", "."), value) for value in commas):
        return ","
    if commas and not any(re.search(r"\d\.\d|,\d+,", value) for value in values):
        raise DataError(
            f"In {name}, the comma of {commas[0]!r} could mark decimals or thousands. Set decimal to ',' or to '.'."
        )
    return "."


def respellings(uses: Counter[str], options: Options) -> dict[str, str]:
    """Handle class names that differ only in case, spacing or the like, as the option `similar_classes` says.

    `uses` counts the rows of each name. "refuse" raises `DataError`, "merge" returns a map from each name to its
    commonest spelling, and "keep" returns an empty map.
    """
    if options.similar_classes == "refuse" and (similar := alike(uses, loose_key)):
        raise DataError(
            f"{options.root}: the classes {some(map(repr, similar), 8)} differ only in letter case, spacing or "
            "the like. Spell each one way, or set similar_classes to merge or keep."
        )
    if options.similar_classes != "merge":
        return {}
    usual = {loose_key(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return {name: usual[loose_key(name)] for name in uses}


def refuse_other_targets(uses: Counter[str], options: Options) -> None:
    """Raise `DataError` if the class names, counted in `uses`, are plainly lists of labels or measurements."""
    advice = "If they are classes, set similar_classes to keep."
    numbers = [name for name in uses if NUMBER.fullmatch(name.replace(",", ".", 1))]
    fractions = [name for name in numbers if not float(name.replace(",", ".")).is_integer()]
    for separator, least in ((None, 2), (" ", 8)):
        lists = {name: split_labels(name, separator) for name in uses}
        seen = Counter(part for parts in lists.values() for part in set(parts))
        alone = {parts[0] for parts in lists.values() if len(parts) == 1}
        # A name such as "Paris, France" has a part that is in no other, and none that stands alone.
        mixed = [
            name
            for name, parts in lists.items()
            if len(parts) > 1 and all(seen[part] > 1 for part in parts) and alone & set(parts)
        ]
        several = [name for name, parts in lists.items() if len(parts) > 1]
        mostly_lists = len(mixed) >= least and 2 * len(mixed) > len(several)
        if mostly_lists or all(re.fullmatch(r"\[.*\]", one) for one in uses):
            fix = "Set target to labels"
            if separator:
                fix += f", and label_separator to {separator!r}"
            if len(fractions) > 20:
                fix += ", or to numbers if they are such"
            example = (mixed or list(uses))[0]
            raise DataError(f"{options.root}: labels such as {example!r} look like lists. {fix}. {advice}")
    scattered = len(numbers) > 50 and 2 * len(numbers) > uses.total()
    if len(numbers) > 0.9 * len(uses) and (len(fractions) > 20 or scattered):
        raise DataError(
            f"{options.root}: the {len(uses):,} labels, such as {some(numbers, 3)}, look like measurements. Set "
            f"target to numbers. {advice}"
        )
