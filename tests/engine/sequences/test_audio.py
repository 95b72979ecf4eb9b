from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from makers import follow_docs, needs, notes, ready, round_trips, runs_and_predicts, same_batches, trainer

from feedline import AudioDataModule, Classifier
from feedline.engine.sequences import mel
from feedline.testing import check_datamodule


def write(name, pitch=440, seconds=0.3, rate=16_000, channels=1):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    wave = 0.4 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)
    soundfile.write(name, np.tile(wave[:, None], channels), rate)
    return Path(name)


def tones():
    for n in range(40):
        write(f"sounds/{['low', 'high'][n % 2]}/s{n // 4}_{n}.wav", 300 + 1500 * (n % 2) + n, 0.2 + n / 100)


def frames(path):
    kind = AudioDataModule().make_modality()
    return kind.decode(kind.read_file(path)).parts["input"]


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (48_000, 1)])
def test_any_format_rate_and_channels_give_the_same_frames(ending, rate, channels):
    expected, made = frames(write("plain.wav")), frames(write(f"a.{ending}", rate=rate, channels=channels))
    assert made.shape == expected.shape == (31, 40)
    assert made[15].argmax() == expected[15].argmax() == 7  # 440 Hz is 550 mels, and the eighth band is at 8 times 69
    assert abs(made[15].max() - expected[15].max()) < 0.2


def test_silent_empty_broken_and_long_clips_give_no_nan_loss():
    tones()
    (
        write("sounds/low/silent.wav", pitch=0),
        write("sounds/low/empty.wav", seconds=0),
        write("sounds/low/long.flac", seconds=60),
    )
    Path("sounds/low/broken.mp3").write_text("x")
    soundfile.write("sounds/low/nan.wav", np.full(800, np.nan), 8000, "FLOAT")
    module = ready(AudioDataModule("sounds", max_length=100, decibels=10, stretch=0.2))
    listed = notes(module)
    assert set(listed) == {"low/empty.wav", "low/long.flac", "low/broken.mp3", "low/nan.wav"}
    assert listed["low/long.flac"] == "longer than max_length: 6,001 steps, in windows of 100"
    runner = trainer()
    runner.fit(Classifier(width=8), module)
    assert torch.isfinite(runner.callback_metrics["train/loss"])


def test_the_same_sound_in_another_container_is_a_copy():
    tones()
    soundfile.write("sounds/low/again.flac", *soundfile.read("sounds/low/s0_0.wav", dtype="int16"))
    assert notes(ready(AudioDataModule("sounds")))["low/again.flac"] == "has a copy: low/s0_0.wav"


def test_augmentation_touches_training_alone():
    tones()
    plain, varied = ready(AudioDataModule("sounds")), ready(AudioDataModule("sounds", decibels=10))
    assert same_batches(plain.val_dataloader(), varied.val_dataloader())
    assert not same_batches(plain.train_dataloader(), varied.train_dataloader())


def test_a_clip_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(mel, "MAX_HOURS", 1 / 3600)
    tones(), write("sounds/low/long.wav", seconds=2)
    assert "past the limit" in notes(ready(AudioDataModule("sounds")))["low/long.wav"]


@pytest.mark.slow
def test_it_passes_the_checks_and_shows_spectrograms():
    tones()
    check_datamodule(AudioDataModule("sounds", decibels=10, stretch=0.2))
    for tile in ready(AudioDataModule("sounds", hiss=False)).show_batch().tiles:
        loudest = np.asarray(tile.shown.convert("L"))[:, 100].argmax() / tile.shown.height
        assert (loudest > 0.65) == (tile.caption == "low")


@pytest.mark.slow
@needs("shards")
def test_it_round_trips_through_shards():
    tones()
    round_trips("audio", "--data.root", "sounds")


@pytest.mark.slow
def test_the_docs():
    tones()
    for path in Path("sounds").glob("*/*"):
        Path("series", path.parent.name).mkdir(parents=True, exist_ok=True)
        np.save(Path("series", path.parent.name, path.stem), soundfile.read(path)[0][:200])
    follow_docs("docs/data.md", "Audio and series")
    assert len(list(Path("runs").glob("*/metrics.json"))) == 2


@pytest.mark.slow
def test_config_runs():
    tones()
    runs_and_predicts("audio", "sounds", "--data.root", "sounds", "--data.pattern", r"/(?P<group>s\d+)_")
