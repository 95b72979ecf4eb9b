"""Small made-up data, and ways to run Feedline on it."""

import csv
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from lightning import Trainer
from PIL import Image

import feedline
from feedline import ImageDataModule
from feedline.engine.datamodule.preparing import review
from feedline.engine.program import main
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.line import Line
from feedline.engine.samples.table import SPLITS
from feedline.extras import has_extra

PROJECT = Path(__file__).parents[2]
SOURCE = Path(feedline.__file__).parent
PHOTOS = ["--data", "ImageDataModule", "--data.root", "photos", "--data.size", 16]
QUICK = ["--trainer.max_epochs", 1, "--trainer.accelerator", "cpu", "--model.width", 8]
DYING = """
import os
from lightning import Callback

class Die(Callback):
    def on_train_batch_start(self, trainer, *_):
        if str(trainer.global_step) == os.environ.get("DIE_AT"):
            if os.environ.get("KILL") == "node":
                os.kill(os.getppid(), 9)  # torchrun's agent
            os.killpg(0, 9) if os.environ.get("KILL") else 1 / 0
"""


def needs(*parts):
    """Skips a test once one of these extras, such as shards, has been deleted."""
    assert set(parts) <= {"benchmark", "export", "pretrained", "shards", "windows"}, "any other name would always skip"
    gone = [part for part in parts if not has_extra(part)]
    return pytest.mark.skipif(bool(gone), reason=f"deleted: {', '.join(gone)}")


needs_released = pytest.mark.skipif(not (PROJECT / "tests/released/format-1").exists(), reason="deleted by a rename")


def pixels(seed, label=0, size=(20, 24)):
    """Noise, in which the channel of the label is brighter."""
    array = np.random.default_rng(seed).integers(0, 150, (*size, 3), np.uint8)
    array[..., label % 3] += 100
    return array


