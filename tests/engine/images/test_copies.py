import shutil
from pathlib import Path

import numpy as np
import pytest
from makers import column, image_folders, images, notes, photo, ready, save, sides, split_folders, write_table
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from feedline import DataError
from feedline.data.digits import DigitsDataModule
from feedline.engine.duplicates.families import ALL_ALIKE
from feedline.engine.duplicates.nearby import close_pairs
from feedline.engine.duplicates.search import BASELINE_PAIRS, MAX_FAILED_COMPARISONS
from feedline.engine.images.similarity import Photos

CHANGES = {
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90, expand=True),
    "tilted": lambda image: image.rotate(13, Image.Resampling.BILINEAR),
    "cropped": lambda image: image.crop((35, 5, 195, 133)),
    "square": lambda image: ImageOps.fit(image, (100, 100)),
    "all at once": lambda image: ImageOps.flip(image).rotate(-9, Image.Resampling.BILINEAR).crop((15, 15, 185, 150)),
}


def families(module):
    """The names of the files in each family."""
    found = {}
    for id, family in zip(column(module, "id"), module.decode_samples().copies, strict=True):
        found.setdefault(family, set()).add(Path(id).stem)
    return set(map(frozenset, found.values()))


def planted(count, mode="RGB", first=0):
    """Each photo has one altered copy, so that none is found by way of a third."""
    for n in range(first, first + count):
        image = photo(n).convert(mode)
        save(f"photos/{n % 2}/{n}.jpg", image)
        save(f"photos/{n % 2}/{n}-copy.jpg", list(CHANGES.values())[n % len(CHANGES)](image))
    return {frozenset([f"{n}", f"{n}-copy"]) for n in range(first, first + count)}


def shot(scene, seed, scratched=False):
    random = np.random.default_rng(seed)
    pixels = np.asarray(scene) * random.uniform(0.97, 1.03) + random.normal(0, 3, (scene.height, scene.width, 1))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if scratched:
        x, y = random.integers(30, 120, 2)
        ImageDraw.Draw(image).line([x, y, x + 16, y + 9], (60, 60, 60))
    return image


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_mirrored_turned_tilted_and_cropped_copies_are_one_family(mode):
    expected = planted(24, mode)
    assert families(images()) == expected


def test_with_copies_set_to_exact_only_those_are_joined():
    planted(6)
    shutil.copy("photos/0/0.jpg", "photos/0/again.jpg")
    assert [family for family in families(images(copies="exact")) if len(family) > 1] == [{"0", "again"}]


def test_the_frames_of_a_video_are_one_family_even_under_changing_labels():
    for n in range(8):
        scene = photo(n)
        for k in range(12):
            save(f"photos/{k % 2}/{n}-{k}.jpg", scene.crop((3 * k, k, 160 + 3 * k, 130 + k)))
    assert families(images()) == {frozenset(f"{n}-{k}" for k in range(12)) for n in range(8)}


def test_families_depend_on_neither_names_nor_size_nor_the_cache_and_only_new_rows_are_marked(monkeypatch):
    marked, marks = [], Photos.descriptors
    monkeypatch.setattr(Photos, "descriptors", lambda self, part: marked.append(1) or marks(self, part))
    expected = planted(18)
    assert families(images()) == expected
    expected |= planted(2, first=18)
    assert families(images()) == expected
    assert len(marked) == 40
    with monkeypatch.context() as patch:
        patch.setattr("feedline.engine.duplicates.search._Verifier", None)  # a warm start searches nothing
        assert families(images()) == expected
    for path in list(Path("photos").glob("*/*")):
        save(Path("other", path.parent.name, f"{path.stem[::-1]}.png"), Image.open(path), compress_level=0)
    renamed = families(images("other", size=40, cache_dir=None))
    assert {frozenset(name[::-1] for name in family) for family in renamed} == expected


@pytest.mark.parametrize(("cameras", "rare"), [(1, 2), (1, 20), (6, 2)])
@pytest.mark.slow
def test_under_a_fixed_camera_no_row_is_lost_and_exact_copies_still_count(cameras, rare):
    scenes = [photo(n) for n in range(cameras)]
    for n in range(72):
        bad = n // cameras % rare == 0
        save(f"photos/{'train' if n < 54 else 'test'}/{int(bad)}/{n}.jpg", shot(scenes[n % cameras], n, bad))
    shutil.copy(next(Path("photos/test/0").iterdir()), "photos/train/0/again.jpg")
    module = images()
    assert [id for id, side in sides(module).items() if side == "skipped"] == ["train/0/again.jpg"]
    assert len(module.for_training().samples.reasons[ALL_ALIKE]) == 73
    assert ALL_ALIKE not in images(copies="exact").for_training().samples.reasons


