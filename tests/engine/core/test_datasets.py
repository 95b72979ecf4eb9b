"""The labels and the copies of a wrapped Dataset."""

import numpy as np
import pytest
import torch
from makers import image_folders, ready, trainer
from torch.utils.data import TensorDataset, default_collate
from torchvision import datasets, transforms

from feedline import Classifier, DataError, DataModule


def wrapped(dataset, **options):
    return ready(DataModule.from_dataset(dataset, num_workers=0, **options))


def folder(target_transform):
    return datasets.ImageFolder(image_folders(counts=(8, 8, 8)), transforms.ToTensor(), target_transform)


@pytest.mark.parametrize(
    ("change", "classes"),
    [
        (lambda y: int(y == 0), ["0", "1"]),
        (lambda y: torch.tensor(2 - y), ["owl", "dog", "cat"]),
        (lambda y: "xzy"[y], ["cat", "dog", "owl"]),
        (None, ["cat", "dog", "owl"]),
    ],
)
def test_rows_are_split_and_named_by_the_labels_that_the_batches_have(change, classes):
    module = wrapped(folder(change))
    prepared = module.for_training()
    assert module.classes == classes
    served = torch.cat([labels for _, labels in module.test_dataloader()])
    assert served.tolist() == prepared.labels[prepared.rows_in("test")].tolist()


def test_given_labels_that_disagree_with_the_items_stop_the_run():
    with pytest.raises(DataError, match="Leave labels out"):
        wrapped(folder(None), labels=np.arange(24) % 3)


@pytest.mark.parametrize("form", [lambda x, y: (x, y), lambda x, y: {"image": x, "target": y}], ids=["pair", "dict"])
def test_labels_that_are_names_are_numbered_and_train(form):
    names = ["pear", "apple"] * 15
    items = [form(torch.randn(1, 8, 8) + 9 * (name == "pear"), name) for name in names]
    module = wrapped(items)
    assert module.classes == ["apple", "pear"]
    for batch in [*module.val_dataloader(), default_collate([module.dataset("val")[0]])]:
        inputs, labels = batch.values() if isinstance(batch, dict) else batch
        assert labels.tolist() == (inputs.mean(dim=(1, 2, 3)) > 4).tolist()
    statistics = trainer()
    statistics.fit(Classifier(width=8), module)
    assert statistics.global_step == 1
    assert "pear" in (items[0].values() if isinstance(items[0], dict) else items[0][1:])


def test_a_collate_fn_that_numbers_the_names_itself_is_left_alone():
    def collate(items):
        return torch.stack([x for x, _ in items]), torch.tensor([len(name) for _, name in items])

    module = wrapped([(torch.randn(3), name) for name in ["pear", "apple"] * 15], collate_fn=collate)
    assert set(next(iter(module.train_dataloader()))[1].tolist()) == {4, 5}


def test_exact_copies_among_the_items_stay_on_one_side():
    inputs = torch.randn(20, 5).repeat(3, 1)
    plain = TensorDataset(inputs, torch.arange(60) % 2)
    for dataset in (plain, [{"x": x, "label": y, "id": n} for n, (x, y) in enumerate(plain)]):
        prepared = wrapped(dataset).for_training()
        assert len(set(zip(np.arange(60) % 20, prepared.split, strict=True))) == len(set(prepared.groups)) == 20


def test_items_that_only_print_alike_are_not_copies():
    class Graph:
        def __repr__(self):
            return "Graph(nodes=3)"

    assert len(set(wrapped([(Graph(), n % 2) for n in range(20)], collate_fn=list).for_training().groups)) == 20
