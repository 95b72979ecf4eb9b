"""The DataModule for time series in tables, with one time step in each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from lightning import Callback
from torch import nn

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import DecodedDataset, FittedSplit, Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Collate
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import is_blank
from feedline.extras.windows.legacy import is_legacy, migrate_state
from feedline.extras.windows.modality import Slices, Windows
from feedline.extras.windows.opening import open_windows
from feedline.extras.windows.options import WindowOptions
from feedline.extras.windows.rules import ChooseRule, describe_winner
from feedline.extras.windows.steps import Steps
from feedline.extras.windows.tables import find_tables


@dataclass(eq=False)
class WindowDataModule(WindowOptions, DataModule):
    """Windows of a table with a step in each row, of a folder of such tables, or of class folders of them.

    With a sheet as `table`, the options `label_column`, `group_column` and `split_column` name the sheet's columns.
    Each command reads the tables anew, and holds the steps in memory both raw and scaled.
    """

    many_rows_in_an_input: ClassVar[bool] = True
    __decoded = cast(DecodedDataset | None, None)
    __inputs = cast(DecodedDataset | None, None)

    def check_options(self) -> None:
        super().check_options()
        if any(map(self.user_code().has, ("read", "read_file", "read_target"))):
            raise DataError(f"{type(self).__name__} reads its tables itself. Write yours in prepare_data, as Parquet.")

    def find_samples(self) -> Samples:
        """List the tables, each with any label, group or split that applies to all its steps."""
        return find_tables(self, needs_labels=True)

    def used_layout(self) -> bool:
        return True

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        order = cast(Steps, fitted.decoded.store).order
        if self.root.is_file():
            yield Idle(("table", "pattern", "include", "conflicts"), "root is one table")
        if self.window is None:
            yield Idle(("stride", "whole_series"), "each series is one row")
        if len(order.starts) == 1:
            yield Idle(("whole_series", "shared_clock"), "there is only one series")
        if not is_blank(fitted.samples["group"]).all():
            yield Idle(("whole_series",), "groups always stay whole")
        if self.target != "class":
            yield Idle(("linear_rules",), "target is not class")
        if order.times is None:
            yield Idle(("max_gap", "time_format"), "the steps have no times")

    def make_modality(self) -> Modality:
        """Return a placeholder that needs no data. The decoded dataset has the real `Windows`, with its steps."""
        return Modality()

    def decode_samples(self) -> DecodedDataset:
        if not self.__decoded:
            self.__decoded = open_windows(self.find_samples(), self.make_target(), self, self._run_statistics())
        return self.__decoded

    def open_inputs(self, path: Path) -> DecodedDataset:
        self.root = path
        self.table = self.pattern = None
        self.__inputs = open_windows(find_tables(self, needs_labels=False), None, self, self._run_statistics())
        return self.__inputs

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning restores a run after `setup`, so the tables are read again if the run had other features."""
        super().load_state_dict(migrate_state(state_dict))
        run = state_dict["fitted"]
        if self.__decoded:
            features = cast(Steps, self.__decoded.store).features
            if list(features.values) != run["features"] or is_legacy(run):
                self.__decoded = None

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        return Windows(cast(Steps, store), whole=False).step_statistics(train_rows, self.clip_spikes)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """Windows are slices of the scaled steps, and are not augmented."""
        return Slices(cast(Steps, (self.__inputs or self.decode_samples()).store), statistics)

    make_train_transform = make_eval_transform

    def model_callbacks(self) -> list[Callback]:
        return [ChooseRule()] if self.linear_rules else []

    def describe_network(self, net: nn.Module) -> str | None:
        fitted = self.fitted_state()
        return describe_winner(net, fitted.statistics) if fitted else None

    def _run_statistics(self) -> Statistics:
        run = self.restored_run()
        return run.statistics if run else {}
