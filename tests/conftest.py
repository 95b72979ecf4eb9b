import logging
import sys
from pathlib import Path

import pinned
import pytest

OURS = [Path(__file__).with_name(name) for name in ("engine", "extras")]


@pytest.fixture(autouse=True)
def with_a_pinned_model(request, monkeypatch):
    """The tests in this folder itself are the owner's, and use `models/` as it is."""
    if any(map(request.path.is_relative_to, OURS)):
        pinned.pin(monkeypatch.setattr)
        monkeypatch.setenv("TESTS_PIN_THE_MODEL", "1")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)  # the module of a user's own, which many tests write


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(autouse=True)
def with_the_log_heard():
    """The benchmark silences it for the rest of its process."""
    logging.getLogger("feedline").setLevel(logging.NOTSET)
