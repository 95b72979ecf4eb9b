"""The parts by themselves, with no Feedline DataModule."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import photo, save
from torch.utils.data import DataLoader

from feedline import BatchSampler, DataError, find_duplicates, group_split, pad_collate


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.Series, lambda values: [("p", n) for n in values]])
def test_groups_stay_whole_and_classes_in_proportion(form):
    random = np.random.default_rng(0)
    groups = random.integers(0, 300, 1500).tolist()
    labels = np.array(groups) % 5 == 0
    parts = group_split(form(groups), labels)
    assert sorted(np.concatenate(parts)) == list(range(1500))
    assert sum(len({groups[row] for row in part}) for part in parts) == len(set(groups))
    assert [len(part) / 1500 for part in parts] == pytest.approx([0.7, 0.15, 0.15], abs=0.02)
    assert [labels[part].mean() for part in parts] == pytest.approx([labels.mean()] * 3, abs=0.03)


def test_a_split_depends_on_its_seed_and_not_on_the_order():
    groups = np.array([f"g{n // 3}" for n in range(300)])
    tested = [
        set(some[group_split(some, seed=seed)[2]]) for some, seed in ((groups, 0), (groups[::-1], 0), (groups, 1))
    ]
    assert tested[0] == tested[1] != tested[2]
    assert [len(part) for part in group_split(groups, val_fraction=0, test_fraction=0.2)] == [240, 0, 60]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, None, 3],), "Row 2 has no group"),
        ((pd.Series([1, None, 2]),), "Row 1 has no group"),
        ((range(9), [0, 1]), "one for each row"),
        (([1, 1, 2],), "cannot be made of 2 groups"),
        ((range(9), None, 0.5, 0.5), "below 1"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(arguments, message):
    with pytest.raises(DataError, match=message):
        group_split(*arguments)


def test_a_plain_loader_gets_bucketed_padded_batches_in_a_new_order_each_epoch():
    lengths = np.random.default_rng(0).integers(1, 100, 500)
    rows = [(torch.ones(length, 2), row) for row, length in enumerate(lengths)]
    loader = DataLoader(rows, batch_sampler=BatchSampler(500, 16, lengths=list(lengths)), collate_fn=pad_collate)
    first, second = list(loader), list(loader)
    assert len(first) == len(loader) and not torch.equal(first[0]["label"], second[0]["label"])
    assert sorted(torch.cat([batch["label"] for batch in first])) == list(range(500))
    assert all(torch.equal(batch["input"].sum((1, 2)).long(), 2 * batch["length"]) for batch in first)
    assert np.mean([float(batch["input"].mean()) for batch in first]) > 0.85


def test_a_row_of_weight_0_is_never_drawn_and_bad_weights_are_refused():
    drawn = np.concatenate(list(BatchSampler(40, 8, weights=[0, 3, 1, 0] * 10)))
    assert np.bincount(drawn % 4, minlength=4).tolist() == [0, 30, 10, 0]
    for weights in ([1, 2], [0] * 4, [1, -1, 1, 1], [1, np.nan, 1, 1]):
        with pytest.raises(DataError, match="weights"):
            BatchSampler(4, 2, weights)


def test_labels_for_each_step_are_padded_with_what_losses_ignore():
    batch = pad_collate([{"input": [5, 6], "label": [1, 0], "id": "a"}, {"input": [7], "label": [1], "id": "b"}])
    assert batch["input"].tolist() == [[5, 6], [7, 0]] and batch["label"].tolist() == [[1, 0], [1, -100]]
    assert batch["id"] == ["a", "b"] and pad_collate([np.ones(3), np.ones(1)])["length"].tolist() == [3, 1]


def test_duplicates_are_found_among_images_and_texts():
    paths = [save(f"{n}.png", photo(n)) for n in range(12)]
    paths += [save("small.jpg", photo(3).resize((120, 96))), shutil.copy("7.png", "copy.png")]
    for name, text in {
        "a.txt": "Where is my card?",
        "b.txt": "How long does it take?",
        "c.txt": "where is my  card?",
    }.items():
        Path(name).write_text(text)
        paths.append(name)
    assert find_duplicates(paths) == [
        [Path("3.png"), Path("small.jpg")],
        [Path("7.png"), "copy.png"],
        ["a.txt", "c.txt"],
    ]
    assert find_duplicates([]) == [] and not Path(".cache").exists()
    for path, message in (("gone.png", "gone.png is unreadable"), ("a.zip", "a.zip is no image")):
        with pytest.raises(DataError, match=message):
            find_duplicates([*paths, path])


TWO_PROCESSES = """
import json, lightning, torch, feedline

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), [[], []]

    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(21), batch_sampler=feedline.BatchSampler(21, 4, seed=5))

    def training_step(self, batch):
        self.seen[self.current_epoch] += batch.tolist()
        return self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_end(self):
        open(f"seen-{self.global_rank}", "w").write(json.dumps(self.seen))

options = {"devices": 2, "accelerator": "cpu", "strategy": "ddp_fork", "use_distributed_sampler": False}
lightning.Trainer(max_epochs=2, barebones=True, **options).fit(Model())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_under_a_plain_trainer_two_processes_share_each_epoch():
    subprocess.run([sys.executable, "-c", TWO_PROCESSES], check=True, timeout=200)
    one, other = (pd.read_json(f"seen-{rank}", typ="series") for rank in range(2))
    assert sorted(one[0] + other[0]) == sorted(one[1] + other[1]) == list(range(21)) and one[0] != one[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_trainer_that_would_make_the_sampler_anew_is_told_which_option_to_set():
    program = TWO_PROCESSES.replace('"use_distributed_sampler": False', "")
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)
    assert result.returncode and "use_distributed_sampler=False" in result.stderr
