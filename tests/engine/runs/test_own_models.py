"""A model's own steps always run, and no score is printed that they contradict."""

import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from makers import PHOTOS, command, image_folders, metrics, needs, read_csv, script, split_folders

import feedline

pytestmark = pytest.mark.slow
BEST = "run/checkpoints/best.ckpt"
LINE = 'return {"logits": logits}'
MINE = """
import lightning, torch, torchmetrics
from lightning.pytorch.callbacks import BackboneFinetuning
from torch import nn
from torch.nn import functional as F
from feedline import Classifier, ImageDataModule
from feedline.engine.targets.classes import Classes


class Base(lightning.LightningModule):
    # Its steps score whatever `predictions` gives. The mean colours tell the classes apart.

    returns = False

    def __init__(self):
        super().__init__()
        self.backbone, self.head = nn.Linear(3, 2), nn.Linear(2, 2)
        self.accuracy = torchmetrics.classification.MulticlassAccuracy(2, average="micro")

    def colours(self, x):
        return x.mean((2, 3))

    def forward(self, x):
        return self.head(self.backbone(self.colours(x)))

    def predictions(self, batch):
        return self(batch["input"])

    def training_step(self, batch):
        return F.cross_entropy(self.predictions(batch), batch["label"])

    def evaluate(self, batch, split):
        logits = self.predictions(batch)
        self.log(f"{split}/acc", (logits.argmax(1) == batch["label"]).float().mean(), batch_size=len(logits))
        self.log(f"{split}/nll", F.cross_entropy(logits, batch["label"]), batch_size=len(logits))
        return {"logits": logits} if self.returns else None

    def validation_step(self, batch):
        return self.evaluate(batch, "val")

    def test_step(self, batch):
        return self.evaluate(batch, "test")

    def configure_optimizers(self):
        return torch.optim.Adam(filter(lambda weight: weight.requires_grad, self.parameters()), 0.05)


class Bypasses(Base):
    def predictions(self, batch):
        return self.head(self.backbone(self.colours(batch["input"])))


class Scripted(Base):
    def __init__(self):
        super().__init__()
        self.head = torch.jit.script(self.head)


class Traced(Base):
    def __init__(self):
        super().__init__()
        self.backbone = torch.fx.symbolic_trace(nn.Sequential(self.backbone, *(nn.Identity() for _ in range(600))))


class KeyFromBatch(Base):
    def forward(self, x, colours=None):
        return self.head(self.backbone(0 * self.colours(x) if colours is None else colours))

    def predictions(self, batch):
        return self(batch["input"], batch["colours"])


class WithColours(ImageDataModule):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch = super().on_after_batch_transfer(batch, dataloader_idx)
        return batch | {"colours": batch["input"].mean((2, 3))}


class Meta(KeyFromBatch):
    def predictions(self, batch):
        return self(batch["input"], self.colours(batch["input"]))


class MetaFromZero(Meta):
    # Before training, its forward does give what its steps use.

    def __init__(self):
        super().__init__()
        nn.init.zeros_(self.backbone.weight)


class Embeds(Base):
    def forward(self, x):
        return self.backbone(self.colours(x))

    def predictions(self, batch):
        return self.head(self(batch["input"]))


class TakesBatch(Base):
    def forward(self, batch):
        return super().forward(batch["input"])

    def predictions(self, batch):
        return self(batch)


class Negates(Base):
    def predictions(self, batch):
        return -self(batch["input"])


class Preprocesses(Base):
    def predictions(self, batch):
        return self(batch["input"].roll(1, 1))


class TwoViews(Base):
    def predictions(self, batch):
        return self(batch["input"]) + self(batch["input"].roll(1, 1))


class Shifts(Base):
    def predictions(self, batch):
        return self(batch["input"]) + torch.tensor([0.0, 2.0])


class AtEpochEnd:
    def evaluate(self, batch, split):
        self.kept.append((self.predictions(batch).argmax(1), batch["label"]))

    def on_validation_epoch_start(self):
        self.kept = []

    def on_test_epoch_end(self):
        self.log("test/acc", torch.cat([predicted == true for predicted, true in self.kept]).float().mean())

    on_test_epoch_start = on_validation_epoch_start


class LateBase(AtEpochEnd, Base): ...
class LateEmbeds(AtEpochEnd, Embeds): ...


class ByTorchmetrics(Base):
    def evaluate(self, batch, split):
        self.accuracy(self.predictions(batch).softmax(1), batch["label"])
        self.log(f"{split}/acc", self.accuracy)


for name in "Meta", "Embeds", "TakesBatch", "Negates":
    globals()[f"{name}Returns"] = type(f"{name}Returns", (globals()[name],), {"returns": True, "__module__": __name__})


class OnlyValidates(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def training_step(self, batch):
        return F.cross_entropy(self.validation_step(batch)["logits"], batch["label"])

    def validation_step(self, batch):
        return {"logits": self.layer(batch["input"].mean((2, 3)))}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class ReadsLabels(Base):
    returns = True

    def predictions(self, batch):
        return self(batch["input"]) - F.one_hot(batch["label"], 2)


class Counts(Base):
    # It never resets its count.

    def __init__(self):
        super().__init__()
        self.seen = {"rows": []}

    def test_step(self, batch):
        self.seen["rows"] += batch["row"].tolist()

    def on_test_epoch_end(self):
        self.log("rows", float(len(self.seen["rows"])))


class MakesLayersInSetup(Base):
    def setup(self, stage):
        self.head = nn.Linear(2, 2)


class BrokenTest(Base):
    def test_step(self, batch):
        return batch["missing"]


class BrokenTestEnd(Base):
    def on_test_epoch_end(self):
        self.typo()


class NeedsTraining(Base):
    def on_validation_epoch_end(self):
        self.cut = self.trainer.callback_metrics["seen"]
        self.log("val/cut", self.cut)

    def on_train_batch_end(self, *_):
        self.log("seen", 3.0)

    def on_train_end(self):
        assert self.trainer.checkpoint_callback.best_model_path.endswith("best.ckpt")
        assert self.trainer.checkpoint_callback.best_model_score == 1

    def test_step(self, batch):
        self.log("test/cut", self.cut, batch_size=1)


class AfterTransfer(Base):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch | {"colours": batch["input"].mean((2, 3))}

    forward = lambda self, x, colours: self.head(self.backbone(colours))
    predictions = lambda self, batch: self(batch["input"], batch["colours"])


class ByStage(Base):
    returns = True

    def predictions(self, batch):
        return self(batch["input"]) * (3 if self.trainer.testing and self.global_step else 1)

    def validation_step(self, batch):
        return {"logits": 3 * self(batch["input"])}

    test_step = Base.test_step


class Probabilities(Base):
    def forward(self, x):
        return super().forward(x).softmax(1)

    def predictions(self, batch):
        return self(batch["input"]).log()


class PredictsClasses(Base):
    def predict_step(self, batch):
        open("predicted", "a").write("x" * len(batch["input"]))
        return self(batch["input"]).argmax(1)


class PredictsEmbeddings(Base):
    def predict_step(self, batch):
        return {"embedding": self.colours(batch["input"])}


class PredictsLogits(Embeds):
    def predict_step(self, batch):
        return {"logits": self.predictions(batch)}


class OwnTest(Classifier):
    def test_step(self, batch, batch_idx):
        self.log("test/mine", 7.0)


class OwnValidation(Classifier):
    def validation_step(self, batch, batch_idx):
        return {"logits": -self(batch["input"])}


class ReadsLayer(lightning.Callback):
    def on_validation_batch_end(self, trainer, model, *_):
        model.log("val/norm", model.head.weight.norm(), batch_size=1)

    on_test_batch_end = lambda self, trainer, model, *_: model.head


class TwoLoaders(ImageDataModule):
    def val_dataloader(self):
        return [super().val_dataloader(), self.make_loader("train")]


class Shouted(Classes):
    def remarks(self, metrics):
        return super().remarks(metrics).upper()


class OwnTarget(ImageDataModule):
    def make_target(self):
        return Shouted()


def thousand(**options) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 1000))
"""


