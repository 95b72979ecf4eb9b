"""What 0.1.0 stored opens as it did. `write.py` made the files in format-1/, which are never made again."""

import shutil
from pathlib import Path

import pytest
import torch
from makers import command, metrics, needs, read_csv, ready, trainer, weights
from pinned import pin

import feedline
from feedline import Classifier, ImageDataModule

KINDS = {
    "images": "ImageDataModule",
    "series": "SequenceDataModule",
    "text": "TextDataModule",
    "audio": "AudioDataModule",
    "glyphlab": "GlyphLabDataModule",
}
RUNS = [*KINDS, "stream", "pretrained"]
BEST = "whole/checkpoints/best.ckpt"


def unpack(case):
    """Returns where the run's data now lies."""
    if (KINDS | {"stream": "ShardDataModule", "pretrained": "Pretrained"}).get(
        case, "Classifier"
    ) not in feedline.__all__:
        pytest.skip("this part has been deleted")
    shutil.unpack_archive(Path(__file__).with_name("format-1") / f"{case}.zip")
    return {"text": "data/notes.csv", "stream": "shards"}.get(case, "data")


def assert_same_scores(now, then):
    now, then = {name: now[name] for name in then}, dict(then)  # there are more figures today
    assert now.pop("per_class") == {name: pytest.approx(figures) for name, figures in then.pop("per_class").items()}
    assert now == {name: pytest.approx(value, abs=1e-4) for name, value in then.items()}


@pytest.mark.parametrize("case", RUNS)
@pytest.mark.slow
def test_a_released_checkpoint_predicts_and_evaluates_as_it_did(case):
    root = unpack(case)
    command("predict", BEST, "data" if case == "stream" else root, "--probabilities")
    for now, then in zip(read_csv("predictions.csv"), read_csv("predicted.csv"), strict=True):
        for name in ("id", "prediction", "note"):
            assert now.pop(name) == then.pop(name)
        assert {name: float(share or -1) for name, share in now.items()} == {
            name: pytest.approx(float(share or -1), abs=1e-4) for name, share in then.items()
        }
    command("evaluate", BEST, "--data.root", root, "--out", "again")
    assert_same_scores(metrics("again")["test"], metrics("whole")["test"])


@pytest.mark.parametrize("case", RUNS)
@pytest.mark.slow
def test_a_released_run_that_was_killed_in_mid_epoch_ends_as_the_unbroken_one_did(case, monkeypatch):
    if case != "images":  # that one holds the real loss and optimiser to the released ones
        pin(monkeypatch.setattr, network=False)
    command("train", "--resume", "killed", "--data.root", unpack(case))
    torch.testing.assert_close(weights("killed"), weights("whole"), atol=1e-3, rtol=0)
    for split in ("val", "test"):
        assert_same_scores(metrics("killed")[split], metrics("whole")[split])


def test_a_released_run_does_not_resume_with_an_option_that_it_did_not_know():
    with pytest.raises(SystemExit, match=r"a change to data\.rotate"):
        command("train", "--resume", "killed", "--data.root", unpack("images"), "--data.rotate", 10)


@needs("shards")
@pytest.mark.parametrize("case", KINDS)
@pytest.mark.slow
def test_released_shards_stream_as_they_did(case):
    unpack(case)
    stream = ready(feedline.ShardDataModule("shards", batch_size=4, shuffle_buffer=16))
    for split, batches in torch.load("streamed.pt").items():
        torch.testing.assert_close(list(getattr(stream, f"{split}_dataloader")()), batches, atol=1e-4, rtol=0)
    command("audit", "--data", "ShardDataModule", "--data.root", "shards", "--out", "audit")
    lines = read_csv("audit/split.csv")
    assert all(line.pop("family") for line in lines if line["split"] != "skipped")  # a column that 0.1.0 lacked
    assert [{name: line[name] for name in line if name != "family"} for line in lines] == read_csv("shards/split.csv")


def test_a_released_checkpoint_of_a_plain_trainer_scores_as_it_did():
    data = ImageDataModule(unpack("plain_trainer"), size=8)
    model = Classifier.load_from_checkpoint("plain.ckpt", weights_only=True)
    (scores,) = trainer().test(model, data, ckpt_path="plain.ckpt", verbose=False)
    assert scores == pytest.approx(torch.load("scores.pt"), abs=1e-4)
