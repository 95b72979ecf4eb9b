"""An option that the user gave takes effect, or the run stops."""

import os
from dataclasses import fields
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import yaml
from makers import (
    PROJECT,
    command,
    image_folders,
    images,
    photo,
    pixels,
    ready,
    save,
    split_folders,
    train,
    write_table,
)
from torch.utils.data import default_collate

import feedline
from feedline import DataError, ImageDataModule, Samples
from feedline.engine.loading.job import digest_batch

MODULES = [name for name in feedline.__all__ if name.endswith("DataModule") and name != "DataModule"]
COUNT = 30


def negated(image, *mask):
    image = image if torch.is_tensor(image) else torch.from_numpy(np.array(image))[:8, :8].permute(2, 0, 1)
    return (1 - image, *mask) if mask else 1 - image


# For each option, a value other than its default, and any other options with which it has something to work on.
VALUES = {
    "root": ("elsewhere", {}),
    "target": ("labels", {}),
    "table": ("elsewhere.csv", {}),
    "pattern": (r"(?P<group>\d)[.]", {}),
    "include": ("!*7.*", {}),
    "split_folders": ({"train": "a", "test": "b"}, {"split_column": "part"}),
    "input_column": ("other", {}),
    "label_column": ("site", {}),
    "label_separator": ("a", {}),
    "label_values": ({"cat": "lion"}, {}),
    "decimal": (",", {}),
    "masks": ("{stem}.png", {}),
    "mask_classes": (["a", "b"], {}),
    "mask_ignore": (255, {}),
    "feature_columns": (["age"], {}),
    "category_columns": (["age"], {"feature_columns": ["age"]}),
    "fill_values": ([3], {"feature_columns": ["age"]}),
    "clip_spikes": (False, {"feature_columns": ["spiked"]}),
    "group_column": ("age", {}),
    "split_column": ("given", {}),
    "time_column": ("day", {}),
    "time_format": ("%d/%m/%Y", {"time_column": "unclear"}),
    "encoding": ("utf-16", {}),
    "similar_classes": ("merge", {"label_column": "spelt"}),
    "conflicts": ("table", {"pattern": r"(?P<label>\d)[.]"}),
    "val_fraction": (0.3, {}),
    "test_fraction": (0.3, {}),
    "split_seed": (1, {}),
    "resplit": (True, {"split_column": "given"}),
    "fold": ((1, 3), {}),
    "copies": ("exact", {}),
    "split_from": ("elsewhere", {}),
    "balance": ("sampler", {}),
    "weight_column": ("age", {}),
    "batch_size": (5, {}),
    "seed": (1, {}),
    "num_workers": (1, {}),
    "worker_type": ("process", {}),
    "pin_memory": (not torch.cuda.is_available(), {}),
    "prefetch_factor": (3, {"num_workers": 1}),
    "persistent_workers": (False, {"num_workers": 1}),
    "drop_last": (True, {}),
    "batch_keys": (("input", "label"), {}),
    "collate_fn": (lambda samples: default_collate([sample["label"] for sample in samples]), {}),
    "cache_dir": (None, {}),
    # Images and arrays.
    "size": (12, {}),
    "scale": ((0.3, 0.6), {}),
    "crop": (0.5, {}),
    "crop_mode": ("squash", {}),
    "interpolation": ("nearest", {}),
    **{name: (True, {}) for name in ("flip", "vflip")},
    **{name: (0.9, {}) for name in ("jitter", "color", "erase")},
    "rotate": (20, {}),
    **{f"{name}_transform": (negated, {}) for name in ("train", "eval", "device")},
    **{name: ((0.3,), {}) for name in ("mean", "std")},
    "pixel_range": ((0, 100), {}),
    "normalize": ("device", {}),
    "channel_axis": ("last", {}),
    "generator_seed": (1, {}),
    "shift": (2, {}),
    # Sequences.
    "max_length": (5, {}),
    "bucket": (False, {}),
    "tokens": (None, {}),
    "time_axis": ("last", {}),
    "max_vocab": (3, {}),
    "tokenizer": ("./no-such-folder", {}),
    "sample_rate": (8000, {}),
    "bands": (20, {}),
    "decibels": (10, {}),
    "stretch": (0.2, {}),
    "hiss": (False, {}),
    "waves": (True, {}),
    # Windows and shards.
    "series_column": ("site", {}),
    "whole_series": (True, {"series_column": "age"}),
    "shared_clock": (True, {"group_column": "age"}),
    "linear_rules": (False, {}),
    "window": (3, {}),
    "stride": (2, {}),
    "horizon": (1, {}),
    "max_gap": (0.5, {}),
    "shards": ({"train": "no-such.tar"}, {"retries": 0}),
    "kind_options": ({"flip": True}, {}),
    "shuffle_buffer": (2, {}),
    "retries": (1, {}),
}
# Where a module needs other help for an option to show.
FOR_MODULE = {
    ("GlyphLabDataModule", "split_seed"): {"resplit": True},
    ("WindowDataModule", "split_seed"): {"group_column": "age"},
}
# These ask for what holds anyway: that nothing is cached, or that only exact duplicates are looked for.
ALREADY_SO = {
    "GlyphLabDataModule": {"cache_dir", "copies"},
    "WindowDataModule": {"cache_dir", "copies"},
    "ShardDataModule": {"cache_dir"},
}


