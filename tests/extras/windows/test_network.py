from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from makers import PROJECT, QUICK, command, metrics, read_csv, weights

import feedline


@pytest.mark.slow
@pytest.mark.parametrize("back", [0, 1])
def test_a_plain_rule_answers_unless_the_network_is_better(back, capsys):
    """The label is the level of x now, or whether it has swung widely since the step before."""
    random = np.random.default_rng(0)
    label = random.integers(0, 2, 60).repeat(15)
    x = random.normal(0, 0.1, 900) + label * (np.resize([1, -1], 900) if back else 1)
    pd.DataFrame({"other": random.normal(size=900), "x": x, "label": label}).to_csv("t.csv", index=False)
    data = "--config", PROJECT / "configs/windows.yaml", "--data.root", "t.csv", "--data.window", 2
    command("train", *data, *QUICK, "--trainer.max_epochs", 4, "--model.lr", 0.02, "--out", "run")
    assert weights("run", "best")["net.rule"][:-1].any(dim=1).tolist() == [False, not back]
    assert metrics("run")["test"]["accuracy"] > 0.85
    assert ("The network answers" if back else "regression on the last step's x answers") in capsys.readouterr().out
    command("train", *data, *QUICK, "--data.linear_rules", False, "--out", "without")
    assert not weights("without", "best")["net.rule"].any() and "The network answers" in capsys.readouterr().out

    Path("t.csv").rename("new.csv")
    predicted = feedline.load("run/checkpoints/best.ckpt").predict(["new.csv"]).set_index("id").prediction
    assert all(
        predicted[line["id"].replace("t", "new")] == line["prediction"] for line in read_csv("run/predictions.csv")
    )
