"""Work that is spread over processes, or done for many batches at once, gives what one process gives."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from makers import image_folders, ready
from PIL import Image

from feedline import ImageDataModule, SequenceDataModule
from feedline.engine import workers
from feedline.engine.images.crops import Crops
from feedline.engine.sequences.pad import Frames

forks = pytest.mark.skipif(sys.platform != "linux" or workers.cores() < 2, reason="needs Linux and two cores")


@forks
def test_results_come_from_other_processes_in_order():
    results = list(workers.process_map(lambda job: (job, os.getpid()), range(30), samples=10_000))
    assert [job for job, _ in results] == list(range(30)) and os.getpid() not in {pid for _, pid in results}


@forks
@pytest.mark.slow
def test_processes_decode_and_find_duplicates_as_one_does(monkeypatch, tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        folder = tmp_path / "photos" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(random.integers(0, 256, (24, 30, 3), np.uint8)).resize((150, 120))
        photo.save(folder / f"{number}.png")
        if number < 3:
            photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).crop((8, 8, 145, 116)).save(folder / f"{number}-m.png")
    (folder / "broken.png").write_bytes(b"no picture")
    found = []
    for fewest in (1, 10**9):
        monkeypatch.setattr(workers, "MIN_SAMPLES_TO_FORK", fewest)
        found.append(ready(ImageDataModule(tmp_path / "photos", size=16, cache_dir=None)).for_training().decoded)
    forked, alone = found
    assert np.array_equal(forked.store.index["checksum"], alone.store.index["checksum"])
    assert np.array_equal(forked.copies, alone.copies) and np.sum(np.bincount(forked.copies) == 2) == 3
    assert forked.samples.skipped.sum() == 1


def test_batches_that_are_prepared_together_equal_those_made_alone(tmp_path):
    for number in range(30):
        (folder := tmp_path / "tokens" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.arange(number + 2) * (number + 1) % 17)
    augmented = {"scale": (0.2, 1), "flip": True, "jitter": 0.3, "color": 0.3, "erase": 0.5}
    for module in (
        ImageDataModule(image_folders(), size=8, batch_size=5, **augmented),
        SequenceDataModule(tmp_path / "tokens", tokens=True, batch_size=5),
    ):
        loader = ready(module).train_dataloader()
        jobs = list(loader.sampler)
        assert len(jobs) > 2
        together = [make() for make in loader.dataset.prepare(jobs)]
        torch.testing.assert_close(together, list(map(loader.dataset.make, jobs)), atol=0, rtol=0)


class Marking:
    def __call__(self, samples, job):
        return super().__call__(samples, job) | {"marked": torch.ones(len(samples))}


@pytest.mark.parametrize("by_mixin", [False, True])
def test_a_subclass_of_a_built_in_collate_is_not_bypassed(by_mixin):
    class Marked(Crops):
        def __call__(self, samples, job):
            return super().__call__(samples, job) | {"marked": torch.ones(len(samples))}

    class Mixed(Marking, Crops):
        pass

    loader = ready(ImageDataModule(image_folders(), size=8)).train_dataloader()
    loader.dataset.collate = (Mixed if by_mixin else Marked)((8, 8), loader.dataset.collate.normal)
    assert "marked" in next(iter(loader))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_standardising_keeps_its_precision_far_from_zero(offset):
    values = (np.random.default_rng(0).normal(size=(20_000, 3)) + offset).astype(np.float32)
    mean, std = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
    np.testing.assert_allclose(Frames(mean, std).scaled(values), (values - mean) / std, atol=1e-5)


KILLED = """
import os, signal, time
from feedline.engine.workers import process_map

results = process_map(lambda job: bytes(1 << 20), range(100), samples=10_000)
next(results)
time.sleep(0.3)
os.kill(os.getpid(), signal.SIGKILL)
"""


@forks
@pytest.mark.slow
def test_no_worker_outlives_a_killed_parent():
    """The workers hold the pipe of the output open, so reading it ends only when they have."""
    assert subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=90).returncode == -9


DYING_WORKER = """
import os, signal
from feedline.engine import workers
from feedline.engine.cache.readers import Files
from feedline.engine.program import run

workers.MIN_SAMPLES_TO_FORK = 20
parent, read = os.getpid(), Files.read

def dying(self, path):
    if os.getpid() != parent and path.match("dog/9.png"):
        os.kill(os.getpid(), signal.SIGKILL)
    return read(self, path)

Files.read = dying
run("audit", ["--data", "ImageDataModule", "--data.root", "photos"])
"""


@forks
@pytest.mark.slow
def test_a_killed_worker_gives_a_message_whose_advice_works():
    def audit(**variables):
        line = [sys.executable, "-c", DYING_WORKER]
        return subprocess.run(line, capture_output=True, text=True, timeout=90, env=os.environ | variables)

    image_folders()
    killed = audit()
    assert killed.returncode == 1 and "Traceback" not in killed.stderr
    assert "Error: A process died" in killed.stderr and "LOKY_MAX_CPU_COUNT=1" in killed.stderr
    assert audit(LOKY_MAX_CPU_COUNT="1").returncode == 0
