"""A new run from another's weights: what it keeps, and what it is never scored on."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from makers import QUICK, command, image_folders, read_csv, train, weights, write_table

STILL = ["--trainer.max_epochs", 1, "--model.lr", 1e-12, "--trainer.logger", False]


def on(side, run):
    return {line["id"] for line in read_csv(f"{run}/split.csv") if line["split"] == side}


def start(checkpoint, out, *options):
    command("train", "--weights_from", checkpoint, *STILL, "--out", out, *options)


@pytest.mark.slow
def test_classes_keep_their_weights_by_name_and_old_rows_their_sides():
    image_folders()
    train()
    image_folders(counts=(20, 20, 12), names=("cat", "dog", "ant"))
    start("run/checkpoints/best.ckpt", "later", "--data.split_seed", 7)
    before, after = weights("run", "best"), weights("later")
    torch.testing.assert_close(after["net.body.0.weight"], before["net.body.0.weight"])
    torch.testing.assert_close(after["net.head.1.weight"][1:], before["net.head.1.weight"])
    assert all(on(side, "run") < on(side, "later") for side in ("train", "val", "test")) and not on("skipped", "later")


@pytest.mark.slow
def test_rows_that_any_ancestor_saw_are_never_scored():
    image_folders(), image_folders("other", seed=1)
    train()
    start(shutil.copy("run/checkpoints/best.ckpt", "alone.ckpt"), "second", "--data.root", "other")
    start("second/checkpoints/best.ckpt", "third", "--data.root", "photos", "--data.test_fraction", 0.5)
    command("evaluate", "second/checkpoints/best.ckpt", "--data.root", "photos", "--out", "scored")
    assert on("test", "third") == on("test", "scored") == on("test", "run")
    assert not on("val", "third") & on("train", "run")
    assert any("the first weights" in line["note"] for line in read_csv("third/split.csv"))
    command("train", "--resume", "third", "--trainer.max_epochs", 2)
    assert {line["id"] for line in read_csv("third/predictions.csv") if line["split"] == "test"} == on("test", "run")
    with pytest.raises(SystemExit, match="The weights do not fit this model"):
        start("alone.ckpt", "wider", "--model.width", 12)
    assert not any(Path("wider").iterdir())


@pytest.mark.slow
def test_words_keep_their_weights_in_another_vocabulary():
    def texts(words):
        rows = [[f"{words[n % len(words)]} {words[n % 2]} {'x' * n}y", "ab"[n % 2]] for n in range(40)]
        return write_table(f"{len(words)}.csv", [["text", "label"], *rows])

    command("train", "--data", "TextDataModule", "--data.root", texts(["red", "green"]), *QUICK, "--out", "run")
    start("run/checkpoints/best.ckpt", "later", "--data.root", texts(["red", "green", "one", "two", "three"]))
    said = []
    for run in ("run", "later"):
        saved = torch.load(f"{run}/checkpoints/best.ckpt")
        words = saved["feedline"]["data"]["fitted"]["vocabulary"].tolist()
        said.append(dict(zip(words, saved["state_dict"]["net.embed.weight"][-len(words) :], strict=True)))
    shared = [word for word in said[0] if word in said[1]]
    assert any(list(said[0]).index(word) != list(said[1]).index(word) for word in shared)
    torch.testing.assert_close(*([one[word] for word in shared] for one in said))


@pytest.mark.slow
def test_audit_and_crossval_tell_of_the_rows_that_such_a_run_has(capsys):
    image_folders()
    train("--model.width", 6)
    image_folders(counts=(30, 30))
    earlier = "--weights_from", shutil.copy("run/checkpoints/best.ckpt", "alone.ckpt"), "--data.split_seed", 3
    command("train", *earlier, *STILL, "--out", "later")
    command("audit", *earlier, "--out", "audited")
    assert on("skipped", "later") and read_csv("audited/split.csv") == read_csv("later/split.csv")
    command("crossval", *earlier, *STILL, "--folds", 2, "--out", "folds")
    scored, said = {line["id"] for line in read_csv("folds/predictions.csv")}, capsys.readouterr().out
    assert scored and not scored & (on("train", "run") | on("val", "run"))
    assert re.findall(r"Fold \d .* on (\d+) rows", said) == [str(len(on("test", f"folds/fold-{n}"))) for n in (0, 1)]
