"""`weight_column`, and a user's `train_sampler`."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import DYING, QUICK, command, image_folders, images, pixels, ready, same_weights, script, write_table
from torch.utils.data import WeightedRandomSampler

from feedline import DataError, ImageDataModule, Samples
from feedline.testing import check_datamodule

MINE = """
import numpy as np
from torch.utils.data import DataLoader, default_collate
from feedline import ImageDataModule


class PairsOfEachClass:
    def __init__(self, rows):
        self.positions = list(rows.groupby("label").indices.values())
        self.random = np.random.default_rng(np.random.randint(1000))

    def __iter__(self):
        for _ in range(5):
            yield [int(n) for some in self.positions for n in self.random.choice(some, 2, replace=False)]


class Paired(ImageDataModule):
    def train_sampler(self, rows):
        return PairsOfEachClass(rows)

    def collate_fn(self, samples):
        batch = default_collate(samples)
        return batch | {"input": batch["input"].flip(3)}


class OwnLoader(ImageDataModule):
    def train_dataloader(self):
        return DataLoader(self.dataset("train"), 8, shuffle=True)
"""
RUN = ["--data.root", "photos", "--data.size", 16, *QUICK, "--trainer.max_epochs", 3, "--checkpoint_every", 1]


def weighted(weights, **options):
    image_folders(counts=(20, 20))
    rows = [[f"{name}/{n}.png", name, weights[n % len(weights)]] for name in ("cat", "dog") for n in range(20)]
    write_table("photos/t.csv", [["path", "label", "Trust"], *rows], delimiter=";")
    return images("photos/t.csv", **{"weight_column": "trust"} | options)


def drawn(module, epochs=1):
    loader = module.train_dataloader()
    rows = torch.cat([batch["row"] for _ in range(epochs) for batch in loader]).numpy()
    return module.for_training().samples.texts("id", rows)


def test_rows_are_drawn_by_their_weights_and_evaluation_is_not():
    module = weighted(["0", "0,5", "1,5", "0"])
    counts = Counter(int(Path(id).stem) % 4 for id in drawn(module, 20))
    trained = Counter(int(Path(id).stem) % 4 for id in set(drawn(module, 20)))
    assert set(counts) == {1, 2} and counts[2] / trained[2] == pytest.approx(3 * counts[1] / trained[1], rel=0.1)
    assert sum(len(batch["row"]) for batch in module.val_dataloader()) == len(module.for_training().rows_in("val"))
    check_datamodule(module)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1, ""], {}, "has the weight ''"),
        ([1, -2], {}, "has the weight '-2'"),
        ([1], {"weight_column": "w"}, "are: Trust"),
    ],
)
def test_a_bad_weight_names_its_row(weights, options, message):
    with pytest.raises(DataError, match=message):
        weighted(weights, **options).train_dataloader()


def with_sampler(make, **options):
    class Mine(ImageDataModule):
        def find_samples(self):
            return Samples(range(40), np.arange(40) % 2, columns={"age": np.arange(40), "site": ["a", "b"] * 20})

        def read(self, id):
            return pixels(int(id))

        def train_sampler(self, rows):
            return make(rows)

    return ready(Mine(**{"size": 16, "batch_size": 4, "num_workers": 0} | options))


def test_a_sampler_gets_the_training_rows_with_their_columns_and_is_seeded():
    def young(rows):
        assert list(rows) == ["id", "label", "group", "age", "site"] and len(rows) == 28
        return WeightedRandomSampler((rows.age < 20).tolist(), 10)

    state, ids = torch.get_rng_state(), drawn(with_sampler(young), 2)
    assert torch.equal(state, torch.get_rng_state())
    assert len(ids) == 20 and max(map(int, ids)) < 20 and ids[:10] != ids[10:]
    assert ids == drawn(with_sampler(young, num_workers=2), 2) != drawn(with_sampler(young, seed=1), 2)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda rows: [0, 28], {}, "from 0 to 27"),
        (lambda rows: rows.id, {}, "positions"),
        (lambda rows: [], {}, "no rows"),
        (lambda rows: iter(range(9)), {}, "9 items in its first epoch and 0"),
        (lambda rows: range(9), {"balance": "sampler"}, "Leave out balance"),
    ],
)
def test_a_sampler_that_cannot_work_is_refused(make, options, message):
    with pytest.raises(DataError, match=message):
        with_sampler(make, **options).train_dataloader()


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_with_a_sampler_features_and_a_collate_resumes_to_the_same_weights(processes, monkeypatch):
    Path("mine.py").write_text(MINE + DYING), weighted([1, 2, "", 7], weight_column=None)
    line = [*RUN, "--data", "mine.Paired", "--trainer.callbacks", "mine.Die", "--trainer.devices", processes]
    line += ["--data.root", "photos/t.csv", "--data.feature_columns", "[trust]"]
    run = command if processes == 1 else script
    run("train", "--data", "mine.Paired", *line, "--out", "whole")
    assert torch.load("whole/checkpoints/last.ckpt")["global_step"] == {1: 15, 2: 9}[processes]
    with monkeypatch.context() as patch, pytest.raises((ZeroDivisionError, AssertionError)):
        patch.setenv("DIE_AT", "7")
        run("train", "--data", "mine.Paired", *line, "--out", "cut")
    run("train", "--resume", "cut")
    assert same_weights("whole", "cut")


@pytest.mark.slow
def test_a_train_dataloader_of_ones_own_is_told_what_it_gives_up(capsys):
    Path("mine.py").write_text(MINE), image_folders()
    command("train", "--data", "mine.OwnLoader", *RUN, "--out", "run")
    assert "override train_sampler instead" in capsys.readouterr().out
    assert "no longer hold" in Path("run/report.html").read_text()
