import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import fold, notes, ready, same_batches, sides

from feedline import DataError, WindowDataModule
from feedline.engine.datamodule.preparing import unseen
from feedline.extras.windows.modality import Windows
from feedline.testing import BrokenPromise, check_datamodule


def sensors(count=300, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"date": pd.date_range("2024-01-13 22:00", periods=count, freq="min")})
    frame["heat"], frame["light"] = random.normal([[20], [400]], [[2], [90]], (2, count)).round(3)
    return frame.assign(label=np.where(frame.light + random.normal(0, 30, count) > 400, "in", "out"))


def windows(frame, path="t.csv", **options):
    if frame is not None:
        frame.to_csv(path, index=False)
    return ready(WindowDataModule(path, **{"window": 5, "batch_size": 64} | options))


def span(id):
    return tuple(map(int, re.fullmatch(r".*:(\d+)-(\d+)", id).groups()))


def fed(module, split):
    """By id: each window in the table's own units, and its label."""
    ids, statistics = list(sides(module)), module.for_training().statistics
    return {
        ids[row]: (input[:length].numpy() * statistics["std"] + statistics["mean"], label)
        for batch in getattr(module, f"{split}_dataloader")()
        for row, input, length, label in zip(*map(batch.get, ("row", "input", "length", "label")), strict=True)
    }


def findings(module):
    return " ".join(finding.text for finding in module.for_training().findings)


def scored(module, path, **options):
    other = WindowDataModule(path, **{"window": 5} | options)
    other.load_state_dict(module.state_dict())
    prepared = unseen(other.decode_samples(), other.restored_run(), other)
    return [span(id) for id in prepared.samples.texts("id", prepared.rows_in("test"))]


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_no_step_is_on_two_sides_and_no_window_spans_a_gap_or_two_series(seed):
    random = np.random.default_rng(seed)
    window, stride, horizon = (int(random.integers(*ends)) for ends in ((1, 9), (1, 11), (0, 5)))
    apart = ["group_column", "series_column"][seed % 2]
    lengths = random.integers(300, 400, 5)
    times = [np.cumsum(np.where(random.random(n) < 0.02, random.integers(2, 9, n), 1)) for n in lengths]
    frame = pd.DataFrame({"who": np.repeat(list("abcde"), lengths), "t": np.concatenate(times)})
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    frame["row"] = frame["label"] = frame.index
    frame["noise"] = random.random(len(frame))
    options = {apart: "who", "time_column": "t", "feature_columns": ["row", "noise"], "target": "numbers"}
    options |= {"fold": (seed % 3, 3), "val_fraction": 0.3} if seed % 4 > 1 else {}
    module = windows(frame, window=window, stride=stride, horizon=horizon, **options)

    target, used = module.for_training().target, {}
    for split in ("train", "val", "test"):
        used[split] = set()
        for id, (values, label) in fed(module, split).items():
            rows, later = values[:, 0].round().astype(int), round(label.item() * target.deviations[0] + target.means[0])
            assert span(id) == (rows[0] + 1, rows[-1] + 1)
            assert len(set(frame.who.to_numpy()[[*rows, later]])) == 1
            assert np.diff(frame.t.to_numpy()[[*rows, later]]).tolist() == [1] * (window - 1) + [horizon]
            used[split] |= {*rows, later}
    train, val, test = (frame.loc[list(rows)] for rows in used.values())
    assert len(set.union(*used.values())) == len(train) + len(val) + len(test)
    if apart == "group_column":
        assert pd.concat([train, val, test]).who.nunique() == sum(one.who.nunique() for one in (train, val, test))
    else:
        assert train.t.max() < val.t.min() <= val.t.max() < test.t.min()

    in_order = frame.sort_values(["who", "t"]).index.tolist()
    listed = {at for id in sides(module) for at in range(*np.add([in_order.index(n - 1) for n in span(id)], (0, 1)))}
    assert len(listed) == len(frame)


def test_steps_are_split_first_and_each_counts_once_in_the_statistics():
    frame = sensors(200)
    module = windows(frame, window=10)
    spans = {split: [span(id) for id, side in sides(module).items() if side == split] for split in ("val", "test")}
    assert [(one[0], one[-1]) for one in spans.values()] == [((141, 150), (161, 170)), ((171, 180), (191, 200))]
    assert notes(module)["t.csv:135-144"] == "has steps on both sides of a cut"
    trained = frame[["heat", "light"]][:140]
    assert np.allclose([module.mean, module.std], [trained.mean(), trained.std(ddof=0)])


