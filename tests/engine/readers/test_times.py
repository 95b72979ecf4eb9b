import datetime
import re

import numpy as np
import pytest

from feedline import DataError
from feedline.engine.readers.times import read_times
from feedline.engine.samples.columns import column_of

DAYS = [datetime.date(2019, 6, 1) + datetime.timedelta(3 * n) for n in range(400)]


@pytest.mark.parametrize("as_saved", [str, float])
@pytest.mark.parametrize("form", ["%m.%Y", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y", "%m%Y"])
def test_dates_that_look_like_numbers_ask_and_the_answer_orders_them(form, as_saved):
    column = column_of([as_saved(day.strftime(form)) for day in DAYS])
    with pytest.raises(DataError, match=r"time_format.*number") as refusal:
        read_times(column)
    assert form in re.findall("'(%.*?)'", str(refusal.value))
    assert np.all(np.diff(read_times(column, form)) >= 0)
    assert read_times(column, "number").tolist() == [float(day.strftime(form)) for day in DAYS]


@pytest.mark.parametrize("between", [".", ""])
def test_a_month_after_the_year_needs_no_leading_zero(between):
    column = column_of([f"{day.year}{between}{day.month}" for day in DAYS])
    with pytest.raises(DataError, match=re.escape(f"'%Y{between}%m'")):
        read_times(column)
    assert np.all(np.diff(read_times(column, f"%Y{between}%m")) >= 0)


@pytest.mark.parametrize(
    "values",
    [
        [day.strftime("%Y%m%d") for day in DAYS],
        [day.strftime("%Y%m") for day in DAYS],
        [day.strftime("%Y.%m") for day in DAYS],
        range(1990, 2025),
        range(2001, 2013),
        range(1, 2000),
        [n / 4 for n in range(8000, 8100)],
        [n / 10 for n in range(500)],
        range(1_700_000_000, 1_700_009_000, 60),
    ],
)
def test_numbers_that_grow_with_time_are_not_questioned(values):
    assert read_times(column_of(values)).tolist() == list(map(float, values))


@pytest.mark.parametrize(
    ("written", "time_format"),
    [
        (["2024-03-31 01:00 CET", "2024-03-31 03:00 CEST", "2024-03-31 04:00 CEST"], None),
        (["Sun Nov 03 01:00:00 EDT 2024", "Sun Nov 03 01:00:00 EST 2024", "Sun Nov 03 02:00:00 EST 2024"], None),
        (["1/13/2024 11:00 PM IST", "1/14/2024 12:00 AM IST", "1/14/2024 1:00 AM IST"], None),
        (["31.12.2024 23:00", "31.12.2024 24:00", "01.01.2025 01:00"], None),
        (["2024-01-31T23:00:00", "2024-01-31T24:00:00", "2024-02-01T01:00:00"], None),
        (["2024-01-31 23", "2024-01-31 24", "2024-02-01 1"], "%Y-%m-%d %H"),
    ],
)
def test_zones_and_the_hour_24_are_read(written, time_format):
    assert np.diff(read_times(column_of(written), time_format)).tolist() == [3600, 3600]


def test_several_zones_that_are_not_known_are_named():
    with pytest.raises(DataError, match=r"several zones \(IDT, IST\)"):
        read_times(column_of(["2024-03-01 01:00 IST", "2024-06-01 01:00 IDT"]))
