"""What only a GPU can show. `make gpu` runs these, and then the benchmark."""

from pathlib import Path

import pytest
import torch
from lightning import Callback
from makers import (
    DYING,
    RUNS,
    command,
    image_folders,
    images,
    made_up_run,
    metrics,
    needs,
    read_csv,
    same_batches,
    same_weights,
    train,
    trainer,
)

import feedline
from feedline import Classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = ["--trainer.accelerator", "cuda", "--trainer.max_epochs", 2]


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_batches_are_pinned_and_the_same(worker_type):
    image_folders()
    torch.cuda.init()  # before that, a loader leaves CUDA alone
    batches = list(images(num_workers=2, worker_type=worker_type).train_dataloader())
    assert all(values.is_pinned() for batch in batches for values in batch.values())
    assert same_batches(batches, images(pin_memory=False).train_dataloader())


def test_bytes_are_normalised_on_the_gpu_and_no_copy_is_overtaken():
    image_folders()
    seen = []

    class Watch(Callback):
        def on_train_batch_start(self, trainer, model, batch, index):
            seen.append(batch["input"])

    trainer(accelerator="gpu", devices=1, max_epochs=5, callbacks=[Watch()]).fit(
        Classifier(), images(num_workers=2, jitter=0.3)
    )
    plain = images(pin_memory=False, jitter=0.3)
    for on_gpu, expected in zip(seen, [batch for _ in range(5) for batch in plain.train_dataloader()], strict=True):
        assert on_gpu.is_cuda
        torch.testing.assert_close(on_gpu.cpu(), expected["input"])


def test_device_transform_runs_on_the_gpu_from_a_generator_of_its_own():
    def noisy(image):
        devices.add(image.device.type)
        return image / 510 + torch.rand(image.shape, device=image.device) / 2

    class Watch(Callback):
        def on_train_batch_start(self, trainer, model, batch, index):
            seen.append({"input": batch["input"].cpu(), "state": torch.cuda.get_rng_state()})

    image_folders()
    devices, seen = set(), []
    for seed, transform in ((0, noisy), (1, noisy), (0, None)):
        torch.manual_seed(seed)
        trainer(accelerator="gpu", devices=1, callbacks=[Watch()]).fit(Classifier(), images(device_transform=transform))
    assert devices == {"cuda"}
    for first, other_seed, plain in zip(seen[:3], seen[3:6], seen[6:], strict=True):
        assert torch.equal(first["input"], other_seed["input"]) and not torch.equal(first["input"], plain["input"])
        assert torch.equal(first["state"], plain["state"])


def test_a_chosen_gpu_trains_a_checkpoint_that_scores_alike_on_the_cpu(capsys):
    image_folders()
    run = train("--trainer.accelerator", "auto", "--trainer.devices", f"[{torch.cuda.device_count() - 1}]")
    assert "on cuda" in capsys.readouterr().out
    command("evaluate", run / "checkpoints/best.ckpt", "--trainer.accelerator", "cpu", "--out", "again")
    assert metrics("again")["test"]["loss"] == pytest.approx(metrics(run)["test"]["loss"], abs=1e-2)


STRICT = """
import torch

class Strict(Callback):
    '''From the third step on, when all is set up, the host may not wait between a batch's arrival and its gradients.'''

    def on_train_batch_start(self, trainer, model, batch, index):
        if trainer.global_step > 1:
            torch.cuda.set_sync_debug_mode("error")

    def on_after_backward(self, trainer, model):
        torch.cuda.set_sync_debug_mode("default")

    def on_exception(self, trainer, model, exception):
        torch.cuda.set_sync_debug_mode("default")

    def on_train_start(self, trainer, model):
        assert all(values.is_pinned() for values in trainer.train_dataloader.first_batch().values())
"""


def predicts(inputs):
    command("predict", "run/checkpoints/best.ckpt", inputs, "--trainer.accelerator", "cuda")
    on_gpu, on_cpu = (feedline.load("run/checkpoints/best.ckpt", device=one) for one in ("cuda", "cpu"))
    assert len(read_csv("predictions.csv")) >= metrics("run")["test"]["rows"] > 0
    return on_gpu, on_cpu


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", RUNS)
def test_each_target_trains_from_pinned_batches_with_no_wait_and_predicts(name, precision):
    Path("mine.py").write_text(DYING + STRICT)
    line = [*made_up_run(name), *ON_GPU, "--trainer.precision", precision, "--trainer.callbacks+=mine.Strict"]
    command("train", *line, "--out", "run")
    assert next(predicts("t.csv")[0].model.parameters()).is_cuda


@pytest.mark.parametrize("name", RUNS)
def test_a_deterministic_run_resumes_to_the_same_weights(name, monkeypatch):
    Path("mine.py").write_text(DYING)
    line = [*made_up_run(name), *ON_GPU, "--trainer.deterministic", True, "--trainer.callbacks+=mine.Die"]
    try:
        command("train", *line, "--out", "run")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setenv("DIE_AT", "3")
            command("train", *line, "--checkpoint_every", 2, "--out", "cut")
        command("train", "--resume", "cut")
    finally:
        torch.use_deterministic_algorithms(False)
    assert same_weights("run", "cut")


@needs("pretrained")
@pytest.mark.parametrize("body_lr", [0, 1e-4])
def test_a_pretrained_backbone_frozen_or_not(body_lr):
    timm = pytest.importorskip("timm")
    net = timm.create_model("test_resnet.r160_in1k")
    net.pretrained_cfg.update(input_size=(3, 32, 32))
    Path("weights").mkdir()
    timm.models._hub.save_for_hf(net, "weights", safe_serialization=True)
    model = ["--config", "configs/pretrained.yaml", "--model.weights", "weights", "--model.body_lr", body_lr]
    command("train", *model, "--data.root", image_folders(), *ON_GPU, "--out", "run")
    on_gpu, on_cpu = (one.predict(["photos/cat/0.png"]) for one in predicts("photos"))
    assert on_gpu.confidence[0] == pytest.approx(on_cpu.confidence[0], abs=0.02)
