"""Go on with a run: its own options, classes, statistics and split, or not at all."""

from pathlib import Path

from lightning import LightningDataModule, Trainer

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError, some
from feedline.core.samples.tables import read_table
from feedline.runs import checkpoint
from feedline.runs.cli import Cli

# These say where the data is and how it is delivered. They change no batch.
FREE = {
    "root",
    "table",
    "cache_dir",
    "num_workers",
    "worker_type",
    "pin_memory",
    "prefetch_factor",
    "persistent_workers",
}


def resume_arguments(arguments: list[str]) -> list[str]:
    """With --resume, the run's config.yaml goes before all else."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--resume=") else [word])]
    if "--resume" not in words[:-1]:
        return arguments
    run = Path(words[words.index("--resume") + 1]).expanduser()
    for needed in ("config.yaml", "checkpoints/last.ckpt"):
        if not (run / needed).is_file():
            raise DataError(f"{run} has no {needed}, so there is nothing to resume. Start a new run.")
    return ["--config", str(run / "config.yaml"), *words]


def open_run(cli: Cli, data: LightningDataModule, trainer: Trainer, last: Path) -> None:
    if cli.config.out not in (None, cli.config.resume):
        raise DataError("A resumed run goes on in its own folder. Leave out --out.")
    run, now = checkpoint.load(last)["feedline"], cli.options()
    changed = ["seed"] if now["seed"] != run["options"]["seed"] else []
    for key in ("data", "model"):
        before, after = (options[key].get("init_args", {}) for options in (run["options"], now))
        changed += [f"{key}.{name}" for name in before if name not in FREE and before[name] != after.get(name)]
    if trainer.world_size != run["ranks"]:
        changed.append(f"the number of processes, which was {run['ranks']}")
    if changed:
        raise DataError(f"A run cannot be resumed with a change to {some(changed)}. Start a new run for that.")
    if isinstance(data, DataModule):
        data.load_state_dict(run["data"])
        split = last.parents[1] / "split.csv"
        data.resume(read_table(split, {"id": "id"}, ["id"])["id"] if split.is_file() else ())
