"""Rebuild a run's parts from its checkpoint, with whatever the command line overrides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from lightning import LightningDataModule, LightningModule, Trainer

from feedline.engine.errors import DataError
from feedline.engine.runs import checkpoint
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.line import Line
from feedline.engine.runs.weights import LoadCheckpoint
from feedline.engine.saved import vetted


@dataclass(frozen=True)
class Restored:
    cli: Cli
    saved: dict[str, Any]

    def make_data(self, **changes: Any) -> LightningDataModule:
        """With the run's classes and statistics."""
        data = self.cli.make_data(**changes)
        if self.saved["feedline"]["data"]:
            data.load_state_dict(self.saved["feedline"]["data"])
        return data

    @property
    def calibration(self) -> dict[str, Any]:
        """The temperature or the thresholds that the run's validation rows chose."""
        return dict(self.saved.get("chosen", {}))

    def make_model_and_trainer(self, **options: Any) -> tuple[LightningModule, Trainer]:
        model = self.cli.make_model()
        weights = LoadCheckpoint(self.saved)
        return model, self.cli.make_trainer([weights], logger=False, enable_checkpointing=False, **options)


def restore(command: str, line: Line, add_arguments: Callable[[ArgumentParser], object]) -> Restored:
    saved = checkpoint.load(Path(line.positional[0]).expanduser()) if line.positional else {}
    stored = None
    if saved:
        dropped = "train_transform", "device_transform"  # how to train is of no use here
        stored = yaml.safe_dump(stored_options(saved, line.given, ("data", "model"), dropped))

    def with_checkpoint(parser: ArgumentParser) -> None:
        parser.add_argument("checkpoint", type=Path, help="Such as RUN/checkpoints/best.ckpt.")
        add_arguments(parser)

    cli = Cli(command, line, with_checkpoint, stored)
    for key in ("data", "model"):
        cli.refuse_stored_functions(key)
    return Restored(cli, saved)


def stored_options(
    saved: dict[str, Any], typed: dict[str, str | None], keys: Sequence[str], dropped: Sequence[str]
) -> dict[str, Any]:
    """Those of the checkpoint's `data` and `model` that the command line leaves standing, less some of the data's."""
    options = {key: dict(saved["feedline"]["options"][key]) for key in ("data", "model")}
    data = options["data"]["init_args"] = dict(options["data"].get("init_args", {}))
    # Where to write, and on what machine, are not for a checkpoint to say.
    for name in (*dropped, "pin_memory", *(["cache_dir"] if data.get("cache_dir") else [])):
        data.pop(name, None)
    root = typed.get("data.root") if "data" in keys else None
    if root and Path(root).expanduser().resolve() != Path(data.get("root", "")).resolve():
        data.pop("conflicts", None)  # that was said of other files
        if data.get("table") and "data.table" not in typed:
            data["table"] = _own_table(Path(root).expanduser(), Path(data["root"]), Path(data["table"]))
    return {key: vetted(options[key], key, typed) for key in keys}


def _own_table(root: Path, runs_root: Path, runs_table: Path) -> str:
    """The sheet that lies in a new root where the run's lay in its own. Names recur, so the run's is not applied."""
    if runs_table.is_relative_to(runs_root) and (table := root / runs_table.relative_to(runs_root)).is_file():
        return str(table)
    raise DataError(
        f"The run's table {runs_table} is about the files in {runs_root}. For {root}, set table to its own sheet, to "
        "that one if it covers both, or to null if the folders or the pattern say all."
    )
