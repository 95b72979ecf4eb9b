"""The model sees what tells the classes apart."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
import torch
import yaml
from makers import QUICK, command, notes, read_csv, ready, sides, stored, write_table

from feedline import AudioDataModule, DataError, SequenceDataModule


def arrays(make, count=40, root="set"):
    for n in range(count):
        Path(f"{root}/{'ab'[n % 2]}").mkdir(parents=True, exist_ok=True)
        np.save(f"{root}/{'ab'[n % 2]}/{n}.npy", make(n, np.random.default_rng([n, len(root)])))


def waves(n, random, steps=60):
    return np.sin(np.arange(steps)[:, None] * (0.2 + 0.3 * (n % 2)) + random.uniform(0, 6, 3)) + random.normal(
        0, 0.1, (steps, 3)
    )


def series(**options):
    return ready(SequenceDataModule("set", num_workers=0, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda n, random: waves(n, random).T,
        lambda n, random: waves(n, random, 12 + n).T,
        lambda n, random: random.normal(size=(2, 100)),
        lambda n, random: random.normal(size=(1, 100)),
    ],
)
def test_a_set_that_looks_transposed_asks_which_axis_is_time(make):
    arrays(make)
    with pytest.raises(DataError, match=r"time_axis to last.*first"):
        series()
    module = series(time_axis="last")
    assert (np.array_equal(stored(module, 0), np.load("set/a/0.npy").T), notes(module)) == (True, {})


@pytest.mark.parametrize(
    "make",
    [
        waves,
        lambda n, random: random.normal(size=(10, 20)),
        lambda n, random: random.normal(size=(8, 256)).cumsum(0) + random.normal(0, 3, 256),
    ],
)
def test_steps_first_are_not_questioned(make):
    arrays(make)
    assert stored(series(), 0).shape == np.load("set/a/0.npy").shape


def marked(value, rows):
    def make(n, random):
        steps = waves(n, random) + np.array([0, 0, 101_325])
        steps[7, 1] = value if n < rows else steps[7, 1]
        return steps.astype(np.float32)

    return make


@pytest.mark.parametrize("value", [-9999, 9999, -999.9, 9.96921e36, -32768])
@pytest.mark.parametrize("rows", [1, 3])
def test_rows_with_a_fill_value_are_listed_and_leave_the_statistics_alone(value, rows):
    arrays(marked(value, rows))
    module = series()
    assert {int(Path(id).stem) for id in notes(module)} == set(range(rows))
    assert module.std.max() < 1


def test_a_fill_value_in_many_rows_asks():
    arrays(marked(-9999, 10))
    with pytest.raises(DataError) as refusal:
        series()
    missing, real = map(yaml.safe_load, re.findall(r"fill_values to (\[.*?\])", str(refusal.value)))
    assert list(sides(series(fill_values=missing)).values()).count("skipped") == 10
    assert notes(series(fill_values=real, clip_spikes=False)) == {}


def test_peaks_of_many_heights_stay():
    arrays(lambda n, random: marked(random.uniform(50, 5000), 40 * (n % 2))(n, random))
    assert notes(series()) == {}


def test_peaks_of_one_height_are_clipped_and_still_stand_out():
    arrays(lambda n, random: marked(1000, 40 * (n % 2))(n, random))
    module = series()
    assert "skipped" not in sides(module).values()
    for sample in module.dataset("val"):
        assert (sample["input"].max() > 5) == bool(sample["label"])


@pytest.mark.slow
def test_a_row_in_other_units_gets_a_note_and_a_fill_value_no_prediction():
    arrays(waves)
    arrays(
        lambda n, random: [
            waves(n, random) * [1, 1, 1000, 0.001][n % 4],
            marked(-9999, 9)(n, random) % 101_325 * [1, 0, 0] - [0, 9999, 0],
        ][n == 4],
        5,
        "other",
    )
    command("train", "--data", "SequenceDataModule", "--data.root", "set", *QUICK, "--out", "run")
    command("predict", "run/checkpoints/best.ckpt", "other")
    lines = sorted(read_csv("predictions.csv"), key=lambda line: Path(line["id"]).stem)
    assert [line["note"].split(":")[0][:11] for line in lines] == ["", "", "far outside", "far outside", "has a value"]
    assert [bool(line["prediction"]) for line in lines] == [True] * 4 + [False]


def voice(n, rate=8000):
    random, time = np.random.default_rng(n), np.arange(rate // 2) / rate
    tone = np.sin(2 * np.pi * (300 + 500 * (n % 2) + 7 * n) * time)
    return np.hanning(len(time)) * (0.3 * tone + random.normal(0, 0.02, len(time)))


def clips(root, write):
    for n in range(20):
        Path(f"{root}/{'ab'[n % 2]}").mkdir(parents=True, exist_ok=True)
        write(f"{root}/{'ab'[n % 2]}/{n}.wav", n)


def test_faint_hiss_in_bands_that_training_lacks_hardly_changes_the_input():
    clips("set", lambda path, n: soundfile.write(path, voice(n), 8000))
    module = ready(AudioDataModule("set", num_workers=0))
    kind, statistics = module.make_modality(), module.for_training().statistics
    hissing = soxr.resample(voice(0), 8000, 16000) + np.random.default_rng(0).normal(0, 10**-3.5, 8000)
    clean, noisy = (
        (kind.decode(one).parts["input"] - statistics["mean"]) / statistics["std"]
        for one in ((voice(0), 8000), hissing)
    )
    assert np.abs(noisy - clean)[:, 32:].max() < 0.01
    assert np.abs(clean[:, :28]).max() > 1


def test_noise_is_added_in_training_alone():
    clips("set", lambda path, n: soundfile.write(path, voice(n), 8000))
    one, other = (ready(AudioDataModule("set", num_workers=0, hiss=hiss)) for hiss in (True, False))
    for split, equal in (("train", False), ("val", True)):
        first = [next(iter(getattr(module, f"{split}_dataloader")()))["input"] for module in (one, other)]
        assert torch.equal(*first) == equal


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int8])
def test_a_wave_of_whole_numbers_is_centred_and_scaled(dtype):
    kind, info = AudioDataModule().make_modality(), np.iinfo(dtype)
    half = (int(info.max) - int(info.min) + 1) // 2
    steps = np.rint(voice(0, 16000) * half)
    frames = (kind.decode(wave).parts["input"] for wave in (steps / half, (steps + half + info.min).astype(dtype)))
    np.testing.assert_allclose(*frames, atol=1e-2)


def test_a_flac_file_that_states_no_length_is_read():
    soundfile.write("whole.flac", np.tile(voice(0), 20), 8000)
    content = bytearray(Path("whole.flac").read_bytes())
    content[21] &= 0xF0
    content[22:26] = bytes(4)
    Path("streamed.flac").write_bytes(content)
    kind = AudioDataModule().make_modality()
    assert np.array_equal(
        *(kind.decode(kind.read_file(Path(name))).parts["input"] for name in ("whole.flac", "streamed.flac"))
    )


def test_sounds_inside_parquet():
    cells = []
    for n in range(20):
        soundfile.write(file := io.BytesIO(), voice(n), 8000, format="wav")
        cells.append({"bytes": file.getvalue(), "path": f"{n}.wav"})
    pd.DataFrame({"path": "/gone.wav", "audio": cells, "label": [0, 1] * 10}).to_parquet("train.parquet")
    module = ready(AudioDataModule("train.parquet", copies="exact"))
    assert (stored(module, 3).shape, notes(module)) == ((51, 40), {})


def test_predictions_join_to_a_table_by_position():
    write_table(
        "old.csv", [["text", "label"], *([f"{'red' if n % 2 else 'green'} {'x' * n}", n % 2] for n in range(30))]
    )
    command("train", "--data", "TextDataModule", "--data.root", "old.csv", *QUICK, "--out", "run")
    frame = pd.DataFrame({"text": ["red", None, "green", None], "more": [1, 2, 3, None]})
    frame.to_csv("two.csv", index=False), frame[["text"]].to_csv("one.csv", index=False), frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    command("predict", "run/checkpoints/best.ckpt", "one.csv", "two.csv", "t.parquet", "t.jsonl")
    assert [(bool(line["prediction"]), bool(line["note"])) for line in read_csv("predictions.csv")] == [
        (True, False),
        (False, True),
    ] * 8


@pytest.mark.slow
def test_a_text_in_another_language_gets_a_note_and_a_skipped_one_no_prediction():
    rows = ([f"my {['card', 'loan'][n % 2]} is {'very ' * n}late", n % 2] for n in range(30))
    write_table("old.csv", [["text", "label"], *rows])
    command("train", "--data", "TextDataModule", "--data.root", "old.csv", *QUICK, "--out", "run")
    new = [["my new card is late", ""], ["mi tarjeta llega muy tarde", ""], ["my loan", "skipped"]]
    command("predict", "run/checkpoints/best.ckpt", write_table("new.csv", [["text", "split"], *new]))
    found = [(bool(line["prediction"]), line["note"][:11]) for line in read_csv("predictions.csv")]
    assert found == [(True, ""), (True, "far outside"), (False, "marked as s")]
