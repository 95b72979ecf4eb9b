"""`--weights_from`: warm-start a new run from the weights of an earlier one."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from lightning import Callback, LightningDataModule, LightningModule, Trainer

from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.datamodule.preparing import review
from feedline.engine.errors import DataError
from feedline.engine.evaluation.data_info import data_target, ours
from feedline.engine.features import feature_layout
from feedline.engine.runs import checkpoint
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.data import RunData, opened, prepared_for
from feedline.engine.runs.line import Line
from feedline.engine.runs.parsing import SIZES, AddArguments
from feedline.engine.runs.restore import stored_options
from feedline.engine.runs.transfer_weights import transfer_weights
from feedline.engine.split.ancestors import INHERITED
from feedline.engine.split.record import Record


def new_cli(command: str, line: Line, add_arguments: AddArguments) -> Cli:
    """Parse the command line of a new run. With `--weights_from`, the earlier run's options are the defaults.

    Those are its model's options and, unless `--config` or `--data` chooses other data, its data's options too.
    """
    typed = line.given
    path = typed.get("weights_from")
    if path in (None, "", "null"):
        return Cli(command, line, add_arguments)
    keys = ("model",) if typed.keys() & {"config", "data"} else ("model", "data")
    options = stored_options(checkpoint.load(Path(str(path)).expanduser()), typed, keys, ("fold", "split_from"))
    cli = Cli(command, line, add_arguments, yaml.safe_dump(_without_sizes(options)))
    cli.refuse_stored_functions(*keys)
    return cli


def _without_sizes(options: Any) -> Any:
    """Remove the options in `SIZES` at any depth, since they must come from the new data."""
    if not isinstance(options, dict):
        return options
    return {name: _without_sizes(value) for name, value in options.items() if name not in SIZES}


class WarmStart(Callback):
    """Loads an earlier run's weights when fitting starts, and keeps the rows that it saw out of the test split."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.remarks: list[str] = []
        saved = checkpoint.load(self.path)
        self.weights = saved["state_dict"]
        self.data = saved["feedline"]["data"] or {}

    def prepared(self, module: LightningDataModule) -> RunData:
        """Prepare the data for fitting, with a warning if leakage from the earlier run cannot be checked."""
        if own := ours(module):
            own.serve_prepared(self.split(own))
        data = prepared_for("fit", module)
        if own is None or "rows" not in self.data:
            data.cautions.append(f"Nothing tells whether {self.path} was trained on today's test rows.")
        return data

    def split(self, module: ManagedData) -> Prepared:
        """Split the data. Rows keep their earlier splits where they can, and none that was seen goes to test."""
        decoded = opened(module)
        folder = self.path.parents[1]
        if "rows" not in self.data:
            return review(module.split_and_fit(), module)
        ancestors = [*self.data["fitted"].get("ancestors", ()), self.data["rows"]]
        old_rows = Record.from_tensors(self.data["rows"])
        new_rows = Record.of(decoded.samples, decoded.store.index)
        prepared = None
        overlap = np.isin(new_rows.raw, old_rows.raw).any() or old_rows.saw_group(new_rows).any()
        if overlap and module.split_from is None and (folder / "split.csv").is_file():
            module.split_from = folder
            try:
                module.check_options()
                prepared = review(module.split_and_fit(), module, ancestors)
            except DataError:  # this data does not support split_from. Any other error is raised again below
                module.split_from = None
        prepared = prepared or review(module.split_and_fit(), module, ancestors)
        if INHERITED in prepared.samples.reasons and module.test_fraction and not len(prepared.rows_in("test")):
            raise DataError(f"The run of {self.path} saw all of today's test rows, or their groups. Add new ones.")
        return prepared

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Transfer the weights. No earlier hook will do, as a user's module may create its layers this late."""
        if not self.weights:
            return
        module = trainer.datamodule  # type: ignore[attr-defined]
        names = data_target(module).names
        own = ours(module)
        before = self.data.get("fitted", {})
        after = own.for_training().statistics if own else {}
        words = _vocabulary(before), _vocabulary(after)
        if feature_layout(before) != feature_layout(after):
            # The layers that take the features start anew, as each of their inputs now means something else.
            width = before.get("num_features")
            self.weights = {key: one for key, one in self.weights.items() if one.shape[1:] != (width,)}
        try:
            summary = transfer_weights(pl_module, self.weights, (self.data.get("classes", ()), names), words)
        except DataError as error:
            raise checkpoint.NotStartedError(f"{self.path}: {error}") from None
        self.remarks = [f"Began with {self.path}: {summary}"]
        self.weights = {}


def _vocabulary(statistics: dict[str, Any]) -> list[Any]:
    """The word for each token id. The first few ids are special tokens, which go by their number."""
    words = statistics["vocabulary"].tolist() if "vocabulary" in statistics else []
    return [*map(str, range(statistics.get("vocab_size", 0) - len(words))), *words]
