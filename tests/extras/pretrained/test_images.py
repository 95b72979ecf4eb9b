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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_with_another_optimizer_the_body_keeps_its_own_rate(folder):
    options = ["--model.weights", "weights", "--model.body_lr", 1e-4, "--optimizer", "SGD", "--optimizer.lr", 0.1]
    line = ["--config", "configs/pretrained.yaml", "--data.root", image_folders(), "--trainer.max_epochs", 1]
    command("train", *line, *options, "--out", "run")
    body, head = torch.load("run/checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert (body["lr"], head["lr"], len(head["params"])) == (1e-4, 0.1, 2)


@pytest.mark.slow
def test_a_plain_trainer_is_refused_images_prepared_in_another_way(folder):
    image_folders()
    model = Pretrained(weights="weights")
    with pytest.raises(DataError, match=r"model\.preprocessing"):
        trainer().fit(model, images())
    trainer().fit(model, images(**model.preprocessing))


VIT = {"img_size": 32, "embed_dim": 24, "depth": 1, "num_heads": 1}
LEVIT = {"img_size": 32, "embed_dim": (32,), "depth": (1,), "num_heads": (2,)}
# One architecture for each kind of head that timm has, with what makes it small.
HEADS = {
    "vit_tiny_patch16_224": VIT,  # a linear layer
    "test_byobnet": {},  # ClassifierHead
    "test_convnext": {},  # NormMlpClassifierHead
    "resnetv2_50": {"layers": (1, 1), "channels": (32, 64)},  # a convolution
    "caformer_s18": {},  # MlpHead, which has a hidden layer
    "repvit_m0_9": {"embed_dim": (16, 32), "depth": (1, 1)},  # two pairs of a norm and a layer
    "crossvit_tiny_240": {"img_size": 32, "img_scale": (1, 1), "patch_size": (8, 16), "depth": [[1, 1, 0]]},  # a list
    "deit_tiny_distilled_patch16_224": VIT,  # and three that give a tuple
    "levit_128s": LEVIT,
    "efficientformer_l1": {"depths": (1, 1, 1, 1), "embed_dims": (16, 16, 16, 16), "num_vit": 1},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_each_kind_of_head_learns_and_only_its_last_layer_is_new(name):
    torch.manual_seed(0)
    net, size = timm.create_model(name, **HEADS[name]), 224 if "efficientformer" in name else 32
    net.pretrained_cfg.update(input_size=(3, size, size))
    with torch.no_grad():  # in place of pretraining, this gives the norms their statistics
        torch.optim.swa_utils.update_bn([torch.randn(16, 3, 1, 1) + torch.randn(16, 3, size, size)], net)
    Path("weights").mkdir()
    timm.models._hub.save_for_hf(net, "weights", model_args=HEADS[name], safe_serialization=True)
    model, runner = Pretrained(weights="weights", lr=0.05), trainer(max_epochs=4, limit_val_batches=0)
    data = images(image_folders(), **model.preprocessing)
    runner.fit(model, data)
    (scores,) = runner.test(model, data, verbose=False)
    assert scores["test/accuracy"] == 1 and scores["test/loss"] < 0.5
    before, after = net.state_dict(), model.net.state_dict()
    assert {len(after[key]) for key in before if not torch.equal(before[key], after[key])} == {2}


@pytest.mark.slow
def test_a_transformer_takes_images_that_are_not_square():
    net = timm.create_model("vit_tiny_patch16_224", **VIT)
    Path("weights").mkdir()
    timm.models._hub.save_for_hf(net, "weights", model_args=VIT, safe_serialization=True)
    options = ["--model.weights", "weights", "--data.size", "[16, 48]", "--trainer.max_epochs", 1]
    command("train", "--config", "configs/pretrained.yaml", "--data.root", image_folders(), *options, "--out", "run")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert weights("run")["net.pos_embed"].shape[1] == 1 + 3 and metrics("again")["test"] == metrics("run")["test"]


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
