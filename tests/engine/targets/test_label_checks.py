"""Labels are gathered however they are written, and every target gets the checks that classes have."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from makers import command, images, metrics, needs, notes, pixels, ready, save, sides
from sklearn.metrics import f1_score, roc_auc_score

import feedline
from feedline import DataError, Samples, SequenceDataModule, TextDataModule

NAMES = ["big", "café", "wet"]
MARKS = (np.arange(70)[:, None] % 7 + 1 >> np.arange(3)) & 1
LISTS = [[name for name, mark in zip(NAMES, row, strict=True) if mark] for row in MARKS]


def frame(labels):
    table = pd.DataFrame(labels if isinstance(labels, dict) else {"label": labels})
    return table.assign(text=[f"word{row}" for row in range(len(table))])


def texts(table, **options):
    (table if isinstance(table, pd.DataFrame) else frame(table)).to_csv("t.csv", index=False)
    return ready(TextDataModule("t.csv", **{"target": "labels", "num_workers": 0} | options))


def used_labels(module):
    prepared = module.for_training()
    return prepared.labels[prepared.samples.used].tolist()


def advised(make, number=0):
    """The options that a refusal tells the user to set, as they would type them."""
    with pytest.raises(DataError) as refusal:
        make()
    name, value = re.findall(r"set (\w+) to ('[^']*'|\w+)", str(refusal.value))[number]
    typed = shlex.split(value)[0]
    return {name: yaml.safe_load(typed) if typed.startswith("{") else typed}


@pytest.mark.parametrize(
    "table",
    [
        frame(list(map(json.dumps, LISTS))),
        frame([json.dumps(dict(zip(NAMES, row, strict=True))) for row in MARKS.tolist()]),
        frame([str(dict.fromkeys(NAMES, False) | dict.fromkeys(names, True)) for names in LISTS]),
        frame([str(dict(zip(NAMES, row, strict=True))) for row in MARKS]),  # of NumPy's integers
        frame(LISTS).explode("label"),
        frame(LISTS).explode("label").sort_values("label", kind="stable"),
    ],
)
def test_labels_are_gathered_from_dicts_and_from_several_rows(table):
    module = texts(table)
    assert module.classes == NAMES and sorted(used_labels(module)) == sorted(MARKS.tolist())


@pytest.mark.parametrize("form", [str, lambda row: str(row.tolist()), lambda row: ";".join(map(str, row / 1))])
def test_a_vector_of_0_and_1_is_multi_hot(form):
    assert used_labels(texts(list(map(form, MARKS)))) == MARKS.tolist()
    assert texts(["0;1", "1", "0"] * 9).classes == ["0", "1"]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("{'a': 1.0, 'b': 0.0}", "{'a': 1.0, 'b': nan}"),
        ('{"a": 1, "b": 0}', '{"a": 1, "b": null}'),
        ("[1, 0]", "[1, None]"),
    ],
)
def test_another_mark_in_a_dict_or_a_vector_is_asked_about(usual, odd):
    cells = [odd, *[usual] * 20]
    assert np.array_equal(used_labels(texts(cells, **advised(lambda: texts(cells))))[:2], [[1, np.nan], [1, 0]], True)
    with pytest.raises(DataError, match="where 0 or 1 is expected"):
        texts(["[0.9, 0.1, 0.9]", "[0.1, 0.1, 0.9]"] * 9)


def test_a_file_on_several_rows_is_one_sample_and_a_text_that_two_people_wrote_is_two():
    rows = [[save(f"photos/{n}.png", pixels(n)).name, name] for n in range(21) for name in LISTS[n] * 2]
    pd.DataFrame(rows, columns=["path", "label"]).to_csv("photos/t.csv", index=False)
    assert used_labels(images("photos/t.csv", target="labels")) == MARKS[:21].tolist()
    assert len(used_labels(texts(frame(list(map(";".join, LISTS))).replace("word1", "word0")))) == 70


def test_spaces_are_asked_about():
    cells = list(map(" ".join, LISTS))
    assert used_labels(texts(cells, **advised(lambda: texts(cells)))) == MARKS.tolist()
    assert texts(cells, label_separator=";").num_classes == 7
    assert advised(lambda: texts(["big,wet", *cells])) == {"label_separator": " "}


@pytest.mark.parametrize(("target", "mark"), [("class", "?"), ("class", "-1"), ("labels", "None"), ("labels", "-")])
def test_a_mark_for_no_class_is_asked_about(target, mark):
    cells = ["0", "1", "2", mark] * 12
    module = texts(cells, target=target, **advised(lambda: texts(cells, target=target)))
    assert module.classes == ["0", "1", "2"] and len(used_labels(module)) == 36
    assert texts(cells, target=target, similar_classes="keep").num_classes == 4
    if target == "labels":
        assert used_labels(texts(cells, label_values={mark: ""}))[3] == [0, 0, 0]


def tagged(tags, **options):
    class Tagged(SequenceDataModule):
        def find_samples(self):
            return Samples(range(40), split=["train"] * 30 + ["test"] * 10)

        def read(self, id):
            return np.random.default_rng(int(id)).normal(size=4)

        def read_target(self, id):
            return tags(int(id))

    return ready(Tagged(target="steps", num_workers=0, **options))


def test_the_classes_of_steps_are_questioned_too():
    def spelt(row):
        return ["O", "B-per", "O", "B-PER" if row % 5 == 0 else "B-per"]

    with pytest.raises(DataError, match="differ only in letter case"):
        tagged(spelt)
    assert tagged(spelt, similar_classes="merge").dataset("test")[0]["label"].tolist() == [1, 0, 1, 0]
    options = advised(lambda: tagged(lambda row: [0, 1, 2, -1]))
    assert tagged(lambda row: [0, 1, 2, -1], **options).dataset("test")[0]["label"].tolist() == [0, 1, 2, -100]


@pytest.mark.parametrize(
    ("target", "labels", "placeholder"),
    [("labels", list(map(";".join, LISTS)), ""), ("numbers", np.arange(70) / 3, 0), ("class", np.arange(70) % 3, 0)],
)
def test_a_test_part_whose_labels_were_withheld_is_listed_and_a_new_one_is_drawn(target, labels, placeholder):
    table = frame(labels).assign(split=["train"] * 55 + ["test"] * 15)
    assert not notes(texts(table, target=target))
    table.loc[55:, "label"] = placeholder
    module = texts(table, target=target)
    assert list(sides(module).values())[55:] == ["skipped"] * 15 and "withheld" in notes(module)["t.csv:56"]
    assert len(module.dataset("test")) > 5


def test_so_for_steps_but_not_for_one_group_that_rightly_has_one_class():
    assert "withheld" in notes(tagged(lambda row: ["O", "O", "O", "O" if row >= 30 else "per"]))["30"]
    table = frame([0, 1] * 25 + [0] * 20).assign(split=["train"] * 50 + ["test"] * 20, group=[*range(50), *[50] * 20])
    assert not notes(texts(table, target="class"))


def test_findings_do_not_speak_of_the_bins_of_numbers():
    table = frame(np.arange(200) / 3).assign(split=["train"] * 160 + ["test"] * 40)
    assert not [one.text for one in texts(table, target="numbers").for_training().findings if "number" in one.text]


@pytest.mark.slow
@needs("shards")
def test_an_unknown_label_counts_in_no_loss_or_score():
    marks = np.where(np.random.default_rng(0).random(MARKS.shape) < 0.2, -1.0, MARKS)
    table = frame(dict(zip(NAMES, marks.T, strict=True)))
    words = np.random.default_rng(1).integers(30, size=(len(table), 5))  # known words, or all test rows would tie
    table["text"] = [" ".join(f"word{word}" for word in row) for row in words]
    assert used_labels(texts(table, label_column=NAMES, label_values={-1: 1}))[:9] == np.abs(marks[:9]).tolist()
    options = advised(lambda: texts(table, label_column=NAMES))
    line = ["--data", "TextDataModule", "--data.root", "t.csv", "--data.target", "labels", "--data.test_fraction", 0.4]
    line += ["--data.label_column", json.dumps(NAMES), "--data.label_values", json.dumps(options["label_values"])]
    ranking = ["--model.metrics", "{ranking: torchmetrics.AUROC}", "--model.width", 8]
    command("train", *line, *ranking, "--trainer.max_epochs", 1, "--out", "run")

    module = TextDataModule.load_from_checkpoint("run/checkpoints/best.ckpt")
    rows = module.for_training().rows_in("test")
    lines = feedline.load("run/checkpoints/best.ckpt").predict(list(table.text[rows]), probabilities=True)
    f1, areas = [], []
    for name, true in zip(NAMES, marks[rows].T, strict=True):
        f1.append(f1_score(true[true >= 0], lines.prediction.str.contains(name)[true >= 0]))
        areas.append(roc_auc_score(true[true >= 0], lines[name][true >= 0]))
    scores = metrics("run")["test"]
    assert [scores["macro_f1"], scores["test/macro_f1"]] == pytest.approx([np.mean(f1)] * 2)
    assert [scores["auroc"], scores["test/ranking"]] == pytest.approx([np.mean(areas)] * 2, abs=1e-4)

    batch = next(iter(module.val_dataloader()))
    logits = torch.zeros_like(batch["label"], requires_grad=True)
    torch.nn.BCEWithLogitsLoss()(*module.for_training().target.loss_inputs(logits, batch)).backward()
    assert torch.equal(logits.grad == 0, batch["label"].isnan()) and batch["label"].isnan().any()
    command("pack", *line, "--out", "shards")
    assert next(iter(ready(feedline.ShardDataModule("shards")).val_dataloader()))["label"].isnan().any()
