"""A job that SLURM starts again goes on with its own run. Lightning's way, hpc_ckpt files, knows no run folders."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lightning import Trainer
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

from feedline.engine.digests import digest
from feedline.engine.errors import DataError, cause
from feedline.engine.files import written

MARK = "slurm-job.txt"


@dataclass(frozen=True)
class SlurmJob:
    """One command in a job, which may run several."""

    name: str

    @classmethod
    def of(cls, arguments: list[str]) -> "SlurmJob | None":
        id = os.environ.get("SLURM_JOB_ID")
        return cls(f"job {id}, command {digest(arguments):016x}\n") if id else None

    def mark(self, run: Path) -> None:
        with written(run / MARK) as draft:
            draft.write_text(self.name)

    def earlier_run(self, out: Path | None) -> Path | None:
        """The folder that this command began before the job was requeued."""
        if os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
            return None
        marks = [out / MARK] if out else sorted(Path("runs").glob(f"*/{MARK}"), reverse=True)
        return next((mark.parent for mark in marks if mark.is_file() and mark.read_text() == self.name), None)

    def requeue(self) -> None:
        array, id = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ["SLURM_JOB_ID"]
        id = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else id
        try:
            subprocess.run(["scontrol", "requeue", id], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise DataError(f"Job {id} cannot be requeued ({cause(error)}). Go on with --resume.") from None


def requeue_signal(trainer: Trainer) -> int | None:
    """The signal by which SLURM warns of the time limit, unless the trainer's plugins turn requeueing off."""
    cluster = trainer._accelerator_connector.cluster_environment
    return cluster.requeue_signal if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue else None
