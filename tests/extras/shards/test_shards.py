import io
import json
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from fsspec.implementations.local import LocalFileSystem
from makers import (
    DYING,
    QUICK,
    column,
    command,
    follow_docs,
    image_folders,
    images,
    metrics,
    notes,
    packed,
    pixels,
    read_csv,
    ready,
    round_trips,
    runs_and_predicts,
    same_batches,
    same_weights,
    split_folders,
    stored,
    weights,
)
from PIL import Image

from feedline import DataError, ShardDataModule
from feedline.extras.shards import foreign, pack, remote
from feedline.testing import check_datamodule

webdataset = pytest.importorskip("webdataset")
SHARDS = ["--config", "configs/shards.yaml", "--data.root", "shards", "--data.batch_size", 4, *QUICK]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)


def stream(root="shards", **options):
    return ready(ShardDataModule(root, **{"batch_size": 8, "shuffle_buffer": 32} | options))


@pytest.mark.slow
def test_images_round_trip():
    round_trips("images", "--data.root", image_folders())


@pytest.mark.slow
def test_rows_that_were_skipped_before_packing_stay_listed_and_are_never_read():
    root = split_folders()
    shutil.copy(root / "test/cat/0.png", root / "train/cat/across.png")
    shutil.copy(root / "test/cat/1.png", root / "val/dog/conflicting.png")
    shutil.copy(root / "train/dog/0.png", root / "train/dog/twice.png")
    (root / "train/cat/broken.png").write_text("x")
    round_trips("images", "--data.root", root)
    assert {line["id"]: line["note"] for line in read_csv("run/split.csv") if line["note"]} == notes(images())
    assert "train/dog/twice.png" in Path("run/report.html").read_text("utf-8").partition("<h2>Copies")[2]
    command("pack", "--config", "configs/images.yaml", "--data.root", root, "--out", "shards")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]
    check_datamodule(ShardDataModule("shards"))


@pytest.mark.slow
def test_a_users_own_module_is_packed_and_not_needed_again():
    command("pack", "--config", "configs/digits.yaml", "--out", "shards")
    assert json.loads(Path("shards/manifest.json").read_text())["kind"]["class_path"] == "feedline.ImageDataModule"
    assert next(iter(stream().train_dataloader()))["input"].shape == (8, 1, 16, 16)


@pytest.mark.slow
def test_the_webdataset_library_reads_our_shards():
    (image_folders() / "cat/broken.png").write_text("x")
    folder, local = packed(), images()
    manifest = json.loads((folder / "manifest.json").read_text())
    for shard in manifest["shards"]:
        samples = list(webdataset.WebDataset(str(folder / shard["name"]), shardshuffle=False).decode())
        assert len(samples) == shard["rows"]
        for sample in samples:
            row = int(sample["__key__"])
            assert np.array_equal(sample["npy"], stored(local, row))
            assert read_csv(folder / "split.csv")[row]["split"] == shard["split"]
            assert manifest["classes"][sample["cls"]] == column(local, "label")[row]
        assert shard["split"] != "train" or {sample["cls"] for sample in samples} == {0, 1}
    assert notes(stream()) == notes(local) != {}


@pytest.mark.slow
def test_each_row_comes_once_whatever_the_workers_and_augmentation_comes_from_the_manifest():
    image_folders(counts=(40, 40))
    packed("--data.jitter", 0.3, "--shard_mb", 100)  # fewer shards than workers
    first = list(stream(num_workers=0).train_dataloader())
    assert sorted(torch.cat([batch["row"] for batch in first])) == list(images().for_training().rows_in("train"))
    for options in ({"num_workers": 3}, {"num_workers": 2, "worker_type": "process"}):
        assert same_batches(first, stream(**options).train_dataloader())
    assert not same_batches(first, stream(kind_options={"jitter": 0}).train_dataloader())
    with pytest.raises(DataError, match="Pack again"):
        stream(kind_options={"size": 8})
    with pytest.raises(DataError, match="resplit"):
        stream(resplit=True)
    check_datamodule(ShardDataModule("shards"))


@pytest.mark.slow
def test_balancing_works_on_a_stream():
    image_folders(counts=(54, 6)), packed()
    assert torch.cat(
        [batch["label"] for batch in stream(balance="sampler").train_dataloader()]
    ).bincount().tolist() == [21, 21]


