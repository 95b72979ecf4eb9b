"""How the training rows are drawn: the weights of `balance` and `weight_column`, or a user's `train_sampler`."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.seeded_sampler import SeededSampler
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import as_text, cells
from feedline.engine.samples.numbers import read_numbers


def sampling_weights(module: ManagedData, rows: Array) -> Array | None:
    """How often to draw each of these training rows, or None for once each. The two options' weights multiply."""
    prepared = module.for_training()
    weights = prepared.balancing_weights(rows) if module.balance == "sampler" else None
    samples = prepared.samples
    if "weight" not in samples:
        module.require("weight_column", module.weight_column is None, f"left out for {type(module).__name__}")
        return weights
    name = str(module.weight_column or "of weights")
    column = samples["weight"].take(rows)
    given = read_numbers({name: column}, module.decimal, samples.unused.values())[name].values
    if len(bad := np.flatnonzero(~(given >= 0))):
        raise DataError(
            f"{samples.cell('id', rows[bad[0]])} has the weight {cells(as_text(column))[bad[0]]!r}. Each training row "
            f"needs a number of 0 or more in the column {name}."
        )
    return given if weights is None else given * weights


def seeded_sampler(module: ManagedData, rows: Array) -> SeededSampler | None:
    """The user's `train_sampler` over these training rows, if there is one."""
    if not module.has_own_sampler():
        return None
    if module.balance == "sampler" or module.weight_column is not None:
        raise DataError("train_sampler decides how rows are drawn. Leave out balance=sampler and weight_column.")
    prepared = module.for_training()
    if prepared.decoded.store.blocks is not None:
        raise DataError("A stream of shards is read in its own order, so it takes no train_sampler.")
    return SeededSampler(partial(module.train_sampler, row_table(prepared.samples, rows)), len(rows), module.seed)


def row_table(samples: Samples, rows: Array) -> pd.DataFrame:
    """`id`, `label` and `group` as text, and the other columns as numbers where all of their cells are."""
    table = pd.DataFrame({name: samples.texts(name, rows) for name in ("id", "label", "group")})
    for name, column in samples.unused.items():
        if name not in table:
            table[name] = cells(as_text(column.take(rows)))
            with suppress(ValueError):
                table[name] = pd.to_numeric(table[name])
    return table
