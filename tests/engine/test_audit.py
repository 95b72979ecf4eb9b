"""Any LightningDataModule, judged by what its loaders yield."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import LightningDataModule
from makers import QUICK, command, photo, same_weights
from sklearn.datasets import load_digits
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    random_split,
)
from torchvision.transforms import v2

from feedline.testing import BrokenPromise, check_datamodule

AUGMENT = v2.RandomAffine(10, translate=(0.2, 0.2))


class Digits(Dataset):
    def __init__(self, rows, transform=None):
        digits = load_digits()
        self.images = torch.tensor(digits.images[rows, None] / 16, dtype=torch.float32)
        self.labels = digits.target[rows]
        self.transform = transform or v2.Identity()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


class Clean(LightningDataModule):
    """In the manner of Lightning's own example for MNIST."""

    num_classes = 10

    def setup(self, stage):
        if stage == "fit":
            self.train, self.val = random_split(Digits(np.arange(300)), [250, 50], torch.Generator().manual_seed(42))
        if stage == "test":
            self.test = Digits(np.arange(300, 350))

    def train_dataloader(self):
        return DataLoader(self.train, 32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val, 32)

    def test_dataloader(self):
        return DataLoader(self.test, 32)


def loaders(**made):
    """The clean module, with other loaders."""
    methods = {f"{split}_dataloader": make for split, make in made.items()}
    return type("Stock", (Clean,), methods)()


class Overlapping(Clean):
    def test_dataloader(self):
        return DataLoader(Digits(np.arange(295, 345)), 32)


class Augmented(Clean):
    def setup(self, stage):
        parts = random_split(Digits(np.arange(300), AUGMENT), [200, 50, 50], torch.Generator().manual_seed(0))
        self.train, self.val, self.test = parts


class SplitAtEachStage(Clean):
    def setup(self, stage):
        self.train, self.val, self.test = random_split(Digits(np.arange(300)), [200, 50, 50])


class Noise:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __call__(self, image):
        return image + self.random.normal(0, 0.3)


class Stream(IterableDataset):
    def __init__(self, shared=False):
        self.shared = shared

    def __iter__(self):
        start, step = (torch.utils.data.get_worker_info().id, 2) if self.shared else (0, 1)
        digits = Digits(np.arange(400, 500)[start::step])
        return (digits[index] for index in range(len(digits)))


def photos(numbers, change=lambda image: image):
    return DataLoader([(v2.functional.pil_to_tensor(change(photo(n, (96, 96)))) / 255, 0) for n in numbers], 8)


def texts(numbers, **options):
    rows = [torch.randint(1, 99, (3 + n % 9,), generator=torch.Generator().manual_seed(n)) for n in numbers]
    return DataLoader(rows, 8, collate_fn=lambda rows: {"input_ids": pad_sequence(rows, True)}, **options)


def mirrored_crop(image):
    return v2.functional.horizontal_flip(image.crop((4, 4, 92, 92)).resize((96, 96)))


FAULTS = {
    "of 50 test samples are also in train": Overlapping,
    "test samples are also in train": SplitAtEachStage,
    "Evaluation is random: the val": Augmented,
    "Evaluation is random: the test": lambda: loaders(
        test=lambda self: DataLoader(Digits(np.arange(300, 350), Noise()), 32, num_workers=2)
    ),
    "0 exactly and 5 nearly": lambda: loaders(
        test=lambda self: DataLoader([(self.train[n][0] + torch.rand(8, 8) / 50, 0) for n in range(5)])
    ),
    "3 of 8 val samples are also in train, 0 exactly and 3 nearly. In the val loader they are at 0, 1, 2": lambda: (
        loaders(train=lambda self: photos(range(20)), val=lambda self: photos(range(17, 25), mirrored_crop))
    ),
    "2 of 10 val samples are also in train, 2 exactly": lambda: loaders(
        train=lambda self: texts(range(40), shuffle=True), val=lambda self: texts(range(38, 48))
    ),
    "the val loader gives 32 of its 50": lambda: loaders(val=lambda self: DataLoader(self.val, 32, drop_last=True)),
    "the val loader gives 20 of its 50": lambda: loaders(val=lambda self: DataLoader(self.val, 32, sampler=range(20))),
    "repeated or reweighted: the val": lambda: loaders(
        val=lambda self: DataLoader(self.val, 32, sampler=WeightedRandomSampler([1] * 50, 50))
    ),
    "100 samples, of which 50 are different": lambda: loaders(val=lambda self: DataLoader(self.val + self.val, 32)),
    "all draw the same augmentations": lambda: loaders(
        train=lambda self: DataLoader(Digits(np.arange(400, 500), Noise()), 32, num_workers=2)
    ),
    "Workers repeat each other: the train": lambda: loaders(train=lambda self: DataLoader(Stream(), 32, num_workers=2)),
}
CLEAN = {
    "plain": Clean,
    "augmented in workers": lambda: loaders(
        train=lambda self: DataLoader(Digits(np.arange(400, 500), AUGMENT), 32, shuffle=True, num_workers=2)
    ),
    "oversampled, with a short batch dropped": lambda: loaders(
        train=lambda self: DataLoader(self.train, 32, sampler=WeightedRandomSampler([1] * 250, 250), drop_last=True)
    ),
    "samplers over one dataset": lambda: loaders(
        train=lambda self: DataLoader(Digits(np.arange(100)), 32, sampler=SubsetRandomSampler(range(70))),
        val=lambda self: DataLoader(Digits(np.arange(100)), 32, sampler=SubsetRandomSampler(range(70, 100))),
    ),
    "shuffled texts": lambda: loaders(
        train=lambda self: texts(range(40)), val=lambda self: texts(range(40, 60), shuffle=True)
    ),
    "photos": lambda: loaders(train=lambda self: photos(range(20)), val=lambda self: photos(range(20, 28))),
    "a shared stream": lambda: loaders(val=lambda self: DataLoader(Stream(shared=True), 32, num_workers=2)),
    "a second validation loader": lambda: loaders(
        val=lambda self: [DataLoader(self.val, 32), DataLoader(Subset(self.train, range(9)))]
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_caught(message):
    with pytest.raises(BrokenPromise) as caught:
        check_datamodule(FAULTS[message]())
    assert message in str(caught.value)


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_module_raises_no_alarm(name):
    check_datamodule(CLEAN[name]())


@pytest.mark.slow
@pytest.mark.parametrize("line", [["audit"], ["train", *QUICK]])
def test_the_commands_say_what_they_find(line, capsys):
    Path("mine.py").write_text(Path(__file__).read_text())
    for name, found in (("Overlapping", "Samples are in two"), ("Augmented", "Evaluation is random"), ("Clean", None)):
        command(*line, "--data", f"mine.{name}", "--out", name)
        for text in (capsys.readouterr().out, Path(name, "report.html").read_text()):
            assert "could not be checked" in text and "Not checked" not in text
            assert found in text if found else "Samples are in two" not in text and "is random" not in text


@pytest.mark.slow
def test_train_says_what_it_left_out_and_its_checks_leave_the_weights_alone(capsys, monkeypatch):
    Path("mine.py").write_text(Path(__file__).read_text())
    command("train", "--data", "mine.Augmented", *QUICK, "--out", "checked")
    monkeypatch.setattr("feedline.engine.audit.run.QUICK_SECONDS", 0)
    command("train", "--data", "mine.Augmented", *QUICK, "--out", "hurried")
    assert "Not checked: whether 168 train samples are in another split" in capsys.readouterr().out
    assert same_weights("checked", "hurried")