@pytest.mark.slow
def test_a_stream_resumes_in_mid_epoch_and_evaluates(monkeypatch):
    image_folders(), packed("--data.jitter", 0.3), Path("mine.py").write_text(DYING)
    line = [*SHARDS, "--trainer.max_epochs", 2, "--trainer.callbacks", "mine.Die", "--checkpoint_every", 1]
    command("train", *line, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("DIE_AT", "7")
        command("train", *line, "--out", "cut")
    command("train", "--resume", "cut")
    assert same_weights("whole", "cut")
    command("evaluate", "cut/checkpoints/best.ckpt", "--out", "again")
    assert metrics("again")["test"] == metrics("whole")["test"]


@pytest.mark.slow
def test_a_failed_pack_leaves_no_folder(monkeypatch):
    image_folders()
    monkeypatch.setattr(pack, "save_arrays", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        packed()
    assert sorted(path.name for path in Path().iterdir()) == [".cache", "photos"]


@pytest.mark.slow
def test_a_failed_read_is_tried_again_a_bounded_number_of_times(monkeypatch):
    image_folders(), packed()
    expected, cat_file, tries = list(stream().train_dataloader()), LocalFileSystem.cat_file, {}

    def flaky(self, path, start=None, end=None):
        if start is None:  # the manifest and its files
            return cat_file(self, path)
        tries[path, start] = tries.get((path, start), 0) + 1
        if tries[path, start] == 1:
            raise ConnectionResetError
        return cat_file(self, path, start, end - (tries[path, start] == 2))

    monkeypatch.setattr(LocalFileSystem, "cat_file", flaky)
    assert same_batches(expected, stream(retries=2).train_dataloader())
    tries.clear()
    with pytest.raises(DataError, match=r"train-\d+\.tar cannot be read, after 2 tries"):
        list(stream(retries=1).train_dataloader())


@pytest.fixture
def served():
    """The working folder over HTTP, and how many more requests for a shard are to be answered with 503."""
    failures = [0]

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.path.endswith("train-000001.tar") and failures[0]:
                failures[0] -= 1
                return self.send_error(503)
            return super().send_head()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/shards", failures
        server.shutdown()


@pytest.mark.slow
def test_a_busy_web_server_is_tried_again_and_only_a_404_is_missing(served):
    image_folders(), packed()
    url, failures = served
    failures[0] = 2  # fsspec asks with HEAD, then with GET
    assert same_batches(stream(url).train_dataloader(), stream().train_dataloader()) and failures == [0]
    failures[0] = 100
    with pytest.raises(DataError, match=r"after 2 tries: .*503"):
        stream(url, retries=1)
    failures[0] = 0
    Path("shards/train-000001.tar").unlink()
    with pytest.raises(DataError, match="is missing"):
        stream(url)


def model_of(capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        command("train", "--config", "configs/shards.yaml", "--data.root", "shards", *arguments, "--print_config")
    return yaml.safe_load(capsys.readouterr().out)["model"]


@pytest.mark.slow
def test_shards_remember_their_configs_model_unless_another_is_given(capsys):
    image_folders(), packed("--config", "configs/images.yaml", "--data.root", "photos", "--model.dropout", 0.3)
    options = model_of(capsys, "--model.dropout", 0.2)["init_args"]
    assert (options["mix"], options["dropout"]) == (True, 0.2)
    assert model_of(capsys)["init_args"]["dropout"] == 0.3
    Path("own.yaml").write_text("model: {init_args: {width: 4}}")
    for other in (["--model", "Classifier"], ["--config", "own.yaml"]):
        assert model_of(capsys, *other)["init_args"]["mix"] is False
    manifest = json.loads(Path("shards/manifest.json").read_text())
    manifest["model"]["init_args"]["net"] = {"class_path": "os.mkdir", "init_args": {"path": "sprung"}}
    Path("shards/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SystemExit, match="Only DataModule"):
        command("train", *SHARDS)


@pytest.mark.slow
def test_a_remembered_network_is_sized_from_the_shards():
    image_folders(), packed("--model", "torchvision.models.SqueezeNet", "--data.size", 32)
    command("train", *SHARDS[:6], "--model.dropout", 0.1, "--trainer.max_epochs", 1, "--out", "run")
    assert len(weights("run")["net.classifier.1.bias"]) == 2


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("fault", ["missing", "cut", "damaged"])
@pytest.mark.slow
def test_a_missing_cut_or_damaged_shard_is_named(fault, when):
    image_folders()
    path = packed() / "train-000001.tar"
    module = stream() if when == "during" else ShardDataModule("shards")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content) * (fault == "damaged"), b"x"))
    if fault == "missing":
        path.unlink()
    with pytest.raises(DataError, match=rf"train-000001\.tar is {fault}"):
        list(module.train_dataloader())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=2), "format 2"),
        (lambda manifest: manifest["shards"][0].update(name="../other.tar"), "outside"),
        (lambda manifest: manifest["kind"].update(class_path="os.mkdir", init_args={"path": "sprung"}), "Only"),
        (lambda manifest: manifest["kind"]["init_args"].update(eval_transform="os.mkdir"), "function"),
    ],
)
def test_a_manifest_is_only_ever_data(change, message):
    image_folders()
    path = packed() / "manifest.json"
    change(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))
    with pytest.raises(DataError, match=message):
        stream()


