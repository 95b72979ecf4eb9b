"""A frozen body runs once for each row, and nothing stale is served."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from makers import DYING, command, image_folders, images, metrics, needs, pixels, read_csv, same_weights, save, script
from makers import trainer as plain_trainer

from feedline import ImageDataModule, Pretrained
from feedline.engine.runs import checkpoint
from feedline.extras.pretrained.model import OneDnnLinear

timm = pytest.importorskip("timm")
VIT = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 1}
LINE = ["--config", "configs/pretrained.yaml", "--model.weights", "weights", "--data.root", "photos"]


def save_body(seed=0):
    torch.manual_seed(seed)
    net = timm.create_model("vit_tiny_patch16_224", **VIT)
    net.pretrained_cfg.update(input_size=(3, 16, 16))
    Path("weights").mkdir(exist_ok=True)
    timm.models._hub.save_for_hf(net, "weights", model_args=VIT, safe_serialization=True)


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """A list with an entry for each image that has gone through the backbone."""
    save_body()
    image_folders()
    seen, forward = [], timm.layers.PatchEmbed.forward

    def counted(self, batch):
        if 0 < batch.abs().max() < 1.01:  # unlike the made-up image that a network is tried on as it is built
            seen.extend(batch)
        return forward(self, batch)

    monkeypatch.setattr(timm.layers.PatchEmbed, "forward", counted)
    return seen


def fit(seen, model=None, callbacks=None, **options):
    """Returns how many images the body ran on, in two epochs and a test."""
    seen.clear()
    model = model or Pretrained(weights="weights")
    data, runner = images(**model.preprocessing | options), plain_trainer(max_epochs=2, callbacks=callbacks)
    runner.fit(model, data)
    runner.test(model, data, verbose=False)
    return len(seen)


@pytest.mark.slow
def test_the_body_runs_again_only_on_what_has_changed(seen):
    assert fit(seen) == 28
    assert fit(seen, Pretrained(weights="weights", lr=0.1), split_seed=1, batch_size=3) == 0
    save("photos/cat/0.png", pixels(99))
    assert fit(seen) == 1
    save_body(seed=1)
    assert fit(seen) == 28
    assert fit(seen, eval_transform=lambda image: image.resize((16, 16))) > 28
    assert [fit(seen, cache_dir=None), fit(seen, cache_dir=None)] == [28, 28]


@pytest.mark.slow
def test_damaged_features_are_worked_out_again_and_an_unwritable_cache_is_done_without(seen, caplog):
    fit(seen)
    (data,) = Path(".cache/feedline/features").glob("*/data")
    data.write_bytes(data.read_bytes()[:-64] + bytes(64))
    assert fit(seen) == 1
    shutil.rmtree(".cache/feedline/features")
    Path(".cache/feedline/features").touch()
    assert fit(seen) == 28 and "not kept" in caplog.text


@pytest.mark.parametrize("asked", [{"flip": True}, {"erase": 0.01}, {"device_transform": torch.nn.Identity()}])
def test_augmentation_that_is_asked_for_reaches_the_body_in_every_epoch(seen, asked, caplog):
    assert fit(seen, **asked) == 2 * 20 + 8 and "augmented" in caplog.text


def test_a_body_that_is_thawed_or_has_steps_of_its_own_gets_the_images(seen):
    class Thaw(Callback):
        def on_train_epoch_end(self, trainer, model):
            model.requires_grad_()

    class Own(Pretrained):
        def training_step(self, batch, batch_idx):
            return self(batch["input"]).sum()

    assert fit(seen, callbacks=[Thaw()]) == 24 + 28
    assert fit(seen, Own(weights="weights")) == 4 + 2 * 24 + 4  # with the sanity check


def test_a_hook_of_the_users_datamodule_gets_the_images(seen):
    class Mirrored(ImageDataModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return super().on_after_batch_transfer(batch | {"input": batch["input"].flip(3)}, dataloader_idx)

    model = Pretrained(weights="weights")
    plain_trainer(max_epochs=2, limit_val_batches=0).fit(model, Mirrored("photos", **model.preprocessing))
    assert len(seen) == 2 * 20


@pytest.mark.slow
def test_folds_share_the_features_and_predict_agrees_with_their_scores(seen):
    command("crossval", *LINE, "--folds", 2, "--trainer.max_epochs", 3, "--out", "folds")
    assert len(seen) == 28
    command("predict", "folds/fold-0/checkpoints/best.ckpt", "photos")
    sure = {line["id"]: float(line["confidence"]) for line in read_csv("predictions.csv")}
    lines = read_csv("folds/fold-0/predictions.csv")
    assert lines and all(float(line["confidence"]) == pytest.approx(sure[line["id"]], abs=1e-4) for line in lines)


@pytest.mark.slow
def test_quick_epochs_are_not_each_written_and_a_failed_run_resumes_exactly(monkeypatch):
    written, write = [], checkpoint.write
    monkeypatch.setattr(checkpoint, "write", lambda state, path: write(state, path) or written.append(path.name))
    monkeypatch.setattr(checkpoint, "WRITING_SHARE", 1e-9)
    Path("mine.py").write_text(DYING)
    line = [*LINE, "--trainer.max_epochs", 6, "--trainer.callbacks", "mine.Die"]
    command("train", *line, "--out", "whole")
    assert written.count("last.ckpt") == 2
    monkeypatch.setenv("DIE_AT", "7")
    with pytest.raises(ZeroDivisionError):
        command("train", *line, "--out", "run")
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["global_step"] == 6
    monkeypatch.delenv("DIE_AT")
    shutil.rmtree(".cache")
    command("train", "--resume", "run")
    assert same_weights("run", "whole") and same_weights("run", "whole", "best") and metrics("run") == metrics("whole")


@pytest.mark.slow
@pytest.mark.parametrize("body_lr", [0, 1e-3])
def test_masks_are_learnt_on_a_pretrained_encoder(seen, body_lr):
    for n in range(20):
        mask = np.zeros((16, 16), np.uint8)
        mask[n % 8 : n % 8 + 8, n // 3 : n // 3 + 8] = 1
        save(f"cells/{n}.png", pixels(n, 0, (16, 16)) // 2 + 120 * mask[..., None])
        save(f"cells/masks/{n}.png", mask)
    masks = ["--data.root", "cells", "--data.target", "mask", "--data.masks", "masks/{stem}.png"]
    line = [*LINE, *masks, "--model.body_lr", body_lr, "--model.lr", 0.02, "--data.batch_size", 4]
    command("train", *line, "--trainer.max_epochs", 8, "--out", "run")
    assert metrics("run")["test"]["mean_iou"] > 0.8 and (len(seen) > 100) == bool(body_lr)
    shutil.rmtree("weights")
    command("predict", "run/checkpoints/best.ckpt", "cells/0.png")
    assert Path(read_csv("predictions.csv")[0]["prediction"]).is_file()


@pytest.mark.slow
@needs("shards")
def test_a_stream_is_run_through_the_body_once(seen):
    command("pack", *LINE, "--out", "shards")
    command("train", "--config", "configs/shards.yaml", "--data.root", "shards", "--trainer.max_epochs", 3)
    assert len(seen) == 28


@pytest.mark.slow
def test_two_processes_share_the_work(seen):
    two = ["--trainer.devices", 2, "--trainer.accelerator", "cpu", "--data.batch_size", 4]
    script("train", *LINE, *two, "--trainer.max_epochs", 2, "--out", "run")
    (index,) = Path(".cache/feedline/features").glob("*/index.npz")
    assert len(np.load(index)["index"]) == 28
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert not seen and metrics("again")["test"]["loss"] == pytest.approx(metrics("run")["test"]["loss"], abs=1e-5)


def test_onednn_gives_the_values_of_a_plain_linear_layer(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer, rows = torch.nn.Linear(8, 3), torch.randn(2, 8, 5).transpose(1, 2)
    with torch.no_grad():
        expected = layer(rows)
        with OneDnnLinear():
            torch.testing.assert_close(layer(rows), expected)
