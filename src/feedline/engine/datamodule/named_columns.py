"""Look up `feature_columns` and `weight_column` among a table's further columns, or those of `Samples(columns=…)`."""

import pyarrow.compute as pc

from feedline.engine.errors import DataError, some
from feedline.engine.options import Options, listed
from feedline.engine.readers.header import plain
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import Column, factorize, is_blank
from feedline.engine.samples.numbers import as_exact_text

IN_A_TABLE = "Give a table that has it, as root or as table, or return it from find_samples in Samples(columns=…)."
TO_PREDICT = (
    "The run learnt from it. As the input, give a table that has it, or give the files and that table as --data.table. "
    "In Python, give predict its columns."
)


def with_named_columns(samples: Samples, options: Options, predicting: bool = False) -> Samples:
    """Return the samples with the columns `features`, a struct of texts, and `weight`, if the options name them."""
    if names := list(map(str, listed(options.feature_columns))):
        labels = ["label"] if options.label_column is None else listed(options.label_column)
        if leaking := [name for name in names if plain(name) in map(plain, labels)]:
            raise DataError(f"{leaking[0]!r} is the label, so it cannot be one of feature_columns.")
        advice = TO_PREDICT if predicting else IN_A_TABLE
        columns = [_column(samples, name, "feature_columns", advice) for name in names]
        samples = samples.with_column("features", pc.make_struct(*columns, field_names=names))
    if options.weight_column is not None and not predicting:
        weights = _column(samples, str(options.weight_column), "weight_column", IN_A_TABLE)
        samples = samples.with_column("weight", weights)
    return samples


def _column(samples: Samples, name: str, option: str, advice: str) -> Column:
    matches = [as_exact_text(column) for key, column in samples.unused.items() if plain(key) == plain(name)]
    if not matches:
        others = f" The other columns are: {some(samples.unused, 20)}." if samples.unused else ""
        raise DataError(f"There is no column {name!r}, which {option} names.{others} {advice}")
    # One of several tables may lack the column. Its rows would all pass for missing values.
    blank = is_blank(matches[0])
    parts, part_of_row = factorize(samples["split"])
    for number, part in enumerate(parts):
        rows = (part_of_row == number) & ~samples.skipped
        if option == "feature_columns" and part and rows.sum() > 1 and blank[rows].all():
            raise DataError(f"The column {name!r} of feature_columns is absent or empty in the split {part!r}.")
    return matches[0]
