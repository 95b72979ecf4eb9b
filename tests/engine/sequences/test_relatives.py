"""Arrays that share a stretch, and clips that were saved again."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from makers import column, ready

from feedline import AudioDataModule, DataError, SequenceDataModule


def arrays(rows, **options):
    """`rows` maps "ORIGINAL-NUMBER" to an array."""
    for n, (name, array) in enumerate(rows.items()):
        Path(f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"set/{n % 2}/{name}.npy", array)
    return ready(SequenceDataModule("set", **options))


def assert_a_family_for_each_original(module):
    originals, families = [Path(id).stem.split("-")[0] for id in column(module, "id")], module.decode_samples().copies
    assert len(set(zip(originals, families, strict=True))) == len(set(originals)) == len(set(families))


def walk(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).cumsum(axis=0)


@pytest.mark.parametrize(
    ("recording", "length", "stride"),
    [
        (lambda n: walk(n, 400, 3).astype(np.float32), 64, 32),
        (lambda n: walk(n, 800), 128, 100),
        (lambda n: walk(n, 22, 6), 12, 1),
        (lambda n: np.rint(walk(n, 700)).astype(np.int16), 128, 64),
    ],
)
def test_windows_of_one_recording_are_one_family_whatever_their_labels(recording, length, stride):
    whole = {n: recording(n) for n in range(4)}
    starts = range(0, len(whole[0]) - length + 1, stride)
    assert_a_family_for_each_original(arrays({f"{n}-{k}": whole[n][k : k + length] for n in whole for k in starts}))


def test_a_stretch_is_found_in_the_middle_of_rows_of_other_lengths_and_types():
    rows = {f"{n}-0": walk(n, 200).astype(np.float32) for n in range(10)}
    for n in range(10):
        rows[f"{n}-1"] = np.concatenate([walk(50 + n, 17 + n), rows[f"{n}-0"][90:130], walk(70 + n, 30)])
    assert_a_family_for_each_original(arrays(rows))


@pytest.mark.parametrize(
    "shared",
    [np.zeros(80), np.arange(80) * 0.1, np.arange(80) // 10 % 2, np.arange(80) % 2],
    ids=["flat", "ramp", "square wave", "flicker"],
)
def test_a_stretch_that_tells_nothing_joins_nothing(shared):
    rows = {f"{n}-0": np.concatenate([walk(n, 20 + n), shared * (1 + n // 2)]) for n in range(20)}
    assert_a_family_for_each_original(arrays(rows))


def test_a_preamble_that_all_recordings_share_does_not_hide_their_windows():
    rows = {}
    for n in range(12):
        recording = np.concatenate([walk(99, 40), walk(n, 160)])
        rows |= {f"{n}-{k}": recording[k : k + 100] for k in (0, 50, 100)}
    assert_a_family_for_each_original(arrays(rows))


def test_the_windows_of_a_single_recording_have_no_fair_split():
    recording = walk(0, 1000)
    rows = {f"0-{k}": recording[k : k + 60] for k in range(0, 900, 30)}
    with pytest.raises(DataError, match=r"no fair split: 30 samples.*time_column.*copies to exact"):
        arrays(rows)
    assert len(set(arrays(rows, copies="exact").decode_samples().copies)) == 30


def test_token_ids_may_share_a_phrase_but_not_a_passage():
    random = np.random.default_rng(0)
    rows = {f"{n}-0": random.integers(0, 999, 100) for n in range(12)}
    rows["1-0"][:20] = rows["0-0"][50:70]
    rows["2-1"] = np.concatenate([rows["2-0"][50:], random.integers(0, 999, 50)])
    assert_a_family_for_each_original(arrays(rows, tokens=True))


def take(seed):
    """One word, as one voice might say it each time: the same tune and beat, with its own waver and breath."""
    random, time = np.random.default_rng(seed), np.arange(8000) / 16000
    pitch = 140 + 40 * time + np.interp(time, np.linspace(0, 0.5, 20), random.normal(0, 6, 20))
    voice = sum(np.sin(2 * np.pi * k * np.cumsum(pitch) / 16000) / k for k in range(1, 15))
    return 0.1 * (voice + random.normal(0, 0.3, len(time))) * np.sin(2 * np.pi * time) ** 2


def test_a_clip_in_another_format_rate_or_gain_is_a_relative_and_another_take_is_not():
    for n in range(24):
        Path(f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        wave, stem = take(n), f"set/{n % 2}/{n}"
        soundfile.write(f"{stem}-0.wav", wave, 16000)
        ending, changed, rate = [
            ("mp3", wave, 16000),
            ("ogg", wave, 16000),
            ("wav", soxr.resample(wave, 16000, 8000), 8000),
            ("flac", 0.2 * np.pad(soxr.resample(wave, 16000, 44100), 1105), 44100),
        ][n % 4]
        soundfile.write(f"{stem}-1.{ending}", changed, rate)
    assert_a_family_for_each_original(ready(AudioDataModule("set")))


@pytest.mark.parametrize("tone", [0, 0.5])
def test_silent_clips_and_plain_tones_are_not_relatives(tone):
    for n in range(24):
        Path(f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        hiss = np.random.default_rng(n).normal(0, 10.0 ** -(2 + n % 4), 4000 + n)
        soundfile.write(f"set/{n % 2}/{n}-0.wav", hiss + tone * np.sin(0.2 * np.arange(len(hiss))), 16000, "FLOAT")
    assert_a_family_for_each_original(ready(AudioDataModule("set")))
