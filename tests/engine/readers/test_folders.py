import os
import unicodedata
from pathlib import Path

import pytest
from makers import image_folders, images, notes, pixels, save, sides, split_folders

from feedline import DataError


@pytest.mark.parametrize(
    "names", [("Train", "VALID", "Testing"), ("training", "validation", "test"), ("train", "dev", "TEST")]
)
def test_split_folders_have_their_usual_names(names):
    split_folders(splits=names)
    assert {(id.split("/")[0], side) for id, side in sides(images()).items()} == set(
        zip(names, ("train", "val", "test"), strict=True)
    )


def test_split_folders_in_another_language_can_be_named():
    split_folders(splits=("treino", "teste"))
    with pytest.raises(DataError, match=r"teste, treino.*split_folders"):
        images()
    found = sides(images(split_folders={"train": "treino", "test": "teste"}))
    assert all((side == "test") == id.startswith("teste") for id, side in found.items())


def test_a_folder_beside_the_splits_is_listed_once_it_cannot_be_one():
    split_folders(splits=("train", "test"))
    image_folders("photos/icons", (1, 1), seed=9)
    with pytest.raises(DataError, match=r"icons could be a split.*split_folders"):
        images()
    left_out = dict.fromkeys(["icons/cat/0.png", "icons/dog/0.png"], "outside the split folders")
    assert notes(images(split_folders={"train": "train", "test": "test"})) == left_out
    image_folders("photos/val", (3, 3), seed=8)
    assert notes(images()) == left_out


def test_a_class_missing_from_a_split_shifts_no_label_and_a_new_one_is_reported():
    root = split_folders()
    (root / "val/cat").rename(root / "val/eel")
    module = images()
    assert module.classes == ["cat", "dog", "eel"]
    assert module.for_training().labels[module.for_training().rows_in("val")].tolist() == [1] * 4 + [2] * 4
    assert "only in validation or test" in module.for_training().findings[0].text


def test_a_class_in_two_unicode_forms_is_one_class():
    image_folders("photos/train", names=("café", "tea"))
    image_folders("photos/test", (3, 3), seed=1, names=(unicodedata.normalize("NFD", "café"), "tea"))
    assert images().classes == ["café", "tea"]


@pytest.mark.parametrize("twin", ["Cat", "cat ", "cat.", "ｃａｔ"])
def test_classes_that_differ_in_case_or_spaces_get_a_message(twin):
    image_folders(counts=(9, 9, 4), names=("cat", "dog", twin))
    with pytest.raises(DataError, match=f"'{twin}'.*similar_classes"):
        images()
    assert images(similar_classes="merge").classes == ["cat", "dog"]


def test_clutter_is_never_a_sample_and_other_files_are_listed():
    root = image_folders()
    for name in ("__MACOSX/cat/1.png", ".ipynb_checkpoints/1.png", "cat/._1.png", "cat/.ipynb_checkpoints/1.png"):
        save(root / name, pixels(1))
    for name in ("cat/Thumbs.db", ".DS_Store", "cat/notes.docx", "docs/README.md"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("x")
    save(root / "loose.png", pixels(2))
    module = images()
    assert module.classes == ["cat", "dog"]
    assert set(notes(module)) == {"cat/notes.docx", "docs/README.md", "loose.png"}
    assert len(module.for_training().samples) == 31


def test_links_are_followed_and_a_loop_ends():
    root = image_folders()
    image_folders("elsewhere", (5,), seed=1, names=("owl",))
    (root / "owl").symlink_to(Path("elsewhere/owl").absolute())
    (root / "cat/up").symlink_to(root.absolute())
    (root / "cat/far").symlink_to(Path.cwd())
    (root / "cat/self.png").symlink_to("self.png")
    module = images()
    assert len(module.for_training().samples) == 36
    assert "owl/0.png" in sides(module)
    assert list(notes(module)) == ["cat/self.png", "cat/far/", "cat/up/"]


@pytest.mark.parametrize("classes_in", ["photos/train", "photos"])
def test_an_unlabelled_test_folder_is_listed(classes_in):
    image_folders(classes_in)
    image_folders("photos", (3,), seed=1, names=("test",))
    module = images()
    assert module.classes == ["cat", "dog"]
    assert [id for id, note in notes(module).items() if "no label" in note] == [f"test/{n}.png" for n in range(3)]
    assert len(module.for_training().rows_in("test")) == 4


@pytest.mark.parametrize("names", [("bus", "car", "train"), ("invalid", "valid")])
def test_a_class_may_have_the_name_of_a_split(names):
    image_folders(counts=(8,) * len(names), names=names)
    assert images().classes == list(names)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["set/cat", "set/dog"], "too high.*photos/set"),
        (["set/train/cat", "set/test/cat", "extra"], "too high.*photos/set"),
        ([""], "pattern.*table"),
        (["train", "test"], "pattern.*table"),
        (["cat/train", "cat/test", "dog/train", "dog/test"], "inside the class folders.*pattern"),
        (["train/cat", "train/dog", "holdout/cat", "holdout/dog"], "split_folders"),
        (["train/cat", "train/dog", "val/cat", "val/dog", "prova/cat", "prova/dog"], "split_folders"),
        (["cat"], "one class"),
    ],
)
def test_a_layout_that_cannot_be_read_names_the_option_that_fixes_it(folders, message):
    for n, folder in enumerate(folders):
        save(f"photos/{folder}/a.png", pixels(n))
    with pytest.raises(DataError, match=message):
        images()


def test_a_pattern_fills_columns_and_what_it_misses_is_listed():
    for n in range(24):
        save(f"photos/{'ab'[n % 2]}_p{n // 4}_{n}.png", pixels(n))
    save("photos/odd.png", pixels(99))
    module = images(pattern=r"(?P<label>\w)_(?P<group>p\d)_")
    assert module.classes == ["a", "b"]
    assert notes(module) == {"odd.png": "does not match the pattern"}
    for pattern, message in {"(": "not a regular", "(?P<speaker>.)": "speaker", "(?P<label>zzz)": "matches no"}.items():
        with pytest.raises(DataError, match=message):
            images(pattern=pattern)


def test_a_file_name_that_is_not_unicode_is_a_sample_like_any_other():
    name = os.fsdecode(b"cat/caf\xe9.png")
    save(image_folders() / name, pixels(1))
    assert sides(images())[name] != "skipped"