def write_input(name, number):
    """Row 1 is a near duplicate of row 0, and row 2 is not."""
    source = number - (number == 1)
    random = np.random.default_rng(source)
    picture = photo(source, (40, 36)).point(lambda level: level + 4 * (number == 1))
    if name == "ImageDataModule":
        return save(f"{name}/{number}.png", picture).name
    if name == "AudioDataModule":
        wave = np.sin(np.cumsum(random.uniform(0.1, 0.9, 40).repeat(100 + 5 * source))) / (2 + (number == 1))
        soundfile.write(f"{name}/{number}.wav", wave, 16000)
        return f"{number}.wav"
    steps = random.normal(size=(40 + source, 2))[int(number == 1) :]
    np.save(f"{name}/{number}.npy", np.array(picture).T if name == "ArrayDataModule" else steps)
    return f"{number}.npy"


@cache
def data_of(name):
    """Write a module's data, and return its usual options."""
    usual = {"num_workers": 0, "batch_size": 4, "root": f"{name}/t.csv"}
    Path(name).mkdir()
    if name == "GlyphLabDataModule":
        return usual | {"root": name, "batch_size": 32}
    if name == "ShardDataModule":
        root = data_of("ImageDataModule")["root"]
        command("pack", "--data", "ImageDataModule", "--data.root", root, "--data.size", 8, "--out", f"{name}/set")
        return usual | {"root": f"{name}/set"}
    rows = np.arange(COUNT * (4 if name == "WindowDataModule" else 1))
    table = pd.DataFrame({"label": np.where(rows % 3, "cat", "dog"), "age": rows // 3, "site": rows % 2})
    table["spiked"] = np.where(rows == 5, 8388607, rows % 7)
    table["spelt"] = np.where(rows % 4, table.label, table.label.str.title())
    table["given"], table["part"] = (np.where(rows < 0.7 * len(rows), *two) for two in (("train", "test"), "ab"))
    table["day"] = pd.date_range("2020-01-01", periods=len(rows))[::-1]
    table["unclear"] = [f"{1 + row % 12}/{1 + row // 12}/2020" for row in rows]
    if name == "WindowDataModule":
        table["time"], table["heat"], usual["window"] = rows, np.random.default_rng(0).normal(size=len(rows)), 2
        usual["series_column"] = []
    elif name == "TextDataModule":
        words = [
            np.random.default_rng(row - (row == 1)).choice(list("abcdefghijklm"), 9 + max(row, 1) % 7) for row in rows
        ]
        table["text"] = [f"{' '.join(some)} {row}" for row, some in enumerate(words)]
    else:
        table["path"] = [write_input(name, row) for row in rows]
    table.to_csv(usual["root"], index=False)
    return usual | ({"size": 8} if name == "ImageDataModule" else {})


def outcome(name, options):
    """All that the options could change, or the refusal."""
    try:
        module = ready(getattr(feedline, name)(**data_of(name) | options))
        loader, prepared = module.train_dataloader(), module.for_training()
        workers = [loader.num_workers, loader.settings.threads, loader.prefetch_factor, loader.persistent_workers]
        batches = (
            [] if loader.num_workers else [*zip(range(9), loader, strict=False), next(iter(module.val_dataloader()))]
        )
    except DataError as error:
        return error
    store = prepared.decoded.store
    machine = [
        len(loader),
        str(module.root),
        *workers,
        loader.pin_memory,
        len(module.model_callbacks()),
        store.folder is None,
        getattr(getattr(store, "remote", None), "retries", 0),
    ]
    return digest_batch([machine, batches, prepared.split, prepared.decoded.copies, list(prepared.target.names)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data_of.cache_clear()
    return tmp_path_factory.mktemp("options")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_every_option_of_every_module_has_an_effect_or_is_refused(name, folder):
    os.chdir(folder)
    usual = outcome(name, {})
    assert not isinstance(usual, DataError)
    idle = []
    for option in fields(getattr(feedline, name)):
        value, others = VALUES[option.name]  # a new option needs a line there
        others = FOR_MODULE.get((name, option.name), others)
        value = not option.default if option.name == "tokens" else value
        changed = outcome(name, others | {option.name: value})
        if not isinstance(changed, DataError) and changed == (outcome(name, others) if others else usual):
            idle.append(option.name)
    assert set(idle) == ALREADY_SO.get(name, set())


def test_the_values_are_not_refused_merely_for_being_wrong(folder):
    os.chdir(folder)
    options = [option.name for option in fields(ImageDataModule)]
    outcomes = {name: outcome("ImageDataModule", VALUES[name][1] | {name: VALUES[name][0]}) for name in options}
    assert {name for name, result in outcomes.items() if isinstance(result, DataError)} == {
        *("root", "table", "input_column", "split_from", "encoding"),  # these name what is not there
        *("label_separator", "decimal", "masks", "mask_classes", "mask_ignore", "pixel_range"),  # nothing to work on
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_folders": {"val": "holdout"}}, "'holdout' is no folder"),
        ({"split_folders": {"val": "cat"}}, "'cat' is no folder at the level of the splits"),
        ({"include": ["*.png", "!*_mask.png"]}, r"'!\*_mask.png' matches no file"),
        ({"label_column": "kind"}, "no table is read"),
        ({"label_values": {"owl": "cat"}}, "'owl', which no label is"),
        ({"test_fraction": 0.3}, "option test_fraction.*comes with that split"),
        ({"flip": True, "train_transform": negated}, "option flip.*takes the place"),
        ({"time_format": "%Y"}, "no time"),
    ],
)
def test_a_value_that_matches_nothing_stops_the_run_and_leaving_it_out_mends_that(options, message):
    split_folders(splits=("train", "test"))
    with pytest.raises(DataError, match=message):
        images(**options)
    images(**dict(list(options.items())[1:]))


def test_a_module_that_lists_its_own_samples_takes_only_the_layouts_options_that_it_reads():
    class Mine(ImageDataModule):
        def find_samples(self):
            return Samples(range(20), [f"{self.label_column} {n % 2}" for n in range(20)])

        def read(self, id):
            return pixels(int(id))

    assert ready(Mine(label_column="kind")).classes == ["kind 0", "kind 1"]
    with pytest.raises(DataError, match=r"option group_column.*lists its samples itself"):
        ready(Mine(group_column="patient"))


@pytest.mark.slow
def test_our_configs_and_a_checkpoint_bring_values_that_need_not_apply():
    Path("mine.py").write_text("from torchvision.transforms import v2\ncrop = v2.RandomCrop(16)")
    line = ["--config", PROJECT / "configs/images.yaml", "--data.root", image_folders(), "--data.size", 16]
    command("audit", *line, "--data.train_transform", "mine.crop", "--out", "one")
    command("audit", "--config", "one/config.yaml", "--out", "again")
    with pytest.raises(SystemExit, match="Leave out the option jitter"):
        command("audit", *line, "--data.train_transform", "mine.crop", "--data.jitter", 0.1)
    split_folders("fotos", ("treino", "teste")), image_folders("new", seed=7)
    train("--data.split_folders", "{train: treino, test: teste}", root="fotos")
    command("evaluate", "run/checkpoints/best.ckpt", "--data.root", "new", "--out", "scored")
    command("audit", "--weights_from", "run/checkpoints/best.ckpt", "--data.root", "new", "--out", "later")
    with pytest.raises(SystemExit, match=r"Leave out --model\.mix"):
        train("--data.target", "labels", "--model.mix", True, out="mixed")


@pytest.mark.slow
@pytest.mark.parametrize("column", ["#id", "item #", "no"])
def test_a_value_is_not_lost_to_yaml(column):
    write_table("t.csv", [[column, "label"], *([f"word{n}", n % 2] for n in range(20))])
    command("audit", "--data", "TextDataModule", "--data.root", "t.csv", "--data.input_column", column, "--out", "run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]["input_column"] == column
    command("audit", "--config", "run/config.yaml", "--out", "again")
