"""Runs beside each other, on the test rows that they share."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from makers import QUICK, command, metrics, needs, photo, save, train, write_table

from feedline.engine.targets.interval import difference, fraction_correct, tries


def run(name, right, ids=None, families=None, lr=0.1, labels=None):
    """The folder of a run that had these test rows right. By default each is a family of its own."""
    Path(name).mkdir()
    ids = ids or [f"t.csv:{n}" for n in range(len(right))]
    families = families or [f"f{n}" for n in range(len(right))]
    labels = labels or ["cat"] * len(right)
    lines = [[id, "test", one, one if hit else "x", 0.9] for id, one, hit in zip(ids, labels, right, strict=True)]
    write_table(f"{name}/predictions.csv", [["id", "split", "label", "prediction", "confidence"], *lines])
    rows = zip(ids, labels, families, strict=True)
    lines = [[id, "test", one, family * family.startswith("g"), "", family] for id, one, family in rows]
    write_table(f"{name}/split.csv", [["id", "split", "label", "group", "note", "family"], *lines])
    Path(name, "metrics.json").write_text(json.dumps({"test": {"target": "classes"}}))
    Path(name, "config.yaml").write_text(json.dumps({"seed": 0, "model": {"class_path": "A", "init_args": {"lr": lr}}}))
    return name


def compared(*runs):
    command("compare", *runs, "--out", "out")
    return json.loads(Path("out/comparison.json").read_text())


def test_each_later_run_gets_a_difference_a_verdict_and_its_options():
    rows = np.arange(200)
    runs = run("a", rows < 150), run("<b>", rows < 170, lr=0.2), run("c", rows > 52), run("d", rows < 120)
    results = compared(*runs)
    assert [(one["run"], one["rows"]) for one in results] == [("<b>", 200), ("c", 200), ("d", 200)]
    assert [one["difference"] for one in results] == pytest.approx([0.1, -0.015, -0.15])
    assert results[0]["interval"] == pytest.approx([0.056, 0.144], abs=1e-3)
    assert [one["verdict"].partition(":")[0] for one in results] == ["Better", "No clear difference", "Worse"]
    assert [one["options"] for one in results] == [{"model.lr": [0.1, 0.2]}, {}, {}]
    assert "<h2>&lt;b&gt;</h2>" in Path("out/report.html").read_text() and not results[0]["notes"]


def test_rows_are_paired_by_content_where_a_table_has_shifted(capsys):
    right = np.arange(50) % 2 == 0
    (result,) = compared(run("a", right), run("b", right[1:], families=[f"f{n}" for n in range(1, 50)]))
    assert (result["rows"], result["difference"]) == (49, 0)
    assert "The test rows differ" in (printed := capsys.readouterr().out) and "--data.split_from a" in printed


def test_rows_of_groups_are_paired_where_a_table_has_shifted():
    right, families = np.random.default_rng(0).random(120) < 0.7, [f"g{n // 6}" for n in range(120)]
    (result,) = compared(run("a", right, families=families), run("b", right[3:], families=families[3:]))
    assert (result["rows"], result["groups"], result["difference"]) == (114, 19, 0)


def test_ids_that_only_look_like_windows_stay_apart():
    rows, ids = np.arange(40), [f"09:{n}-59" for n in range(40)]
    (result,) = compared(run("a", rows < 30, ids), run("b", rows < 20, ids))
    assert (result["rows"], result["groups"], result["difference"]) == (40, 40, -0.25)


def test_ids_that_name_other_rows_pair_nothing():
    ours, theirs = np.random.default_rng(0).choice(["cat", "dog"], (2, 100)).tolist()
    run("a", [True] * 100, labels=ours), run("b", [True] * 100, families=[f"g{n}" for n in range(100)], labels=theirs)
    with pytest.raises(SystemExit, match="share no test row"):
        compared("a", "b")


def test_copies_are_paired_where_a_shuffled_table_has_gained_some():
    families = [f"f{n // 2}" for n in range(60)]
    (result,) = compared(
        run("a", [1] * 60, families=families), run("b", [1] * 62, families=[*families[::-1], "f0", "f1"])
    )
    assert result["rows"] == 60


@needs("windows")
@pytest.mark.slow
def test_windows_of_other_lengths_are_paired_by_their_last_step():
    steps = np.random.default_rng(0).normal(size=(2000, 2))
    write_table("t.csv", [["x", "y", "label"], *([x, y, int(x > 0)] for x, y in steps)])
    for size in (2, 6):
        data = "--data", "WindowDataModule", "--data.root", "t.csv", "--data.window", size
        command("train", *data, *QUICK, "--out", f"w{size}")
    (result,), longer = compared("w2", "w6"), metrics("w6")["test"]
    assert (result["rows"], result["groups"]) == (longer["rows"], longer["groups"])
    assert result["scores"][1] == longer["accuracy"] and "split_column" in result["notes"][0]


def test_a_group_of_either_run_counts_once():
    rows = np.arange(200)
    (result,) = compared(run("a", rows < 150), run("b", rows < 170, families=[f"g{n // 25}" for n in rows]))
    assert result["groups"] == 8 and result["verdict"].startswith("No clear difference")


def test_runs_that_cannot_be_compared_get_a_message():
    run("a", [True]), run("b", [True], ["other"], ["g"]), Path(run("old", [True]), "predictions.csv").unlink()
    for other, said in (("b", "share no test row.*split_from a"), ("old", "run evaluate"), ("no", "not the folder")):
        with pytest.raises(SystemExit, match=said):
            compared("a", other)


def false_claims(groups, size, trials, seed=0):
    """Rows and groups are hard for both runs alike, and each run has its own luck with each group."""
    random, claims = np.random.default_rng(seed), 0
    for _ in range(trials):
        group = np.repeat(np.arange(groups), random.integers(-(-size // 2), size * 3 // 2 + 1, groups))
        ease = 1.5 + random.normal(size=groups)[group] + random.normal(size=len(group))
        luck = random.logistic(size=(2, len(group))) + 0.4 * random.normal(size=(2, groups))[:, group]
        low, high = difference(fraction_correct, *map(tries, ease + luck > 0), group)[1]
        claims += not low <= 0 <= high
    return claims / trials


@pytest.mark.parametrize(("groups", "size"), [(400, 1), (30, 10), (6, 100)])
def test_runs_of_equal_skill_differ_about_once_in_twenty(groups, size):
    assert 0.025 <= false_claims(groups, size, 600) <= 0.07


@pytest.mark.slow
def test_photos_that_only_share_their_names_are_not_paired_and_those_saved_anew_are():
    for root, first in (("a", 0), ("anew", 0), ("strangers", 100)):
        for n in range(20):
            path = f"{root}/{'train' if n < 12 else 'test'}/{n % 2}/{n}.jpg"
            save(path, photo(first + n, (64, 64)), quality=60 if root == "anew" else 90)
        train(root=root, out=f"run_{root}")
    assert compared("run_a", "run_anew")[0]["rows"] == 8
    for _ in ("by the checkpoints", "by split.csv"):
        with pytest.raises(SystemExit, match="share no test row"):
            command("compare", "run_a", "run_strangers")
        shutil.rmtree("run_strangers/checkpoints", ignore_errors=True)
