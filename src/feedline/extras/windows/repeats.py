"""Find the rows that were logged again: the same series, time and values as an earlier row."""

import numpy as np
import pandas as pd
import pyarrow as pa

from feedline.engine.digests import Array, mix
from feedline.engine.samples.columns import factorize
from feedline.extras.windows.columns import Columns, is_row_number

MAX_TIES = 0.1  # if a larger share of the steps have the previous step's time, the clock is coarse or series are mixed


def logged_again(columns: Columns, roles: pa.Table, rows: Array, series: Array, names: Array, times: Array) -> Array:
    """Mask the repeats among the sorted `rows`, within a series and where the files of one log overlap.

    Args:
        columns: The parsed tables.
        roles: Their labels and given splits, among others.
        rows: `[T]` rows of the concatenated tables, sorted by series and time.
        series: `[T]` in the tables' order, a digest of each row's file and series name.
        names: `[T]` likewise, a digest that is equal for series that may be one log.
        times: `[T]` likewise.
    """
    series = series[rows]
    moments = mix(names[rows], np.nan_to_num(times[rows]).view(np.uint64))
    moment_recurs = pd.Index(moments).duplicated() & ~np.isnan(times[rows])
    if not moment_recurs.any():
        return np.zeros(len(rows), bool)
    contents = mix(moments, _content_digests(columns, roles)[rows])
    within = pd.Index(mix(contents, series)).duplicated() & moment_recurs
    ties = pd.Index(mix(moments, series)).duplicated() & moment_recurs
    if np.sum(ties & ~within) > MAX_TIES * np.sum(~within):  # under a coarse clock, equal rows are idle steps
        return np.zeros(len(rows), bool)
    # Two sensors may agree now and then. Two exports of one log agree wherever they overlap.
    shared = moment_recurs & ~ties
    equal = pd.Index(contents).duplicated() & shared
    return np.asarray(within | (equal & ~np.isin(series, series[shared & ~equal])))


def _content_digests(columns: Columns, roles: pa.Table) -> Array:
    """Hash each row's numbers, labels and given split, `[T]`. A row number differs even in a repeat."""
    digests = np.zeros(len(roles), np.uint64)
    for blocks in columns.numbers.values():
        values = np.concatenate(blocks)
        if len(values) == len(roles) and not is_row_number(values):
            digests = mix(digests, np.nan_to_num(values).astype(np.float32).view(np.uint32))
    for role in roles.column_names:
        if role.startswith(("label:", "split")):
            digests = mix(digests, factorize(roles[role])[1])
    return digests
