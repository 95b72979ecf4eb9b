import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from makers import (
    QUICK,
    column,
    command,
    follow_docs,
    metrics,
    needs,
    notes,
    read_csv,
    ready,
    round_trips,
    runs_and_predicts,
    same_batches,
    script,
    write_table,
)
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedline import DataError, GlyphLabDataModule
from feedline.engine.glyphlab.files import FILES, HEADER
from feedline.engine.glyphlab.generate import generate
from feedline.testing import check_datamodule

SPLITS = ("train", "val", "test")
ROOT = Path("data/glyphlab")


@pytest.fixture(scope="module")
def standard(tmp_path_factory):
    generate(root := tmp_path_factory.mktemp("standard"))
    return root


@pytest.fixture(autouse=True)
def files(standard, in_an_empty_folder):
    shutil.copytree(standard, ROOT)


def glyphs(**options):
    return ready(GlyphLabDataModule(**options))


def edit(change):
    lines = read_csv(ROOT / "metadata.csv")
    change(lines)
    write_table(ROOT / "metadata.csv", [list(lines[0]), *(line.values() for line in lines)])


def test_the_generator_is_seeded_and_keeps_the_contract():
    glyphs(root="same"), glyphs(root="other", generator_seed=1)
    assert all((ROOT / name).read_bytes() == Path("same", name).read_bytes() for name in FILES)
    images, labels, masks = (np.load(ROOT / name) for name in FILES[:3])
    assert not np.array_equal(images, np.load("other/images.npy"))
    assert (images.shape, images.dtype, labels.dtype, masks.dtype) == ((360, 1, 24, 24), "float32", "int64", "uint8")
    assert images.min() >= 0 and images.max() <= 1 and set(np.unique(masks)) == {0, 1}
    for line, mask in zip(read_csv(ROOT / "metadata.csv"), masks, strict=True):
        assert tuple(line) == HEADER
        ys, xs = mask[0].nonzero()
        assert [int(line[name]) for name in HEADER[5:]] == [xs.min(), ys.min(), xs.max(), ys.max()]


def test_views_are_alike_enough_that_a_leak_would_matter():
    flat = np.load(ROOT / "images.npy").reshape(360, -1)
    similarity = np.corrcoef(flat) - 2 * np.eye(360)
    assert np.mean(similarity.argmax(axis=1) == np.arange(360) ^ 1) > 0.75


def test_samples_batches_and_scenes():
    module = glyphs()
    sets = [module.dataset(split) for split in SPLITS]
    assert [len(one) for one in sets] == [240, 60, 60]
    assert sum(len(set(one.scene_names)) for one in sets) == len(set(module.for_training().groups)) == 180
    assert not notes(module)  # no glyph is taken for a copy
    sample = sets[1][3]
    assert np.array_equal(sample["input"], np.load(ROOT / "images.npy")[243])
    assert np.array_equal(sample["mask"], np.load(ROOT / "masks.npy")[243])
    assert (sample["scene_id"], sets[1].scene_names[3], module.classes[sample["label"]]) == (
        121,
        "G0-0121",
        "horizontal",
    )
    inputs = torch.cat([batch["input"] for batch in module.train_dataloader()])
    assert abs(inputs.mean()) < 1e-4 and abs(inputs.std() - 1) < 1e-3


def test_resplit_draws_126_27_and_27_scenes_evenly():
    module = glyphs(resplit=True)
    assert [
        np.bincount(module.for_training().labels[module.for_training().rows_in(split)]).tolist() for split in SPLITS
    ] == [[84] * 3, [18] * 3, [18] * 3]
    assert len(set(zip(column(module, "group"), module.for_training().split, strict=True))) == 180


