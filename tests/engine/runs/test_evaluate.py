import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from makers import command, image_folders, metrics, photo, pixels, read_csv, save, split_folders, train
from PIL import Image

from feedline.engine.split.record import Record
from feedline.engine.targets.interval import accuracy_interval, difference, fraction_correct, tries


def evaluate(*arguments):
    command("evaluate", "run/checkpoints/best.ckpt", *arguments, "--out", "scored")
    lines = read_csv("scored/split.csv")
    assert all(line["split"] == "test" or (line["split"] == "skipped" and line["note"]) for line in lines)
    ids = ids_in("scored", "test")
    assert metrics("scored")["test"]["rows"] == len(ids)
    return ids


def ids_in(run, split):
    return {line["id"] for line in read_csv(f"{run}/split.csv") if line["split"] == split}


@pytest.mark.slow
def test_it_scores_the_runs_test_rows_even_after_the_data_has_grown():
    image_folders(), train()
    for n in range(30):
        save(f"photos/cat/new{n}.png", pixels(500 + n))
    assert evaluate() == ids_in("run", "test")
    assert metrics("scored")["test"] == metrics("run")["test"]


@pytest.mark.slow
def test_seen_samples_are_skipped_when_moved_renamed_or_saved_in_another_format():
    root = image_folders()
    train()
    for path in root.glob("*/*"):
        save(f"copy/{path.parent.name}/x{path.stem}.bmp", Image.open(path))
    save("copy/cat/new.png", pixels(500))
    assert evaluate("--data.root", "copy") == {"cat/new.png"} | {
        f"{id[:4]}x{id[4:-4]}.bmp" for id in ids_in("run", "test")
    }


@pytest.mark.slow
def test_resized_copies_of_seen_photos_are_skipped_without_the_originals():
    for n in range(20):
        save(f"photos/{n % 2}/{n}.png", photo(n))
        save(f"small/{n % 2}/{n}.png", photo(n).resize((100, 80)), format="JPEG", quality=60)
    train()
    shutil.rmtree("photos")
    assert evaluate("--data.root", "small") == ids_in("run", "test")


def test_under_a_fixed_camera_a_sketch_is_no_sign_that_a_photo_was_seen():
    def record(seed, split):
        random = np.random.default_rng(seed)
        sketches = (np.arange(96) - 48 + (random.random((len(split), 96)) < 0.1)).astype(np.int8)
        return Record(*random.integers(1, 2**63, (4, len(split)), np.uint64), sketches, np.array(split))

    run, new = record(0, [0] * 14 + [1, 2] * 3), record(1, [0] * 5)
    assert not run.holds(run.split == 0, new, near=True).any()
    run.sketch[14:] *= -1  # now its own held-out rows are unlike the training rows
    run = replace(run)
    assert run.holds(run.split == 0, new, near=True).all() and not run.holds(run.split == 0, new, near=False).any()


@pytest.mark.slow
def test_mirrored_and_turned_copies_of_seen_photos_are_skipped_without_the_originals():
    for n in range(28):
        save(f"photos/{n % 2}/{n}.png", photo(n))
        save(f"turned/{n % 2}/{n}.png", photo(n).transpose(Image.Transpose(n % 7)), format="JPEG")
    train()
    shutil.rmtree("photos")
    assert evaluate("--data.root", "turned") == ids_in("run", "test")


@pytest.mark.slow
def test_cropped_copies_are_skipped_while_the_runs_own_photos_are_there(capsys):
    for n in range(28):
        save(f"photos/{n % 2}/{n}.jpg", photo(n))
        save(f"cropped/{n % 2}/{n}.jpg", photo(n).crop((20, 5, 190, 140)))
    train()
    assert evaluate("--data.root", "cropped") == ids_in("run", "test")
    assert "Could not check" not in capsys.readouterr().out
    Path("photos", min(ids_in("run", "train"))).unlink()
    for unchecked in ("1 row", "24 rows"):
        shutil.rmtree("scored")
        evaluate("--data.root", "cropped")
        assert f"altered copies of {unchecked} that the run saw" in capsys.readouterr().out
        shutil.rmtree("photos", ignore_errors=True)


@pytest.mark.slow
def test_the_rest_of_a_seen_group_is_skipped():
    image_folders(), train("--data.pattern", r"/(?P<group>\d+)")
    seen, also_seen = sorted({id[4:-4] for id in ids_in("run", "train")})[:2]
    for n, name in enumerate([f"{seen}-later", "77-later", "88-new"]):
        save(f"new/cat/{name}.png", pixels(500 + n))
    shutil.copy(f"photos/cat/{also_seen}.png", "new/cat/77-renamed.png")
    assert evaluate("--data.root", "new") == {"cat/88-new.png"}


@pytest.mark.slow
def test_groups_that_only_share_their_names_are_scored_with_new_groups():
    image_folders()
    train("--data.pattern", r"/(?P<group>\d+)")
    seen, also_seen = sorted({id[4:-4] for id in ids_in("run", "train")})[:2]
    save(f"new/cat/{seen}.png", pixels(500))
    with pytest.raises(SystemExit, match="--new_groups"):
        evaluate("--data.root", "new")
    save("new/cat/77.png", pixels(501))
    shutil.copy(f"photos/cat/{also_seen}.png", "new/cat/77-seen.png")
    assert evaluate("--new_groups", "--data.root", "new") == {f"cat/{seen}.png"}
    assert "--new_groups" not in Path("scored/split.csv").read_text()


@pytest.mark.slow
def test_on_a_new_root_it_scores_the_test_part_and_lists_unknown_classes():
    image_folders(seed=7), train()
    save(split_folders("new") / "test/eel/0.png", pixels(500))
    assert evaluate("--data.root", "new") == {f"test/{c}/{n}.png" for c in ("cat", "dog") for n in range(4)}


@pytest.mark.slow
def test_a_root_that_was_all_seen_is_refused():
    split_folders(), train()
    with pytest.raises(SystemExit, match=r"no row left.*seen"):
        evaluate("--data.root", "photos/train")
    assert not Path("scored").exists()


@pytest.mark.parametrize(
    ("groups", "size", "accuracy", "similarity"), [(40, 10, 0.8, 0.4), (150, 1, 0.7, 0.1), (8, 60, 0.7, 0.15)]
)
def test_the_interval_covers_the_true_accuracy_about_95_times_in_100(groups, size, accuracy, similarity):
    random, covered = np.random.default_rng(0), 0
    for _ in range(600):
        chances = random.beta(*np.array([accuracy, 1 - accuracy]) * (1 / similarity - 1), groups)
        group = np.repeat(np.arange(groups), random.integers(1, 2 * size, groups))
        low, high = accuracy_interval(random.random(len(group)) < chances[group], group)
        covered += low <= accuracy <= high
    assert 0.93 <= covered / 600 <= 0.985


def test_the_interval_stays_sensible_at_the_edges():
    perfect, rows = np.ones(300, bool), np.arange(300)
    assert accuracy_interval(perfect, rows) == pytest.approx((0.987, 1), abs=1e-3)
    assert accuracy_interval(perfect, rows // 100) == pytest.approx((0.44, 1), abs=1e-2)
    low, high = accuracy_interval(rows < 240, rows * 0)
    assert 0 < low < 0.3 and 0.95 < high <= 1
    low, high = difference(fraction_correct, tries(perfect), tries(perfect), rows // 10)[1]
    assert -0.12 < low < 0 < high < 0.12
