import importlib
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import (
    column,
    follow_docs,
    needs,
    notes,
    ready,
    round_trips,
    runs_and_predicts,
    same_batches,
    trainer,
    write_table,
)

from feedline import Classifier, DataError, SequenceDataModule
from feedline.data.digit_strokes import DigitStrokesDataModule
from feedline.testing import check_datamodule


def write(name, array):
    Path(f"series/{name}").parent.mkdir(parents=True, exist_ok=True)
    np.save(f"series/{name}", array)


def waves(count=60, features=(3,)):
    random = np.random.default_rng(0)
    for n in range(count):
        steps = np.arange(random.integers(8, 60))
        wave = np.sin(steps * (0.3 + n % 2)).reshape(-1, *[1] * len(features))
        write(f"{['slow', 'fast'][n % 2]}/{n}.npy", 50 + wave + random.normal(0, 0.1, (len(steps), *features)))


def series(root="series", **options):
    return ready(SequenceDataModule(root, batch_size=8, **options))


@pytest.mark.parametrize("features", [(), (1,), (3,)])
def test_each_batch_is_padded_to_its_own_longest_row_and_padding_enters_no_statistic(features):
    waves(features=features)
    module = series()
    arrays = {row: np.load(f"series/{column(module, 'id')[row]}") for row in module.for_training().rows_in("train")}
    steps = np.concatenate(list(arrays.values()))
    assert module.mean.numpy() == pytest.approx(np.ravel(steps.mean(axis=0)))
    assert module.std.numpy() == pytest.approx(np.ravel(steps.std(axis=0)))
    for batch in module.train_dataloader():
        assert batch["input"].shape[1:] == (batch["length"].max(), *features)
        for values, length, row in zip(batch["input"], batch["length"], batch["row"].tolist(), strict=True):
            assert values[:length].numpy() == pytest.approx(
                (arrays[row] - steps.mean(axis=0)) / steps.std(axis=0), abs=1e-5
            )
            assert not values[length:].any()


def test_evaluation_standardises_in_float64_and_rounds_once():
    waves()
    for path in Path("series").glob("*/*.npy"):
        np.save(path, np.load(path).astype(np.float32))
    module = series()
    ids = column(module, "id")
    statistics = module.for_training().statistics
    batch = next(iter(module.val_dataloader()))
    for values, length, row in zip(batch["input"], batch["length"], batch["row"].tolist(), strict=True):
        stored = np.load(f"series/{ids[row]}")
        expected = (stored - np.array(statistics["mean"])) / np.array(statistics["std"])
        np.testing.assert_array_equal(values[:length].numpy(), expected.astype(np.float32))


def test_buckets_are_on_by_default_and_workers_change_nothing():
    waves(200)

    def padded(module):
        return sum(batch["input"][..., 0].numel() for batch in module.train_dataloader())

    assert padded(series()) < 0.75 * padded(series(bucket=False))
    assert same_batches(
        series(num_workers=0).train_dataloader(), series(num_workers=2, worker_type="process").train_dataloader()
    )


def test_a_table_of_paths():
    waves()
    rows = [[path.relative_to("series"), path.parent.name[0]] for path in Path("series").glob("*/*")]
    assert series(write_table("series/t.csv", [["path", "label"], *rows])).classes == ["f", "s"]


def test_no_sound_file_is_lost_when_threads_trip_pythons_parser(monkeypatch):
    def tripping(path, mode):
        if path not in tried:
            tried.add(path)
            raise SystemError("AST constructor recursion depth mismatch")
        return real(path, mode)

    waves()
    tried, real = set(), np.lib.format.open_memmap
    monkeypatch.setattr(np.lib.format, "open_memmap", tripping)
    assert notes(series()) == {} and len(tried) == 60


def test_odd_rows_are_listed_and_give_no_nan_loss():
    waves(80)
    for path in Path("series").glob("*/*"):
        np.save(path, np.load(path) * [1, 1e9, 0] + [0, 0, 0.1])
    odd = {
        "nan": np.full((5, 3), np.nan),
        "inf": np.full((5, 3), np.inf),
        "empty": np.zeros((0, 3)),
        "wide": np.ones((5, 4)),
    }
    odd |= {
        "cube": np.ones((2, 2, 3)),
        "pickled": np.array([{}], object),
        "long": np.ones((200_000, 3)) * [50, 5e10, 0.1],
    }
    for name, array in odd.items():
        write(f"slow/{name}.npy", array)
    module = series(max_length=100)
    listed = notes(module)
    assert set(listed) == {f"slow/{name}.npy" for name in odd}
    assert listed["slow/long.npy"] == "longer than max_length: 200,000 steps, in windows of 100"
    assert "4 features" in listed["slow/wide.npy"]
    assert module.std[2] == 1
    runner = trainer()
    runner.fit(Classifier(width=8), module)
    assert torch.isfinite(runner.callback_metrics["train/loss"] + runner.callback_metrics["val/loss"])


def test_tokens_are_ids_and_those_unseen_in_training_cannot_break_the_embedding():
    for n in range(20):
        write(f"train/{n % 2}/{n}.npy", np.arange(n + 2) % 7)
    write("test/0/new.npy", np.array([3, 500]))
    module = series(tokens=True)
    assert (module.vocab_size, module.mean) == (8, None)
    assert module.dataset("test")[0]["input"].tolist() == [3, 7]


def test_a_row_past_the_limit_is_refused_without_being_read():
    array = np.lib.format.open_memmap("huge.npy", "w+", np.float32, (4000, 100_000))
    with pytest.raises(DataError, match="limit"):
        SequenceDataModule().make_modality().decode(array)


@pytest.mark.slow
def test_it_passes_the_checks_and_shows_a_batch():
    waves()
    check_datamodule(SequenceDataModule("series"))
    check_datamodule(DigitStrokesDataModule())
    assert len({tile.shown.tobytes() for tile in series().show_batch().tiles}) == 8


@pytest.mark.slow
@needs("shards")
def test_it_round_trips_through_shards():
    waves()
    round_trips("series", "--data.root", "series")


@pytest.mark.slow
def test_the_docs_on_sqlite():
    random = np.random.default_rng(0)
    with sqlite3.connect("plant.db") as plant:
        plant.executescript(
            "CREATE TABLE runs(id INTEGER, state, machine); CREATE TABLE readings(run INTEGER, step, heat, speed)"
        )
        plant.executemany("INSERT INTO runs VALUES (?,?,?)", [(n, ["sound", "worn"][n % 2], n // 4) for n in range(40)])
        readings = [(n, step, *random.normal(n % 2, 1, 2)) for n in range(40) for step in range(10 + n)]
        plant.executemany("INSERT INTO readings VALUES (?,?,?,?)", readings)
    follow_docs("docs/own-datamodule.md", "Series in SQLite, with an option and a connection for each worker")
    assert len(list(Path("runs").glob("*/metrics.json"))) == 1
    check_datamodule(importlib.import_module("sensors").SensorDataModule("plant.db"))


@pytest.mark.slow
@pytest.mark.parametrize("config", ["series", "digit-strokes"])
def test_config_runs(config):
    waves()
    runs_and_predicts(config, "series", *(["--data.root", "series"] if config == "series" else []))
