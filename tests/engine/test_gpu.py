import pytest
import torch
from lightning import Callback
from makers import command, image_folders, images, metrics, same_batches, train, trainer

from feedline import Classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_batches_are_pinned_and_the_same(worker_type):
    image_folders()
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
