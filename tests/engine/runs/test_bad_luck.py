"""Full disks, diverging losses, signals, requeued jobs and runs that start together."""

import builtins
import errno
import io
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from makers import (
    PHOTOS,
    QUICK,
    command,
    image_folders,
    metrics,
    needs,
    packed,
    ready,
    same_weights,
    train,
    trainer,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import feedline
from feedline.engine.commands import audit

LUCK = """
import os, signal
from lightning import Callback

class Luck(Callback):
    def happen(self, when, trainer, model):
        what, _, at = os.environ.get("LUCK", "").partition(" ")
        if at == f"{when} {trainer.global_step}" and trainer.global_rank == trainer.world_size - 1:
            if what == "NaN":
                model.net.head[1].bias.data.fill_(float("nan"))
            else:
                signal.raise_signal(getattr(signal, what))

    def on_train_batch_start(self, trainer, model, *_):
        self.happen("before", trainer, model)

    def on_train_batch_end(self, trainer, model, *_):
        self.happen("after", trainer, model)

    def on_test_batch_start(self, trainer, model, *_):
        self.happen("test", trainer, model)
"""
RUN = [*PHOTOS, "--data.batch_size", 3, *QUICK, "--trainer.max_epochs", 2, "--trainer.callbacks", "mine.Luck"]
STEPS = 7  # in an epoch


@pytest.fixture(autouse=True)
def mine(in_an_empty_folder):
    image_folders(), Path("mine.py").write_text(LUCK)


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def fill_disk(monkeypatch):
    """Has the disk fill up halfway through a write to a file with this in its name, after so many whole ones."""
    real_open = io.open

    def at(name, after=0):
        left = [after]

        class Filling(io.FileIO):
            def write(self, content):
                left[0] -= 1
                if left[0] >= 0:
                    return super().write(content)
                super().write(bytes(content)[: len(content) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")

        def opened(path, mode="r", buffering=-1, encoding=None, errors=None, newline=None, **options):
            if name not in os.path.basename(str(path)) or mode[0] == "r":
                return real_open(path, mode, buffering, encoding, errors, newline, **options)
            file = Filling(path, mode.replace("b", ""))
            return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)

        for module in (builtins, io):
            monkeypatch.setattr(module, "open", opened)

    return at


@pytest.mark.parametrize(
    ("name", "after", "left"),
    [
        ("config.yaml", 0, []),
        ("split.csv", 0, []),
        ("last.ckpt", 1, ["checkpoints/best.ckpt", "checkpoints/last.ckpt", "config.yaml", "split.csv"]),
        ("metrics.json", 0, ["checkpoints/best.ckpt", "checkpoints/last.ckpt", "config.yaml", "split.csv"]),
        (
            "report.html",
            0,
            [
                "checkpoints/best.ckpt",
                "checkpoints/last.ckpt",
                "config.yaml",
                "metrics.json",
                "predictions.csv",
                "split.csv",
            ],
        ),
    ],
)
@pytest.mark.slow
def test_a_full_disk_gets_one_message_and_the_run_can_be_finished_later(fill_disk, name, after, left):
    line = [*RUN, "--trainer.logger", False, "--out", "run"]
    fill_disk(name, after)
    with pytest.raises(SystemExit, match=rf"^Error: run/\S*{name} cannot be written: No space left on device\. Make"):
        command("train", *line)
    assert files("run") == left
    if name in ("split.csv", "last.ckpt"):  # the others are left in the same two states
        fill_disk("nothing")
        command("train", *(["--resume", "run"] if left else line))
        assert metrics("run")["test"]["rows"] == 4 and Path("run/report.html").exists()


def test_a_full_disk_ends_the_curves_at_a_whole_record_and_not_the_run(fill_disk, capsys):
    fill_disk("tfevents", after=3)
    train()
    assert capsys.readouterr().out.count("tensorboard cannot be written: No space") == 1
    (content,), at = [path.read_bytes() for path in Path("run/tensorboard").iterdir()], 0
    while at < len(content):
        at += 16 + int.from_bytes(content[at : at + 8], "little")
    assert at == len(content) and len(EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]) == 3


@needs("shards")
@pytest.mark.parametrize("name", ["train-000001.tar", "index.npz", "manifest.json"])
def test_a_full_disk_leaves_no_shards_and_no_draft_in_the_cache(fill_disk, name):
    fill_disk(name)
    with pytest.raises(SystemExit, match=r"^Error: shards cannot be written: No space"):
        packed()
    assert sorted(set(os.listdir()) - {"__pycache__"}) == [".cache", "mine.py", "photos"]
    assert not list(Path(".cache").rglob("*.new"))


def test_a_full_disk_leaves_no_half_entry_in_the_cache(fill_disk, caplog):
    fill_disk("data", after=1)
    train()
    (data,) = Path(".cache").rglob("data")
    entries = feedline.engine.cache.disk.load_arrays(data.with_name("index.npz"))["index"]
    assert caplog.text.count("on the fly") == 1
    assert 0 <= data.stat().st_size - (entries["offset"] + entries["size"]).max() < 64


def test_generated_scenes_appear_whole_and_once(fill_disk, caplog):
    fill_disk("metadata.csv")
    with pytest.raises(feedline.DataError, match="No space"):
        feedline.GlyphLabDataModule("scenes").prepare_data()
    assert files("scenes") == []
    fill_disk("nothing"), caplog.clear()
    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(lambda _: ready(feedline.GlyphLabDataModule("scenes")).num_classes, range(2))] == [3, 3]
    assert caplog.text.count("Generating") == 1


