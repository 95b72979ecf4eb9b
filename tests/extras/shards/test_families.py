"""Other people's shards are searched for altered copies too."""

from pathlib import Path

import pytest
import webdataset
from makers import notes, photo, ready
from PIL import ImageOps

from feedline import ShardDataModule
from feedline.extras.shards.stream import StreamStore


@pytest.mark.slow
def test_a_mirrored_test_photo_is_found_with_no_second_pass_and_only_once(monkeypatch):
    Path("shards").mkdir()
    with webdataset.ShardWriter("shards/a-%d.tar", maxcount=20, verbose=0) as writer:
        for n in range(26):
            writer.write({"__key__": f"{n}", "jpg": ImageOps.mirror(photo(1)) if n == 25 else photo(n), "cls": n % 2})
    fetched, read = [], StreamStore._read
    monkeypatch.setattr(StreamStore, "_read", lambda self, rows: fetched.extend(rows) or read(self, rows))
    for most in (6, 0):
        fetched.clear()
        module = ShardDataModule("shards", shards={"train": "a-0.tar", "test": "a-1.tar"})
        module.decode_samples()
        assert len(fetched) <= most
    assert notes(ready(module)) == {"a-0.tar/1": "a copy across the given split: a-1.tar/25 stays in test"}
