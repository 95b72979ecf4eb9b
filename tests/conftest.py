"""Fixtures for all tests. Those in this folder itself are yours. `engine/`, `extras/` and `released/` test the rest."""

import gc
import logging
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session", autouse=True)
def without_collecting_imports():
    """What torch and the like made at import never dies, and searching it for garbage slows every test."""
    gc.freeze()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")  # several processes talk over the loopback interface
    logging.getLogger("feedline").setLevel(logging.NOTSET)  # the benchmark silences it for the rest of its process
    yield
    sys.modules.pop("mine", None)  # the module of a user's own, which many tests write


@pytest.fixture
def photos():
    """60 images of noise as `CLASS/PATIENT_N.png`, three of each patient. Those of cats are red, and of dogs green."""
    random = np.random.default_rng(0)
    for number in range(60):
        patient = number // 3
        pixels = random.integers(0, 150, (20, 24, 3), np.uint8)
        pixels[..., patient % 2] += 100
        path = Path("photos", ["cat", "dog"][patient % 2], f"p{patient}_{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return Path("photos")
