"""Several processes, kills and resuming."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from makers import (
    DYING,
    PHOTOS,
    QUICK,
    command,
    image_folders,
    metrics,
    pixels,
    read_csv,
    same_weights,
    save,
    script,
    script_line,
    split_folders,
    train,
)

RUN = [
    *PHOTOS,
    *("--data.batch_size", 4),
    *("--data.jitter", 0.3, "--data.balance", "sampler", *QUICK, "--trainer.max_epochs", 3),
    *("--trainer.callbacks", "mine.Die", "--checkpoint_every", 2),
]


@pytest.fixture
def dying():
    image_folders()
    Path("mine.py").write_text(DYING)


@pytest.mark.parametrize(
    "options",
    [[], ["--trainer.accumulate_grad_batches", 2], ["--data.val_fraction", 0], ["--trainer.val_check_interval", 2]],
)
@pytest.mark.slow
def test_a_run_resumed_from_any_step_ends_with_the_same_weights(dying, monkeypatch, options):
    command("train", *RUN, *options, "--out", "whole")
    for step in (2, 5, 6, 8) if options else (3, 4, 5, 6, 10, 11, 14):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setenv("DIE_AT", str(step))
            command("train", *RUN, *options, "--out", f"cut{step}")
        command("train", "--resume", f"cut{step}")
        assert same_weights("whole", f"cut{step}") and same_weights("whole", f"cut{step}", "best"), step
        assert metrics("whole") == metrics(f"cut{step}")


@pytest.mark.slow
def test_resuming_on_changed_data_or_options_is_refused_with_the_difference():
    root = image_folders()
    train()
    with pytest.raises(SystemExit, match=r"data\.batch_size"):
        command("train", "--resume", "run", "--data.batch_size", 2)
    root.rename("moved")
    command("train", "--resume", "run", "--data.root", "moved", "--trainer.max_epochs", 2)
    save("moved/cat/3.png", pixels(500))
    Path("moved/dog/5.png").unlink()
    with pytest.raises(SystemExit, match=r"new or changed: cat/3\.png;.*; gone: dog/5\.png"):
        command("train", "--resume", "run", "--data.root", "moved")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--data.num_workers", 2, "--data.worker_type", "process"], ["--trainer.devices", 2]]
)
def test_a_killed_run_resumes_bit_for_bit(dying, options):
    run = script if "--trainer.devices" in options else command  # several processes need a program of their own
    run("train", *RUN, *options, "--out", "whole")
    for step, line in ((3, [*RUN, *options, "--out", "cut"]), (5, ["--resume", "cut"]), (7, ["--resume", "cut"])):
        settings = os.environ | {"DIE_AT": str(step), "KILL": "1"}
        done = subprocess.run(
            script_line("train", *line), env=settings, start_new_session=True, capture_output=True, timeout=200
        )
        assert done.returncode == -signal.SIGKILL, done.stderr
    run("train", "--resume", "cut")
    assert same_weights("whole", "cut") and metrics("whole") == metrics("cut")


@pytest.mark.slow
def test_any_number_of_processes_counts_each_row_once():
    split_folders(counts=(20, 1, 13))  # fewer validation rows than processes
    script(
        "train",
        "--data",
        "ImageDataModule",
        "--data.root",
        "photos",
        "--data.batch_size",
        4,
        *QUICK,
        "--trainer.devices",
        3,
        "--out",
        "run",
    )
    assert (metrics("run")["val"]["rows"], metrics("run")["test"]["rows"]) == (2, 26)
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "one")
    alone, together = metrics("one")["test"], metrics("run")["test"]
    for name in ("loss", "test/loss"):
        assert alone.pop(name) == pytest.approx(together.pop(name), abs=1e-5)
    assert alone == together
    script(
        "predict", "run/checkpoints/best.ckpt", "photos/test", "--trainer.accelerator", "cpu", "--trainer.devices", 2
    )
    command("predict", "run/checkpoints/best.ckpt", "photos/test", "--out", "one.csv")
    assert [list(line.values())[:2] for line in read_csv("predictions.csv")] == [
        list(line.values())[:2] for line in read_csv("one.csv")
    ]


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_behind(dying):
    line = script_line("train", *RUN, "--trainer.max_epochs", 10_000, "--data.worker_type", "process", "--out", "run")
    with open("log", "w") as log:
        run = subprocess.Popen(
            line,
            start_new_session=True,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        while not Path("run/checkpoints/last.ckpt").exists():
            assert run.poll() is None
            time.sleep(0.1)
        workers = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) != 0
        assert workers and not psutil.wait_procs(workers, timeout=10)[1]
    finally:
        run.kill()
