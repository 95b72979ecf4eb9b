"""One spike does not flatten a feature."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from makers import notes, ready

from feedline import ArrayDataModule, SequenceDataModule, TextDataModule
from feedline.engine.spikes import is_spike, spike_bounds


@pytest.mark.parametrize(("module", "shape"), [(SequenceDataModule, (50, 2)), (ArrayDataModule, (2, 8, 8))])
@pytest.mark.parametrize("split", ["train", "test"])
def test_in_arrays_it_is_clipped_and_counted(module, shape, split):
    random = np.random.default_rng(0)
    for part in ("train", "test"):
        for n in range(40):
            array = random.normal(size=shape)
            array.flat[0] += 8388607 * (part == split and n == 0)
            Path(f"set/{part}/{n % 2}").mkdir(parents=True, exist_ok=True)
            np.save(f"set/{part}/{n % 2}/{n}.npy", array)
    data = ready(module("set", val_fraction=0))
    assert data.std.max() < 2
    assert list(notes(data)) == [f"{split}/0/0.npy"] and "1 value clipped" in notes(data)[f"{split}/0/0.npy"]
    assert 10 < max(batch["input"].max() for batch in data.make_loader(split)) < 100
    unclipped = ready(module("set", val_fraction=0, clip_spikes=False))
    assert not notes(unclipped) and (unclipped.std.max() > 1000) == (split == "train")


def test_in_a_feature_column():
    age = np.append(np.random.default_rng(0).normal(50, 10, 999), 8388607)
    table = pd.DataFrame({"text": [f"word{n}" for n in range(1000)], "label": np.arange(1000) % 2, "age": age})
    table.to_csv("t.csv", index=False)
    data = ready(TextDataModule("t.csv", feature_columns=["age"], val_fraction=0, test_fraction=0))
    features = torch.cat([batch["features"] for batch in data.train_dataloader()])
    assert features.quantile(0.84) - features.median() > 0.4
    assert "1 value of age clipped" in notes(data)["t.csv:1000"]


def test_heavy_tails_rare_flags_and_rare_events_are_no_spikes():
    random = np.random.default_rng(0)
    rare = random.random(20_000) < 0.004
    events = random.normal(0, 0.1, 20_000) + rare * random.uniform(100, 200, 20_000)
    values = np.stack([random.lognormal(0, 1.5, 20_000), rare, events], axis=1)
    assert not is_spike(values, spike_bounds(values)).any()
    values[5] = 8388607
    assert is_spike(values, spike_bounds(values)).sum(axis=0).tolist() == [1, 1, 1]
