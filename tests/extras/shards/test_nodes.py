"""Two torchrun nodes on this machine's loopback address, each in a working folder of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from makers import (
    DYING,
    PHOTOS,
    QUICK,
    free_ports,
    image_folders,
    metrics,
    packed,
    pixels,
    same_weights,
    save,
    script_line,
)

pytestmark = pytest.mark.slow
NODES = ["--trainer.num_nodes", 2, "--trainer.devices", 1]
TRAINING = ["--data.batch_size", 4, "--data.num_workers", 2, *QUICK, *NODES]
LOCAL = [*PHOTOS, *TRAINING]
STREAM = ["--config", "configs/shards.yaml", "--data.root", "shards", *TRAINING]


@pytest.fixture(autouse=True)
def two_folders(in_an_empty_folder):
    image_folders("0/photos")
    packed("--data.jitter", 0.3, root="0/photos", out="0/shards")
    Path("0/mine.py").write_text(DYING)
    shutil.copytree("0", "1")


def nodes(*arguments, second=None):
    """The exit code and the output of each node. `second` is added to the second one's environment."""
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    runs = []
    for rank, settings in enumerate([{}, second or {}]):
        line = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *meeting,
            f"--node-rank={rank}",
            *script_line("train", *arguments)[1:],
        ]
        with open(f"{rank}.log", "w") as log:
            runs.append(
                subprocess.Popen(
                    line,
                    cwd=str(rank),
                    env=os.environ | {"OMP_NUM_THREADS": "1"} | settings,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )
    try:
        return [(run.wait(150), Path(f"{rank}.log").read_text()) for rank, run in enumerate(runs)]
    finally:
        for run in runs:
            run.terminate()


def succeed(*arguments):
    for code, output in nodes(*arguments):
        assert code == 0, output[-3000:]


def test_after_one_node_is_killed_the_resumed_run_has_the_unbroken_runs_weights():
    line = [*STREAM, "--trainer.max_epochs", 3, "--trainer.callbacks", "mine.Die", "--checkpoint_every", 1]
    succeed(*line, "--out", "whole")
    cut = Path("cut").absolute()
    assert all(code != 0 for code, _ in nodes(*line, "--out", cut, second={"DIE_AT": "4", "KILL": "node"}))
    assert not (cut / "metrics.json").exists()
    succeed("--resume", cut)
    assert same_weights("0/whole", cut) and metrics(cut)["test"]["rows"] == 4


@pytest.mark.parametrize("cache", ["own", "../shared"])
def test_the_local_store_runs_with_or_without_a_shared_cache(cache):
    succeed(
        *LOCAL,
        "--data.cache_dir",
        cache,
        *(["--data.root", "../0/photos"] if "shared" in cache else []),
        "--out",
        "run",
    )
    assert metrics("0/run")["test"]["rows"] == 4 and not Path("1/run").exists()


def test_nodes_that_see_different_data_stop():
    save("1/photos/cat/3.png", pixels(500))
    assert all(code != 0 and "see different data" in output for code, output in nodes(*LOCAL, "--out", "run"))


def test_a_shard_that_one_node_lacks_stops_both_and_is_named():
    Path("1/shards/train-000001.tar").unlink()
    assert all(code != 0 and "train-000001.tar is missing" in output for code, output in nodes(*STREAM, "--out", "run"))
