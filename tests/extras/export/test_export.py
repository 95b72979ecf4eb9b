"""The exported program predicts as the checkpoint does. Export itself compares the two, on inputs of its own."""

import csv
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from makers import (
    PHOTOS,
    PROJECT,
    QUICK,
    command,
    image_folders,
    needs,
    needs_released,
    photo,
    read_csv,
    save,
    write_table,
)
from PIL import Image

import feedline
from feedline import DataError, ImageDataModule
from feedline.engine.loading.job import Job
from feedline.extras.export import check, images, write

BEST = "run/checkpoints/best.ckpt"
ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "lightning", "feedline", "pandas", "scipy", "pyarrow", "onnx"]))
runpy.run_path("shipped/predict.py", run_name="__main__")
"""
MINE = """
import feedline, numpy as np, torch
from feedline import ImageDataModule

class Signs(getattr(feedline, "SequenceDataModule", object)):
    def read_target(self, id):
        return np.where(np.load(self.root / id)[0] > 1e6, "up", "down")

class Reader(ImageDataModule):
    def read(self, id):
        return super().read(id)

class Middle:
    def __call__(self, image):
        return image.crop((0, 0, 16, 16))

class Flat(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(12 * 3, 2))

class Pixels(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, 3, stride=2)

class Each(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, input):
        return super().forward(input + input.mean(dim=1, keepdim=True))

class TwoFaced(Flat):
    def forward(self, input):
        return super().forward(input) * (5 if torch.compiler.is_exporting() else 1)
