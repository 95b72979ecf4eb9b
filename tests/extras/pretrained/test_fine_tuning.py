"""Thawing, schedules, and the preparation that the weights ask for."""

from pathlib import Path

import numpy as np
import pytest
import torch
from makers import DYING, command, image_folders, images, photo, same_weights, save, script, weights
from PIL import Image

from feedline import Pretrained

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.slow
LINE = ["--config", "configs/pretrained.yaml", "--model.weights", "weights", "--data.root", "photos"]
LINE += ["--data.batch_size", 4, "--trainer.max_epochs", 4, "--trainer.accelerator", "cpu"]
MINE = """
import torch
from lightning.pytorch.callbacks import BaseFinetuning

class Thaw(Callback):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 1:
            model.requires_grad_()

    def on_train_end(self, trainer, model):
        torch.save(model.net.conv1[0].weight.detach(), f"rank{trainer.global_rank}.pt")

class Staged(BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze(model.net.conv1, train_bn=False)

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(model.net.conv1, optimizer, lr=1e-4)

class Rates(Callback):
    seen = []

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.seen.append([group["lr"] for group in optimizer.param_groups])
"""


def save_weights(**config):
    net = timm.create_model("test_resnet.r160_in1k", zero_init_last=False)
    net.pretrained_cfg.update({"input_size": (3, 32, 32)} | config)
    timm.models._hub.save_for_hf(net, "weights", safe_serialization=True)
    return net


@pytest.fixture
def first_layer():
    Path("weights").mkdir()
    Path("mine.py").write_text(DYING + MINE)
    image_folders()
    return save_weights().conv1[0].weight


def rates():
    import mine

    return mine.Rates.seen


@pytest.mark.parametrize("callback", ["Thaw", "Staged"])
@pytest.mark.parametrize(
    "options", [[], ["--optimizer", "SGD", "--lr_scheduler", "OneCycleLR", "--lr_scheduler.max_lr", 0.003]], ids=len
)
def test_a_thawed_backbone_trains_on_the_schedule_and_resumes_exactly(callback, options, first_layer, monkeypatch):
    line = [*LINE, *options, *(f"--trainer.callbacks+=mine.{name}" for name in (callback, "Rates", "Die"))]
    command("train", *line, "--out", "run")
    assert not torch.equal(weights("run")["net.conv1.0.weight"], first_layer)
    ratios = [step[-1] / step[0] for step in rates()[5:]]
    assert ratios == pytest.approx([{"Thaw": 0.01, "Staged": 1e-4 / 3e-3}[callback]] * 15)
    monkeypatch.setenv("DIE_AT", "17")
    with pytest.raises(ZeroDivisionError):
        command("train", *line, "--out", "cut")
    monkeypatch.delenv("DIE_AT")
    command("train", "--resume", "cut")
    assert same_weights("run", "cut")


def test_processes_agree_on_a_thawed_backbone(first_layer):
    script("train", *LINE, "--trainer.callbacks+=mine.Thaw", "--trainer.devices", 2, "--out", "run")
    one, other = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert torch.equal(one, other) and not torch.equal(one, first_layer)


def test_one_cycle_moves_at_each_step_and_the_backbone_peaks_at_its_own_rate(first_layer):
    line = [*LINE, "--model.body_lr", 1e-5, "--trainer.callbacks+=mine.Rates"]
    line += ["--lr_scheduler", "OneCycleLR", "--lr_scheduler.max_lr", 0.01]
    command("train", *line, "--out", "run")
    steps = np.array(rates())
    assert sorted(set(steps.max(axis=0).round(9))) == [1e-5, 0.01]
    assert steps[:, 0].argmax() == 5 and steps[-1].max() < 1e-6
    with pytest.raises(SystemExit, match="would end after 12 of the run's 20 steps"):
        command("train", *line, "--lr_scheduler.total_steps", 12)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(48, 48), (40, 64)])
def test_images_are_prepared_as_timm_does(crop_mode, size):
    Path("weights").mkdir()
    net = save_weights(input_size=(3, *size), crop_mode=crop_mode, crop_pct=0.8)
    for n in range(8):
        save(f"photos/{n % 2}/{n}.png", photo(n, (150, 100)))
    module = images(**Pretrained(weights="weights").preprocessing, val_fraction=0.3, test_fraction=0)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(net.pretrained_cfg))
    for sample in module.dataset("val"):
        expected = transform(Image.open(f"photos/{module.for_training().samples.cell('id', int(sample['row']))}"))
        assert (sample["input"] - expected).abs().mean() < 0.02
