"""A user's `collate_fn`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from makers import command, image_folders, images, metrics, read_csv, ready, same_batches, train
from torch.utils.data import default_collate

from feedline import DataError, ImageDataModule, Samples, SequenceDataModule, pad_collate


class Series(SequenceDataModule):
    def find_samples(self):
        return Samples(range(30), np.arange(30) % 2)

    def read(self, id):
        return np.random.default_rng(int(id)).normal(size=(4 + int(id) % 7, 2))

    def read_target(self, id):
        return ["ab"[step % 2] for step in range(4 + int(id) % 7)]


@pytest.mark.parametrize("workers", [0, 2])
def test_it_gets_the_samples_that_the_usual_batch_has(workers):
    image_folders()
    own = images(flip=True, collate_fn=default_collate, num_workers=workers)
    assert same_batches(own.train_dataloader(), images(flip=True).train_dataloader())


@pytest.mark.parametrize("target", ["class", "steps"])
def test_sequences_and_their_steps_come_without_padding(target):
    def collate(samples):
        assert all(len(sample["input"]) == 4 + int(sample["row"]) % 7 for sample in samples)
        assert target == "class" or all(len(sample["label"]) == len(sample["input"]) for sample in samples)
        return pad_collate(samples)

    own, usual = (ready(Series(target=target, num_workers=0, collate_fn=one)) for one in (collate, None))
    assert same_batches(own.val_dataloader(), usual.val_dataloader())


def test_it_may_be_a_method_and_a_dict_keeps_its_rows():
    class Mine(ImageDataModule):
        def collate_fn(self, samples):
            return {"x": torch.stack([sample["input"] for sample in samples]), "size": self.size}

    batch = next(iter(ready(Mine(image_folders(), size=8, num_workers=2)).val_dataloader()))
    assert batch.keys() == {"x", "size", "row"} and batch["x"].dtype == torch.float32


@pytest.mark.parametrize(
    ("collate", "options", "message"),
    [
        (lambda samples: pad_collate(sorted(samples, key=lambda one: len(one["input"]))), {}, "reorders"),
        (lambda samples: pad_collate(samples) | {"noise": torch.rand(1)}, {}, "collate_fn is random"),
        (pad_collate, {"max_length": 5}, "longer than max_length"),
    ],
)
def test_one_that_would_spoil_the_score_is_refused(collate, options, message):
    with pytest.raises(DataError, match=message):
        ready(Series(collate_fn=collate, **options))


@pytest.mark.slow
def test_a_run_with_tuples_is_scored_and_predicts_through_it():
    Path("mine.py").write_text("""
from torch.utils.data import default_collate

def negated(samples):
    return default_collate([(-sample["input"], sample["label"]) for sample in samples])
""")
    image_folders(), train("--data.collate_fn", "mine.negated", "--trainer.max_epochs", 6)
    command("predict", "run/checkpoints/best.ckpt", "photos", "--data.collate_fn", "mine.negated")
    assert metrics("run")["test"]["accuracy"] == 1
    assert all(line["id"].startswith(line["prediction"]) for line in read_csv("predictions.csv"))