@pytest.mark.slow
def test_two_runs_started_in_one_second_both_work(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda *_: "20300101-000000")
    prepared_for = audit.prepared_for

    def while_another_starts(*given):
        monkeypatch.setattr(audit, "prepared_for", prepared_for)
        command("audit", *PHOTOS)
        return prepared_for(*given)

    monkeypatch.setattr(audit, "prepared_for", while_another_starts)
    command("audit", *PHOTOS)
    assert len(list(Path("runs").glob("*/report.html"))) == 2


@pytest.mark.parametrize(
    ("luck", "options", "scored"),
    [
        (f"NaN before {STEPS + 2}", [], True),
        (f"NaN after {2 * STEPS}", ["--data.val_fraction", 0, "--data.test_fraction", 0.3], True),
        ("NaN before 2", [], False),
    ],
)
@pytest.mark.slow
def test_a_diverged_run_stops_and_says_so_and_keeps_only_sound_checkpoints(monkeypatch, capsys, luck, options, scored):
    monkeypatch.setenv("LUCK", luck)
    with pytest.raises(SystemExit, match=f"^Error: Training diverged.* in epoch {1 + scored}\\."):
        command("train", *RUN, *options, "--trainer.max_epochs", 50, "--out", "run")
    assert "diverged" in capsys.readouterr().out and "diverged" in Path("run/report.html").read_text("utf-8")
    assert Path("run/metrics.json").exists() == Path("run/checkpoints").exists() == scored
    for name in ("best", "last") * scored:
        assert all(values.isfinite().all() for values in weights("run", name).values())
        assert metrics("run")["test"]["loss"] < 5


def test_no_step_waits_for_the_device_to_look_at_the_loss():
    from feedline.engine.runs.stops import Divergence

    watch, runner = Divergence(), trainer()
    for step in range(20):  # a tensor on this device has no value, so that reading one would raise
        watch.on_train_batch_end(runner, None, {"loss": torch.zeros((), device="meta")}, None, step)
    assert watch.non_finite.is_meta


@pytest.mark.slow
def test_sigterm_saves_the_step_and_fails_and_the_resumed_run_is_the_unbroken_one(monkeypatch, capsys):
    options = ["--trainer.val_check_interval", 3]
    command("train", *RUN, *options, "--out", "whole")
    for step, line in ((2, [*RUN, *options, "--out", "cut"]), (STEPS - 1, ["--resume", "cut"])):
        monkeypatch.setenv("LUCK", f"SIGTERM before {step}")
        with pytest.raises(SystemExit, match=r"^143$"):
            command("train", *line)
        assert f"after step {step + 1}, which is saved. Go on with --resume cut" in capsys.readouterr().err
    command("train", "--resume", "cut")
    assert same_weights("whole", "cut") and same_weights("whole", "cut", "best") and metrics("whole") == metrics("cut")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_sigterm_while_scoring_is_no_success(monkeypatch):
    monkeypatch.setenv("LUCK", f"SIGTERM test {2 * STEPS}")
    with pytest.raises(SystemExit, match=r"^143$"):
        command("train", *RUN, "--out", "run")


@pytest.mark.slow
def test_a_run_that_max_steps_stopped_resumes_in_mid_epoch():
    line = [*RUN, "--optimizer", "Adam"]  # whose rate does not depend on the length of the run
    command("train", *line, "--out", "whole")
    command("train", *line, "--trainer.max_steps", 3, "--out", "cut")
    command("train", "--resume", "cut", "--trainer.max_steps", 2 * STEPS)
    assert same_weights("whole", "cut") and metrics("whole") == metrics("cut")
    assert len(torch.load("cut/checkpoints/last.ckpt", weights_only=True)["callbacks"]["History"]["epochs"]) == 2


@pytest.fixture
def slurm(monkeypatch):
    """One task of job 77, and an scontrol that only writes down what it is asked."""
    if sys.platform == "win32":
        pytest.skip("there is no SLURM on Windows")
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n'), Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), os.pathsep)
    for name, value in {"JOB_ID": 77, "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "j"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    yield
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)


@pytest.mark.slow
def test_a_requeued_job_resumes_its_own_run_and_no_other_does(slurm, monkeypatch):
    Path("hpc_ckpt_1.ckpt").write_text("left by another program")
    monkeypatch.setenv("LUCK", "SIGUSR1 before 2")
    with pytest.raises(SystemExit, match=f"^{128 + signal.SIGUSR1}$"):
        command("train", *RUN)
    (run,) = Path("runs").iterdir()
    assert Path("asked").read_text() == "requeue 77\n"
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    command("train", *RUN)  # from its start, it would meet the signal again
    monkeypatch.delenv("LUCK")
    command("train", *RUN, "--out", "whole")
    assert list(Path("runs").iterdir()) == [run] and same_weights("whole", run) and metrics("whole") == metrics(run)
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    with pytest.raises(SystemExit, match="already in use"):
        command("train", *RUN, "--out", run)


@pytest.mark.slow
def test_a_job_that_is_requeued_before_its_first_checkpoint_starts_again(slurm, monkeypatch):
    monkeypatch.setenv("LUCK", "NO_SUCH_SIGNAL before 2")
    with pytest.raises(AttributeError):
        command("train", *RUN, "--out", "run")
    monkeypatch.delenv("LUCK"), monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    command("train", *RUN, "--out", "run")
    assert metrics("run")["test"]["rows"] == 4
