"""One sensor table, in the forms in which people and programs save it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import ready

from feedline import DataError, WindowDataModule

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "date": pd.date_range("2024-01-13 23:30", periods=60, freq="min"),
        "heat": RANDOM.normal(0, 9, 60).round(2),
        "air": RANDOM.normal(1000, 200, 60).round(1),
        "damp": RANDOM.integers(20_001, 29_999, 60) / 1000,
        "label": RANDOM.integers(0, 2, 60),
    }
).drop(20)
CSV = FRAME.to_csv(index=False)
AS_R = FRAME.to_csv(index_label=False, quoting=2)
SPLIT_TIME = FRAME.assign(time=FRAME.date.dt.strftime("%H.%M.%S"), date=FRAME.date.dt.strftime("%d/%m/%Y"))
FORMS = {
    "R": AS_R,
    "R with spaces": FRAME.to_csv(index_label=False, quoting=2, sep=" "),
    "R through a spreadsheet": AS_R.replace('"', "").replace("\n", ",\n", 1),
    "pandas": FRAME.to_csv(),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.assign(air=FRAME.air.map("{:,}".format)).to_csv(index=False),
    "German": FRAME.assign(air=FRAME.air.map("{:,}".format)).to_csv(index=False, sep="\t").translate({44: 46, 46: 44}),
    "aligned": FRAME.to_string(index=False),
    "aligned with row numbers": FRAME.to_string(),
    "NumPy": "# " + FRAME.assign(date=FRAME.date.astype("int64")).to_csv(index=False, sep=" "),
    "titles": "\ufeffThe label of each date\nRate,60,,,\n,,,,\n" + CSV.replace("\n", "\r\n") + ",,,,\n",
    "date and time apart": SPLIT_TIME.to_csv(index=False, sep=";", decimal=",", lineterminator=";;\n"),
    "American dates": FRAME.to_csv(index=False, date_format="%m/%d/%y %I:%M %p"),
    "a clock alone": FRAME.rename(columns={"date": "Time"}).to_csv(index=False, date_format="%H:%M:%S"),
    "newest first": FRAME[::-1].to_csv(index=False),
    "shuffled": FRAME.sample(frac=1, random_state=0).to_csv(),
    "many empty columns": FRAME.to_csv(index=False, lineterminator="," * 9 + "\n"),
    "two exports": FRAME[:30].to_csv(index=False) + FRAME[30:].to_csv(index=False),
}


def read(path, **options):
    module = ready(WindowDataModule(path, window=3, val_fraction=0, test_fraction=0, **options))
    prepared = module.for_training()
    rows = prepared.rows_in("train")
    assert len(rows) == 18 + 37  # on either side of the gap
    steps = np.stack([prepared.decoded.store[row]["input"][-1] for row in rows])
    expected = FRAME.drop([0, 1, 21, 22])
    assert np.allclose(steps, expected[["heat", "air", "damp"]])
    assert prepared.labels[rows].tolist() == expected.label.tolist()


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_like_the_clean_table(form):
    Path("t.txt").write_bytes(FORMS[form].encode())
    read("t.txt")


def test_other_formats_and_a_table_with_no_header():
    FRAME.to_excel("t.xlsx", startrow=2), FRAME.to_parquet("t.parquet")
    FRAME.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    for name in ("t.xlsx", "t.parquet", "t.jsonl"):
        read(name)
    FRAME.to_csv("t.csv", index=False, header=False)
    read("t.csv", time_column=0, label_column=4)


def test_values_close_together_and_far_from_zero_keep_their_differences():
    pd.DataFrame({"x": 1e9 + FRAME.heat, "label": FRAME.label}).to_csv("t.csv", index=False)
    module = ready(WindowDataModule("t.csv", window=59, val_fraction=0, test_fraction=0, target="numbers"))
    assert np.allclose(
        module.dataset("train")[0]["input"][:, 0] * module.std, FRAME.heat - FRAME.heat.mean(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FRAME[["damp", "label"]].to_csv(index=False, sep=";", decimal=",", float_format="%.3f"), "Set decimal"),
        (FRAME[:20].to_csv(index=False, date_format="01/02/2024 %H:%M"), "day.*month.*time_format"),
        (FRAME.rename(columns={"heat": "time"}).drop(columns="date").to_csv(index=False), "back and forth"),
        (FRAME.assign(note="x").drop(columns="date").to_csv(index_label="id").replace("note", ""), "a name too few"),
        (CSV.replace("air", "Heat"), "several columns are named 'heat'"),
        (CSV + "Total,1,2,3,4\n", "row 60.*'Total'"),
    ],
    ids=range(6),
)
def test_a_table_that_could_be_misread_gets_a_message(content, message):
    Path("t.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read("t.csv")
