"""Labels and numbers as people write them."""

import numpy as np
import pandas as pd
import pytest
import torch
from makers import column, notes, ready, sides, write_table

from feedline import DataError, Samples, TextDataModule

LISTS = [["red"], ["big", "red"], [], ["big"], ["big", "red", "wet"], ["wet"]] * 10
MARKS = [[name in names for name in ("big", "red", "wet")] for names in LISTS]


def words(count):
    random = np.random.default_rng(0)
    return [" ".join("".join(random.choice(list("abcdefgh"), 4)) for _ in range(3)) for _ in range(count)]


def texts(labels, name="t.csv", **options):
    frame = pd.DataFrame(labels if isinstance(labels, dict) else {"label": labels})
    frame = frame.assign(text=words(len(frame)))
    writers = {"csv": lambda: frame.to_csv(name, index=False), "parquet": lambda: frame.to_parquet(name)}
    writers.get(name[2:], lambda: frame.to_json(name, orient="records", lines=True))()
    return ready(TextDataModule(name, num_workers=0, **options))


@pytest.mark.parametrize(
    ("labels", "name", "options"),
    [
        (LISTS, "t.jsonl", {}),
        (LISTS, "t.parquet", {}),
        (LISTS, "t.csv", {}),
        ([str(np.array(names)) for names in LISTS], "t.csv", {}),
        *(([sign.join(names[::-1]) for names in LISTS], "t.csv", {}) for sign in (",", "; ", " | ")),
        ([" ".join(names) for names in LISTS], "t.csv", {"label_separator": " "}),
        (
            dict(zip(("big", "red", "wet"), np.transpose(MARKS).astype(int), strict=True)),
            "t.csv",
            {"label_column": ["big", "red", "wet"]},
        ),
    ],
)
def test_labels_in_any_form_are_the_same_and_stop_a_run_for_classes(labels, name, options):
    module = texts(labels, name, target="labels", **options)
    assert (module.classes, module.for_training().labels.tolist(), notes(module)) == (["big", "red", "wet"], MARKS, {})
    assert next(iter(module.train_dataloader()))["label"].dtype == torch.float32
    if "label_separator" not in options:
        with pytest.raises(DataError, match="target to labels"):
            texts(labels, name, **options)


def test_a_null_among_lists_is_missing():
    assert notes(texts([None, *LISTS], "t.jsonl", target="labels")) == {"t.jsonl:1": "no label"}


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_label_reaches_each_split(seed):
    lists = [["common"] * (n % 3 > 0) + ["rare"] * (n % 50 == 7) for n in range(200)]
    module = texts(lists, "t.jsonl", target="labels", split_seed=seed)
    assert {side for side, names in zip(sides(module).values(), lists, strict=True) if "rare" in names} == {
        "train",
        "val",
        "test",
    }


def test_balance_draws_a_rare_label_more_often():
    lists = [["common"] + ["rare"] * (n % 20 == 7) for n in range(200)]
    drawn = [
        torch.cat(
            [batch["label"] for batch in texts(lists, "t.jsonl", target="labels", balance=balance).train_dataloader()]
        )[:, 1].mean()
        for balance in ("none", "sampler")
    ]
    assert drawn[0] < 0.08 and drawn[1] > 0.4


@pytest.mark.parametrize("names", [["Paris, France", "Lyon, France", "Rome, Italy"], [0.5, 1, 1.5, 2, 2.5], range(60)])
def test_classes_with_a_comma_or_a_point_are_classes(names):
    assert texts(list(names) * 5).num_classes == len(names)


def test_measurements_stop_a_run_for_classes_unless_they_are_vouched_for():
    ratings = np.random.default_rng(0).normal(3, 0.4, 120).round(2)
    with pytest.raises(DataError, match=r"target to numbers.*similar_classes to keep"):
        texts(ratings)
    assert texts(ratings, similar_classes="keep").num_classes == len(set(ratings))
    assert texts(ratings, target="numbers").classes == ["label"]


@pytest.mark.parametrize(
    "form",
    [
        "{:.2f}".format,
        "{:,.2f}".format,
        "{:e}".format,
        lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,")),
        lambda value: f"{value:,.2f}".replace(",", "\xa0").replace(".", ","),
    ],
)
def test_numbers_in_any_form_are_the_same(form):
    values = [-1234.5 + 99.25 * n for n in range(40)]
    assert list(map(float, column(texts(list(map(form, values)), target="numbers"), "label"))) == values


def test_a_comma_before_three_digits_asks():
    cells = [f"{1 + n // 10},{100 + n}" for n in range(40)]
    with pytest.raises(DataError, match="Set decimal"):
        texts(cells, target="numbers")
    assert [column(texts(cells, target="numbers", decimal=sign), "label")[0] for sign in ",."] == ["1.1", "1100"]


def test_numbers_are_scaled_by_training_rows_alone_and_a_missing_one_masks_only_itself():
    table = {
        "a": [*range(40), *range(1000, 1010)],
        "b": ["", "n/a", "oops", *range(47)],
        "split": ["train"] * 40 + ["test"] * 10,
    }
    module = texts(table, target="numbers", label_column=["a", "b"], val_fraction=0)
    labels = module.for_training().labels
    assert (labels[:40, 0].mean(), labels[:40, 0].std()) == pytest.approx((0, 1), abs=1e-6)
    assert np.argwhere(np.isnan(labels)).tolist() == [[0, 1], [1, 1], [2, 1]]
    assert "no number" in notes(module)["t.csv:3"] and "skipped" not in sides(module).values()


def test_each_split_has_all_ranges_of_the_numbers():
    values = np.random.default_rng(0).lognormal(0, 2, 400)
    split = texts(values, target="numbers").for_training().split
    tenths = values.argsort().argsort() // 40
    assert all(np.ptp(np.bincount(tenths[split == part], minlength=10)) <= 2 for part in range(3))


def test_a_module_of_your_own_may_give_lists_or_arrays():
    class Mine(TextDataModule):
        def find_samples(self):
            return Samples(words(60), LISTS if self.target == "labels" else np.arange(120).reshape(60, 2) / 2)

        def read(self, id):
            return id

    assert ready(Mine(target="labels")).for_training().labels.tolist() == MARKS
    assert next(iter(ready(Mine(target="numbers")).val_dataloader()))["label"].shape == (9, 2)


def test_an_unlabelled_test_table_is_no_rows_without_labels():
    write_table("train.csv", [["text", "label"], *zip(words(60), map(";".join, LISTS), strict=True)])
    write_table("test.csv", [["text"], ["new one"]])
    assert notes(ready(TextDataModule(".", target="labels", cache_dir=None))) == {"test.csv:1": "no label"}
