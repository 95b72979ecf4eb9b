"""`--weights_from`: begin a new run with the weights of another."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jsonargparse import ArgumentParser
from lightning import Callback, LightningDataModule, LightningModule, Trainer

from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.datamodule.preparing import review
from feedline.engine.errors import DataError
from feedline.engine.evaluation.data_info import data_target, ours
from feedline.engine.runs import checkpoint
from feedline.engine.runs.cli import SIZES, Cli
from feedline.engine.runs.data import RunData, opened, prepared_for
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import stored_options
from feedline.engine.runs.transfer_weights import transfer_weights
from feedline.engine.split.ancestors import INHERITED
from feedline.engine.split.record import Record


def new_cli(command: str, line: Line, add_arguments: Callable[[ArgumentParser], object]) -> Cli:
    """The earlier run's model goes before the line and, unless other data is chosen, so do its data's options."""
    typed = line.given
    if (path := typed.get("weights_from")) in (None, "", "null"):
        return Cli(command, line, add_arguments)
    keys = ("model",) if typed.keys() & {"config", "data"} else ("model", "data")
    options = stored_options(checkpoint.load(Path(str(path)).expanduser()), typed, keys, ("fold", "split_from"))
    cli = Cli(command, line, add_arguments, yaml.safe_dump(_without_sizes(options)))
    for key in keys:
        cli.refuse_stored_functions(key)
    return cli


def _without_sizes(options: Any) -> Any:
    """They come from today's data."""
    if not isinstance(options, dict):
        return options
    return {name: _without_sizes(value) for name, value in options.items() if name not in SIZES}


class WarmStart(Callback):
    def __init__(self, path: Path) -> None:
        self.path, self.remarks = path.expanduser().absolute(), list[str]()
        saved = checkpoint.load(self.path)
        self.weights, self.data = saved["state_dict"], saved["feedline"]["data"] or {}

    def prepared(self, module: LightningDataModule) -> RunData:
        if own := ours(module):
            own.serve_prepared(self.split(own))
        data = prepared_for("fit", module)
        if own is None or "rows" not in self.data:
            data.cautions.append(f"Nothing tells whether {self.path} was trained on today's test rows.")
        return data

    def split(self, module: ManagedData) -> Prepared:
        """The rows of that run keep their sides where they can. Any that it saw are left out of the test."""
        decoded, folder = opened(module), self.path.parents[1]
        if "rows" not in self.data:
            return review(module.split_and_fit(), module)
        ancestors = [*self.data["fitted"].get("ancestors", ()), self.data["rows"]]
        then, now = Record.from_tensors(self.data["rows"]), Record.of(decoded.samples, decoded.store.index)
        prepared, overlap = None, np.isin(now.raw, then.raw).any() or then.saw_group(now).any()
        if overlap and module.split_from is None and (folder / "split.csv").is_file():
            module.split_from = folder
            try:
                module.check_options()
                prepared = review(module.split_and_fit(), module, ancestors)
            except DataError:  # this data takes no split_from. Any other fault shows again below
                module.split_from = None
        prepared = prepared or review(module.split_and_fit(), module, ancestors)
        if INHERITED in prepared.samples.reasons and module.test_fraction and not len(prepared.rows_in("test")):
            raise DataError(f"The run of {self.path} saw all of today's test rows, or their groups. Add new ones.")
        return prepared

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A user's module may make its layers as late as this."""
        if not self.weights:
            return
        module = trainer.datamodule  # type: ignore[attr-defined]
        names, own = data_target(module).names, ours(module)
        words = _words(self.data.get("fitted", {})), _words(own.for_training().statistics if own else {})
        try:
            said = transfer_weights(pl_module, self.weights, (self.data.get("classes", ()), names), words)
        except DataError as error:
            raise checkpoint.NotStartedError(f"{self.path}: {error}") from None
        self.remarks, self.weights = [f"Began with {self.path}: {said}"], {}


def _words(statistics: dict[str, Any]) -> list[Any]:
    """What each token stands for. The first few are no words."""
    words = statistics["vocabulary"].tolist() if "vocabulary" in statistics else []
    return [*map(str, range(statistics.get("vocab_size", 0) - len(words))), *words]
