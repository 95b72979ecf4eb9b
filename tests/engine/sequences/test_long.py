"""Rows longer than max_length are used whole."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from makers import QUICK, command, metrics, needs, notes, read_csv, ready, same_batches, trainer, write_table
from torch import nn

import feedline
from feedline import AudioDataModule, Classifier, DataError, SequenceDataModule, TextDataModule
from feedline.engine.digests import digest
from feedline.engine.evaluation.pooling import pool, usual_logits, window_starts
from feedline.engine.sequences import arrays as datamodule
from feedline.engine.sequences import mel, pad
from feedline.engine.split.record import Record
from feedline.testing import check_datamodule

WINDOW = 16
LINE = ["--data.root", "series", "--data.max_length", WINDOW, "--data.batch_size", 8]
MINE = f"""
import numpy as np
from lightning import LightningModule
from torch import nn, optim
from feedline import SequenceDataModule

class Signs(SequenceDataModule):
    def read_target(self, id):
        return np.where(np.load(self.root / id)[:, 0] > 0, "up", "down")

class Sign(nn.Module):
    def __init__(self):
        super().__init__()
        self.idle = nn.Linear(1, 1)

    def forward(self, input):
        assert input.shape[1] <= {WINDOW}
        return input[..., :1] * input.new_tensor([-9, 9]) + 0 * self.idle.bias

class Peak(LightningModule):
    def __init__(self):
        super().__init__()
        self.idle = nn.Linear(1, 1)

    def forward(self, input):
        assert input.shape[1] <= {WINDOW}
        return (input[..., 1:].amax(dim=1) - 3).relu() + 0 * self.idle.bias

    def training_step(self, batch, _):
        input, label = batch
        return nn.functional.cross_entropy(self(input), label)

    def configure_optimizers(self):
        return optim.SGD(self.parameters(), 0.1)