def test_copies_are_still_found_beside_a_fixed_camera():
    expected, scene = planted(12), photo(99)
    for n in range(20):
        save(f"photos/{n % 2}/shot{n}.jpg", shot(scene, n, n % 2))
    assert {family for family in families(images()) if len(family) > 1} == expected


@pytest.mark.parametrize("size", [(60, 50), (90, 80), (120, 100)])
def test_on_one_patterned_background_a_pair_must_be_more_alike_than_is_usual(size):
    background = photo(99)
    for n in range(40):
        image = background.copy()
        image.paste(photo(n).crop((0, 0, *size)), (55, 40))
        save(f"photos/{n % 2}/{n}.png", image, compress_level=0)
    save("photos/1/mirrored.png", ImageOps.mirror(image))
    assert [family for family in families(images()) if len(family) > 1] == [{"39", "mirrored"}]


def test_look_alikes_cost_a_few_comparisons_each_and_not_one_for_each_pair(monkeypatch):
    compared = []
    monkeypatch.setattr("feedline.engine.images.keypoints.align", lambda *_: compared.append(1))
    scene = photo(0)
    for n in range(60):
        save(f"photos/{n % 2}/{n}.jpg", scene.rotate(6 * n))
    assert len(families(images())) == 60
    assert 60 < len(compared) <= MAX_FAILED_COMPARISONS * 60 + BASELINE_PAIRS


def test_odd_shapes_and_blank_images_are_searched_without_fault():
    for n, size in enumerate([(32, 32), (33, 4000), (3000, 32), (31, 200), (64, 64), (64, 64)] * 3):
        save(f"photos/{n % 2}/{n}.png", photo(n, size) if n % 6 < 5 else Image.new("L", size, 9 * n), compress_level=0)
    assert len(families(images())) == 18


@pytest.mark.slow
def test_resized_recompressed_and_brightened_copies_share_a_group():
    for n in range(20):
        image, name = photo(n), f"photos/{n % 2}/{n}"
        save(f"{name}-original.png", image)
        save(f"{name}-half.png", image.resize((100, 80)))
        save(f"{name}-poor.jpg", image, quality=40)
        save(f"{name}-bright.png", ImageEnhance.Brightness(image).enhance(1.1))
    for _ in ("searched", "remembered"):
        module = images()
        originals = [id.split("-")[0] for id in column(module, "id")]
        assert (
            len(set(zip(originals, module.for_training().groups, module.for_training().split, strict=True)))
            == len(set(module.for_training().groups))
            == 20
        )


def test_a_copy_joins_the_declared_groups_that_it_touches():
    root = image_folders()
    Image.open(root / "cat/0.png").save(root / "cat/same.bmp")
    rows = [[f"{c}/{n}.png", c, n] for c in ("cat", "dog") for n in range(14)] + [["cat/same.bmp", "cat", 9]]
    table = write_table(root / "t.csv", [["path", "label", "group"], *rows])
    for seed in range(12):
        found = sides(images(table, split_seed=seed))
        assert found["dog/0.png"] == found["dog/9.png"]


def test_copies_under_conflicting_labels_are_listed():
    root = image_folders()
    shutil.copy(root / "cat/0.png", root / "dog/stray.png")
    module = images()
    assert notes(module)["cat/0.png"].endswith("conflicting label: dog/stray.png is labelled dog")
    assert "conflicting" in module.for_training().findings[0].text


def test_across_a_given_split_the_copy_in_test_stays_else_the_one_in_validation():
    root = split_folders()
    for source, target in [("test/cat/0", "train/cat/a"), ("test/cat/0", "val/cat/a"), ("val/dog/0", "train/dog/a")]:
        shutil.copy(root / f"{source}.png", root / f"{target}.png")
    module = images()
    assert {id for id, side in sides(module).items() if side == "skipped"} == {
        "train/cat/a.png",
        "val/cat/a.png",
        "train/dog/a.png",
    }
    assert notes(module)["train/dog/a.png"].endswith("val/dog/0.png stays in val")


