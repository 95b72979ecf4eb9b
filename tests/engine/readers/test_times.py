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


def test_a_month_after_the_year_is_no_decimal():
    column = column_of([f"{day.year}.{day.month}" for day in DAYS])
    with pytest.raises(DataError, match=r"'%Y\.%m'"):
        read_times(column)
    assert np.all(np.diff(read_times(column, "%Y.%m")) >= 0)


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
