"""Store what this Feedline writes, on made-up data, so that later releases can show that they open it.

usage: PYTHONPATH=tests/support python tests/released/write.py SCRATCH OUT [CASE...]

Each case becomes OUT/NAME.zip. Checkpoints hold the path of their data, so give a SCRATCH that says nothing about
your machine, such as /made-up.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import timm
import torch
import transformers
from lightning import Trainer
from makers import DYING, command, image_folders, photo, pixels, save, script_line, write_table

from feedline import Classifier, ImageDataModule, ShardDataModule
from feedline.engine.glyphlab import generate

TINY = ["--model.width", 2, "--data.batch_size", 4]
TRAINER = ["--trainer.max_epochs", 3, "--trainer.accelerator", "cpu", "--trainer.logger", "false"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
MINE = """
import numpy as np, torch
from lightning import LightningModule
from feedline import ImageDataModule, SequenceDataModule

class Stages(SequenceDataModule):
    def read_target(self, id):
        return np.where(np.load(self.root / id)[:, 0] > 0.5, "high", "low")

class Boxes(ImageDataModule):
    def read_target(self, id):
        return torch.tensor([0.1, 0.2, 0.5, 0.9]) * (1 + id.startswith("cat")) / 2

class Finder(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 4))

    def predict_step(self, batch):
        return self.net(batch["input"])

    def training_step(self, batch):
        return (self.predict_step(batch) - batch["label"]).abs().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=len(batch["input"]))

    test_step = validation_step

class Linear(LightningModule):
    def __init__(self, num_classes: int):
        super().__init__()
        self.layer = torch.nn.Linear(3 * 8 * 8, num_classes)

    def forward(self, input):
        return self.layer(input.flatten(1))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch["input"]), batch["label"])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=len(batch["input"]))
"""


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
    Path("mine.py").write_text(DYING + MINE)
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


def labels():
    rows = [[f"{['late', 'rude', 'late rude'][n % 3]} no. {n}", ["a", "b", "a;b"][n % 3]] for n in range(30)]
    write_table("notes.csv", [["text", "label"], *rows])
    train("--data", "TextDataModule", "--data.root", "notes.csv", "--data.target", "labels", *TINY, inputs="notes.csv")


def numbers():
    rows = [[save(f"data/{n}.png", pixels(n, n % 3)).name, n % 3 * 10 + n / 10, -n] for n in range(24)]
    table = write_table("data/sizes.csv", [["path", "age", "weight"], *rows])
    columns = ["--data.target", "numbers", "--data.label_column", "[age,weight]"]
    train("--data", "ImageDataModule", "--data.root", table, "--data.size", 8, *columns, *TINY, inputs=table)


def mask():
    for n in range(20):
        square = np.zeros((16, 16), np.uint8)
        square[n % 8 : n % 8 + 8, n // 3 : n // 3 + 8] = 1
        save(f"data/{n}.png", pixels(n, 0, (16, 16)) // 2 + 120 * square[..., None])
        save(f"data/masks/{n}.png", square)
    masks = ["--data.target", "mask", "--data.masks", "masks/{stem}.png"]
    line = ["--data", "ImageDataModule", "--data.root", "data", "--data.size", 16, *masks]
    train(*line, *TINY, inputs="data/0.png")
    pack(*line)


def steps():
    series()
    train("--data", "mine.Stages", "--data.root", "data", "--data.target", "steps", *TINY)


def own():
    image_folders("data", (12, 12))
    data = ["--data", "mine.Boxes", "--data.root", "data", "--data.size", 8, "--data.batch_size", 4]
    train(*data, "--data.target", "own", "--model", "mine.Finder", "--optimizer", "AdamW")


def own_model():
    train(*images(), "--data.batch_size", 4, "--model", "mine.Linear", "--optimizer", "AdamW")


def office():
    random = np.random.default_rng(0)
    light, times = random.normal(400, 90, 120).round(1), pd.date_range("2024-01-13", periods=120, freq="min")
    co2 = (600 + np.cumsum(random.normal(0.3, 2, 120))).round(2)
    table = pd.DataFrame({"date": times, "light": light, "co2": co2, "label": np.where(light > 400, "in", "out")})
    table.to_csv("office.csv", index=False)
    return ["--data", "WindowDataModule", "--data.root", "office.csv", "--data.window", 4, *TINY]


def windows():
    train(*office(), inputs="office.csv")


def forecast():
    train(*office(), "--data.target", "numbers", "--data.label_column", "co2", "--data.horizon", 2, inputs="office.csv")


def from_folder(model, parts, line):
    for part in parts:
        part.save_pretrained("weights")
    train(*line, "--data.batch_size", 4, "--model", model, "--model.weights", "weights", inputs=line[3])
    shutil.rmtree("weights")


def pretrained_text():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "no", *"0123456789"]
    tokenizer = transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)})
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=20, **SMALL))
    from_folder("PretrainedText", [tokenizer, model], text())


def pretrained_audio():
    convolutions = {"conv_dim": [4] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**convolutions, **SMALL))
    from_folder("PretrainedAudio", [transformers.Wav2Vec2FeatureExtractor(), model], audio()[:4])


def digits(config="digits"):
    train("--config", f"configs/{config}.yaml", "--model.width", 2, "--data.batch_size", 256, inputs=".")


def digit_strokes():
    digits("digit-strokes")


def weights_from():
    command("train", *images(), *TINY, *TRAINER, "--out", "earlier")
    image_folders("data", (16, 16, 12))
    train("--weights_from", "earlier/checkpoints/best.ckpt")


CASES = {make.__name__: lambda make=make: kind(make) for make in (images, series, text, audio, glyphlab)}
CASES |= {case.__name__: case for case in (stream, pretrained, plain_trainer)}
CASES |= {case.__name__: case for case in (labels, numbers, mask, steps, own, own_model, windows, forecast)}
CASES |= {case.__name__: case for case in (pretrained_text, pretrained_audio, digits, digit_strokes, weights_from)}

if __name__ == "__main__":
    scratch, out = (Path(word).absolute() for word in sys.argv[1:3])
    for name in sys.argv[3:] or CASES:
        (scratch / name).mkdir(parents=True)
        os.chdir(scratch / name)
        sys.path.insert(0, str(scratch / name))
        sys.modules.pop("mine", None)
        CASES[name]()
        for leftover in (".cache", "__pycache__"):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.make_archive(str(out / name), "zip")