def test_missing_values_are_filled_from_the_past_alone_and_counted():
    frame = sensors().assign(who=["a"] * 150 + ["b"] * 150).astype({"heat": object})
    frame.loc[[3, 4, 20, 150], "heat"] = ["", "ERR", -9999, "NA"]
    frame.loc[7, "date"] = None
    module = windows(frame, series_column="who", time_column="date", val_fraction=0, test_fraction=0)
    got = fed(module, "train")
    assert np.allclose(got["t.csv:2-6"][0][:, 0], frame.heat[[1, 2, 2, 2, 5]].astype(float))
    assert np.isclose(got["t.csv:17-21"][0][-1, 0], frame.heat[19])
    assert np.isclose(got["t.csv:151-155"][0][0, 0], module.mean[0])
    assert "4 missing values filled" in findings(module)
    assert "-9999 in heat" in findings(module)
    assert notes(module)["t.csv:8-8"].endswith("1, with no time")
    assert "-9999" not in findings(windows(frame, fill_values=[]))


def test_what_is_no_feature_is_listed():
    frame = sensors().assign(No=range(1, 301), hour=np.arange(300) % 24, remark="fine", blank=None, subject=1)
    frame["unix"] = 1.7e9 + 60 * np.arange(300)
    said = findings(module := windows(frame))
    assert module.for_training().statistics["features"] == ["heat", "light", "hour"]
    assert "No (a row number), remark (not numbers), blank (empty), subject (an id), unix (a time)" in said


def test_the_label_is_a_feature_only_with_a_horizon():
    frame = sensors()
    module = windows(frame, horizon=2)
    assert module.for_training().statistics["features"] == ["heat", "light", "label=in", "label=out"]
    values, label = fed(module, "train")["t.csv:4-8"]
    assert values[:, 2].round().tolist() == (frame.label[3:8] == "in").tolist()
    assert module.classes[label] == frame.label[9]
    with pytest.raises(DataError, match="only with a horizon"):
        windows(frame, feature_columns=["heat", "Label"])


def test_each_step_has_its_label():
    frame = sensors()
    frame.loc[2, "label"] = None
    module = windows(frame, target="steps", stride=5)
    assert (
        fed(module, "train")["t.csv:1-5"][1].tolist() == frame.label[:5].map({"in": 0, "out": 1}).fillna(-100).tolist()
    )


def test_weekends_and_a_clock_that_wavers_are_no_gaps():
    frame = sensors()
    for dates in (pd.bdate_range("2024-01-01", periods=300), frame.date + pd.to_timedelta(np.arange(300) % 3, "s")):
        assert "gap" not in findings(windows(frame.assign(date=dates)))
    assert "1 gap" in findings(windows(frame.drop(50)))
    assert "gap" not in findings(windows(frame.drop(50), max_gap=120))


@pytest.mark.parametrize("interleaved", [True, False])
def test_series_that_share_their_times_are_not_mixed(interleaved):
    frame = pd.concat([sensors(seed=seed).assign(room=f"room {seed}") for seed in range(2)])
    frame = frame.sort_values("date") if interleaved else frame
    with pytest.raises(DataError, match="series_column or group_column to 'room'"):
        windows(frame)
    assert len(sides(windows(frame, series_column="room"))) == 2 * 296


def recordings(count, root="moves"):
    for label in ("run", "walk"):
        Path(root, label).mkdir(parents=True)
        for n in range(count):
            sensors(60 + n, [n, len(label)]).drop(columns="label").to_csv(f"{root}/{label}/{n}.csv", index=False)
    Path(root, "README.txt").write_text("Moves, by class")
    return root


@pytest.mark.parametrize("window", [5, None])
def test_a_recording_with_one_label_stays_whole(window):
    module = windows(None, recordings(7), window=window)
    files = {(id.split(":")[0], side) for id, side in sides(module).items() if side != "skipped"}
    assert len(files) == 14
    assert len({(file.split("/")[0], side) for file, side in files}) == 6
    assert len(set(module.for_training().groups[module.for_training().rows_in("test")])) == 2
    assert "class folder" in notes(module)["README.txt"]
    for id, (values, label) in fed(module, "val").items():
        written = pd.read_csv(f"moves/{id.split(':')[0]}")[["heat", "light"]]
        assert np.allclose(values, written[span(id)[0] - 1 : span(id)[1]] if window else written)
        assert id.startswith(module.classes[label])


