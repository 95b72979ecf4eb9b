"""Rebuild a run's datamodule, model and trainer from its checkpoint, with the command line's overrides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from lightning import LightningDataModule, LightningModule, Trainer

from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError
from feedline.engine.evaluation.data_info import data_target
from feedline.engine.runs import checkpoint
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.data import must_be_ours
from feedline.engine.runs.line import Line
from feedline.engine.runs.parsing import AddArguments
from feedline.engine.runs.weights import LoadCheckpoint
from feedline.engine.saved import vetted


@dataclass(frozen=True)
class Restored:
    """A loaded checkpoint, `saved`, and the options that were parsed on top of it."""

    cli: Cli
    saved: dict[str, Any]

    def make_data(self, **changes: Any) -> LightningDataModule:
        """Build the datamodule with the run's classes and statistics. `changes` override its options."""
        data = self.cli.make_data(**changes)
        if self.saved["feedline"]["data"]:
            data.load_state_dict(self.saved["feedline"]["data"])
        return data

    def make_data_for_inputs(self, **changes: Any) -> ManagedData:
        """The same, to predict on new inputs. With target own they have no `label`, so a tuple has `row` there."""
        data = must_be_ours(self.make_data(**changes), "cannot be given other inputs")
        if data.batch_keys and not data_target(data).scored:
            data.batch_keys = tuple("row" if key == "label" else key for key in data.batch_keys)
        return data

    @property
    def calibration(self) -> dict[str, Any]:
        """The temperature or the thresholds that were chosen on the run's validation split."""
        return dict(self.saved.get("chosen", {}))

    def make_model_and_trainer(self, **options: Any) -> tuple[LightningModule, Trainer]:
        """Build the model, and a Trainer with these `options` and a callback that loads the checkpoint's weights."""
        model = self.cli.make_model()
        weights = LoadCheckpoint(self.saved)
        return model, self.cli.make_trainer([weights], logger=False, enable_checkpointing=False, **options)


def restore(command: str, line: Line, add_arguments: AddArguments) -> Restored:
    """Load the checkpoint that the first positional argument names, and parse the command line over its options."""
    saved = checkpoint.load(Path(line.positional[0]).expanduser()) if line.positional else {}
    stored = None
    if saved:
        dropped = "train_transform", "device_transform"  # only training needs them
        stored = yaml.safe_dump(stored_options(saved, line.given, ("data", "model"), dropped))

    def with_checkpoint(parser: ArgumentParser) -> None:
        parser.add_argument("checkpoint", type=Path, help="Such as RUN/checkpoints/best.ckpt.")
        add_arguments(parser)

    cli = Cli(command, line, with_checkpoint, stored)
    cli.refuse_stored_functions("data", "model")
    return Restored(cli, saved)


def stored_options(
    saved: dict[str, Any], typed: dict[str, str | None], keys: Sequence[str], dropped: Sequence[str]
) -> dict[str, Any]:
    """The options stored in a checkpoint, vetted, to serve as defaults for a new command line.

    Args:
        saved: The loaded checkpoint.
        typed: The options on the new command line, as `Line.given` has them.
        keys: The sections to return: `data`, `model` or both.
        dropped: Data options to leave out.
    """
    options = {key: dict(saved["feedline"]["options"][key]) for key in ("data", "model")}
    data = options["data"]["init_args"] = dict(options["data"].get("init_args", {}))
    # A checkpoint must not decide where to write, nor settings that depend on the machine.
    for name in (*dropped, "pin_memory", *(["cache_dir"] if data.get("cache_dir") else [])):
        data.pop(name, None)
    root = typed.get("data.root") if "data" in keys else None
    if root and Path(root).expanduser().resolve() != Path(data.get("root", "")).resolve():
        data.pop("conflicts", None)  # it was chosen for other files
        if data.get("table") and "data.table" not in typed:
            data["table"] = _table_under(Path(root).expanduser(), Path(data["root"]), Path(data["table"]))
    return {key: vetted(options[key], key, typed) for key in keys}


def _table_under(root: Path, old_root: Path, old_table: Path) -> str:
    """The table that has the same relative path under the new `root` as the run's table had under its root.

    The run's own table is never applied to a new root, since other files may have the same names.
    """
    if old_table.is_relative_to(old_root):
        table = root / old_table.relative_to(old_root)
        if table.is_file():
            return str(table)
    raise DataError(
        f"The run's table {old_table} is about the files in {old_root}. For {root}, set table to its own sheet, to "
        "that one if it covers both, or to null if the folders or the pattern say all."
    )