def test_anyones_files_are_read_as_they_are():
    labels = np.array([0, 10, 2])[np.load(ROOT / "labels.npy")]
    np.save(ROOT / "labels.npy", labels)
    for name in ("images.npy", "masks.npy"):
        np.save(ROOT / name, np.load(ROOT / name)[..., :20, :17])
    edit(lambda lines: [line.update(label=label) for line, label in zip(lines, labels, strict=True)])
    module = glyphs()
    batch = next(iter(module.val_dataloader()))
    assert batch["input"].shape == batch["mask"].shape == (32, 1, 20, 17)
    assert np.array_equal(batch["label"], labels[batch["row"]])
    assert module.classes[10] == "10"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [line.pop("view_id") for line in lines], "header lacks view_id"),
        (lambda lines: lines.insert(3, lines.pop(9)), "row 4: index is '9'"),
        (lambda lines: lines.pop(), "unequal length.*359"),
        (lambda lines: lines[0].update(split="test"), "'G0-0000'.*resplit"),
        (lambda lines: lines[1].update(label="diagonal"), "row 2"),
    ],
)
def test_faulty_files_get_a_clear_error(change, message):
    edit(change)
    with pytest.raises(DataError, match=message):
        glyphs()


def test_a_set_that_lacks_a_file_is_not_generated_over():
    (ROOT / "masks.npy").unlink()
    with pytest.raises(DataError, match=r"lacks masks\.npy"):
        glyphs()


def checked(image, mask):
    assert isinstance(mask, tv_tensors.Mask)
    return v2.RandomAffine(15, (0.2, 0.2))(image, mask)


@pytest.mark.parametrize("options", [{"shift": 3}, {"rotate": 20}, {"train_transform": checked}])
def test_image_and_mask_stay_aligned(options):
    masks = np.load(ROOT / "masks.npy")
    np.save(ROOT / "images.npy", masks * np.linspace(0.99, 1, 360, dtype=np.float32)[:, None, None, None])
    module = glyphs(**options, num_workers=0)
    batch = next(iter(module.train_dataloader()))
    ink = batch["input"] * module.std + module.mean
    assert ink[batch["mask"] == 1].min() > 0.48 and ink[batch["mask"] == 0].max() < 0.52
    assert (
        np.mean([not np.array_equal(mask, masks[row]) for mask, row in zip(batch["mask"], batch["row"], strict=True)])
        > 0.7
    )
    assert same_batches(module.val_dataloader(), glyphs().val_dataloader())


@pytest.mark.slow
def test_a_corruption_is_fixed_and_paired_with_the_clean_views():
    command("train", *QUICK, "--trainer.max_epochs", 6, "--out", "run")
    for out in ("one", "other"):
        command("evaluate", "run/checkpoints/best.ckpt", "--corruption", "noise", "--out", out)
    clean, corrupted = metrics("one")["test"], metrics("one")["corrupted"]
    assert metrics("one") == metrics("other") and clean == metrics("run")["test"]
    low, high = corrupted["difference_interval"]
    assert low < corrupted["difference"] == pytest.approx(corrupted["accuracy"] - clean["accuracy"])
    assert corrupted["difference"] < high and corrupted["loss"] > clean["loss"]
    for name in ("blur", "occlusion"):
        command("evaluate", "run/checkpoints/best.ckpt", "--corruption", name, "--out", name)
        assert metrics(name)["corrupted"]["loss"] != metrics(name)["test"]["loss"] == clean["loss"]


@pytest.mark.slow
def test_it_passes_the_checks_and_shows_masks():
    check_datamodule(GlyphLabDataModule(shift=2))
    assert all((np.asarray(tile.shown) == (255, 90, 40)).all(axis=2).any() for tile in glyphs().show_batch().tiles)


@pytest.mark.slow
@needs("shards")
def test_it_round_trips_through_shards():
    round_trips("glyphlab", "--data.shift", 2)


@pytest.mark.slow
def test_the_docs():
    follow_docs("docs/data.md", "GlyphLab")
    assert metrics(next(Path("runs").glob("evaluate-*")))["corrupted"]["rows"] == 54


@pytest.mark.slow
def test_config_runs():
    runs_and_predicts("glyphlab", ROOT)


@pytest.mark.slow
def test_with_no_options_it_generates_scenes_and_learns_them():
    shutil.rmtree("data")
    assert "synthetic" in script("train").stderr
    (run,) = Path("runs").iterdir()
    assert metrics(run)["test"]["accuracy"] >= 0.9
