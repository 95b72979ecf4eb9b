import sys
from pathlib import Path

import pytest
import torch
from makers import PHOTOS, QUICK, command, image_folders, metrics, read_csv, ready, same_batches, train
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from feedline import DataError, DataModule

MINE = '''
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import lightning, numpy as np, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from feedline import DataModule, ImageDataModule, Samples


@dataclass
class Dots(ImageDataModule):
    count: int = 30
    """How many dots there are."""

    def find_samples(self):
        return Samples(range(self.count), np.arange(self.count) % 2, np.arange(self.count) // 4)

    def read(self, id):
        return np.random.default_rng(int(id)).random((9, 9)) * (1 + int(id) % 2) / 2


class OldStyle(Dots):
    def __init__(self, half: int = 10, **options):
        """
        Args:
            half: Half of the dots.
        """
        super().__init__(**options)
        self.count = 2 * half


class Counted(Dots):
    def __post_init__(self):
        super().__post_init__()
        self.count = int(self.root.read_text())


def items(count):
    labels = torch.arange(count) % 3
    return TensorDataset(torch.randn(count, 1, 8, 8) + labels[:, None, None, None], labels)


class Stock(lightning.LightningDataModule):
    num_classes = 3

    def __init__(self, dicts: bool = False, folder: Path = Path("x")):
        super().__init__()
        self.save_hyperparameters()

    def loader(self, count):
        made = items(count)
        return DataLoader([{"image": x, "target": y} for x, y in made] if self.hparams.dicts else made, 8)

    def train_dataloader(self):
        return self.loader(40)

    def val_dataloader(self):
        return self.loader(9)

    def test_dataloader(self):
        return self.loader(11)


def wrapped(count: int = 40) -> DataModule:
    torch.manual_seed(0)
    return DataModule.from_dataset(items(count), groups=np.arange(count) // 2)


class Net(nn.Sequential):
    def __init__(self, num_classes: int):
        super().__init__(nn.Flatten(), nn.LazyLinear(4), nn.Linear(4, num_classes))


def made(num_classes: int = 1000, hidden: int = 8, act: Callable | None = None) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(768, hidden), nn.Linear(hidden, num_classes))


class Silent(lightning.LightningModule):
    def __init__(self, num_classes: int = 1000):
        super().__init__()
        self.layer = nn.Linear(768, num_classes)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layer(batch["input"].view(-1, 768)), batch["label"])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Tested(Silent):
    def test_step(self, batch):
        self.log("test_loss", self.training_step(batch))


class Task(Silent):
    def forward(self, x):
        return self.layer(x.flatten(1))
'''
BEST = "run/checkpoints/best.ckpt"


@pytest.fixture(autouse=True)
def mine(in_an_empty_folder):
    Path("mine.py").write_text(MINE)


@pytest.mark.parametrize(
    ("name", "option", "text"),
    [("Dots", "--data.count=40", "How many dots"), ("OldStyle", "--data.half=20", "Half of")],
)
@pytest.mark.slow
def test_a_subclass_has_its_own_options_and_predicts(name, option, text, capsys):
    with pytest.raises(SystemExit, match="0"):
        command("train", "--data", f"mine.{name}", "--help")
    assert text in capsys.readouterr().out
    command("train", "--data", f"mine.{name}", option, "--data.size", 8, *QUICK, "--out", "run")
    command("predict", BEST, ".")
    assert len(read_csv("run/split.csv")) == len(read_csv("predictions.csv")) == 40


@pytest.mark.slow
def test_a_checkpoint_outlives_a_renamed_class():
    command("train", "--data", "mine.Dots", "--data.size", 8, *QUICK, "--out", "run")
    Path("mine.py").write_text(MINE.replace("Dots", "Points"))
    del sys.modules["mine"]
    with pytest.raises(SystemExit, match=r"mine\.Dots.*renamed"):
        command("evaluate", BEST)
    command("evaluate", BEST, "--data", "mine.Points", "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]


@pytest.mark.parametrize("dicts", [False, True])
@pytest.mark.slow
def test_a_stock_datamodule_trains_and_the_summary_says_what_was_not_checked(dicts, capsys):
    command("train", "--data", "mine.Stock", "--data.dicts", dicts, *QUICK, "--out", "run")
    assert (metrics("run")["val"]["rows"], metrics("run")["test"]["rows"]) == (9, 11)
    assert "could not be checked" in capsys.readouterr().out
    assert "could not be checked" in Path("run/report.html").read_text()
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"]["rows"] == 11


@pytest.mark.parametrize("model", ["mine.Net", "mine.Task", "torchvision.models.SqueezeNet"])
@pytest.mark.slow
def test_a_users_model_is_sized_trained_and_scored(model):
    data = ["--data", "ImageDataModule", "--data.root", image_folders(), "--data.size", 16 if "mine" in model else 32]
    command("train", *data, "--model", model, "--trainer.max_epochs", 1, "--out", "run")
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]
    command("predict", BEST, "photos", "--probabilities")
    assert sum(float(read_csv("predictions.csv")[0][name]) for name in ("cat", "dog")) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_net_inside_the_classifier_keeps_its_size_in_the_checkpoint():
    image_folders()
    command("train", *PHOTOS, "--model.net", "mine.Net", "--trainer.max_epochs", 1, "--out", "run")
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]


