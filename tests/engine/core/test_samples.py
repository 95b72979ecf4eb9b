import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from feedline import Samples
from feedline.engine.readers import tables
from feedline.engine.samples import Reason


@pytest.mark.parametrize("labels", [[1, 2, None], [0.5, 2.25, None], [["a"], [], ["a", "b"]], [True, False, True]])
def test_numbers_and_lists_keep_their_types(labels, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CELLS", 1)
    Path("t.jsonl").write_text("".join(json.dumps({"id": n, "label": one}) + "\n" for n, one in enumerate(labels)))
    pd.DataFrame({"id": range(3), "label": pd.Series(labels, dtype=object)}).to_parquet("t.parquet")
    read = [tables.read_table(Path(name), {"label": "label"}, ["label"])["label"] for name in ("t.jsonl", "t.parquet")]
    for column in (labels, *read):
        assert repr(Samples(range(3), column)["label"].to_pylist()) == repr(labels)


def test_a_label_reads_as_a_person_would_type_it():
    for labels in ([7, "b", None], np.array([7.0, np.nan, 0.5]), pd.Series([7, None, 1], dtype="Int64")):
        assert Samples(range(3), labels).texts("label")[0] == "7" and "" in Samples(range(3), labels).texts("label")


def test_notes_give_a_new_table_and_a_row_keeps_its_first_reason():
    before, one, other, remark = Samples("abc"), Reason("one"), Reason("other"), Reason("odd", skips=False)
    after = before.with_notes(remark.at(np.array([0]), ["very"]), one.at(np.array([0])), other.at(np.array([0, 1])))
    assert after.said == {0: "odd: very; one", 1: "other"} and after.used.tolist() == [2]
    assert not before.said and not before.skipped.any()
