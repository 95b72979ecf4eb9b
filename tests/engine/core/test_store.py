import errno
import gc
import importlib
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL
import pyarrow as pa
import pytest
from makers import column, image_folders, images, notes, pixels, ready, same_batches, save, stored

import feedline
from feedline import DataError, ImageDataModule, Samples
from feedline.engine.cache import Decoded, build
from feedline.engine.cache import disk as cache
from feedline.engine.cache.readers import Files, WithTarget, decode_paired
from feedline.engine.images import modality as datamodule


@pytest.fixture
def decoded(monkeypatch):
    """Sets up a module, checks it against one with no cache, and returns the ids that it had to decode."""
    calls, read = [], Files.read
    monkeypatch.setattr(
        Files, "read", lambda self, path: calls.append(str(path.relative_to("photos"))) or read(self, path)
    )

    def run(**options):
        calls.clear()
        module = images(**options)
        ids, fresh = sorted(calls), images(**options, cache_dir=None)
        assert all(
            np.array_equal(stored(module, row), stored(fresh, row)) for row in range(len(fresh.for_training().samples))
        )
        return ids

    return run


def cache_bytes():
    return sum(path.stat().st_size for path in Path(".cache").rglob("*") if path.is_file())


def test_only_what_changed_is_decoded_again(decoded):
    root = image_folders()
    assert len(decoded()) == 28
    assert decoded() == []
    save(root / "cat/new.png", pixels(1))
    (root / "dog/3.png").unlink()
    (root / "dog/4.png").rename(root / "cat/moved.png")
    assert decoded() == ["cat/new.png"]
    assert decoded(jitter=0.5, batch_size=3, split_seed=2) == []


@pytest.mark.parametrize("pause", [0, 0.1])
def test_a_file_rewritten_with_the_same_size_and_time_is_noticed(decoded, pause):
    path = save(image_folders() / "cat/a.bmp", pixels(1))
    time.sleep(pause)  # long enough for the file's status to be trusted
    decoded()
    before = path.stat()
    save(path, pixels(2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(pause)
    assert path.stat().st_size == before.st_size
    assert decoded() == ["cat/a.bmp"]


def test_a_changed_option_library_or_decoder_is_noticed(decoded, monkeypatch):
    image_folders()
    decoded()
    assert len(decoded(size=12)) == 28
    monkeypatch.setattr(PIL, "__version__", "99")
    assert len(decoded(size=12)) == 28
    monkeypatch.setattr(datamodule, "CODE", 0)
    assert len(decoded(size=12)) == 28


@pytest.mark.parametrize("name", ["data", "index.npz"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "zeroed", "deleted"])
@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt_unasked(decoded, name, damage):
    image_folders()
    decoded()
    (path,) = Path(".cache").rglob(name)
    whole, half = path.read_bytes(), path.stat().st_size // 2
    time.sleep(0.02)
    path.write_bytes({"cut": whole[:half], "zeroed": whole[:half] + bytes(len(whole) - half)}.get(damage, b""))
    if damage == "deleted":
        path.unlink()
    assert decoded()
    assert decoded() == []


@pytest.mark.slow
def test_superseded_entries_are_reclaimed_while_an_earlier_run_reads_on():
    earlier = images(image_folders())
    expected, size = list(earlier.val_dataloader()), cache_bytes()
    for seed in range(1, 6):
        images(image_folders(seed=seed))
    assert cache_bytes() < 1.3 * size
    for side in range(12, 16):
        images(size=side)
    assert cache_bytes() < 2 * size
    images(Path("photos").rename("moved"))
    assert cache_bytes() < 1.3 * size
    assert same_batches(expected, earlier.val_dataloader())


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="finds the open files as Linux lists them")
@pytest.mark.parametrize("in_use", [False, True])
@pytest.mark.slow
def test_the_cache_stays_whole_where_an_open_file_cannot_be_replaced(decoded, monkeypatch, in_use):
    replace = Path.replace

    def as_on_windows(source, target):
        if {source.resolve(), target.resolve()} & {link.resolve() for link in Path("/proc/self/fd").iterdir()}:
            raise PermissionError(errno.EACCES, "The file is being used")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    earlier, size = images(image_folders()), cache_bytes()
    if not in_use:
        del earlier
        gc.collect()
    image_folders(seed=1)
    assert [len(decoded()), len(decoded())] == [28, 0]
    assert cache_bytes() < (2.1 if in_use else 1.1) * size


@pytest.mark.parametrize("fault", ["no room", "fills up", "read-only"])
def test_without_a_usable_disk_it_says_so_and_the_batches_are_the_same(fault, monkeypatch, caplog):
    root = image_folders()
    expected = list(images(cache_dir=None, jitter=0.2).train_dataloader())

    def fail(*_, **__):
        raise OSError(errno.EROFS, "refused")

    if fault == "no room":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=build.DISK_RESERVE + 5000))
    else:
        monkeypatch.setattr(*((cache.Cache, "append") if fault == "fills up" else (Path, "mkdir")), fail)
    module = images(jitter=0.2)
    assert "on the fly" in caplog.text
    assert same_batches(expected, module.train_dataloader())
    shutil.copy(root / "cat/0.png", root / column(module, "id")[module.for_training().rows_in("train")[-1]])
    with pytest.raises(DataError, match="changed since the run began"):
        list(module.train_dataloader())