def photo(seed, size=(200, 160)):
    """Shapes at several scales, which survive resizing and JPEG as those of a photo do."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in (4, 9, 24)]
    mixed = np.mean([np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers], axis=0)
    return Image.fromarray(np.clip((mixed - 128) * 1.8 + 120, 0, 255).astype(np.uint8))


def save(path, image, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def image_folders(root="photos", counts=(14, 14), seed=0, names=("cat", "dog", "owl")):
    for label, count in enumerate(counts):
        for n in range(count):
            save(f"{root}/{names[label]}/{n}.png", pixels([seed, label, n], label))
    return Path(root)


def split_folders(root="photos", splits=("train", "val", "test"), counts=(10, 4, 4)):
    for seed, (split, count) in enumerate(zip(splits, counts, strict=False)):
        image_folders(f"{root}/{split}", (count, count), seed)
    return Path(root)


def write_table(path, rows, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return Path(path)


def ready(module):
    module.prepare_data()
    module.setup("fit")
    return module


def images(root="photos", **options):
    return ready(ImageDataModule(root, **{"size": 16, "batch_size": 8, "num_workers": 0} | options))


def column(module, name):
    return module.for_training().samples.texts(name)


def stored(module, row):
    return module.decode_samples().store[int(row)]["input"]


def sides(module):
    return {id: SPLITS[side] for id, side in zip(column(module, "id"), module.for_training().split, strict=True)}


def notes(module):
    return {column(module, "id")[row]: note for row, note in sorted(module.for_training().samples.said.items())}


def fold(module, number, count):
    before, module.fold = module.fold, (number, count)
    try:
        return review(module.split_and_fit(), module)
    finally:
        module.fold = before


def same_batches(one, other):
    one, other = list(one), list(other)
    assert one, "there is nothing to compare"
    return len(one) == len(other) and all(
        a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a) for a, b in zip(one, other, strict=True)
    )


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**{"max_epochs": 1, "accelerator": "cpu", "devices": 1, **quiet, **options})


def command(*arguments):
    """A command line, run in this process."""
    main([str(argument) for argument in arguments])


def train(*arguments, root="photos", out="run"):
    data = ["--data", "ImageDataModule", "--data.root", root, "--data.size", 16, "--data.batch_size", 8]
    command("train", *data, *QUICK, "--out", out, *arguments)
    return Path(out)


def script_line(name, *arguments):
    pinned = "TESTS_PIN_THE_MODEL" in os.environ
    program = [Path(__file__).with_name("pinned.py"), name] if pinned else [PROJECT / "scripts" / f"{name}.py"]
    return [sys.executable, *map(str, [*program, *arguments])]


def script(name, *arguments, succeeds=True):
    """A command line, run as a program of its own."""
    done = subprocess.run(script_line(name, *arguments), capture_output=True, text=True, timeout=300)
    assert (done.returncode == 0) == succeeds, done.stderr[-3000:]
    return done


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text("utf-8"))


def weights(run, name="last"):
    return torch.load(Path(run) / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def same_weights(one, other, name="last"):
    return same_batches([weights(one, name)], [weights(other, name)])


def runs_and_predicts(config, inputs, *arguments):
    """A config through the real command line, with two workers."""
    line = ["--config", PROJECT / "configs" / f"{config}.yaml", "--data.num_workers", 2, *arguments]
    script("train", *line, "--trainer.max_epochs", 2, "--out", "run")
    tested = [line for line in read_csv("run/split.csv") if line["split"] == "test"]
    assert metrics("run")["test"]["rows"] == len(tested) > 0
    command("predict", "run/checkpoints/best.ckpt", inputs, "--out", "predictions.csv")
    predicted = {line["id"]: line["prediction"] for line in read_csv("predictions.csv")}
    accuracy = np.mean([predicted[line["id"]] == line["label"] for line in tested])
    assert accuracy == metrics("run")["test"]["accuracy"]


RUNS = ["classes", "labels", "numbers", "mask", "texts", "clips", "arrays"]
if has_extra("windows"):
    RUNS += ["windows", "forecast", "steps"]


def made_up_run(name):
    """Write the data for one of `RUNS`, and return its options. Between them they have each target and network."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"label": np.arange(48) % 2, "size": random.normal(size=48), "tags": ["a", "a;b", "c"] * 16})
    data = "ImageDataModule"
    options = {"labels": {"label_column": "tags"}, "numbers": {"label_column": "size"}}.get(name, {})
    options |= {"target": name} if name in ("labels", "numbers", "mask", "steps") else {}
    if name in ("windows", "forecast", "steps"):
        data, table = "WindowDataModule", pd.DataFrame({"x": random.normal(size=300), "label": np.arange(300) // 7 % 2})
        options |= {"window": 4} | (
            {"target": "numbers", "label_column": "x", "horizon": 1} if name == "forecast" else {}
        )
    elif name == "texts":
        data = "TextDataModule"
        table["text"] = [" ".join(random.choice(list("abcdefghij"), random.integers(6, 12))) for _ in table.index]
    elif name in ("clips", "arrays"):
        data = {"clips": "AudioDataModule", "arrays": "ArrayDataModule"}[name]
        table["path"] = [f"{n}.{'wav' if name == 'clips' else 'npy'}" for n in table.index]
        for n, path in enumerate(table.path):
            values = random.normal(0, 0.1, (2, 4, 8, 8) if name == "arrays" else 2000 + 40 * n)
            np.save(path, values) if name == "arrays" else soundfile.write(path, values, 16000)
    else:
        table["path"] = [str(save(f"{n}.png", pixels(n, n % 2))) for n in table.index]
        options |= {"size": 16} | ({"masks": "masks/{stem}.png"} if name == "mask" else {})
        for n in table.index if name == "mask" else ():
            save(f"masks/{n}.png", (np.indices((20, 24))[n % 2] > 5 + n % 7).astype(np.uint8))
    table.to_csv("t.csv", index=False)
    options |= {"root": "t.csv", "batch_size": 8}
    return ["--data", data, *(f"--data.{key}={value}" for key, value in options.items())]


def packed(*arguments, root="photos", out="shards"):
    data = ["--data", "ImageDataModule", "--data.root", root, "--data.size", 16]
    command("pack", *data, "--shard_mb", 0.03, *arguments, "--out", out)
    return Path(out)


def round_trips(config, *arguments):
    """Packed and streamed, a kind gives the batches that it gave locally, then trains and predicts."""
    line = ["--config", PROJECT / "configs" / f"{config}.yaml", *arguments]
    command("pack", *line, "--out", "shards")
    local, stream = (
        ready(Cli("pack", Line.read(list(map(str, line))), lambda _: None).make_data()),
        ready(feedline.ShardDataModule("shards")),
    )
    assert same_batches(local.val_dataloader(), stream.val_dataloader())
    assert sorted(torch.cat([batch["row"] for batch in stream.train_dataloader()])) == list(
        local.for_training().rows_in("train")
    )
    command("train", "--config", PROJECT / "configs/shards.yaml", "--data.root", "shards", *QUICK, "--out", "run")
    assert metrics("run")["test"]["rows"] == len(local.for_training().rows_in("test"))
    shutil.rmtree("shards")
    command("predict", "run/checkpoints/best.ckpt", local.root)
    assert len(read_csv("predictions.csv")) == len(local.for_training().samples)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def follow_docs(page, heading):
    """Write the files, run the Python and run the scripts of one section of the docs, for one epoch."""
    text = (PROJECT / page).read_text("utf-8")
    section = text.split(f"# {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```(python|bash)\n(.*?)```", section, re.DOTALL)
    assert blocks
    for language, code in blocks:
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for name, rest in re.findall(r"^python scripts/(\w+)\.py( --.*| runs.*)", code, re.MULTILINE):
            command(name, *shlex.split(rest), *([] if name == "compare" else ["--trainer.max_epochs", 1]))
