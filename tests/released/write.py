"""Store what this Feedline writes, on made-up data, so that later releases can show that they open it.

usage: PYTHONPATH=tests python tests/released/write.py SCRATCH OUT

Each case becomes OUT/NAME.zip. Checkpoints hold the path of their data, so give a SCRATCH that says nothing about
your machine, such as /made-up.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import timm
import torch
from lightning import Trainer
from makers import DYING, command, image_folders, photo, save, script_line, write_table

from feedline import Classifier, ImageDataModule, ShardDataModule
from feedline.glyphlab import generate

TINY = ["--model.width", 2, "--data.batch_size", 4]
TRAINER = ["--trainer.max_epochs", 3, "--trainer.accelerator", "cpu", "--trainer.logger", "false"]


def images():
    image_folders("data", (12, 12))
    save("data/cat/large.png", photo(0, (48, 40)))
    save("data/cat/smaller.jpg", photo(0, (48, 40)).resize((42, 35)), quality=95)
    Path("data/dog/broken.png").write_text("x")
    return ["--data", "ImageDataModule", "--data.root", "data", "--data.size", 8, "--data.jitter", 0.2]


def series():
    random = np.random.default_rng(0)
    for n in range(24):
        Path(f"data/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"data/{n % 2}/s{n // 3}_{n}.npy", random.normal(n % 2, 1, (5 + n, 2)).astype(np.float32))
    return ["--data", "SequenceDataModule", "--data.root", "data", "--data.pattern", r"(?P<group>s\d)_"]


def text():
    words = ["Café", "ﬁne", "我的卡", "don't", "ดีมาก", "👍🏽", "x_1"]
    rows = [[f"{['bad', 'good'][n % 2]} {words[n % 7]}, no. {n}", n % 2, f"2024-01-{n + 1:02}"] for n in range(28)]
    Path("data").mkdir()
    write_table("data/notes.csv", [["text", "label", "day"], *rows])
    return ["--data", "TextDataModule", "--data.root", "data/notes.csv", "--data.time_column", "day"]


def audio():
    for n in range(20):
        Path(f"data/{n % 2}").mkdir(parents=True, exist_ok=True)
        wave = 0.4 * np.sin(2 * np.pi * (300 + 1500 * (n % 2) + 9 * n) * np.arange(600 + 20 * n) / 8000)
        soundfile.write(f"data/{n % 2}/{n}.wav", wave, 8000)
    return ["--data", "AudioDataModule", "--data.root", "data", "--data.bands", 8, "--data.decibels", 5]


def glyphlab():
    generate.SCENES = {"train": 6, "val": 3, "test": 3}
    generate.generate(Path("data"))
    return ["--data", "GlyphLabDataModule", "--data.root", "data", "--data.shift", 1]


def train(*line, inputs="data"):
    """A whole run, what its checkpoint predicts, and the same run killed in the middle of its second epoch."""
    Path("mine.py").write_text(DYING)
    line = [*line, *TRAINER, "--trainer.callbacks", "mine.Die", "--checkpoint_every", 1]
    command("train", *line, "--out", "whole")
    command("predict", "whole/checkpoints/best.ckpt", inputs, "--probabilities", "--out", "predicted.csv")
    steps = torch.load("whole/checkpoints/last.ckpt", weights_only=True)["global_step"]
    settings = os.environ | {"DIE_AT": str(steps // 2), "KILL": "1"}
    subprocess.run(script_line("train", *line, "--out", "killed"), env=settings, start_new_session=True)
    assert not Path("killed/metrics.json").exists()


def pack(*line):
    command("pack", *line, "--shard_mb", 0.02, "--out", "shards")
    stream = ShardDataModule("shards", batch_size=4, shuffle_buffer=16)
    stream.setup("fit")
    torch.save({split: list(getattr(stream, f"{split}_dataloader")()) for split in ("train", "val")}, "streamed.pt")


def kind(make):
    line = make()
    train(*line, *TINY, inputs=line[3])
    pack(*line)


def stream():
    pack(*images())
    train("--data", "ShardDataModule", "--data.root", "shards", *TINY)


def pretrained():
    image_folders("data", (12, 12))
    sizes = {"embed_dim": 4, "depth": 1, "num_heads": 1, "patch_size": 8}
    net = timm.create_model("test_vit.r160_in1k", img_size=16, **sizes)
    net.pretrained_cfg.update(input_size=(3, 16, 16))
    Path("weights").mkdir()
    timm.models._hub.save_for_hf(net, "weights", model_args=sizes | {"img_size": 16}, safe_serialization=True)
    model = ["--model", "Pretrained", "--model.weights", "weights", "--model.body_lr", 1e-3]
    train("--data", "ImageDataModule", "--data.root", "data", "--data.batch_size", 4, *model)
    shutil.rmtree("weights")


def plain_trainer():
    data, model = ImageDataModule(image_folders("data", (12, 12)), size=8), Classifier(width=2)
    trainer = Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    trainer.save_checkpoint("plain.ckpt")
    torch.save(trainer.test(model, data)[0], "scores.pt")


CASES = {make.__name__: lambda make=make: kind(make) for make in (images, series, text, audio, glyphlab)}
CASES |= {case.__name__: case for case in (stream, pretrained, plain_trainer)}

if __name__ == "__main__":
    scratch, out = (Path(word).absolute() for word in sys.argv[1:])
    for name, case in CASES.items():
        (scratch / name).mkdir(parents=True)
        os.chdir(scratch / name)
        case()
        for leftover in (".cache", "__pycache__"):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.make_archive(str(out / name), "zip")