"""


def exported(*inputs):
    """The lines of the exported program, run where neither Feedline nor torch can be imported."""
    command("export", BEST, "--out", "shipped")
    done = subprocess.run([sys.executable, "-c", ALONE, *map(str, inputs)], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def assert_predicts_alike(*inputs, batch_size=32):
    command("predict", BEST, *inputs, "--data.batch_size", batch_size, "--out", "expected.csv")
    lines, expected = ({line.pop("id"): line for line in one} for one in (exported(*inputs), read_csv("expected.csv")))
    assert lines.keys() == expected.keys()
    for id, line in lines.items():
        assert [*line, "note"] == list(expected[id])
        for name, cell in line.items():
            if name != "prediction" and cell:
                assert float(cell) == pytest.approx(float(expected[id][name]), abs=2e-4), id
            elif cell.endswith(".png"):
                ours, theirs = Image.open(cell), Image.open(expected[id][name])
                assert ours.mode == theirs.mode and np.equal(ours, theirs).mean() > 0.999
            else:
                assert cell == expected[id][name], id
    return lines


def untidy_images():
    turned = Image.Exif()
    turned[0x0112] = 8
    save("new/large.jpg", photo(1, (1700, 1100)), exif=turned)
    save("new/clear.png", np.dstack([photo(2), photo(3).convert("L")]))
    save("new/deep.tif", np.asarray(photo(4).convert("L")).astype(np.uint16) * 250)
    save("new/in/palette.gif", photo(5, (9, 7)))
    save("new/=strip.png", photo(6, (20, 900)))
    Path("new/broken.jpg").write_text("x")
    return "new"


def arrays(lengths, last=False):
    for n, length in enumerate(lengths):
        Path(f"series/{n % 2}").mkdir(parents=True, exist_ok=True)
        steps = np.random.default_rng(n).normal(1e6 + n % 2 / 100, 0.01, (length, 3))  # too fine for float32
        np.save(f"series/{n % 2}/{n}.npy", steps.T if last else steps)


def own(net):
    Path("mine.py").write_text(MINE)
    return ["--model.net", f"mine.{net}", *QUICK[:4]]


@pytest.mark.slow
def test_photos_as_people_save_them_with_the_training_data_gone():
    image_folders(names=("=1+1", "'''\"; import os #"))
    command("train", *PHOTOS, *QUICK, "--out", "run")
    min(Path("photos").glob("*/0.png")).write_text("broken since")
    loaded = feedline.load(BEST)
    parts = write.parts_of(loaded.data, loaded.model)
    assert len(check.trials(loaded, parts, Path(tempfile.mkdtemp(dir=".")))) == 4 + 6
    shutil.rmtree("photos")
    assert assert_predicts_alike(untidy_images())["broken.jpg"]["prediction"] == ""
    assert "import os #" not in Path("shipped/predict.py").read_text("utf-8")
    assert str(PROJECT).encode() not in Path("shipped/model.onnx").read_bytes()
    with pytest.raises(SystemExit, match="already in use"):
        command("export", BEST, "--out", "shipped")


@pytest.mark.slow
def test_masks_have_the_inputs_size_and_the_training_masks_values():
    for n in range(16):
        save(f"photos/{n}.jpg", image := photo(n, (24, 20)))
        save(f"photos/masks/{n}.png", np.where(np.asarray(image)[..., 0] > 128, 255, 0).astype(np.uint8))
    data = [*PHOTOS, "--data.target", "mask", "--data.masks", "masks/{stem}.png"]
    command("train", *data, *own("Pixels"), "--out", "run")
    assert_predicts_alike(untidy_images())


@pytest.mark.slow
def test_long_texts_with_several_labels():
    words = ["card", "Café", "退款", "lost,", '"new"', "fee\n", "pin"]
    texts = [" ".join(np.random.default_rng(n).choice(words, 1 + n)) for n in range(40)]
    write_table("t.csv", [["Body", "label"], *([text, ["a", "b;c", "a;c"][n % 3]] for n, text in enumerate(texts))])
    data = ["--data.root", "t.csv", "--data.input_column", "Body", "--data.target", "labels", "--data.max_length", 8]
    command("train", "--data", "TextDataModule", *data, *QUICK, "--out", "run")
    write_table(
        "new.csv", [["n", "Body"], [0, "never seen"], [1, " "], [2, "'=card"], *enumerate(texts)], delimiter=";"
    )
    Path("one.txt").write_text("lost card", "utf-8-sig")
    assert_predicts_alike("new.csv", "one.txt")


@pytest.mark.slow
@needs_released
def test_a_released_checkpoint_on_clips_of_any_rate_and_length():
    shutil.unpack_archive(PROJECT / "tests/released/format-1/audio.zip")
    Path("whole").rename("run")
    for name, rate, seconds in (("a.flac", 44_100, 0.3), ("b.ogg", 8000, 0.01), ("c.wav", 8000, 31)):
        steps = np.arange(int(rate * seconds))
        soundfile.write(name, np.sin(steps**1.3 / 30)[:, None] * [0.3, 0.1], rate)
    assert_predicts_alike("data", "a.flac", "b.ogg", "c.wav")


@pytest.mark.slow
def test_each_step_of_long_arrays_with_a_word_on_a_network_that_minds_padding(capsys):
    arrays(range(3, 43), last=True)
    data = ["--data.root", "series", "--data.target", "steps", "--data.max_length", 16, "--data.time_axis", "last"]
    command("train", "--data", "mine.Signs", *data, *own("Each"), "--out", "run")
    np.save("series/0/gap.npy", np.full((3, 5), -9999.0))
    assert assert_predicts_alike("series", batch_size=1)["0/gap.npy"]["prediction"] == ""
    assert "changes when a row is padded" in capsys.readouterr().out


@pytest.mark.slow
def test_numbers_from_a_network_of_ones_own_that_takes_one_length():
    arrays([12] * 20)
    write_table("t.csv", [["path", "x", "y"], *([f"series/{n % 2}/{n}.npy", n, 50 - n % 3] for n in range(20))])
    data = ["--data.root", "t.csv", "--data.target", "numbers", "--data.label_column", "[x, y]"]
    command("train", "--data", "SequenceDataModule", *data, *own("Flat"), "--out", "run")
    assert list(assert_predicts_alike("series")["0/0.npy"]) == ["x", "y"]


@pytest.mark.slow
def test_the_check_has_real_rows_where_a_table_holds_them():
    values = np.random.default_rng(0).normal(size=(24, 3, 12)).round(3)
    lines = [":".join([*(",".join(map(str, one)) for one in row), "ab"[n % 2]]) for n, row in enumerate(values)]
    Path("set.ts").write_text("\n".join(["@classLabel true a b", "@data", *lines]))
    command("train", "--data", "SequenceDataModule", "--data.root", "set.ts", *own("Flat"), "--out", "run")
    loaded = feedline.load(BEST)
    tried = check.trials(loaded, write.parts_of(loaded.data, loaded.model), Path(tempfile.mkdtemp(dir=".")))
    assert sum(np.array_equal(np.load(path).T, row) for path in tried for row in values) == check.REAL_ROWS


@pytest.mark.slow
def test_an_export_that_differs_fails_and_leaves_nothing():
    arrays([12] * 20)
    command("train", "--data", "SequenceDataModule", "--data.root", "series", *own("TwoFaced"), "--out", "run")
    with pytest.raises(SystemExit, match="the checkpoint gives"):
        command("export", BEST, "--out", "out/shipped")
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "mine.Reader", *PHOTOS[2:]], "your own read"),
        ([*PHOTOS, "--data.eval_transform", "{class_path: mine.Middle}"], "eval_transform"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_exported_gets_a_message(options, message):
    image_folders(), Path("mine.py").write_text(MINE)
    command("train", *options, *QUICK, "--out", "run")
    with pytest.raises(SystemExit, match=message):
        command("export", BEST)
    assert not Path("exported").exists()


def test_a_target_of_ones_own_gets_a_message():
    module = ImageDataModule(image_folders(), size=8, target="own")
    module.load_state_dict(module.state_dict())
    with pytest.raises(DataError, match="target own"):
        write.parts_of(module, feedline.Classifier())


def assert_feeds_alike(module, statistics, parts, paths):
    """predict.py and the graph's front give the network what the loader does."""
    for path in paths:
        fed = parts.front(torch.tensor(parts.prepare(path, parts.settings))[None])
        sample = module.make_modality().decode(module.make_modality().read_file(path)).parts
        batch = module.make_eval_transform(statistics)([sample], Job(np.zeros(1), (0,)))
        torch.testing.assert_close(fed, batch["input"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("options", "statistics"),
    [
        ({"size": 17, "crop": 0.6, "interpolation": "bicubic"}, {"shape": [17, 17], "mean": [0.4], "std": [0.2]}),
        ({"size": (12, 20), "pixel_range": (0, 30_000)}, {"shape": [12, 20]}),
        ({"size": 8}, {"shape": [8, 50]}),
        ({"size": 16}, {"shape": [16, 16], "geometry": "paired"}),
        ({"size": 16}, {}),
        ({"size": 16, "crop_mode": "border", "mean": (0.3, 0.5, 0.6)}, {"shape": [16, 16]}),
    ],
)
def test_images_are_prepared_as_in_training_whatever_the_options(options, statistics):
    module = ImageDataModule(**options)
    statistics = {"mean": [0.3, 0.5, 0.6], "std": [0.2, 0.3, 0.1]} | statistics
    paths = [path for path in Path(untidy_images()).rglob("*.*") if path.stem != "broken"]
    assert_feeds_alike(module, statistics, images.parts(module.make_modality(), statistics), paths)


@pytest.mark.parametrize("case", ["pieces", "words", "waves"])
@needs("pretrained")
def test_inputs_of_a_pretrained_body_are_prepared_as_in_training(case):
    import tokenizers

    from feedline.extras.export import pretrained

    pieces = tokenizers.models.WordPiece({"?": 0, "Go": 1, "##o": 2, "##d": 3, ",": 4}, unk_token="?")
    (tokenizer := tokenizers.Tokenizer(pieces)).pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    statistics = {"tokenizer": tokenizer.to_str(), "most_pieces": 99, "vocabulary": torch.zeros(1)}
    statistics["geometry"] = "paired" * (case == "words")
    Path("a.txt").write_text("Good, Goooooood or not")
    soundfile.write("a.wav", np.sin(np.arange(2345)), 11_025)
    module = feedline.AudioDataModule(waves=True) if case == "waves" else feedline.TextDataModule(tokenizer="any")
    path = Path("a.wav" if case == "waves" else "a.txt")
    assert_feeds_alike(module, statistics, pretrained.parts(module.make_modality(), statistics), [path])
