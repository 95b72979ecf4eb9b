import logging
import sys

import pytest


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
