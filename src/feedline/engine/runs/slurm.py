"""Resume a requeued SLURM job in its own run folder. Lightning's hpc_ckpt files know nothing of run folders."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lightning import Trainer
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

from feedline.engine.digests import digest
from feedline.engine.errors import DataError, cause
from feedline.engine.files import written
from feedline.engine.loading.trainer import cluster_of

MARKER_FILE = "slurm-job.txt"


@dataclass(frozen=True)
class SlurmJob:
    """Identifies one command within a SLURM job, which may run several."""

    name: str

    @classmethod
    def of(cls, arguments: list[str]) -> "SlurmJob | None":
        """The identity of the command with these arguments, or None outside SLURM."""
        id = os.environ.get("SLURM_JOB_ID")
        return cls(f"job {id}, command {digest(arguments):016x}\n") if id else None

    def mark(self, run: Path) -> None:
        """Leave a marker file in the run folder, for `earlier_run` to find."""
        with written(run / MARKER_FILE) as draft:
            draft.write_text(self.name)

    def earlier_run(self, out: Path | None) -> Path | None:
        """The run folder that this command started before the job was requeued, or None."""
        if os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
            return None
        markers = [out / MARKER_FILE] if out else sorted(Path("runs").glob(f"*/{MARKER_FILE}"), reverse=True)
        return next((marker.parent for marker in markers if marker.is_file() and marker.read_text() == self.name), None)

    def requeue(self) -> None:
        array = os.environ.get("SLURM_ARRAY_JOB_ID")
        id = os.environ["SLURM_JOB_ID"]
        id = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else id
        try:
            subprocess.run(["scontrol", "requeue", id], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise DataError(f"Job {id} cannot be requeued ({cause(error)}). Go on with --resume.") from None


def requeue_signal(trainer: Trainer) -> int | None:
    """The signal by which SLURM warns of the time limit, unless the trainer's plugins turn requeueing off."""
    cluster = cluster_of(trainer)
    return cluster.requeue_signal if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue else None