@pytest.mark.parametrize("options", [{}, {"horizon": 2}, {"whole_series": True}])
def test_a_series_that_is_too_short_for_any_window_is_listed_with_that_reason(options):
    frame = sensors(604).assign(who=[*np.repeat(list("abcdef"), 100), *"gggg"]).drop(columns="date")
    module = windows(frame, series_column="who", **options)
    assert notes(module)["t.csv:601-604"].startswith("its series is too short for a window")
    assert "too short for a window" in findings(module)
    assert sum("too short" in note for note in notes(module).values()) == 1


def test_one_recording_for_each_class_is_cut_only_on_request():
    with pytest.raises(DataError, match=r"no fair split.*whole_series to false"):
        windows(None, recordings(1))
    module = windows(None, "moves", whole_series=False)
    assert len({(id.split("/")[0], side) for id, side in sides(module).items() if side != "skipped"}) == 6
    assert "says little about new ones" in findings(module)


def test_a_given_split_is_kept_and_folds_walk_forward():
    Path("parts").mkdir()
    frame = sensors(400)
    frame[:300].to_csv("parts/train.csv", index=False), frame[300:].to_csv("parts/test.csv", index=False)
    module, tested = windows(None, "parts"), []
    assert all((side == "test") == id.startswith("test") for id, side in sides(module).items())
    for number in range(3):
        prepared = fold(module, number, 3)
        train, val, test = (prepared.samples.texts("id", prepared.rows_in(one)) for one in ("train", "val", "test"))
        assert span(train[-1])[1] < span(val[0])[0] < span(val[-1])[1] < span(test[0])[0]
        tested += test
    assert len(set(tested)) == len(tested) == 3 * 71
    assert all(id.startswith("train") for id in tested)


def test_steps_that_come_twice_are_not_scored():
    frame = sensors(400).drop(columns="date")
    frame.iloc[370:] = frame.iloc[100:130]
    assert max(span(id)[1] for id, side in sides(windows(frame)).items() if side == "test") == 370


@pytest.mark.parametrize("coarse", [False, True])
def test_a_run_is_never_scored_on_its_steps_however_the_table_has_changed(coarse):
    frame = sensors(1400)
    if coarse:  # a switch and no clock, so that any one step is like hundreds of others
        frame = pd.DataFrame({"switch": (frame.light // 50 % 5 == 0) * 1, "label": frame.label})
    module = windows(frame[:1000])
    tested = [span(id) for id, side in sides(module).items() if side == "test"]
    frame.to_csv("t.csv", index=False)
    assert scored(module, "t.csv") == tested
    frame[203:].iloc[:, ::-1].to_parquet("later.parquet")
    later = [first + 203 for first, _ in scored(module, "later.parquet")]
    assert 851 <= later[0] <= 851 + 20 * coarse
    assert later == list(range(later[0], 1397))


def test_neighbours_count_as_one_and_more_so_where_labels_change_slowly():
    def units(labels):
        prepared = windows(sensors(4000).assign(label=labels)).for_training()
        groups = prepared.groups[prepared.rows_in("test")]
        assert np.count_nonzero(np.diff(groups)) == len(set(groups)) - 1
        return len(set(groups))

    random = np.random.default_rng(0)
    assert units(random.integers(0, 2, 4000)) == 20
    assert units(random.integers(0, 2, 20).repeat(200)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 60}, "no window fits in the 45 steps of val"),
        ({"window": 400}, "at most 300"),
        ({"label_column": "state"}, "no column named 'state'.*'light'"),
        ({"feature_columns": ["wind"]}, "'wind' is not there"),
        ({"target": "numbers"}, "no numbers"),
        ({"target": "steps", "horizon": 1}, "horizon"),
        ({"split_from": "earlier"}, "split_column"),
        ({"label_column": 3}, "has a header"),
    ],
)
def test_what_cannot_work_gets_a_message(options, message):
    with pytest.raises(DataError, match=message):
        windows(sensors(), **options)


@pytest.mark.slow
def test_the_module_keeps_the_promises_and_a_leak_in_its_statistics_would_show(monkeypatch):
    check_datamodule(module := windows(sensors(), target="steps"))
    assert same_batches(module.train_dataloader(), windows(None, target="steps", num_workers=2).train_dataloader())
    assert torch.equal(module.dataset("val")[0]["input"], next(iter(module.val_dataloader()))["input"][0])
    fit = Windows.step_statistics
    monkeypatch.setattr(
        Windows, "step_statistics", lambda windows, rows, clip: fit(windows, windows.steps.held(), clip)
    )
    with pytest.raises(BrokenPromise, match="test steps changes mean"):
        check_datamodule(module)
