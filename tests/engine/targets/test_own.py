import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import (
    command,
    follow_docs,
    image_folders,
    metrics,
    needs,
    photo,
    pixels,
    read_csv,
    ready,
    save,
    write_table,
)

import feedline
from feedline import DataError, DataModule, ImageDataModule
from feedline.testing import check_datamodule


def module_with(target, **options):
    class Mine(ImageDataModule):
        def read_target(self, id):
            return target(int(Path(id).stem))

    image_folders()
    return ready(Mine("photos", target="own", size=(20, 24), num_workers=0, **options))


def first(module):
    batch = next(iter(module.train_dataloader()))
    return batch, [int(Path(id).stem) for id in module.for_training().samples.texts("id", batch["row"].numpy())]


def test_targets_arrive_stacked_or_where_shapes_differ_as_a_list():
    batch, numbers = first(module_with(lambda n: {"box": np.full(4, n, np.float32), "caption": f"é {n}"}))
    assert batch["label"]["box"][:, 0].tolist() == numbers and batch["label"]["caption"] == [f"é {n}" for n in numbers]
    batch, numbers = first(module_with(lambda n: {"boxes": torch.ones(n % 3, 4), "names": ["a"] * n}))
    assert [(len(one["boxes"]), one["names"]) for one in batch["label"]] == [(n % 3, ["a"] * n) for n in numbers]


def test_whole_numbers_among_floats_are_stacked_as_floats():
    def target(n):
        return {"box": torch.tensor([0, 0, 1, 1] if n % 4 else [0.5, 0, 1, 1]), "area": 1 if n % 4 else 0.5, "n": n}

    for batch in module_with(target, batch_size=2).train_dataloader():
        label = batch["label"]
        assert [label[key].dtype for key in ("box", "area", "n")] == [torch.float32, torch.float64, torch.int64]
        assert (1 - label["box"][:, 0]).tolist() == label["area"].tolist() == [1 if n % 4 else 0.5 for n in label["n"]]


def test_no_geometry_parts_an_image_from_its_target():
    with pytest.raises(DataError, match=r"Leave out the option flip.*would not follow"):
        module_with(float, flip=True)
    module = module_with(float, crop=1, normalize="device")
    batch, _ = first(module)
    stored = [module.decode_samples().store[int(row)]["input"] for row in batch["row"]]
    assert np.array_equal(batch["input"].permute(0, 2, 3, 1), np.stack(stored))


def test_a_changed_target_is_never_served_from_the_cache():
    for times in (1, 2):
        batch, numbers = first(module_with(lambda n, times=times: n * times))
        assert batch["label"].tolist() == [n * times for n in numbers]


@pytest.mark.slow
def test_with_no_labels_at_all_a_batch_has_none():
    for n in range(20):
        save(f"photos/{n}.png", pixels(n))
    module = ready(ImageDataModule("photos", target="own", size=8))
    assert set(next(iter(module.train_dataloader()))) == {"input", "row"}
    check_datamodule(module)
    with pytest.raises(SystemExit, match="LightningModule"):
        command("train", "--data", "ImageDataModule", "--data.root", "photos", "--data.target", "own")


def test_a_dataset_takes_any_target():
    items = [(torch.full((3,), float(n)), torch.tensor([n / 2, n])) for n in range(40)]
    inputs, targets = next(iter(ready(DataModule.from_dataset(items, target="own", num_workers=0)).test_dataloader()))
    assert len(inputs) == 6 and torch.equal(inputs[:, 0], targets[:, 1])


def test_a_dataset_takes_our_other_targets_only_as_its_own():
    with pytest.raises(DataError, match="own"):
        ready(DataModule.from_dataset([(torch.zeros(3), n / 2) for n in range(40)], target="numbers"))


@pytest.mark.slow
@needs("shards")
def test_the_docs():
    image_folders(), Path("nights").mkdir()
    write_table("reviews.csv", [["text", "label"], *([f"{'x' * n} word", ["", "a", "a;b"][n % 3]] for n in range(30))])
    write_table(
        "photos/sizes.csv",
        [["path", "age", "weight"], *([f"cat/{n}.png", n, f"{n},5"] for n in range(14))],
        delimiter=";",
    )
    for n in range(20):
        (
            save(f"scans/images/{n}.jpg", image := photo(n)),
            save(f"scans/masks/{n}_mask.png", np.array(image)[..., 0] > 128),
        )
        save(f"parcels/{n}.png", pixels(n)).with_suffix(".json").write_text(json.dumps([0.1, 0.2, 0.5, n / 20]))
        (
            np.save(f"nights/{n}.npy", np.random.default_rng(n).normal(size=9)),
            Path(f"nights/{n}.txt").write_text("rem\nwake\nrem\n" * 3),
        )
    for heading in ("Several labels", "Numbers", "Masks", "Steps", "Your own"):
        follow_docs("docs/targets.md", heading)
    runs = sorted(Path("runs").iterdir(), key=lambda run: (run / "metrics.json").stat().st_mtime_ns)
    assert len(runs) == 6 and set(metrics(runs[-1])["test"]) == {"rows", "groups", "val_loss"}

    best = runs[-1] / "checkpoints/best.ckpt"
    command("evaluate", best, "--out", "again"), command("predict", best, "parcels/1.png")
    assert metrics("again")["test"] == metrics(runs[-1])["test"]
    assert len(json.loads(read_csv("predictions.csv")[0]["prediction"])) == 4
    command("crossval", "--config", runs[-1] / "config.yaml", "--folds", 2, "--out", "folds")
    assert sum(fold["rows"] for fold in metrics("folds")["folds"]) == 20
    command("pack", "--config", runs[-1] / "config.yaml", "--out", "shards")
    assert next(iter(ready(feedline.ShardDataModule("shards")).val_dataloader()))["label"].shape == (3, 4)
    check_datamodule(runpy.run_path("boxes.py")["Boxes"]("parcels", target="own", size=8))


@pytest.mark.slow
def test_a_model_of_tuples_evaluates_and_predicts():
    Path("mine.py").write_text("""
import torch
from lightning import LightningModule
from feedline import ImageDataModule

class Counts(ImageDataModule):
    def read_target(self, id):
        return torch.tensor([len(id) / 10])

class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(3, 1)

    def training_step(self, batch):
        input, label = batch
        return (self.net(input.mean((2, 3))) - label).abs().mean()

    def test_step(self, batch):
        self.log("error", self.training_step(batch))

    def predict_step(self, batch):
        return {"guess": self.net(batch[0].mean((2, 3)))[:, 0], "unit": ["m"] * len(batch[0])}
""")
    line = [
        "--data",
        "mine.Counts",
        "--data.root",
        image_folders(),
        "--data.target",
        "own",
        "--data.batch_keys",
        "[input, label]",
    ]
    command("train", *line, "--model", "mine.Line", "--optimizer", "Adam", "--trainer.max_epochs", 1, "--out", "run")
    (
        command("evaluate", "run/checkpoints/best.ckpt", "--out", "again"),
        command("predict", "run/checkpoints/best.ckpt", "photos"),
    )
    assert metrics("again")["test"] == metrics("run")["test"] and "error" in metrics("run")["test"]
    assert [list(line) for line in read_csv("predictions.csv")] == [["id", "guess", "unit", "note"]] * 28