@dataclass(eq=False)
class Own(ImageDataModule):
    size: int = 16
    gain: int = 1

    def find_samples(self):
        return Samples(range(40), np.arange(40) % 2)

    def read(self, id):
        READS.append(id)
        return pixels([int(id), VERSIONS.get(id, 0)]) // self.gain


class Fingerprinted(Own):
    def fingerprint(self, id):
        return VERSIONS.get(id, 0)


READS, VERSIONS = [], {}
PROBES = 16  # reads that check for randomness


def reads(module):
    READS.clear()
    list(ready(module).train_dataloader())
    return len(READS) - PROBES


def test_a_users_read_is_kept_between_runs_only_with_a_fingerprint(monkeypatch):
    assert [reads(Own()), reads(Own())] == [40, 40]
    assert cache_bytes() == 0
    assert [reads(Fingerprinted()), reads(Fingerprinted())] == [40, 0]
    monkeypatch.setitem(VERSIONS, "7", 1)
    assert reads(Fingerprinted()) == 1
    assert reads(Fingerprinted(gain=2)) == 40


def test_without_a_fingerprint_only_the_processes_of_one_launch_share_their_reads():
    def process(launch):
        with cache.shared_by(launch):
            return reads(Own())

    assert [process("one"), process("one"), process("next"), reads(Own())] == [40, 0, 40, 40]


def test_a_users_option_is_noticed_however_it_is_kept():
    class Private(Fingerprinted):
        def __init__(self, table):
            super().__init__()
            self._table = table

    assert [reads(Private({"a": 1})), reads(Private({"a": 1})), reads(Private({"a": 2}))] == [40, 0, 40]


@pytest.mark.parametrize(
    "name",
    ["plan", "fit", "samples", "labels", "groups", "store", "dataset", "kind", "corpus", "_run", "mean", "classes"],
)
def test_a_subclass_may_call_its_attributes_what_it_likes(name):
    class Clashing(Own):
        def find_samples(self):
            setattr(self, name, [0.5] if name == "mean" else "mine")
            return super().find_samples()

    module = ready(Clashing())
    assert same_batches(module.train_dataloader(), ready(Own()).train_dataloader())
    assert module.classes == ["0", "1"]


def test_a_random_read_is_refused():
    class Augmenting(Own):
        def read(self, id):
            return pixels(None)

    with pytest.raises(DataError, match="must not be random"):
        ready(Augmenting())


def test_a_read_that_fails_is_listed_with_its_cause():
    class Failing(Own):
        def read(self, id):
            return {}["lost"] if id == "3" else super().read(id)

    assert notes(ready(Failing())) == {"3": "unreadable: KeyError: 'lost'"}


BUILD = """
import os, sys
from feedline import ImageDataModule
from feedline.engine.cache.disk import Cache
append = Cache.append
def dying(self, blobs):
    if self.file.seek(0, 2) > 9000 and sys.argv[1] == "die":
        append(self, [blobs[0][:100]])
        os.kill(os.getpid(), 9)
    return append(self, blobs)
Cache.append = dying
module = ImageDataModule("photos", size=16)
module.setup("fit")
print([float(batch["input"].sum()) for batch in module.val_dataloader()])
"""