@pytest.fixture(autouse=True)
def with_the_users_code(in_an_empty_folder):
    Path("mine.py").write_text(MINE)
    split_folders(counts=(12, 5, 7))


def train(model, *options, out="run"):
    quick = "--data.batch_size", 4, "--trainer.max_epochs", 2, "--trainer.logger", False
    command("train", *PHOTOS, *quick, "--model", model, *options, "--out", out)
    return metrics(out)


def assert_predicts_as_it_scored():
    scored = pd.read_csv("run/predictions.csv", index_col="id")
    command("predict", BEST, "photos")
    loaded = feedline.load(BEST).predict([f"photos/{id}" for id in scored.index])
    for table in (pd.read_csv("predictions.csv", index_col="id").loc[scored.index], loaded):
        assert list(table.prediction) == list(scored.prediction)
        assert list(table.confidence) == pytest.approx(list(scored.confidence), abs=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        *("Base", "Bypasses", "Scripted", "Traced", "LateBase", "ByTorchmetrics", "KeyFromBatch", "MakesLayersInSetup"),
        *("AfterTransfer", "ByStage"),
        *("MetaReturns", "EmbedsReturns", "TakesBatchReturns", "NegatesReturns"),
    ],
)
def test_a_model_is_scored_and_predicts_by_what_its_steps_use(name):
    test = train(f"mine.{name}", "--data", "mine.WithColours")["test"]
    assert test["accuracy"] == pytest.approx(test["test/acc"]) and test["accuracy"] > 0.8
    assert test["loss"] == pytest.approx(test.get("test/nll", test["loss"]), abs=1e-5)
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == test
    assert_predicts_as_it_scored()


