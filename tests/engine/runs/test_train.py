import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from makers import (
    PHOTOS,
    QUICK,
    command,
    image_folders,
    metrics,
    pixels,
    read_csv,
    same_weights,
    save,
    script,
    split_folders,
    train,
)
from sklearn.metrics import classification_report
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

BEST = "run/checkpoints/best.ckpt"


def test_the_run_folder_and_the_summary(capsys):
    image_folders()
    run = train("--trainer.max_epochs", 4, "--data.pattern", r"(?P<group>\w+/\d+)")
    lines = read_csv(run / "split.csv")
    assert list(lines[0]) == ["id", "split", "label", "group", "note", "family"] and len(lines) == 28
    for split in ("val", "test"):
        scores = metrics(run)[split]
        assert scores["rows"] == sum(line["split"] == split for line in lines) == 4
        # Wilson's interval for 0 to 4 right of 4 rows, from a table.
        wilson = [(0, 0.4899), (0.0456, 0.6994), (0.15, 0.85), (0.3006, 0.9544), (0.5101, 1)]
        assert scores["accuracy_interval"] == pytest.approx(wilson[round(4 * scores["accuracy"])], abs=1e-4)
        assert set(scores["per_class"]["cat"]) == {"precision", "recall", "f1", "support"}
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert metrics(run)["val"]["macro_f1"] == pytest.approx(
        max(event.value for event in events.Scalars("val/macro_f1"))
    )
    assert 0 < events.Scalars("data/waiting_share")[-1].value < 1
    assert torch.load(BEST, weights_only=True)["feedline"]["format"] == 1
    assert b"cat/1" not in Path(BEST).read_bytes()
    printed = capsys.readouterr().out
    assert all(
        part in printed for part in ("20 train, 4 val, 4 test", "95% interval", "largest class", "waiting", "run:")
    )


SPOILING = """
from lightning import Callback

class Spoil(Callback):
    def on_validation_start(self, trainer, model):
        if trainer.current_epoch == 7:
            model.net.head[1].weight.data *= -1
"""


@pytest.mark.slow
def test_the_test_rows_are_scored_with_the_best_checkpoint_not_the_last():
    split_folders(), Path("mine.py").write_text(SPOILING)
    train("--trainer.max_epochs", 8, "--trainer.callbacks", "mine.Spoil")
    for name in ("best", "last"):
        command("evaluate", f"run/checkpoints/{name}.ckpt", "--out", name)
    assert metrics("best")["test"] == metrics("run")["test"] != metrics("last")["test"]


@pytest.mark.slow
def test_a_run_repeats_from_its_config_and_the_seed_never_moves_the_split():
    image_folders()
    train("--data.jitter", 0.3, "--seed", 2)
    command("train", "--config", "run/config.yaml", "--out", "again")
    command("train", "--config", "run/config.yaml", "--seed", 3, "--out", "other")
    assert same_weights("run", "again") and not same_weights("run", "other")
    assert read_csv("run/split.csv") == read_csv("other/split.csv")
    assert yaml.safe_load(Path("other/config.yaml").read_text())["data"]["init_args"]["seed"] == 3


@pytest.mark.slow
def test_a_used_folder_is_never_overwritten():
    image_folders()
    before = (train() / "metrics.json").stat().st_mtime_ns
    Path("predictions.csv").write_text("mine")
    for again in (train, lambda: command("evaluate", BEST, "--out", "run"), lambda: command("predict", BEST, "photos")):
        with pytest.raises(SystemExit, match="overwritten"):
            again()
    assert Path("run/metrics.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data.root", "nowhere"], "nowhere does not exist"),
        (["--data.val_fraction", 2], "val_fraction"),
        (["--data.balance", "yes please"], "balance"),
        (["--data.no_such", 1], "no_such"),
        (["--data", "mine.Missing"], "mine"),
        (["--trainer.devices", "[7]"], "trainer's options"),
        (["--model.lr", 0], "lr"),
        (["stray"], "unrecognized arguments: stray"),
        (["--print_config=coments"], "not coments"),
        (["--optimizer", "SGD", "--model.lr", 0.1], "--optimizer.lr"),
        (["--config", "missing.yaml"], "missing.yaml"),
    ],
)
def test_bad_data_or_options_get_one_message_and_leave_no_folder(arguments, message):
    image_folders()
    with pytest.raises(SystemExit, match=f"(?s)^Error: .*{message}"):
        train(*arguments)
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_fault_prints_no_traceback():
    done = script("train", "--data", "ImageDataModule", "--data.root", "nowhere", succeeds=False)
    assert done.stderr.splitlines() == ["Error: nowhere does not exist. Set root to a folder or a table of your data."]


