from datetime import datetime, timedelta

import numpy as np
import pytest
from makers import fold, image_folders, images, notes, sides, write_table

from feedline import DataError
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import strings
from feedline.engine.split.timeline import split_times

MOMENTS = [datetime(2023, 11, 3, 9, 5, 7) + timedelta(days=9 * n, hours=n) for n in range(14)]


def read(*cells, time_format=None):
    return read_times(strings(cells), time_format)


@pytest.mark.parametrize("seed", range(30))
def test_the_past_comes_first_and_no_group_or_moment_crosses(seed):
    random = np.random.default_rng(seed)
    keys = random.integers(0, 40, 600)
    times = np.round(keys * (seed % 3) + random.uniform(0, 4 + seed, 600))
    part = split_times(times, keys, (0.7, 0.15, 0.15))
    assert times[part == 0].max() < times[part == 1].min() <= times[part == 1].max() < times[part == 2].min()
    assert len(set(zip(keys[part >= 0], part[part >= 0], strict=True))) == len(set(keys[part >= 0]))
    assert np.mean(part >= 0) > 0.25


def test_without_groups_no_row_is_dropped():
    part = split_times(np.arange(200) // 2, np.arange(200), (0.7, 0.15, 0.15))
    assert np.bincount(part).tolist() == [140, 30, 30]


@pytest.mark.parametrize(
    "written",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d", "%Y%m%d", "%Y_%m_%d", "%Y.%m.%d", "%Y%m%d_%H%M%S"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d-%m-%y", "%m/%d/%y %I:%M %p", "%Y-%m-%d_%H-%M-%S"),
        *("%d %B %Y", "%b %d, %Y", "%d-%b-%y", "%A, %d %b %Y", "%Y年%m月%d日"),
    ],
)
def test_dates_are_read_as_people_write_them(written):
    assert np.all(np.diff(read(*(moment.strftime(written) for moment in MOMENTS))) > 0)


def test_numbers_zones_and_mixed_spellings_are_put_in_order():
    assert read("9", "10", "2.5").tolist() == [9, 10, 2.5]
    assert np.all(np.diff(read("2024-01-01T12:00+09:00", "2024-01-01T08:00Z", "13/01/2024", "2024-02-01")) > 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("01/02/2024", "03/04/2024"), "day.*month.*time_format"),
        (("13/02/2024", "02/13/2024"), "mix"),
        (("2024-01-01", "soon"), "row 2.*'soon'"),
        (("2024-01-01", "31/02/2024"), "row 2"),
        (("March 3", "April 5"), "row"),
        (("31012024", "01022024"), "time_format"),
        (("24/01/31", "24/02/01", "24/02/02"), "year could be first or last"),
    ],
)
def test_times_that_could_be_misread_get_a_message(cells, message):
    with pytest.raises(DataError, match=message):
        read(*cells)


def test_time_format_settles_day_and_month():
    assert np.diff(read("02/01/2024", "01/02/2024", time_format="%d/%m/%Y")) > 0


def diary():
    image_folders()
    rows = [[f"{c}/{n}.png", c, "" if n else c, f"{MOMENTS[n]:%d.%m.%Y}"] for c in ("cat", "dog") for n in range(14)]
    rows[13][2] = rows[1][2] = "cat"
    return write_table("photos/diary.csv", [["path", "label", "group", "day"], *rows])


def test_rows_dropped_to_keep_both_promises_are_listed():
    module = images(diary(), time_column="day")
    assert [id for id, side in sides(module).items() if side == "test"] == ["cat/12.png", "dog/12.png", "dog/13.png"]
    assert "another period" in notes(module)["cat/13.png"]


def test_folds_walk_forward():
    module = images(diary(), time_column="day")
    days, tested = np.tile(np.arange(14), 2), []
    for number in range(3):
        train, val, test = (days[fold(module, number, 3).rows_in(split)] for split in ("train", "val", "test"))
        assert train.max() < val.min() <= val.max() < test.min()
        assert test.min() > max(tested, default=0)
        tested += list(test)