@pytest.mark.parametrize("radius", [12, 40])
def test_different_objects_on_a_plain_background_are_not_copies(radius):
    random = np.random.default_rng(0)
    for n in range(60):
        image = Image.new("RGB", (200, 200), "white")
        colour = [(200, 30, 30), (30, 160, 40), (240, 170, 20), (60, 60, 60)][n % 4]
        draw = ImageDraw.Draw(image)
        draw.regular_polygon((100, 100, radius), [3, 4, 40][n // 4 % 3], fill=colour)
        x, y = 100 + radius * 1.2 * np.array([np.cos(n // 12), np.sin(n // 12)])
        draw.line([100, 100, x, y], tuple(random.integers(0, 30, 3)), width=3)
        save(f"photos/{n % 2}/{n}.jpg", image, quality=90)
    assert len(set(images().for_training().groups)) == 60


@pytest.mark.parametrize("enlarged", [Image.Resampling.BICUBIC, Image.Resampling.NEAREST])
@pytest.mark.slow
def test_digits_are_not_copies_at_any_size(enlarged):
    assert len(set(ready(DigitsDataModule()).for_training().groups)) == 1797
    digits = load_digits()
    for n in np.flatnonzero(np.isin(digits.target, (0, 1))):
        image = Image.fromarray((digits.images[n] * 15).astype(np.uint8))
        save(f"photos/{digits.target[n]}/{n}.png", image.resize((64, 64), enlarged))
    assert not notes(images())


def test_close_sketches_are_found_among_many():
    random = np.random.default_rng(0)
    sketches = random.normal(0, 30, (5000, 96))
    sketches[-200:] = sketches[:200] + random.normal(0, 2.5, (200, 96))
    pairs = close_pairs(sketches.clip(-127, 127).astype(np.int8), 0.97)
    assert sorted(pairs.tolist()) == [[n, 4800 + n] for n in range(200)]


@pytest.mark.parametrize("copies", [3, 12])
@pytest.mark.parametrize("fixed_by", ["split", "time"])
@pytest.mark.parametrize("target", ["numbers", "class"])
def test_copies_across_a_given_split_or_a_time_are_skipped_whatever_their_labels(copies, fixed_by, target):
    random = np.random.default_rng(0)
    rows = [["path", "label", fixed_by]]
    for n in range(14):
        for k in range(copies):
            label = n + random.normal(0, 0.3) if target == "numbers" else random.integers(2)
            when = random.random() + n / 7
            path = save(f"photos/{n}-{k}.jpg", photo(n, (64, 64)), quality=95 - 4 * k)
            rows.append([path, label, when if fixed_by == "time" else ["train", "test"][when > 1.8]])
    module = images(write_table("t.csv", rows), target=target, **{f"{fixed_by}_column": fixed_by})
    used = {(id.split("-")[0], side) for id, side in sides(module).items() if side != "skipped"}
    assert len(used) == len({name for name, _ in used})
    assert "skipped" in sides(module).values()


@pytest.mark.parametrize("classes", [2, 5])
def test_where_each_class_is_one_recording_it_stops(classes):
    for n in range(classes):
        for k in range(12):
            save(f"photos/{n}/{k}.jpg", shot(photo(n), k))
    with pytest.raises(DataError, match=r"no fair split.*group_column or pattern.*copies to exact"):
        images()
    assert "skipped" not in sides(images(copies="exact")).values()
    assert "skipped" not in sides(images(pattern=r"(?P<group>\d+)\.jpg")).values()


@pytest.mark.parametrize("same_scene", [True, False])
def test_one_class_of_empty_frames_is_a_fixed_camera_only_if_the_others_show_that_scene(same_scene):
    scene = photo(99)
    for n in range(20):
        save(f"photos/empty/{n}.jpg", shot(scene, n))
        other = shot(scene if same_scene else photo(n), 50 + n)
        other.paste(photo(n).crop((0, 0, 90, 80)), (5 * n, 40))
        save(f"photos/visitor/{n}.jpg", other)
    if same_scene:
        assert len({(id.split("/")[0], side) for id, side in sides(images()).items()}) == 6
    else:
        with pytest.raises(DataError, match="no fair split"):
            images()