@pytest.mark.slow
def test_audit_splits_as_training_does(capsys):
    (image_folders() / "cat/bad.png").write_text("x")
    train()
    capsys.readouterr()
    command("audit", "--config", "run/config.yaml", "--out", "audit")
    assert read_csv("audit/split.csv") == read_csv("run/split.csv")
    assert "cat/bad.png" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_may_have_no_validation_or_test_rows():
    image_folders()
    assert list(metrics(train("--data.val_fraction", 0))) == ["test"]
    assert list(metrics(train("--data.test_fraction", 0, out="other"))) == ["val"]


@pytest.mark.slow
def test_a_checkpoint_alone_predicts_as_training_scored():
    root = split_folders(counts=(10, 4, 9))
    train("--data.jitter", 0.2)
    (shutil.move(root / "test", "inbox"), shutil.rmtree(root), shutil.rmtree(".cache"), shutil.copy(BEST, "model.ckpt"))
    Path("inbox/broken.png").write_text("x")
    command("predict", "model.ckpt", "inbox", save("single.png", pixels(1)), "--out", "p.csv", "--probabilities")
    broken, *lines, single = read_csv("p.csv")
    assert list(single) == ["id", "prediction", "confidence", "note", "cat", "dog"] and single["id"] == "single.png"
    assert broken["prediction"] == "" and "unreadable" in broken["note"]
    assert np.mean([line["prediction"] == line["id"][:3] for line in lines]) == metrics("run")["test"]["accuracy"]
    temperature = torch.load("model.ckpt")["chosen"]["temperature"]  # the loss is that of the logits as they are
    shares = [{name: float(line[name]) ** temperature for name in ("cat", "dog")} for line in lines]
    loss = -np.mean([np.log(one[line["id"][:3]] / sum(one.values())) for one, line in zip(shares, lines, strict=True)])
    assert loss == pytest.approx(metrics("run")["test"]["loss"], abs=1e-4)


@pytest.mark.slow
def test_transforms_from_a_config_travel_with_the_checkpoint():
    def pipeline(crop):
        steps = [{"class_path": f"torchvision.transforms.v2.{crop}", "init_args": {"size": 12}}]
        steps += [{"class_path": "torchvision.transforms.ToTensor"}]
        return {"class_path": "torchvision.transforms.v2.Compose", "init_args": {"transforms": steps}}

    options = {
        "root": str(image_folders()),
        "train_transform": pipeline("RandomCrop"),
        "eval_transform": pipeline("CenterCrop"),
    }
    Path("c.yaml").write_text(yaml.safe_dump({"data": {"class_path": "ImageDataModule", "init_args": options}}))
    command("train", "--config", "c.yaml", "--data.size", 16, *QUICK, "--out", "run")
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


LAMBDA = {"class_path": "torchvision.transforms.v2.Lambda", "init_args": {"lambd": "os.mkdir"}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.update(format=2), "format 2"),
        (lambda run: run.update(trap=Trap()), "not a checkpoint"),
        (lambda run: run["options"].update(model={"class_path": "os.mkdir", "init_args": {"path": "sprung"}}), "Only"),
        (lambda run: run["options"]["data"]["init_args"].update(eval_transform={"class_path": "torch.save"}), "Only"),
        (lambda run: run["options"]["data"]["init_args"].update(eval_transform="os.mkdir"), "function"),
        (lambda run: run["options"]["data"]["init_args"].update(eval_transform=LAMBDA), "function"),
        (lambda run: run["options"]["model"]["init_args"].update(net="torch.hub.load"), "Error"),
    ],
)
@pytest.mark.slow
def test_opening_a_checkpoint_calls_nothing_that_it_names(change, message):
    image_folders(), train()
    saved = torch.load(BEST, weights_only=True)
    change(saved["feedline"])
    torch.save(saved, "odd.ckpt", pickle_module=pickle)
    with pytest.raises(SystemExit, match=message):
        command("predict", "odd.ckpt", "photos")
    assert not Path("sprung").exists()


@pytest.mark.slow
def test_help_lists_the_options_of_the_chosen_module(capsys):
    with pytest.raises(SystemExit, match="0"):
        command("train", "--data", "ImageDataModule", "--help")
    short = capsys.readouterr().out
    assert len(short.splitlines()) < 80
    assert all(part in short for part in ("--data.flip", "The column of groups", "--trainer.devices", "--help=all"))
    with pytest.raises(SystemExit, match="0"):
        command("train", "--data", "ImageDataModule", "--help=all")
    printed = " ".join(capsys.readouterr().out.split())
    assert all(
        part in printed for part in ("--data.flip", "Mirror half", "Ignore a given split", "--model.lr", "--out")
    )