@pytest.mark.parametrize("option", ["--model", "--model.net"])
@pytest.mark.slow
def test_a_network_from_a_function_predicts_once_it_is_named_again(option):
    image_folders()
    command("train", *PHOTOS, option, "mine.made", f"{option}.hidden", 3, "--trainer.max_epochs", 1, "--out", "run")
    with pytest.raises(SystemExit, match=f"give it yourself with {option}\\."):
        command("evaluate", BEST)
    command("evaluate", BEST, option, "mine.made", "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]
    saved = torch.load(BEST, weights_only=True)
    stored = saved["feedline"]["options"]["model"]["init_args"]
    (stored["net"]["init_args"] if "net" in stored else stored)["act"] = "os.mkdir"
    torch.save(saved, "odd.ckpt")
    with pytest.raises(SystemExit, match="act names a function"):
        command("predict", "odd.ckpt", "photos", option, "mine.made")


@pytest.mark.slow
def test_a_model_with_no_forward_gets_the_metrics_that_it_logs(capsys):
    image_folders()
    command("train", *PHOTOS, "--model", "mine.Silent", "--trainer.max_epochs", 2, "--out", "run")
    assert list(metrics("run")["val"]) == ["val_loss"]
    assert "has no forward" in capsys.readouterr().out


@pytest.mark.slow
def test_tuple_batches_are_scored_like_dicts():
    image_folders()
    assert metrics(train("--data.batch_keys", "[label, input]")) == metrics(train(out="dicts"))


@pytest.mark.slow
def test_a_wrapped_dataset_trains_from_the_command_line():
    command("train", "--data", "mine.wrapped", *QUICK, "--out", "run")
    assert (metrics("run")["test"]["rows"], metrics("run")["test"]["groups"]) == (6, 3)
    assert not Path(".cache").exists()


def test_a_wrapped_dataset_keeps_its_items_and_their_numbers():
    labels = torch.arange(120) % 12
    module = ready(DataModule.from_dataset(TensorDataset(torch.arange(120), labels), collate_fn=list, num_workers=0))
    assert module.classes == [str(n) for n in range(12)]
    for split in ("train", "val", "test"):
        items = [item for batch in getattr(module, f"{split}_dataloader")() for item in batch]
        assert sorted(int(row) for row, _ in items) == module.for_training().rows_in(split).tolist()
    assert module.dataset("val")[0][1] == module.for_training().labels[module.for_training().rows_in("val")[0]]


def test_a_dataset_that_augments_needs_an_eval_dataset():
    def folder(crop):
        return ImageFolder(image_folders(), v2.Compose([crop(16), v2.ToImage()]))

    def epoch(workers):
        module = DataModule.from_dataset(folder(v2.RandomCrop), eval_dataset=folder(v2.CenterCrop), num_workers=workers)
        assert ready(module).classes == ["cat", "dog"]
        return [dict(enumerate(batch)) for batch in module.train_dataloader()]

    with pytest.raises(DataError, match="eval_dataset"):
        ready(DataModule.from_dataset(folder(v2.RandomCrop)))
    assert same_batches(epoch(0), epoch(2))


@pytest.mark.slow
def test_a_model_with_no_forward_is_cross_validated_by_what_it_logs(capsys):
    image_folders()
    command("crossval", *PHOTOS, "--model", "mine.Tested", "--trainer.max_epochs", 1, "--folds", 2, "--out", "cv")
    assert metrics("cv") == {"folds": [metrics(f"cv/fold-{n}")["test"] for n in range(2)]}
    assert capsys.readouterr().out.count("test_loss") == 2


@pytest.mark.slow
def test_a_module_that_works_things_out_from_its_root_predicts_on_the_input():
    for name, count in (("old", 30), ("new", 5)):
        Path(name).write_text(str(count))
    command("train", "--data", "mine.Counted", "--data.root", "old", "--data.size", 8, *QUICK, "--out", "run")
    command("predict", BEST, "new")
    assert len(read_csv("predictions.csv")) == 5
