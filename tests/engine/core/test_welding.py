"""Copies that link declared groups, mixed groups, folds beside a given test part, and rows marked as skipped."""

import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from makers import (
    PHOTOS,
    QUICK,
    column,
    command,
    fold,
    image_folders,
    images,
    metrics,
    needs,
    read_csv,
    ready,
    split_folders,
    write_table,
)

from feedline import DataError, TextDataModule
from feedline.engine.digests import digest_each
from feedline.engine.samples import SKIPPED, TEST
from feedline.engine.split.findings import _is_closest_possible
from feedline.engine.split.seeded_hash import split_groups

SHARES = (0.7, 0.15, 0.15)
TEXTS = ["--data", "TextDataModule", "--data.root"]


def words(random):
    return " ".join("".join(random.choice(list("abcdefghijklmnop"), 4)) for _ in range(6))


def messages(path, senders, each, stock, seed=0, name="s"):
    random, rows = np.random.default_rng(seed), [["text", "label", "group"]]
    for n in range(senders * each):
        text, label = (
            (random.choice(["ok", "thanks", "see you"]), 0) if random.random() < stock else (words(random), n % 2)
        )
        rows.append([text, label, f"{name}{n // each}"])
    return write_table(path, rows)


def crossing(keys, sides):
    pairs = {(key, side) for key, side in zip(keys, sides, strict=True) if side not in (SKIPPED, "skipped")}
    return [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


@pytest.mark.slow
def test_stock_replies_weld_no_giant_and_those_that_would_cross_are_listed():
    command("audit", *TEXTS, messages("m.csv", 100, 12, 0.3), "--out", "audit")
    lines, texts = read_csv("audit/split.csv"), [line["text"] for line in read_csv("m.csv")]
    sides = [line["split"] for line in lines]
    counts = np.array([sides.count(side) for side in ("train", "val", "test")])
    assert np.abs(counts / counts.sum() - SHARES).max() <= 0.025
    assert not any(
        crossing(keys, sides) for keys in (texts, *([line[k] for line in lines] for k in ("group", "family")))
    )
    skipped = [(text, line) for text, line in zip(texts, lines, strict=True) if line["split"] == "skipped"]
    assert skipped and all(len(text) < 8 and "stay in train" in line["note"] for text, line in skipped)
    assert list(lines[0])[-1] == "family" and len({line["family"] for line in lines} - {""}) == 100


def test_one_copy_does_not_weld_two_of_three_speakers():
    table = messages("m.csv", 3, 20, 0)
    table.write_text(table.read_text() + "hello there,0,s0\nhello there,0,s1\n")
    split = ready(TextDataModule(table)).for_training().split
    assert sorted(np.bincount(split)) == [1, 20, 20, 21]


@pytest.mark.slow
def test_a_stock_reply_costs_a_new_sender_only_that_row():
    command("train", *TEXTS, messages("m.csv", 40, 8, 0.2), *QUICK, "--out", "run")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "same")
    assert metrics("same")["test"] == metrics("run")["test"]
    new = messages("new.csv", 40, 8, 0.2, seed=1, name="t")
    command("evaluate", "run/checkpoints/best.ckpt", "--data.root", new, "--out", "new")
    assert metrics("new")["test"]["rows"] == sum(len(line["text"]) > 8 for line in read_csv(new))


@pytest.mark.parametrize(("rows", "classes", "groups"), [(20_000, 3000, 2000), (9000, 900, 4000)])
@pytest.mark.slow
def test_a_long_tail_in_mixed_groups_gets_its_shares_and_a_training_row_for_each_class(rows, classes, groups):
    random, weights = np.random.default_rng(1), 1 / np.arange(1, classes + 1) ** 1.1
    labels = np.unique(random.choice(classes, rows, p=weights / weights.sum()), return_inverse=True)[1]
    keys = digest_each(random.integers(0, groups, rows))
    part = split_groups(keys, labels, SHARES, 0)
    assert np.abs(np.bincount(part) / rows - SHARES).max() <= 0.02
    assert set(labels[part == 0]) == set(labels) and not crossing(keys, part)
    assert all(set(labels[part == side]) >= set(np.flatnonzero(np.bincount(labels) >= 20)) for side in (1, 2))
    order = random.permutation(rows)
    assert np.array_equal(split_groups(keys[order], labels[order], SHARES, 0), part[order])


