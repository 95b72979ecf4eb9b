"""A small set through the common uses of a plain Trainer. Each case checks the rows seen and the score."""

import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.tuner import Tuner
from makers import PROJECT, image_folders, trainer

import feedline
from feedline import Classifier
from feedline.models.cnn import SmallCNN
from feedline.models.sequence import SequenceNet

pytestmark = pytest.mark.filterwarnings("ignore:You requested to overfit")
ROWS, STEPS, EPOCHS = {"train": 40, "val": 17, "test": 10}, 5, 5


def write_images():
    for seed, (split, count) in enumerate(ROWS.items()):
        image_folders(f"images/{split}", (count // 2, count - count // 2), seed)


def write_sequences():
    random = np.random.default_rng(0)
    for split, count in ROWS.items():
        for n in range(count):
            (folder := Path("sequences", split, "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{n}.npy", random.normal((3 * (n % 2), 0), 0.5, (random.integers(3, 20), 2)))


KINDS = {"images": write_images} | ({"sequences": write_sequences} if "SequenceDataModule" in feedline.__all__ else {})


def make_data(kind):
    if kind == "images":
        return feedline.ImageDataModule(kind, size=8, batch_size=8)
    return feedline.SequenceDataModule(kind, batch_size=8)


def make_model(**options):
    return Classifier(**{"width": 8, "lr": 0.02} | options)


@pytest.fixture(params=KINDS)
def kind(request):
    KINDS[request.param]()
    seed_everything(0, verbose=False)
    return request.param


class Seen(Callback):
    """Writes down each batch's rows, in a file so that other processes can too."""

    def note(self, stage, trainer, batch):
        if not trainer.sanity_checking:
            with open(f"seen-{trainer.global_rank}", "a") as file:
                print(json.dumps([stage, trainer.current_epoch, batch["row"].tolist()]), file=file)

    def on_train_batch_start(self, trainer, model, batch, *_):
        self.note("train", trainer, batch)

    def on_validation_batch_start(self, trainer, model, batch, *_):
        self.note("val", trainer, batch)

    def on_test_batch_start(self, trainer, model, batch, *_):
        self.note("test", trainer, batch)


def take_seen():
    """For each stage, the batches of each epoch, from all processes."""
    seen = {}
    for path in sorted(Path().glob("seen-*")):
        for stage, epoch, rows in map(json.loads, path.read_text().splitlines()):
            seen.setdefault(stage, {}).setdefault(epoch, []).append(rows)
        path.unlink()
    return {stage: list(epochs.values()) for stage, epochs in seen.items()}


def counts(batches):
    return Counter(itertools.chain(*batches))


def each(data, split, times=1):
    return Counter(data.for_training().rows_in(split).tolist() * times)


def watched(**options):
    return trainer(**{"max_epochs": EPOCHS, "callbacks": [Seen()]} | options)


def assert_learnt(runner, model, data, given=None):
    """All test rows are scored once and rightly, and the model in this process is the one that was trained."""
    (scores,) = runner.test(model, given or data, verbose=False)
    assert counts(*take_seen()["test"]) == each(data, "test")
    assert scores["test/accuracy"] == 1 and scores["test/loss"] < 0.5
    for batch in data.test_dataloader():
        logits = model.float().eval()(batch["input"], batch.get("length"))
        assert torch.equal(logits.argmax(dim=1), batch["label"])


# The Trainer's options, then the training batches and the passes over the validation rows in each epoch.
USES = {
    "plain": ({}, STEPS, 1),
    **{name: ({"precision": name}, STEPS, 1) for name in ("bf16-mixed", "bf16-true", "16-true", "64-true")},
    "accumulation": ({"accumulate_grad_batches": 2, "gradient_clip_val": 1}, STEPS, 1),
    "val_check_interval": ({"val_check_interval": 2}, STEPS, 2),
    "limit_train_batches": ({"limit_train_batches": 0.8}, 4, 1),
    "limit_val_batches": ({"limit_val_batches": 0}, STEPS, 0),
    "max_steps": ({"max_epochs": -1, "max_steps": EPOCHS * STEPS}, STEPS, 1),
    "reloading": ({"reload_dataloaders_every_n_epochs": 1}, STEPS, 1),
    "ddp_fork": ({"devices": 2, "strategy": "ddp_fork", "max_epochs": 8}, 6, 1),
    "ddp_spawn": ({"devices": 2, "strategy": "ddp_spawn", "max_epochs": 8}, 6, 1),
}


def check_use(kind, use, loaders=False):
    options, steps, passes = USES[use]
    seed_everything(0, verbose=False)
    data, model, runner = make_data(kind), make_model(), watched(**options)
    data.setup("fit")  # as one does in a notebook, to look at the data
    if loaders:
        given = data.train_dataloader(), data.val_dataloader()
        next(iter(given[0]))  # which starts the loader's workers
    runner.fit(model, *(given if loaders else [data]))
    seen = take_seen()
    assert len(seen["train"]) == max(options.get("max_epochs", 0), EPOCHS)
    assert len({str(batches) for batches in seen["train"]}) == len(seen["train"])
    for batches in seen["train"]:
        assert len(batches) == steps and counts(batches) <= each(data, "train")
        assert counts(batches).total() == min(8 * steps, ROWS["train"])
    assert [counts(batches) for batches in seen.get("val", [])] == [each(data, "val", passes)] * (
        len(seen["train"]) if passes else 0
    )
    assert all(rows for batches in seen.get("val", []) for rows in batches)
    # Starting processes anew takes seconds, and what they return is what matters.
    tester = watched() if use == "ddp_spawn" else runner
    assert_learnt(tester, model, data, data.test_dataloader() if loaders else None)


def check_slow_start():
    class Slow(feedline.ImageDataModule):
        def find_samples(self):
            time.sleep(5 * self.trainer.global_rank)
            return super().find_samples()

    impatient = DDPStrategy(start_method="fork", timeout=timedelta(seconds=4))
    watched(devices=2, strategy=impatient, max_epochs=1).fit(make_model(), Slow("images", size=8))
    assert counts(*take_seen()["train"]) == each(make_data("images"), "train")


@pytest.mark.parametrize("use", [use for use in USES if "ddp" not in use])
@pytest.mark.slow
def test_common_uses_of_the_trainer(kind, use):
    check_use(kind, use)


@pytest.mark.slow
def test_the_loaders_may_be_given_in_place_of_the_module(kind):
    check_use(kind, "plain", loaders=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_notebooks_strategies_share_the_rows_and_return_the_trained_weights():
    cases = [(kind, "ddp_fork", loaders) for kind in KINDS for loaders in (False, True)] + [("images", "ddp_spawn")]
    for write in KINDS.values():
        write()
    # In a program of its own, as a fork of this one would inherit the threads of earlier tests.
    Path("notebook.py").write_text(
        f"import sys; sys.path += {[str(Path(__file__).parent), str(PROJECT / 'tests/support')]!r}\n"
        "import pinned; pinned.pin()\n"
        "if __name__ == '__main__':\n"
        "    from test_trainer import check_slow_start, check_use\n"
        "    check_slow_start()\n"
        f"    for case in {cases}: check_use(*case)\n"
    )
    done = subprocess.run([sys.executable, "notebook.py"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]


def test_loaders_given_to_a_trainer_that_had_the_module_still_give_normalised_inputs(kind):
    data, model, runner = make_data(kind), make_model(), watched()
    runner.fit(model, data)
    assert_learnt(runner, model, data, data.test_dataloader())


@pytest.mark.parametrize("loaders", [False, True])
@pytest.mark.slow
def test_overfit_batches_repeats_the_same_batches_until_they_are_learnt(kind, loaders):
    data, runner = make_data(kind), watched(overfit_batches=2, max_epochs=8)
    runner.fit(
        make_model(label_smoothing=0), *([data.train_dataloader(), data.val_dataloader()] if loaders else [data])
    )
    first, *others = take_seen()["train"]
    assert counts(first).total() == 16 and counts(first) <= each(data, "train") and others == [first] * 7
    assert runner.callback_metrics["train/loss"] < 0.2


@pytest.mark.parametrize("first", ["validate", "test", "predict"])
@pytest.mark.slow
def test_the_entry_points_work_in_any_order(kind, first):
    data, model, runner = make_data(kind), make_model(), watched(precision="64-true" if first == "test" else None)
    getattr(runner, first)(model, data)
    take_seen()
    runner.fit(model, data)
    assert [counts(batches) for batches in take_seen()["train"]] == [each(data, "train")] * EPOCHS
    prepared = data.for_training()
    assert torch.cat(runner.predict(model, data)).argmax(dim=1).tolist() == [*prepared.labels[prepared.rows_in("test")]]
    assert runner.validate(model, data, verbose=False)[0]["val/accuracy"] == 1
    assert counts(*take_seen()["val"]) == each(data, "val")
    assert_learnt(runner, model, data)


@pytest.mark.slow
def test_the_tuner_stops_at_the_size_of_the_set(kind):
    data, model, runner = make_data(kind), make_model(), watched()
    assert Tuner(runner).scale_batch_size(model, datamodule=data, steps_per_trial=1, init_val=16) == 64
    data.batch_size = 10
    runner.fit(model, data)
    assert [(len(one), counts(one)) for one in take_seen()["train"]] == [(4, each(data, "train"))] * EPOCHS
    assert_learnt(runner, model, data)


@pytest.mark.slow
def test_the_rate_that_the_tuner_finds_is_trained_with(kind):
    data, model, runner = make_data(kind), make_model(lr=1e-9), watched()
    found = Tuner(runner).lr_find(model, datamodule=data, min_lr=5e-3, max_lr=5e-2, num_training=15)
    assert 5e-3 <= found.suggestion() == model.lr <= 5e-2
    take_seen()
    runner.fit(model, data)
    assert [counts(batches) for batches in take_seen()["train"]] == [each(data, "train")] * EPOCHS
    assert_learnt(runner, model, data)


@pytest.mark.slow
def test_a_compiled_network(kind):
    net = SmallCNN(3, 8, 2, width=8) if kind == "images" else SequenceNet(2, 2, width=8)
    model = make_model(net=torch.compile(net, backend="eager", dynamic=False))
    data, runner = make_data(kind), watched(limit_val_batches=0)
    with torch._dynamo.config.patch(recompile_limit=1):  # each further shape would take seconds
        runner.fit(model, data)
        assert [counts(batches) for batches in take_seen()["train"]] == [each(data, "train")] * EPOCHS
        assert_learnt(runner, model, data)


@pytest.mark.parametrize(
    "wrap",
    [lambda net: torch.compile(net, backend="eager"), torch.optim.swa_utils.AveragedModel],
    ids=["compile", "swa"],
)
@pytest.mark.slow
def test_a_wrapped_network_still_gets_the_lengths(wrap):
    net, padded, lengths = SequenceNet(3, width=8).eval(), torch.randn(2, 9), torch.tensor([2, 9])
    torch.testing.assert_close(Classifier(wrap(net))(padded, lengths), net(padded, lengths))
    assert not torch.allclose(net(padded), net(padded, lengths))


class Own(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return (self.weight - batch["input"].mean()) ** 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("then", [{"max_epochs": -1, "max_steps": 15}, {"max_epochs": 3}], ids=["steps", "epochs"])
@pytest.mark.parametrize("saved_by", ["callback", "hand"])
@pytest.mark.parametrize("stop", [5, 7])
@pytest.mark.slow
def test_a_run_that_max_steps_stopped_goes_on_at_the_next_batch(stop, saved_by, then):
    write_images()
    watched(**then).fit(whole := Own(), make_data("images"))
    expected = take_seen()
    keeper = ModelCheckpoint(".", "callback", save_on_train_epoch_end=True)
    runner = watched(max_steps=stop, callbacks=[Seen(), keeper], enable_checkpointing=True)
    runner.fit(Own(), make_data("images"))
    runner.save_checkpoint("hand.ckpt")
    watched(**then).fit(resumed := Own(), make_data("images"), ckpt_path=f"{saved_by}.ckpt")
    assert take_seen() == expected and torch.equal(whole.weight, resumed.weight)