@pytest.mark.parametrize(
    "name",
    [
        "Meta",
        "MetaFromZero",
        "Embeds",
        "TakesBatch",
        "Negates",
        "Preprocesses",
        "TwoViews",
        "Shifts",
        "Probabilities",
        "LateEmbeds",
    ],
)
def test_where_the_steps_contradict_forward_only_the_logged_scores_are_given(name, capsys, caplog):
    test = train(f"mine.{name}")["test"]
    assert "test/acc" in test and "accuracy" not in test and not Path("run/predictions.csv").exists()
    printed = capsys.readouterr().out
    assert LINE in printed and "test/acc" in printed and "guessing" not in printed
    assert (LINE in caplog.text) == (name != "MetaFromZero")  # that was said before training
    assert "test/acc" in Path("run/report.html").read_text()
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == test
    with pytest.raises(SystemExit, match="logits"):
        command("predict", BEST, "photos")
    with pytest.raises(feedline.DataError, match="logits"):
        feedline.load(BEST).predict(["photos/test/cat/0.png"])


def test_adding_the_line_scores_a_checkpoint_that_was_trained_without_it():
    logged = train("mine.Embeds")["test"]["test/acc"]
    Path("mine.py").write_text(MINE.replace("returns = False", "returns = True"))
    del sys.modules["mine"]
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"]["accuracy"] == pytest.approx(logged)


def test_the_validation_step_serves_a_model_that_has_no_other():
    assert train("mine.OnlyValidates")["test"]["accuracy"] == 1
    assert_predicts_as_it_scored()


@pytest.mark.parametrize("name", ["Base", "EmbedsReturns"])
def test_tuple_batches_reach_the_steps_and_are_scored_alike(name):
    tuples = MINE.replace('batch["input"]', "batch[1]").replace('batch["label"]', "batch[0]")
    as_dicts = train(f"mine.{name}", out="dicts")
    Path("mine.py").write_text(tuples)
    del sys.modules["mine"]
    assert train(f"mine.{name}", "--data.batch_keys", "[label,input]") == as_dicts
    assert_predicts_as_it_scored()


@needs("export")
@pytest.mark.parametrize(("name", "message"), [("Embeds", "return ."), ("EmbedsReturns", "forward alone")])
def test_export_refuses_a_model_that_does_not_predict_by_forward(name, message):
    train(f"mine.{name}")
    with pytest.raises(SystemExit, match=message):
        command("export", BEST)


def test_logits_that_depend_on_the_labels_predict_nothing():
    train("mine.ReadsLabels")
    with pytest.raises(SystemExit, match="labels or row numbers"):
        command("predict", BEST, "photos")


def test_trying_the_steps_leaves_no_trace_and_a_logged_name_does_not_replace_ours():
    test = train("mine.Counts")["test"]
    assert test["rows"] == test["test/rows"] == 14


def test_a_fault_in_the_test_step_shows_before_training_and_leaves_the_folder_free(capsys):
    with pytest.raises(KeyError, match="missing"):
        train("mine.BrokenTest")
    assert "Epoch" not in capsys.readouterr().out
    assert train("mine.Base")


def test_a_fault_at_the_end_of_the_test_is_raised_once_the_scores_are_written():
    with pytest.raises(AttributeError, match="typo"):
        train("mine.BrokenTestEnd")
    assert metrics("run")["test"]["accuracy"] > 0.8 and Path("run/report.html").exists()


