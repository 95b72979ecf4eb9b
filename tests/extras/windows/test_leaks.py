"""No step, patient or forecast hour is on two sides, however the tables are laid out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import PROJECT, QUICK, command, metrics, notes, ready, sides
from scipy.signal import lfilter

from feedline import DataError, WindowDataModule
from feedline.engine.datamodule.preparing import unseen
from feedline.engine.runs.data import PreparedData
from feedline.engine.targets.interval import error_interval, fraction_correct, tries

SPLITS = ("train", "val", "test")
FORECAST = {"target": "numbers", "label_column": "temp", "horizon": 3}


def drifting(random, count, memory=0.9):
    return lfilter([1], [1, -memory], random.normal(size=count + 100))[100:]


def windows(frame, path="t.csv", **options):
    if frame is not None:
        frame.to_csv(path, index=False)
    return ready(WindowDataModule(path, **{"window": 5} | options))


def patients(random, count=12, steps=100):
    """Each is easy to recognise, and has a label that means nothing."""
    each = [
        pd.DataFrame(3 * random.normal(size=4) + 0.3 * random.normal(size=(steps, 4)), columns=list("abcd"))
        .round(3)
        .assign(time=np.arange(steps) / 10, who=f"p{n}", label=["ill", "well"][n % 2])
        for n in range(count)
    ]
    return pd.concat(each, ignore_index=True)


def stations(random, count=6, steps=300, noise=0.1, memory=0.9):
    """One weather over all of them."""
    weather, time = drifting(random, steps, memory), pd.date_range("2024-01-01", periods=steps, freq="h")
    each = [
        pd.DataFrame({"time": time, "who": f"s{n}", "temp": (weather + noise * random.normal(size=steps)).round(3)})
        for n in range(count)
    ]
    return pd.concat(each, ignore_index=True)


def rows_of(module, frame):
    """For each split, the table's rows in its windows, up to their labels."""
    prepared = module.for_training()
    steps = prepared.decoded.store
    return [frame.iloc[steps.order.rows[steps.within(prepared.rows_in(split))]] for split in SPLITS]


def apart(parts, *columns):
    keys = [set(map(tuple, part[list(columns)].to_numpy())) for part in parts]
    return all(keys) and len(set.union(*keys)) == sum(map(len, keys))


def findings(module):
    return " ".join(finding.text for finding in module.for_training().findings)


def untidy(frame, random, label):
    """With blank labels, rows that were logged again, and perhaps all in another order."""
    frame = frame.assign(**{label: frame[label].mask(random.random(len(frame)) < 0.01)})
    frame = pd.concat([frame, frame.sample(frac=random.choice([0.01, 0.3]), random_state=random)])
    orders = [frame.sort_index(), frame.sort_values("time"), frame[::-1], frame.sample(frac=1, random_state=random)]
    return orders[random.integers(4)].reset_index(drop=True)


@pytest.mark.parametrize("seed", range(24))
def test_no_step_patient_or_forecast_hour_is_on_two_sides(seed):
    random = np.random.default_rng(seed)
    options = {"window": int(random.integers(1, 9)), "stride": int(random.integers(1, 4)), "time_column": "time"}
    options[["series_column", "group_column"][seed % 2]] = "who"
    options |= {"fold": (seed % 3, 3), "val_fraction": 0.3} if seed % 8 > 5 else {}
    forecast = seed % 4 > 1
    frame = untidy(stations(random) if forecast else patients(random), random, "temp" if forecast else "label")
    if not forecast:
        frame.loc[(frame.who == "p3") & (frame.time < 1), "label"] = "ill"
    parts = rows_of(windows(frame, **options, **FORECAST if forecast else {}), frame)
    assert apart(parts, "who", "time")
    assert not any(part.duplicated(["who", "time"]).any() for part in parts)
    assert apart(parts, "who") == (not forecast or "group_column" in options)
    if forecast:
        assert parts[0].time.max() < parts[1].time.min() <= parts[1].time.max() < parts[2].time.min()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["patients", "stations"])
def test_labels_that_mean_nothing_score_at_chance(layout):
    random = np.random.default_rng(0)
    if layout == "patients":
        untidy(patients(random, 60, 30), random, "label").to_csv("t.csv", index=False)
        data = ["--data.series_column", "who"]
    else:  # the weather tells the hour, and all stations have that hour's coin
        frame = stations(random, 9, 400).assign(label=np.tile(random.integers(0, 2, 400), 9))
        untidy(frame, random, "label").to_csv("t.csv", index=False)
        data = ["--data.group_column", "who", "--data.horizon", 2]
    data += ["--data.root", "t.csv", "--data.window", 4, "--data.time_column", "time", "--data.batch_size", 128]
    command("train", "--config", PROJECT / "configs/windows.yaml", *data, *QUICK, "--out", "run")
    low, high = metrics("run")["test"]["accuracy_interval"]
    assert low < 0.5 < high