@pytest.mark.slow
def test_a_kill_in_mid_build_harms_nothing_and_two_runs_share_a_cache(decoded):
    image_folders(counts=(150, 150))
    assert subprocess.run([sys.executable, "-c", BUILD, "die"]).returncode == -signal.SIGKILL
    runs = [subprocess.Popen([sys.executable, "-c", BUILD, "live"], stdout=subprocess.PIPE) for _ in range(2)]
    one, other = (run.communicate(timeout=120)[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert one == other
    assert decoded() == []


INSIDE = """
from dataclasses import dataclass
import numpy as np
from PIL import Image
from feedline import ImageDataModule

@dataclass
class Dimmed(ImageDataModule):
    by: int = 1

    def read_file(self, path):
        return np.asarray(Image.open(path)) // self.by
"""
OWNER = """
import feedline, sys
from feedline.dimmed import Dimmed
from feedline.engine.cache.readers import Files
assert "owned" in feedline.__file__
reads, read = [], Files.read
Files.read = lambda self, row: reads.append(row) or read(self, row)
for module in (feedline.ImageDataModule("photos", size=8), Dimmed("photos", by=1), Dimmed("photos", by=2)):
    reads.clear()
    module.setup("fit")
    print(len(reads), round(module.mean[2], 2))
    if len(sys.argv) > 1:
        break
"""


@pytest.mark.slow
def test_an_owners_subclass_inside_the_package_is_keyed_on_its_options_and_a_comment_elsewhere_costs_nothing():
    package = Path(shutil.copytree(Path(feedline.__file__).parent, "owned/feedline"))
    (package / "dimmed.py").write_text(INSIDE), image_folders()

    def run(code, *words):
        return subprocess.check_output([sys.executable, "-c", code, *words], env=os.environ | {"PYTHONPATH": "owned"})

    assert run(OWNER).decode().splitlines() == ["28 0.29", "44 0.29", "44 0.15"]
    Path("photos").rename("others")
    run(OWNER.replace("photos", "others"), "first alone")
    for name in ("engine/gallery.py", "engine/datamodule/preparing.py", "engine/images/augment.py", "data/images.py"):
        (package / name).write_text((package / name).read_text("utf-8") + "# a comment\n", "utf-8")
    assert run(OWNER.replace("photos", "others"), "first alone").split()[0] == b"0"


def test_a_file_that_is_edited_while_a_program_runs_leaves_nothing_stale(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    image_folders()
    Path("mine.py").write_text(INSIDE.replace("self.by", "BY") + "BY = 1\n")
    running = importlib.import_module("mine")
    Path("mine.py").write_text(INSIDE.replace("self.by", "BY") + "BY = 2\n")
    before = ready(running.Dimmed("photos")).mean[2]
    assert ready(importlib.reload(running).Dimmed("photos")).mean[2] == pytest.approx(before / 2, abs=0.01)


def test_a_sample_is_keyed_on_every_file_that_it_came_from():
    for name in ("a", "a.mask", "b", "b.mask"):
        Path(name).write_text(name)

    def stored_parts():
        time.sleep(0.1)  # long enough for the files' status to be trusted
        samples = Samples(["a", "b"], target_file=["a.mask", "b.mask"])
        inputs = Files(samples, lambda values: Decoded({"input": values}, {}), Path(), read, 99)
        masks = Files(samples, read, Path(), Path, 99, "target_file")
        reader = WithTarget(samples, partial(decode_paired, inputs.decode), inputs, masks)
        facts = [("target_digest", "u8")]
        store, _ = build.build_store(reader, ("input", "target"), facts, "recipe", Path(".cache"), Path())
        parts = [{name: part.tobytes() for name, part in store[row].items()} for row in range(2)]
        return parts, store.index["raw_digest"]

    read = partial(np.fromfile, dtype=np.uint8)
    _, before = stored_parts()
    Path("b.mask").write_text("edited")
    parts, after = stored_parts()
    assert parts == [{"input": b"a", "target": b"a.mask"}, {"input": b"b", "target": b"edited"}]
    assert np.array_equal(before, after)  # so no row moves to another split


def test_a_mask_is_read_from_its_file_where_the_table_embeds_the_image():
    samples = Samples(["a"], target_file=["a.mask"]).with_column("embedded", pa.chunked_array([[b"image"]]))
    assert Files(samples, None, Path(), None, 99).entries(samples.used) == [b"image"]
    assert Files(samples, None, Path(), None, 99, "target_file").entries(samples.used) == [Path("a.mask")]


def test_a_power_cut_loses_no_block_that_the_index_vouches_for(monkeypatch):
    """All that was not flushed when the index took its name may be gone."""
    flushed, at_risk, replace = {}, [], Path.replace
    monkeypatch.setattr(os, "fsync", lambda handle: flushed.update({os.fstat(handle).st_ino: os.fstat(handle).st_size}))

    def watched(draft, target):
        if target.name == "index.npz":
            at_risk.append(
                [path.stat().st_size - flushed.get(path.stat().st_ino, 0) for path in (draft, target.with_name("data"))]
            )
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", watched)
    for seed in range(2):  # the second time, the data file is compacted too
        images(image_folders(seed=seed))
    assert at_risk == [[0, 0], [0, 0]]