def test_no_nearer_is_claimed_exactly_where_no_choice_of_groups_is_nearer():
    random, claims = np.random.default_rng(0), []
    for _ in range(200):
        sizes = random.integers(1, random.integers(3, 40), 6)
        sums = [sum(some) for n in range(1, 7) for some in itertools.combinations(sizes.tolist(), n)]
        wanted, actual = 0.15 * sizes.sum(), int(random.choice(sizes))
        claims.append(_is_closest_possible(sizes, wanted, actual))
        assert claims[-1] == all(abs(one - wanted) >= abs(actual - wanted) - 1e-9 for one in sums)
    assert 20 < sum(claims) < 180


def test_a_share_that_the_classes_put_off_is_not_blamed_on_the_groups():
    image_folders(counts=(3, 3, 3))
    said = [finding.text for finding in images().for_training().findings if "not 15%" in finding.text]
    assert len(said) == 2 and not any("no nearer" in text for text in said)
    said = [finding.text for finding in images(pattern=r"/(?P<group>\d)").for_training().findings]
    assert sum("allow no nearer" in text for text in said) == 2


def test_few_families_in_the_test_are_reported_as_few_groups_are():
    for path in list(image_folders(counts=(7, 7)).glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem}-again"))
    assert any("test has only 2 groups" in finding.text for finding in images().for_training().findings)


@pytest.mark.slow
def test_folds_leave_out_a_given_test_part_and_its_copies_unless_resplit():
    root = split_folders()
    shutil.copy(root / "test/cat/0.png", root / "train/cat/of-test.png")
    shutil.copy(root / "val/cat/0.png", root / "train/cat/of-val.png")
    module = images()
    ids, splits = np.array(column(module, "id")), np.array([fold(module, n, 3).split for n in range(3)])
    out = np.char.startswith(ids, "test/") | (ids == "train/cat/of-test.png")
    assert (splits[:, out] == SKIPPED).all() and ((splits[:, ~out] == TEST).sum(axis=0) == 1).all()
    module = images(resplit=True)
    assert (sum(fold(module, n, 3).split == TEST for n in range(3)) == 1).all()


def test_folds_refuse_a_group_in_the_given_test_part_but_not_one_in_validation():
    split_folders()
    with pytest.raises(DataError, match="both train and test"):
        images(pattern=r"(?P<group>\w+/\d+)\.", fold=(0, 2))
    shutil.rmtree("photos/test")
    assert not images(pattern=r"(?P<group>\w+/\d+)\.", fold=(0, 2)).for_training().samples.skipped.any()


@pytest.mark.slow
def test_crossval_says_that_it_left_the_test_part_out(capsys):
    split_folders()
    command("crossval", *PHOTOS, *QUICK, "--folds", 2, "--out", "cv")
    assert metrics("cv")["test"]["rows"] == 28 and "without the 8 rows of the test part" in capsys.readouterr().out


@needs("shards")
@pytest.mark.slow
def test_a_row_marked_as_skipped_stays_out_of_every_command():
    image_folders(counts=(10, 10, 1))
    rows = [[f"{c}/{n}.png", c, "" if n else " Skipped"] for c in ("cat", "dog") for n in range(10)]
    write_table("photos/t.csv", [["path", "label", "split"], *rows, ["owl/0.png", "owl", "skipped"]])
    data, marked = [*PHOTOS, "--data.root", "photos/t.csv"], {"cat/0.png", "dog/0.png", "owl/0.png"}
    command("train", *data, *QUICK, "--data.resplit", True, "--out", "resplit")
    command("audit", *data, "--data.fold", "[0, 2]", "--data.resplit", True, "--out", "fold")
    command("audit", *data, "--data.split_from", "resplit", "--out", "from")
    command("pack", *data, "--data.resplit", True, "--out", "packed")
    image_folders("other", (10, 10, 1), seed=5), shutil.copy("photos/t.csv", "other")
    command("evaluate", "resplit/checkpoints/best.ckpt", "--data.root", "other/t.csv", "--out", "scored")
    for out in ("resplit", "fold", "from", "packed", "scored"):
        assert {line["id"] for line in read_csv(Path(out, "split.csv")) if line["split"] == "skipped"} == marked, out
    assert list(metrics("resplit")["test"]["per_class"]) == ["cat", "dog"]