def test_no_blank_or_odd_label_changes_the_split():
    frame = patients(np.random.default_rng(0))
    ages = frame.assign(label=frame.who.str[1:].astype(float))

    def split_of(table, **options):
        return [set(part.who) for part in rows_of(windows(table, series_column="who", **options), table)]

    for odd in (None, "ill", "unheard of"):
        assert split_of(frame.assign(label=frame.label.mask(frame.index == 150, odd))) == split_of(frame)
    for odd in (None, 54321):
        table = ages.assign(label=ages.label.mask(ages.index == 150, odd))
        assert list(map(len, split_of(table, target="numbers"))) == [8, 2, 2]


def test_where_labels_belong_to_the_series_in_part_it_asks():
    random = np.random.default_rng(0)
    frame = patients(random)
    frame["label"] = (frame.label == "ill") ^ (random.random(len(frame)) < 0.2)
    with pytest.raises(DataError, match="whole_series to true"):
        windows(frame, series_column="who")
    assert apart(rows_of(windows(frame, series_column="who", whole_series=True), frame), "who")
    assert apart(rows_of(windows(frame, series_column="who", whole_series=False), frame), "time")


def test_the_monthly_files_of_a_drifting_log_go_by_time():
    frame = stations(np.random.default_rng(0), 1, 1200).assign(label=lambda t: t.temp + t.index / 50)
    Path("log").mkdir()
    for month, part in frame.drop(columns="who").groupby(frame.index // 100):
        part.to_csv(f"log/{month}.csv", index=False)
    tested = {id.split(".")[0] for id, side in sides(windows(None, "log", target="numbers")).items() if side == "test"}
    assert tested == {"10", "11"}


@pytest.mark.parametrize("counted", [True, False])
def test_a_counter_is_no_shared_clock_unless_the_series_move_together(counted):
    random = np.random.default_rng(0)
    weather = stations(random).assign(time=np.tile(np.arange(1, 301), 6))
    engines = weather.assign(temp=np.exp(weather.time / 100) + random.normal(0, 0.1, len(weather)))
    columns = ["who", "temp", "time"][: 2 + counted]
    assert sum(map(len, rows_of(windows(engines[columns], group_column="who", **FORECAST), engines))) == len(engines)
    assert apart(rows_of(windows(weather[columns], group_column="who", **FORECAST), weather), "time")
    independent = windows(weather[columns], group_column="who", shared_clock=False, **FORECAST)
    assert sum(map(len, rows_of(independent, weather))) == len(weather)


def test_a_given_split_does_not_train_a_forecast_on_its_tests_hours():
    frame = stations(np.random.default_rng(0))
    with pytest.raises(DataError, match=r"no training rows.*shared_clock"):
        windows(frame.assign(split=np.where(frame.who == "s0", "test", "train")), series_column="who", **FORECAST)
    frame["split"] = np.where((frame.who == "s0") & (frame.time > "2024-01-10"), "test", "train")
    assert apart(rows_of(windows(frame, series_column="who", **FORECAST), frame), "time")


@pytest.mark.slow
def test_the_interval_of_parallel_series_covers_the_truth():
    """For repeating the last value, whose true error is known."""
    truth = np.sqrt(2 / np.pi) * np.sqrt(2 * (1 - 0.9**3) / (1 - 0.9**2) + 2 * 0.3**2)
    covered = 0
    for seed in range(60):
        frame = stations(np.random.default_rng(seed), 8, 400, noise=0.3)
        prepared = windows(frame, series_column="who", **FORECAST).for_training()
        rows = prepared.rows_in("test")
        last = prepared.decoded.store.spans.last[rows]
        errors = np.abs(frame.temp.to_numpy()[last + 3] - frame.temp.to_numpy()[last])
        low, high = error_interval(fraction_correct, tries(errors), prepared.groups[rows])
        covered += low <= truth <= high
    assert covered >= 52


def scored(module, frame, **options):
    frame.to_csv("new.csv", index=False)
    other = WindowDataModule("new.csv", **{"window": 5} | options)
    other.load_state_dict(module.state_dict())
    prepared = unseen(other.decode_samples(), other.restored_run(), other)
    return [int(id.split(":")[1].split("-")[0]) for id in prepared.samples.texts("id", prepared.rows_in("test"))]


def noise(seed, count=1000):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.normal(size=count) for name in ("a", "b", "label")})
    return frame.assign(time=pd.date_range("2024-01-01", periods=count, freq="10min"))


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    "change",
    [lambda t: t.round({"a": 6}), lambda t: t.round({"a": 0, "b": 1}), lambda t: t.assign(a=1.8 * t.a + 32)],
    ids=["rounded", "coarsely rounded", "rescaled"],
)
def test_a_seen_step_stays_seen(change, timed):
    frame, other = (noise(seed).drop(columns=[] if timed else "time") for seed in (0, 1))
    module = windows(frame, target="numbers")
    assert scored(module, change(frame)[100:], target="numbers") == list(range(751, 897))
    assert len(scored(module, change(other), target="numbers")) == 996


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["time", "b", "a", "label"], ["time", "c", "a", "b", "label"]])
def test_a_warm_start_knows_the_steps_among_other_columns(columns):
    noise(0).to_csv("t.csv", index=False)
    noise(0).assign(c=noise(1).a)[columns].to_csv("new.csv", index=False)
    line = ["--config", PROJECT / "configs/windows.yaml", "--data.target", "numbers", "--data.window", 4, *QUICK]
    command("train", *line, "--data.root", "t.csv", "--out", "run")
    with pytest.raises(SystemExit, match="saw all of today's test rows"):
        command("crossval", *line, "--data.root", "new.csv", "--weights_from", "run/checkpoints/best.ckpt")


