"""The command line of `train`, and which run folder it means: a new one, or one to resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jsonargparse import ArgumentParser

from feedline.engine.runs import folder
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.line import Line
from feedline.engine.runs.resume import config_of
from feedline.engine.runs.slurm import SlurmJob
from feedline.engine.runs.warm_start import new_cli


@dataclass(frozen=True)
class Destination:
    path: Path
    resumes: bool = False
    job: SlurmJob | None = None


def parse_training_command(arguments: list[str]) -> tuple[Cli, Destination]:
    """With `--resume`, or in a job that SLURM has requeued, the options are those of the run's config.yaml."""
    line = Line.read(arguments)
    job = SlurmJob.of(arguments)
    resumed, out = (Path(path).expanduser() if (path := line.given.get(name)) else None for name in ("resume", "out"))
    begun = job.earlier_run(out) if job and not resumed else None
    if begun and (begun / "checkpoints/last.ckpt").is_file():
        resumed = begun
        line = Line([], [("resume", str(begun))])
    if resumed:
        return Cli("train", line, _add_arguments, config_of(resumed)), Destination(resumed, True, job)
    cli = new_cli("train", line, _add_arguments)
    return cli, Destination(begun or folder.choose(cli.config.out, "train"), False, job)


def add_training_arguments(parser: ArgumentParser) -> None:
    """Those of every command that reads a run's config.yaml."""
    folder.add_out(parser)
    parser.add_argument(
        "--monitor",
        type=str | None,
        help="The logged value that chooses best.ckpt. By default val/macro_f1 or the like.",
    )
    parser.add_argument(
        "--monitor_mode", type=Literal["max", "min"] | None, help="Which is better, where the name does not say."
    )
    parser.add_argument(
        "--checkpoint_every", type=int | None, help="Rewrite last.ckpt every so many steps, not only each epoch."
    )
    parser.add_argument("--weights_from", type=Path | None, help="A checkpoint, whose weights the new run starts from.")


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--resume", type=Path | None, help="A run folder, to go on from its config.yaml and last.ckpt.")
