import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from makers import command, image_folders, images, metrics, read_csv, runs_and_predicts, trainer, weights

from feedline import DataError, Pretrained

timm = pytest.importorskip("timm")
PREPARATION = ("size", "mean", "std", "crop", "interpolation")


def preparation(text):
    options = yaml.safe_load(text)["data"]["init_args"]
    return [options[name] for name in PREPARATION]


def test_the_weights_say_how_images_are_prepared_also_when_only_the_name_changes():
    image_folders()
    command(
        "audit",
        "--config",
        "configs/pretrained.yaml",
        "--data.root",
        "photos",
        "--model.name",
        "resnet18.a1_in1k",
        "--out",
        "one",
    )
    command("audit", "--config", "one/config.yaml", "--model.name", "tf_mobilenetv3_small_100.in1k", "--out", "other")
    assert preparation(Path("one/config.yaml").read_text()) == [
        224,
        [0.485, 0.456, 0.406],
        [0.229, 0.224, 0.225],
        0.95,
        "bicubic",
    ]
    assert preparation(Path("other/config.yaml").read_text()) == [224, [0.5] * 3, [0.5] * 3, 0.875, "bilinear"]


@pytest.fixture
def folder():
    net = timm.create_model("test_resnet.r160_in1k")
    net.pretrained_cfg.update(input_size=(3, 32, 32), mean=(0.1, 0.2, 0.3))
    Path("weights").mkdir()
    timm.models._hub.save_for_hf(net, "weights", safe_serialization=True)
    return net


def test_weights_from_a_folder_are_used_and_the_checkpoint_needs_neither_folder_nor_network(folder, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", None)
    options = ["--model.weights", "weights", "--model.body_lr", 0, "--trainer.max_epochs", 1]
    command("train", "--config", "configs/pretrained.yaml", "--data.root", image_folders(), *options, "--out", "run")
    assert preparation(Path("run/config.yaml").read_text())[:2] == [32, [0.1, 0.2, 0.3]]
    assert torch.equal(weights("run")["net.conv1.0.weight"], folder.conv1[0].weight)
    assert torch.equal(weights("run")["net.bn1.running_mean"], folder.bn1.running_mean)
    shutil.rmtree("weights")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    command("predict", "run/checkpoints/best.ckpt", "photos")
    assert metrics("again")["test"] == metrics("run")["test"] and len(read_csv("predictions.csv")) == 28


def test_a_plain_trainer_is_refused_images_prepared_in_another_way(folder):
    image_folders()
    model = Pretrained(weights="weights")
    with pytest.raises(DataError, match=r"model\.preprocessing"):
        trainer().fit(model, images())
    trainer().fit(model, images(**model.preprocessing))


def test_an_unknown_name_and_a_missing_extra_get_a_message(monkeypatch):
    with pytest.raises(SystemExit, match="no_such_net cannot be loaded"):
        command("train", "--config", "configs/pretrained.yaml", "--model.name", "no_such_net")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(SystemExit, match=r'pip install "\.\[pretrained\]"'):
        command("train", "--config", "configs/pretrained.yaml")


@pytest.mark.slow
def test_config_runs_with_weights_from_the_hub():
    tuned = ["--model.name", "resnet18.a1_in1k", "--model.body_lr", 1e-4]
    runs_and_predicts("pretrained", image_folders(), "--data.root", "photos", *tuned)
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    assert 0 < (weights("run")["net.conv1.weight"] - published).abs().max() < 0.01