"""


def spikes(count=40):
    """One step, anywhere in a row, tells its class. Some rows are shorter than a window."""
    random, rows = np.random.default_rng(0), {}
    for n in range(count):
        steps = random.normal(0, 0.01, (random.integers(5, 120), 3))
        steps[:, 0] += random.choice([-1, 1], len(steps))
        steps[random.integers(len(steps)), 1 + n % 2] = 1
        Path(f"series/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"series/{n % 2}/{n}.npy", steps)
        rows[f"{n % 2}/{n}.npy"] = steps
    Path("mine.py").write_text(MINE)
    return rows


def series(**options):
    return ready(SequenceDataModule("series", **{"max_length": WINDOW, "batch_size": 8, "num_workers": 0} | options))


def test_windows_cover_every_step_and_are_as_few_as_can():
    for size in (1, 2, 7, 16):
        for length in range(1, 70):
            starts = window_starts(length, size)
            assert (starts[0], starts[-1]) == (0, max(length - size, 0))
            assert all(0 < gap <= size for gap in np.diff(starts)) and len(starts) == -(-length // size)


def test_one_window_that_is_sure_outweighs_many_that_hold_nothing():
    logits, even = torch.tensor([[0.2, 0, 0]] * 50 + [[0, 5, 0]]), torch.zeros(3)
    assert pool(logits, "classes", even).softmax(dim=0)[1] > 0.9
    assert pool(logits, "labels", even).tolist() == pytest.approx([0.2, 5, 0])
    assert pool(logits, "numbers", even).tolist() == pytest.approx([10 / 51, 5 / 51, 0])
    assert pool(torch.zeros(4, 3), "classes", even).tolist() == [0, 0, 0]


def test_windows_that_only_repeat_the_common_class_do_not_drown_a_rare_one():
    for id in list(spikes(60))[13::2]:
        Path("series", id).unlink()
    logits = torch.tensor([[0.85, 0.15]] * 50 + [[0.1, 0.9]]).log()
    assert pool(logits, "classes", usual_logits(series())).argmax() == 1
    assert pool(logits, "classes", usual_logits(series(balance="sampler"))).argmax() == 0


def test_training_sees_every_step_by_draws_that_no_worker_changes():
    for n in range(12):
        Path(f"series/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"series/{n % 2}/{n}.npy", np.arange(50) + 100 * n)
    assert same_batches(series().train_dataloader(), series(num_workers=2).train_dataloader())
    loader = series(tokens=True).train_dataloader()
    windows = torch.cat([batch["input"] % 100 for _ in range(40) for batch in loader])
    assert windows.shape[1] == WINDOW and torch.all(windows.diff() == 1)
    assert windows.flatten().bincount().min() > 0.18 * len(windows)  # each is in 16 of the 65 draws, or more


@pytest.mark.slow
def test_a_model_of_ones_own_gets_windows_and_is_scored_on_whole_rows():
    rows = spikes()
    own = ["--model", "mine.Peak", "--data.batch_keys", "[input, label]", *QUICK[:4]]
    command("train", "--data", "SequenceDataModule", *LINE, *own, "--out", "run")
    assert metrics("run")["test"]["accuracy"] == metrics("run")["val"]["accuracy"] == 1
    command("predict", next(Path("run/checkpoints").iterdir()), "series")
    assert {line["id"]: line["prediction"] for line in read_csv("predictions.csv")} == {id: id[0] for id in rows}


@pytest.mark.parametrize("streamed", [False, True])
@needs("shards")
@pytest.mark.slow
def test_each_step_keeps_its_label_and_is_counted_once(streamed):
    rows, data = spikes(), ["--data", "mine.Signs", *LINE, "--data.target", "steps"]
    if streamed:
        command("pack", *data, "--out", "shards")
        data = ["--data", "ShardDataModule", "--data.root", "shards"]
        for batch in ready(feedline.ShardDataModule("shards")).train_dataloader():
            known = batch["label"] >= 0
            assert torch.equal(known.sum(dim=1), batch["length"]) and known.shape[1] == WINDOW
            assert torch.equal(batch["label"][known], (batch["input"][..., 0] > 0)[known].long())
    command("train", *data, "--model.net", "mine.Sign", *QUICK[:4], "--out", "run")
    tested = [line["id"] for line in read_csv("run/split.csv") if line["split"] == "test"]
    scores = metrics("run")["test"]
    assert scores["accuracy"] == 1
    assert sum(one["support"] for one in scores["per_class"].values()) == sum(len(rows[id]) for id in tested)
    command("predict", "run/checkpoints/best.ckpt", "series")
    for line in read_csv("predictions.csv"):
        assert line["prediction"].split(";") == np.where(rows[line["id"]][:, 0] > 0, "up", "down").tolist()


@pytest.mark.parametrize("target", ["class", "labels", "numbers"])
def test_a_texts_last_word_counts_and_its_neighbours_in_the_batch_do_not(target):
    class AnyOtherWord(nn.Module):
        def forward(self, input):
            found = ((input != input[:, :1]) & (input > 0)).any(dim=1, keepdim=True).float()
            return found if target == "numbers" else torch.cat([found, 0 * found], dim=1)

    rows = ([f"{'so ' * n}{['so', 'end'][n % 2]}", n % 2] for n in range(1, 60))
    write_table("t.csv", [["text", "label"], *rows])
    scored = []
    for size in (1, 8):
        module = ready(TextDataModule("t.csv", max_length=8, batch_size=size, target=target))
        scored.append(torch.cat(trainer().predict(Classifier(AnyOtherWord()), module))[:, 0])
    torch.testing.assert_close(*scored)
    ends = module.for_training().rows_in("test") % 2 == 0
    assert scored[0][ends].min() > scored[0][~ends].max()


def test_a_hook_that_changes_the_input_changes_every_window():
    class Transposed(SequenceDataModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch | {"input": batch["input"].transpose(1, 2)}

    class Peak(nn.Module):
        def forward(self, input):
            return (input[:, 1:].amax(dim=2) - 3).relu()

    spikes()
    (scores,) = trainer().test(Classifier(Peak()), Transposed("series", max_length=WINDOW), verbose=False)
    assert scores["test/accuracy"] == 1


def test_statistics_and_copies_go_by_whole_rows():
    random = np.random.default_rng(0)
    rows = [np.r_[np.zeros(WINDOW), random.normal(5, 1, 8000 if n == 0 else 40)] for n in range(20)]
    rows[1] = rows[0][7000:7300]
    for n, steps in enumerate(rows):
        Path(f"series/{n // 10}").mkdir(parents=True, exist_ok=True)
        np.save(f"series/{n // 10}/{n:02}.npy", steps)
    module = series()
    prepared = module.for_training()
    assert prepared.decoded.copies[0] == prepared.decoded.copies[1] and len(set(prepared.decoded.copies)) == 19
    assert module.mean.item() == pytest.approx(np.concatenate([rows[n] for n in prepared.rows_in("train")]).mean())


@needs("shards")
@pytest.mark.slow
def test_batches_and_the_shuffle_buffer_hold_fewer_rows_if_those_are_long(monkeypatch):
    spikes()
    usual = list(series().test_dataloader())
    monkeypatch.setattr(pad, "AT_ONCE", 50)
    assert same_batches(series().test_dataloader(), usual)
    monkeypatch.setattr(datamodule, "MOST_SCORED", 800)
    small = list(series().test_dataloader())
    assert max(batch.get("whole_input", batch["input"]).numel() for batch in small) <= 800
    assert torch.equal(*(torch.cat([batch["row"] for batch in batches]) for batches in (usual, small)))
    command("pack", "--data", "SequenceDataModule", *LINE, "--out", "shards")
    monkeypatch.setattr("feedline.extras.shards.stream.BUFFER_BYTES", 10_000)
    assert ready(feedline.ShardDataModule("shards")).decode_samples().store.buffer < 10


def noises():
    for n in range(16):
        Path(f"sounds/{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"sounds/{n % 2}/{n}.wav", np.random.default_rng(n).normal(0, 0.1, 4000), 8000)


def test_a_slowed_clip_is_no_longer_than_max_length():
    noises()
    loader = ready(AudioDataModule("sounds", max_length=20, stretch=0.5, batch_size=2)).train_dataloader()
    assert max(max(batch["input"].shape[1], batch["length"].max()) for batch in loader) == 20


def test_a_run_that_knew_only_the_start_of_a_clip_knows_it_in_another_container():
    noises()
    module = ready(AudioDataModule("sounds", max_length=20))
    run, ids = module.for_training().run.record, module.for_training().samples.texts("id")
    waves = [soundfile.read(f"sounds/{id}", dtype="float32")[0] for id in ids]
    cut = np.array([digest(mel.log_mel(wave[:2400], 8000, 16_000, 40)[:20]) for wave in waves], np.uint64)
    for id, wave in zip(ids, waves, strict=True):
        Path("new", id).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(Path("new", id).with_suffix(".aiff"), (wave * 32768).astype(np.int16), 8000)
    shutil.rmtree("sounds")
    decoded, seen = AudioDataModule("new", max_length=20).decode_samples(), run.split == 0
    now = Record.of(decoded.samples, decoded.store.index)
    assert np.array_equal(replace(run, decoded=cut).holds(seen, now, near=False), seen)


def test_frames_do_not_depend_on_the_pieces_that_they_are_made_in(monkeypatch):
    wave = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
    whole = mel.log_mel(wave, 8000, 16_000, 40)
    monkeypatch.setattr(mel, "AT_ONCE", 7)
    np.testing.assert_allclose(mel.log_mel(wave, 8000, 16_000, 40), whole, atol=1e-5)


def test_rows_past_the_limits_are_refused(monkeypatch):
    with pytest.raises(DataError, match="limit of 93 minutes at 48,000 Hz"):
        AudioDataModule().make_modality().decode((np.broadcast_to(np.float32(0), 48_000 * 6000), 48_000))
    with pytest.raises(DataError, match="limit of 33,554,432 values"):
        AudioDataModule(bands=256).make_modality().decode(np.broadcast_to(np.float32(0), 16_000 * 3600))

    class Signs(SequenceDataModule):
        def read_target(self, id):
            return np.load(self.root / id)[:, 0] > 0

    spikes(), np.save("series/0/long.npy", np.random.default_rng(0).normal(size=(200, 3)))
    monkeypatch.setattr("feedline.engine.targets.steps.MOST_LOGITS", 300)
    assert "past the limit" in notes(ready(Signs("series", target="steps")))["0/long.npy"]


@pytest.mark.slow
def test_it_passes_the_checks():
    spikes()
    check_datamodule(SequenceDataModule("series", max_length=WINDOW))
