"""Order and series are known, or asked for."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import ready, sides

from feedline import DataError, WindowDataModule


def log(count=300, seed=0, start="2024-01-13", step="10min"):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 2)).cumsum(axis=0).round(3), columns=["a", "b"])
    return frame.assign(label=random.choice(["on", "off"], count), time=pd.date_range(start, periods=count, freq=step))


def windows(frame, path="t.csv", **options):
    if frame is not None:
        frame.to_csv(path, index=False)
    return ready(WindowDataModule(path, **{"window": 5} | options))


def findings(module):
    return " ".join(finding.text for finding in module.for_training().findings)


def inputs(module, split):
    return np.stack([sample["input"] for sample in module.dataset(split)])


TIMES = {
    "created_at": lambda time: time,
    "Messung": lambda time: time.dt.strftime("%d.%m.%Y %H:%M"),
    "when": lambda time: time.dt.strftime("%b %d, %Y %I:%M %p"),
    "unix": lambda time: (time - pd.Timestamp(0)).dt.total_seconds().astype(int),
    "millis": lambda time: (time - pd.Timestamp(0)).dt.total_seconds() * 1000,
    "serial": lambda time: 45000 + time.index / 144,
    "x": lambda time: time.index * 0.02,
    "year": lambda time: 1700 + time.index,
}


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("order", ["oldest first", "newest first", "shuffled"])
def test_a_time_under_any_name_is_asked_about(name, order):
    frame = log()
    expected = inputs(windows(frame), "test")
    frame = frame.assign(**{name: TIMES[name](frame.time)}).drop(columns="time")
    frame = {"oldest first": frame, "newest first": frame[::-1], "shuffled": frame.sample(frac=1, random_state=0)}[
        order
    ]
    for options in ({}, {"feature_columns": ["a"]}):
        with pytest.raises(DataError, match=f"a time in '{name}'"):
            windows(frame, **options)
    assert np.allclose(inputs(windows(frame, time_column=name), "test"), expected)


def test_ordinary_columns_are_not_asked_about():
    random = np.random.default_rng(0)
    frame = log(1000, step="h")
    frame = frame.assign(
        No=frame.index + 1,
        id=[f"r{n}" for n in frame.index],
        wind=random.choice(["N", "S", "E"], 1000),
        level=random.integers(0, 40, 1000),
        response_time=random.integers(100, 400, 1000),
        setting=frame.index // 50 % 3,
        unit="kg",
        remark=np.where(frame.index == 7, "checked on 2024-01-13", ""),
    )
    assert windows(frame.drop(columns="time"))
    calendar = {"hour": frame.time.dt.hour, "Tag": frame.time.dt.day_name(), "Monat": frame.time.dt.month_name()}
    assert windows(frame.assign(**calendar))
    daily = log(900, step="B")
    assert windows(daily.assign(weekday=daily.time.dt.day_name(), year=daily.time.dt.year))


@pytest.mark.parametrize("values", [list("ABC"), [101, 102, 103]])
@pytest.mark.parametrize("layout", ["stacked", "interleaved", "shuffled", "one after another", "no time"])
def test_the_id_of_a_series_under_any_name_is_asked_about(values, layout):
    starts = [f"2024-0{n + 1}-13" if layout == "one after another" else f"2024-03-01 00:0{3 * n}" for n in range(3)]
    frame = pd.concat([log(seed=n, start=starts[n]).assign(Raum=value) for n, value in enumerate(values)])
    frame = {
        "interleaved": frame.sort_values("time"),
        "shuffled": frame.sample(frac=1, random_state=0),
        "no time": frame.drop(columns="time"),
    }.get(layout, frame)
    for options in ({}, {"feature_columns": ["a", "b"]}):
        with pytest.raises(DataError, match="id of a series in 'Raum'"):
            windows(frame, **options)
    assert len(sides(windows(frame, series_column="Raum"))) == 3 * 296
    assert windows(frame, series_column=[], max_gap=None)


def test_series_may_be_told_apart_by_several_columns():
    each = [log(seed=2 * shop + n).assign(shop=shop, kind="xy"[n]) for shop in range(2) for n in range(2)]
    frame = pd.concat(each).sort_values("time")
    with pytest.raises(DataError, match="to 'shop', 'kind'"):
        windows(frame)
    with pytest.raises(DataError, match="to 'kind'"):
        windows(frame, series_column="shop")
    assert len(sides(windows(frame, series_column=["shop", "kind"]))) == 4 * 296


def test_files_that_share_a_patient_are_asked_about():
    Path("visits").mkdir()
    for n in range(8):
        log(60, n).assign(patient_id=n // 2).to_csv(f"visits/{n}.csv", index=False)
    with pytest.raises(DataError, match=r"'patient_id'.*group_column"):
        windows(None, "visits")


@pytest.mark.parametrize("again", [[7], range(100, 160), range(300)])
def test_a_row_that_was_logged_again_is_one_step(again):
    frame = log()
    clean = windows(frame)
    twice = pd.concat([frame, frame.loc[again]]).sort_index()
    module = windows(twice.assign(row=range(len(twice))))
    assert all(np.array_equal(inputs(module, split), inputs(clean, split)) for split in ("train", "test"))
    assert f"{len(again)} row" in findings(module)


def test_a_restored_run_takes_the_same_rows_for_repeats_as_it_did_when_new():
    """The column that tells the two rows apart is no feature, and so is not among those that the run stores."""
    frame = pd.concat([log(), log()[5:6]]).sort_index()
    module = windows(frame.assign(received=1.7e9 + 600 * frame.index + 300 * frame.index.duplicated()))
    assert module.for_training().statistics["features"] == ["a", "b"]
    restored = WindowDataModule("t.csv", window=5)
    restored.load_state_dict(module.state_dict())
    assert sides(restored) == sides(module)


def test_exports_that_overlap_have_each_step_once_and_a_coarse_clock_keeps_its_idle_steps():
    Path("log").mkdir()
    log()[:200].to_csv("log/1.csv", index=False), log()[150:].to_csv("log/2.csv", index=False)
    assert len(windows(None, "log").decode_samples().store.labels) == 300
    frame = log().assign(a=lambda t: t.a.round(), b=0, label="on", time=lambda t: t.time.dt.floor("h"))
    assert (
        len(windows(frame, target="numbers", label_column="b", feature_columns=["a"]).decode_samples().store.labels)
        == 300
    )


def test_files_sort_naturally():
    Path("parts").mkdir()
    for n in range(1, 13):
        log(50, n).drop(columns="time").to_csv(f"parts/part{n}.csv", index=False)
    tested = {id.split(":")[0] for id, side in sides(windows(None, "parts")).items() if side == "test"}
    assert tested == {"part11.csv", "part12.csv"}


@pytest.mark.parametrize(
    ("form", "step"), [("%Y%m%d", "D"), ("%Y%m", "MS"), ("%Y%m%d%H", "h"), ("%Y%m%d%H%M%S", "min")]
)
def test_dates_in_digits_have_no_gaps_at_the_ends_of_months(form, step):
    frame = log(step=step)
    assert "gap" not in findings(windows(frame.assign(time=frame.time.dt.strftime(form))))


def test_new_data_is_held_to_the_runs_step():
    state = windows(log()).state_dict()

    def opened(frame, **options):
        frame.to_csv("new.csv", index=False)
        module = WindowDataModule("t.csv", window=5, **options)
        module.load_state_dict(state)
        return module.open_inputs(Path("new.csv"))

    assert opened(log(seed=1).drop([9, 10]))
    for step in ("1min", "h"):
        with pytest.raises(DataError, match=r"steps that are 600 apart.*Resample"):
            opened(log(step=step))
    with pytest.raises(DataError, match="has no times"):
        opened(log().drop(columns="time"))
    assert opened(log().drop(columns="time"), time_column=[])


def test_a_stored_run_that_knew_no_step_keeps_its_windows():
    frame = pd.concat([log(), log()[5:6]]).sort_index().assign(room=lambda t: t.index // 100)
    frame.to_csv("t.csv", index=False)
    state = windows(log(), "other.csv").state_dict()
    del state["fitted"]["step"], state["fitted"]["categories"]
    state["rows"] = {name: array for name, array in state["rows"].items() if not name.startswith("history.")}
    module = WindowDataModule("t.csv", window=5)
    module.load_state_dict(state)
    assert len(module.decode_samples().store.labels) == 301
    log(400).to_csv("grown.csv", index=False)
    grown = WindowDataModule("grown.csv", window=5)
    grown.load_state_dict(module.state_dict())
    assert grown.for_test().samples.cell("id", grown.for_test().rows_in("test")[0]) == "grown.csv:256-260"


def test_old_months_are_a_time_and_an_engines_number_is_none():
    frame = log().drop(columns="time")
    with pytest.raises(DataError, match="a time in 'Monat'"):
        windows(frame.assign(Monat=[f"{1749 + n // 12}-{n % 12 + 1:02}" for n in range(300)]))
    with pytest.raises(DataError, match=r"a time in 'cycle'\."):
        windows(frame.assign(motor=frame.index // 25, cycle=frame.index % 25))
