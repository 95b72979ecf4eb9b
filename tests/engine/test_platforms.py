"""What differs on GPUs, Macs and Windows, as far as a CPU under Linux can show it."""

import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from makers import QUICK, RUNS, command, image_folders, images, made_up_run, metrics, ready, trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.transforms import v2

from feedline import Classifier, DataError, ImageDataModule
from feedline.engine.loading.device import transformed
from feedline.engine.runs.destination import parse_training_command
from feedline.engine.runs.stops import DivergedError, Divergence
from feedline.engine.targets.counts import count_classes
from feedline.models.losses import CrossEntropyAndDice


@pytest.mark.parametrize(
    ("options", "variables", "devices"),
    [
        ([], {}, 1),
        (["--trainer.devices", "auto"], {}, "auto"),
        (["--trainer.strategy", "ddp"], {}, "auto"),
        ([], {"WORLD_SIZE": "4"}, "auto"),
        ([], {"SLURM_NTASKS": "4"}, "auto"),
        ([], {"SLURM_NTASKS": "1"}, 1),
    ],
)
def test_one_device_is_used_unless_the_user_or_a_launcher_says_otherwise(options, variables, devices, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert parse_training_command(options)[0].config.trainer.devices == devices


@pytest.mark.parametrize("overflows", [1, 30])
def test_an_overflow_that_the_scaler_skips_is_no_divergence(overflows):
    class Overflowing(Classifier):
        def training_step(self, batch, batch_idx):
            self.steps = getattr(self, "steps", 0) + 1
            return super().training_step(batch, batch_idx) * (torch.inf if self.steps <= overflows else 1)

    image_folders()
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    runner = trainer(max_epochs=3, plugins=[plugin], callbacks=[Divergence()])
    if overflows == 1:
        runner.fit(Overflowing(width=2), images(batch_size=2, size=8))
        assert runner.current_epoch == 3
    else:
        with pytest.raises(DivergedError):
            runner.fit(Overflowing(width=2), images(batch_size=2, size=8))


@pytest.mark.slow
def test_the_loss_of_large_masks_is_that_of_float64():
    labels = (torch.rand(32, 512, 512) < 0.05).long()
    logits = torch.stack([1 - labels, labels], dim=1) * 3.0
    likely = logits.double().softmax(dim=1)
    overlap = torch.stack([likely[:, n][labels == n].sum() for n in range(2)])
    dice = (2 * overlap + 1) / (labels.flatten().bincount() + likely.sum((0, 2, 3)) + 1)
    expected = -likely.amax(dim=1).log().mean() + (1 - dice).mean()
    assert CrossEntropyAndDice()(logits, labels).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_masks_with_a_weighted_loss_train_in_any_precision(precision):
    command(
        "train",
        *made_up_run("mask"),
        *QUICK,
        "--data.balance",
        "loss",
        "--trainer.precision",
        precision,
        "--out",
        "run",
    )
    assert np.isfinite(metrics("run")["test"]["loss"])


class HostWaits(TorchDispatchMode):
    """Records the operations that on CUDA read a value back, copy a list over, or have no deterministic kernel."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name == "index" and any(one is not None and one.dtype == torch.bool for one in args[1])
        if by_mask or name in ("_local_scalar_dense", "nonzero", "bincount", "lift_fresh", "nll_loss2d_forward"):
            self.found.add(name)
        return func(*args, **kwargs or {})


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_no_training_step_makes_the_host_wait(name, monkeypatch):
    def watched(model, batch, batch_idx):
        with waits:
            return model.compute_loss(model.compute_logits(batch), batch)

    waits = HostWaits()
    monkeypatch.setattr(Classifier, "training_step", watched)
    balance = [] if name in ("numbers", "forecast") else ["--data.balance", "loss"]
    command("train", *made_up_run(name), *QUICK, *balance, "--trainer.limit_train_batches", 2, "--out", "run")
    assert waits.found == set()


def test_classes_are_counted_and_a_device_transform_runs_with_no_wait(monkeypatch):
    classes = torch.tensor([[0, 2, 2], [255, 2, 3]], dtype=torch.uint8)
    assert count_classes(classes.to("meta"), 3).shape == (3,)  # where bincount cannot run
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        assert count_classes(classes, 3).tolist() == [1, 0, 3]

    class Copies(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.tensor and (kwargs or {}).get("device"):
                blocking.append(args)
            return func(*args, **kwargs or {})

    blocking, batch = [], torch.zeros(8, 3, 16, 16, dtype=torch.uint8)
    blur = v2.Compose([v2.RandomPerspective(0.3, p=1), v2.GaussianBlur(5)])
    with Copies():
        expected = transformed(blur, (0,), batch + 100)
        assert blocking
        blocking.clear()
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        assert torch.equal(transformed(blur, (0,), batch + 100)[0], expected[0]) and not blocking


SCRIPT = """
import multiprocessing
from torchvision.transforms import v2
from feedline import ImageDataModule

def main():
    multiprocessing.set_start_method("spawn")
    loader = ImageDataModule("photos", size=8, train_transform=v2.RandomCrop(8)).train_dataloader()
    print(loader.num_workers > 0, sum(len(batch["row"]) for batch in loader))
"""


@pytest.mark.slow
@pytest.mark.parametrize("guarded", [True, False])
def test_a_script_runs_under_spawn_with_or_without_a_guard(guarded):
    image_folders()
    Path("script.py").write_text(SCRIPT + "if __name__ == '__main__': " * guarded + "main()")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == [str(guarded), "20"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_lambda_runs_in_the_training_process_where_workers_are_not_forked(method, monkeypatch):
    image_folders()
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    crop = v2.Lambda(lambda image: image.crop((0, 0, 8, 8)))
    loader = images(train_transform=crop, num_workers="auto").train_dataloader()
    assert loader.num_workers == 0 and len(list(loader)) == 3
    with pytest.raises(DataError, match=r"cannot send a lambda.*leave out num_workers"):
        images(train_transform=crop, num_workers=2).train_dataloader()


def test_a_worker_on_windows_gets_the_cache(monkeypatch):
    image_folders()
    store = images().decode_samples().store
    monkeypatch.delattr("multiprocessing.reduction.DupFd", raising=False)
    monkeypatch.setattr("multiprocessing.context.get_spawning_popen", lambda: True)
    sent = pickle.loads(pickle.dumps(store))
    assert sent.reader is None and np.array_equal(sent[3]["input"], store[3]["input"])


def test_a_loader_does_not_initialise_cuda(monkeypatch):
    image_folders()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    for name in ("is_available", "current_device"):
        monkeypatch.setattr(torch.cuda, name, None)
    loader = images().train_dataloader()
    assert loader.pin_memory and len(next(iter(loader))["row"]) == 8


def test_python_floats_are_float32_on_apples_gpus(monkeypatch):
    class Ratings(ImageDataModule):
        def read_target(self, id):
            return 0.5

    image_folders()
    loader = ready(Ratings("photos", target="own", size=8, num_workers=0)).val_dataloader()
    assert next(iter(loader))["label"].dtype == torch.float64
    on_mps = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device("mps")), _active_loop=None)
    monkeypatch.setattr("feedline.engine.loading.loader.running", lambda _: on_mps)
    assert next(iter(loader))["label"].dtype == torch.float32


def test_matrices_keep_their_weight_decay_once_they_are_sharded():
    class Sharded(Classifier):
        def configure_optimizers(self):
            matrices = sum(weight.ndim > 1 for weight in self.parameters())
            for weight in self.parameters():
                weight.data = weight.data.flatten()
            groups = super().configure_optimizers()["optimizer"].param_groups
            assert sum(len(group["params"]) for group in groups if group["weight_decay"]) == matrices > 0
            raise ZeroDivisionError

    image_folders()
    with pytest.raises(ZeroDivisionError):
        trainer().fit(Sharded(), images())
