import errno
import os
from pathlib import Path

import pytest

from feedline import DataError
from feedline.engine.files import written


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir])
def test_a_failed_write_leaves_what_was_there_and_no_draft(make):
    Path("kept").write_text("old")
    with pytest.raises(DataError, match="kept cannot be written: No space"), written(Path("kept")) as draft:
        make(draft)
        raise OSError(errno.ENOSPC, "No space left on device")
    assert os.listdir() == ["kept"] and Path("kept").read_text() == "old"


def test_a_file_appears_only_once_it_is_whole():
    with written(Path("new/file")) as draft:
        draft.write_text("all")
        assert not Path("new/file").exists()
    assert os.listdir("new") == ["file"] and Path("new/file").read_text() == "all"


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_and_pipes_are_written_through():
    Path("link").symlink_to("real"), os.mkfifo("pipe")
    with written(Path("link")) as draft:
        draft.write_text("all")
    with written(Path("pipe")) as draft:
        assert draft == Path("pipe")
    assert Path("link").is_symlink() and Path("real").read_text() == "all" and Path("pipe").is_fifo()