def test_a_config_inherits_nothing_from_the_default_module(capsys):
    with pytest.raises(SystemExit, match="0"):
        command("train", "--config", "configs/digits.yaml", "--print_config")
    assert yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]["root"] == "."


@pytest.mark.slow
def test_cross_validation_pools_folds_that_score_each_row_once():
    image_folders()
    data = [*PHOTOS, "--data.pattern", r"(?P<group>\d+)"]
    command("crossval", *data, *QUICK, "--folds", 3, "--out", "cv")
    tested = [line["id"] for n in range(3) for line in read_csv(f"cv/fold-{n}/split.csv") if line["split"] == "test"]
    assert len(tested) == len(set(tested)) == metrics("cv")["test"]["rows"] == 28
    right = sum(metrics(f"cv/fold-{n}")["test"]["accuracy"] * metrics(f"cv/fold-{n}")["test"]["rows"] for n in range(3))
    assert metrics("cv")["test"]["accuracy"] == pytest.approx(right / 28)
    command("train", "--config", "cv/fold-1/config.yaml", "--out", "again")
    assert same_weights("cv/fold-1", "again")


@pytest.mark.slow
def test_options_may_stand_before_or_after_what_names_their_class():
    image_folders(), train()
    command("predict", "--data.batch_size=3", "--probabilities", BEST, "--out", "p.csv", "photos/cat", "photos/dog")
    assert len(read_csv("p.csv")) == 28 and "dog" in read_csv("p.csv")[0]
    command("train", "--trainer.max_epochs", 2, "--data.prefetch_factor", 3, "--resume=run")
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["epoch"] == 1


@pytest.mark.slow
def test_the_scorer_agrees_with_scikit_learn():
    (
        split_folders(counts=(10, 4, 15)),
        image_folders("photos/test", (0, 0, 5), seed=5),
        image_folders("photos/train", (0, 0, 2), seed=6),
    )
    train("--model.lr", 1e-4)
    command("predict", BEST, "photos/test")
    labels, guesses = zip(*((line["id"][:3], line["prediction"]) for line in read_csv("predictions.csv")), strict=True)
    expected, scores = classification_report(labels, guesses, output_dict=True, zero_division=0), metrics("run")["test"]
    assert 0 < scores["accuracy"] == pytest.approx(expected["accuracy"]) and scores["accuracy"] < 1
    assert scores["macro_f1"] == pytest.approx(expected["macro avg"]["f1-score"])
    for name, figures in scores["per_class"].items():
        assert list(figures.values()) == pytest.approx(list(expected[name].values()))


def test_the_printed_config_may_have_comments(capsys):
    pytest.importorskip("ruamel.yaml")
    with pytest.raises(SystemExit, match="0"):
        command("train", "--print_config=comments")
    printed = capsys.readouterr().out
    assert "# Of the weights, order and augmentation" in printed and yaml.safe_load(printed)["seed"] == 0


def optimizer_groups(run):
    return torch.load(f"{run}/checkpoints/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]


@pytest.mark.slow
def test_the_optimizer_and_its_schedule_may_be_chosen_and_are_resumed():
    image_folders()
    halving = ["--lr_scheduler", "ExponentialLR", "--lr_scheduler.gamma", 0.5]
    chosen = ["--optimizer", "SGD", "--optimizer.lr", 0.08, "--optimizer.momentum", 0.7, *halving]
    train(*chosen, "--trainer.max_epochs", 2, out="whole"), train(*chosen)
    with pytest.raises(SystemExit, match="change to optimizer"):
        command("train", "--resume", "run", "--optimizer.lr", 1)
    command("train", "--resume", "run", "--trainer.max_epochs", 2)
    assert [(group["lr"], group["momentum"]) for group in optimizer_groups("run")] == [(0.02, 0.7)]
    assert same_weights("whole", "run")
    train(*halving, "--model.lr", 0.08, out="own")
    assert {(group["lr"], group["weight_decay"]) for group in optimizer_groups("own")} == {(0.04, 0), (0.04, 0.05)}


def test_output_to_a_file_has_a_line_for_each_epoch_and_no_bar(capsys):
    image_folders(), train("--trainer.max_epochs", 2)
    printed = "".join(capsys.readouterr())
    lines = [line for line in printed.splitlines() if line.startswith("Epoch")]
    assert "\r" not in printed and [line.split(",")[0] for line in lines] == [
        "Epoch 1 of 2: step 3",
        "Epoch 2 of 2: step 6",
    ]
    assert "train/loss" in lines[0] and "val/accuracy" in lines[0]


@pytest.mark.slow
def test_a_run_in_half_precision_is_scored_alike_in_full():
    image_folders(), train("--trainer.precision", "bf16-true", "--trainer.max_epochs", 2)
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"]["loss"] == pytest.approx(metrics("run")["test"]["loss"], abs=0.05)
