"""Support for the runs that release 0.2.0 stored. It applies only when such a checkpoint is loaded."""

from typing import Any

import torch

from feedline.engine.core import Statistics
from feedline.extras.windows.clock import step_times
from feedline.extras.windows.columns import Table
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.order import sort_steps


def is_legacy(statistics: Statistics) -> bool:
    """Whether these are the statistics of such a run, which did not record its sampling interval."""
    return bool(statistics) and "step" not in statistics


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """Add what a DataModule's state then lacked: no categorical features, and an empty `History` of steps."""
    history = dict.fromkeys(("split", "features", "directions", "times", "names"), torch.zeros(0))
    history["shared_clock"] = torch.tensor(False)
    rows = {f"history.{name}": value for name, value in history.items()}
    return state | {"fitted": {"categories": {}} | state["fitted"], "rows": rows | state["rows"]}


def legacy_steps(table: Table, options: WindowOptions) -> Table:
    """Sort the steps so that the run keeps its windows: 20240131 is a number, repeats stay, and nothing is asked."""
    return sort_steps(table, step_times(table, options, date_formats={}), options)