def test_a_forecast_is_not_scored_on_its_training_hours_at_another_station():
    frame = stations(np.random.default_rng(0), 2, noise=1)
    module = windows(frame[:300], **FORECAST)
    assert min(scored(module, frame[300:], **FORECAST)) == 256
    assert min(scored(module, frame[300:], shared_clock=False, **FORECAST)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stride", [1, 3])
def test_with_steps_each_is_scored_once(stride):
    frame = noise(0, 400).assign(label=lambda t: t.a > 0)
    frame.to_csv("t.csv", index=False)
    data = "--data.root", "t.csv", "--data.target", "steps", "--data.window", 8, "--data.stride", stride
    command("train", "--config", PROJECT / "configs/windows.yaml", *data, *QUICK, "--out", "run")
    tested = rows_of(windows(None, target="steps", window=8, stride=stride), frame)[2]
    scores = metrics("run")["test"]
    assert [one["support"] for one in scores["per_class"].values()] == np.bincount(tested.label).tolist()
    assert scores["test/accuracy"] == pytest.approx(scores["accuracy"])


@pytest.mark.parametrize("row", [30, 990])
def test_one_spike_is_clipped_and_counted(row):
    frame = noise(0)
    clean = windows(frame, target="numbers")
    module = windows(frame.assign(a=frame.a.mask(frame.index == row, 8388607)), target="numbers")
    assert module.std[0] < 3 * clean.std[0]
    assert "1 value of a clipped" in findings(module)
    assert [id for id, note in notes(module).items() if "spike" in note][-1] == f"t.csv:{row + 1}-{row + 5}"
    assert max(batch["input"].max() for batch in [*module.train_dataloader(), *module.test_dataloader()]) < 60
    if row > 850:
        assert module.for_training().statistics["bounds"] == clean.for_training().statistics["bounds"]


def test_a_spike_in_what_is_forecast_is_clipped_for_training_and_scored_as_it_is():
    frame = stations(np.random.default_rng(0), 1, 1000)
    frame.loc[[30, 990], "temp"] = 8388607
    module = windows(frame, **FORECAST)
    target = module.for_training().target
    train, test = (
        torch.cat([b["label"] for b in one]) for one in (module.train_dataloader(), module.test_dataloader())
    )
    assert target.deviations[0] < 10 and train.max() < 60
    assert test.max() * target.deviations[0] + target.means[0] == pytest.approx(8388607, rel=1e-5)


def shortcut(frame, **options):
    module = windows(frame, **options)
    return PreparedData(module, module.for_training()).shortcut


def test_a_column_that_gives_the_label_away_is_a_shortcut_and_a_forecasts_own_past_is_none():
    random = np.random.default_rng(0)
    frame = stations(random, 1, 1500, memory=0.5).assign(wind=drifting(random, 1500))
    forecast = FORECAST | {"horizon": 1, "window": 8}
    derived = {
        "next": frame.temp.shift(-1),
        "smooth": frame.temp.rolling(3, center=True).mean(),
        "curved": np.exp(frame.temp.shift(-1)),
    }
    for name, values in derived.items():
        assert shortcut(frame.assign(**{name: values}), **forecast).columns == [name]
    assert shortcut(frame.assign(trailing=frame.temp.rolling(3).mean()), **forecast) is None
    assert shortcut(frame.assign(temp=drifting(random, 1500, 0.999)), **forecast) is None
    frame["label"] = random.integers(0, 3, 1500)
    for target in ("class", "steps"):
        assert shortcut(frame, target=target) is None
        assert shortcut(frame.assign(code=frame.label * 7 % 5), target=target).columns == ["code"]


def test_a_placeholder_on_most_steps_does_not_hide_that_the_labels_belong_to_the_patients():
    frame = patients(np.random.default_rng(0))
    frame["label"] = frame.label.where(frame.index % 10 < 3, "unknown")
    parts = rows_of(windows(frame, series_column="who"), frame)
    assert apart(parts, "who") and all(part.label.nunique() == 3 for part in parts)


@pytest.mark.parametrize("timed", [True, False])
def test_a_numeric_id_at_whose_changes_the_features_jump_is_asked_about(timed):
    frame = patients(np.random.default_rng(0))
    frame = frame.assign(animal=100 + frame.who.str[1:].astype(int)).drop(columns="who")
    frame = frame.sort_values("time", key=lambda time: time >= 5, kind="stable").drop(columns="time")
    with pytest.raises(DataError, match="id of a series in 'animal'"):
        windows(frame.assign(time=range(len(frame))) if timed else frame)