def test_a_url_is_never_run_as_a_command():
    with pytest.raises(DataError, match="never run"):
        stream("pipe:mkdir sprung")
    assert not Path("sprung").exists()


THEIRS = {"train": "a-{00..02}.tar", "test": "a-03.tar"}


@pytest.fixture
def theirs():
    Path("shards").mkdir()
    with webdataset.ShardWriter("shards/a-%02d.tar", maxcount=12, verbose=0) as writer:
        for n in range(48):
            image = Image.fromarray(pixels(0 if n == 40 else n, n % 2))
            sample = {"__key__": f"../up/{n}", "jpg": b"broken" if n == 5 else image, "cls": n % 2}
            writer.write(sample | {"pyd": b"cos\nmkdir\n(S'sprung'\ntR."})


@pytest.mark.slow
def test_other_peoples_shards_are_read_after_one_pass(theirs, monkeypatch):
    with pytest.raises(DataError, match="option shards"):
        stream()
    module = stream(shards=THEIRS, kind_options={"size": 16})
    assert [len(module.for_training().rows_in(split)) for split in ("train", "val", "test")] == [29, 5, 12]
    assert {id: note.split(":")[0] for id, note in notes(module).items()} == {
        "a-00.tar/../up/0": "a copy across the given split",
        "a-00.tar/../up/5": "unreadable",
    }
    for batch in module.train_dataloader():
        assert torch.equal(batch["input"].mean(dim=(2, 3)).argmax(dim=1), batch["label"])
    monkeypatch.setattr(tarfile, "open", None)
    command("train", *SHARDS, "--data.shards", json.dumps(THEIRS), "--data.kind_options", "{size: 16}", "--out", "run")
    command("predict", "run/checkpoints/best.ckpt", image_folders())
    assert metrics("run")["test"]["rows"] == 12
    assert not Path("sprung").exists() and not Path("up").exists()


@pytest.mark.slow
def test_processes_that_start_together_scan_each_shard_once(theirs, monkeypatch):
    scans, scan = [], foreign._scan
    monkeypatch.setattr(foreign, "_scan", lambda *given: scans.append(given[2]) or scan(*given))
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: len(stream(shards=THEIRS).dataset("train")), range(3)))) == 1
    assert len(scans) == 4


@pytest.mark.parametrize("between_members", [False, True])
def test_a_cut_shard_of_theirs_is_named_even_after_it_was_indexed(theirs, between_members):
    stream(shards=THEIRS)
    content = Path("shards/a-01.tar").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        member = archive.getmembers()[7]
    Path("shards/a-01.tar").write_bytes(content[: member.offset if between_members else member.offset_data + 9])
    with pytest.raises(DataError, match=r"a-01\.tar is cut"):
        stream(shards=THEIRS)


@pytest.mark.slow
def test_the_docs(theirs):
    Path("shards").rename("theirs"), image_folders()
    for heading in ("Packing and streaming", "Other people's shards"):
        follow_docs("docs/shards.md", heading)
    assert len(list(Path("runs").glob("*/metrics.json"))) == 3


@pytest.mark.slow
def test_config_runs():
    image_folders(), packed()
    runs_and_predicts("shards", "photos", "--data.root", "shards")