def test_hooks_that_need_the_training_loop_cost_no_scores():
    scores = train("mine.NeedsTraining")
    assert scores["val"]["val/cut"] == scores["test"]["test/cut"] == 3 and "accuracy" in scores["test"]


def test_the_hook_of_a_released_run_stays_unused_as_in_its_training():
    train("mine.AfterTransfer")
    saved = torch.load(BEST)
    del saved["feedline"]["data"]["model_hook"]
    torch.save(saved, BEST)
    with pytest.raises(KeyError, match="colours"):
        command("evaluate", BEST)


def test_a_predict_step_runs():
    train("mine.PredictsClasses")
    assert_predicts_as_it_scored()
    assert len(Path("predicted").read_text()) >= 48 + 24


def test_a_predict_step_that_gives_something_else_is_written_as_it_is():
    train("mine.PredictsEmbeddings")
    command("predict", BEST, "photos/test")
    assert list(read_csv("predictions.csv")[0]) == ["id", "embedding", "note"]


def test_a_predict_step_may_return_the_logits():
    logged = train("mine.PredictsLogits")["test"]["test/acc"]
    command("predict", BEST, "photos/test")
    right = [line["prediction"] == line["id"][:3] for line in read_csv("predictions.csv")]
    assert sum(right) / len(right) == pytest.approx(logged)


def test_the_test_step_of_a_subclass_of_classifier_runs():
    test = train("mine.OwnTest", "--model.width", 4)["test"]
    assert test["test/mine"] == 7 and "accuracy" in test and "test/accuracy" not in test


def test_a_subclass_is_not_tested_by_a_step_that_its_validation_contradicts():
    with pytest.raises(SystemExit, match="inherits a test_step"):
        train("mine.OwnValidation", "--model.width", 4)


def test_callbacks_get_the_users_module():
    callbacks = "--trainer.callbacks+=mine.ReadsLayer", "--trainer.callbacks+=BackboneFinetuning"
    scores = train("mine.Base", *callbacks, "--trainer.callbacks.unfreeze_backbone_at_epoch", 1)
    assert scores["val"]["val/norm"] > 0 and "accuracy" in scores["test"]


def test_of_two_validation_loaders_the_first_is_scored_and_both_are_logged(capsys):
    val = train("Classifier", "--model.width", 4, "--data", "mine.TwoLoaders")["val"]
    assert val["rows"] == 10 and val["val/accuracy"] == pytest.approx(val["accuracy"])
    assert "val/accuracy/dataloader_idx_1" in val
    Path("mine.py").write_text(
        MINE.replace("validation_step(self, batch)", "validation_step(self, batch, n, dataloader_idx)")
    )
    del sys.modules["mine"]
    val = train("mine.Base", "--data", "mine.TwoLoaders", out="own")["val"]
    assert val["val/acc/dataloader_idx_0"] == pytest.approx(val["accuracy"])
    assert "had the best val/acc," in capsys.readouterr().out


@pytest.mark.parametrize("options", [("--data", "mine.OwnTarget"), ("--data.target", "mine.Shouted")])
def test_a_subclass_of_a_target_evaluates_predicts_and_compares(options, capsys):
    test = train("Classifier", "--model.width", 4, *options)["test"]
    capsys.readouterr()
    command("evaluate", BEST, "--out", "again")
    assert metrics("again")["test"] == test and "MACRO-F1" in capsys.readouterr().out
    assert_predicts_as_it_scored()
    command("compare", "run", "again")


def test_a_head_of_another_size_stops_the_run_before_training():
    with pytest.raises(SystemExit, match="1,000 outputs, and the data has 2 classes"):
        train("Classifier", "--model.net", "mine.thousand")


@needs("pretrained")
def test_a_timm_network_gets_the_number_of_classes():
    network = "--model.net", "timm.create_model"
    train("Classifier", *network, "--model.net.model_name", "resnet10t", "--trainer.max_epochs", 1)
    assert len(torch.load(BEST)["state_dict"]["net.fc.weight"]) == 2
    command("evaluate", BEST, *network, "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]


def test_a_users_model_is_scored_once_for_each_row_by_two_processes():
    image_folders("photos/test", (0, 8), seed=9)
    options = "--data.batch_size", 4, "--trainer.max_epochs", 2, "--trainer.devices", 2, "--trainer.accelerator", "cpu"
    script("train", *PHOTOS, *options, "--model", "mine.ByTorchmetrics", "--out", "run")
    test = metrics("run")["test"]
    assert test["rows"] == 15 and test["accuracy"] == pytest.approx(test["test/acc"])
