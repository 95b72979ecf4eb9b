"""`--resume`: continue a run with the same options, classes, statistics and split, or refuse."""

import warnings
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, Trainer

from feedline.engine.datamodule.preparing import resumed
from feedline.engine.errors import DataError, some
from feedline.engine.evaluation.data_info import ours
from feedline.engine.readers.tables import read_table
from feedline.engine.runs.checkpoint import STORED_OPTIONS
from feedline.engine.runs.cli import Cli

# These options say where the data is and how it is loaded. They do not affect any batch.
MAY_CHANGE = {
    "root",
    "table",
    "cache_dir",
    "num_workers",
    "worker_type",
    "pin_memory",
    "prefetch_factor",
    "persistent_workers",
}


def config_of(run: Path) -> str:
    """The path of the run's config.yaml, to be parsed before all other options. The run must have a last.ckpt."""
    for needed in ("config.yaml", "checkpoints/last.ckpt"):
        if not (run / needed).is_file():
            raise DataError(f"{run} has no {needed}, so there is nothing to resume. Start a new run.")
    return str(run / "config.yaml")


def open_run(cli: Cli, data: LightningDataModule, trainer: Trainer, run: dict[str, Any], out: Path) -> None:
    """Check that nothing that affects training has changed, then restore the datamodule's state and split.

    `run` is what Feedline stored in the checkpoint, and `out` is the run's folder.
    """
    if cli.config.out not in (None, cli.config.resume):
        raise DataError("A resumed run goes on in its own folder. Leave out --out.")
    cli.config.lr_scheduler_interval = cli.config.lr_scheduler_interval or run["options"]["lr_scheduler_interval"]
    now = cli.options()
    changed = [key for key in STORED_OPTIONS if key not in ("data", "model") and now[key] != run["options"][key]]
    for key in ("data", "model"):
        before, after = (options[key].get("init_args", {}) for options in (run["options"], now))
        # An option that the run lacks may be newer than the run, so it counts only if it was typed.
        names = {*before, *(name for name in after if f"{key}.{name}" in cli.typed)} - MAY_CHANGE
        changed += [f"{key}.{name}" for name in sorted(names) if before.get(name) != after.get(name)]
    if trainer.world_size != run["ranks"]:
        changed.append(f"the number of processes, which was {run['ranks']}")
    if changed:
        raise DataError(f"A run cannot be resumed with a change to {some(changed)}. Start a new run for that.")
    module = ours(data)
    if module is not None:
        # Feedline's loader needs no saved state: it asks the Trainer where to begin.
        warnings.filterwarnings("ignore", ".*your dataloader is not resumable")
        module.load_state_dict(run["data"])
        restored = module.restored_run()
        split = out / "split.csv"
        assert restored is not None
        ids = read_table(split, {"id": "id"}, ["id"])["id"].to_pylist() if split.is_file() else ()
        module.serve_prepared(resumed(module.decode_samples(), restored, module, ids))
