import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from makers import (
    PHOTOS,
    PROJECT,
    QUICK,
    command,
    follow_docs,
    image_folders,
    metrics,
    needs_released,
    photo,
    pixels,
    read_csv,
    save,
    split_folders,
    train,
    write_table,
)
from PIL import Image

from feedline import ImageDataModule
from feedline.engine.datamodule.preparing import resumed, review, unseen
from feedline.engine.samples import SKIPPED, TEST, TRAIN

TEXTS = ["--data", "TextDataModule", "--data.root", "t.csv"]


def sides(run):
    return {line["id"]: line["split"] for line in read_csv(f"{run}/split.csv")}


def first_on(side, run="run"):
    return next(id for id, where in sides(run).items() if where == side)


def grown(*arguments, data=PHOTOS, earlier="run", out="grown"):
    command("audit", *data, "--data.split_from", earlier, "--data.split_seed", 7, *arguments, "--out", out)
    return sides(out)


def earlier_run(how, *data):
    command(how, *data, *QUICK, "--trainer.max_steps", 1, "--out", "run")
    return sides("run")


def text(seed):
    return " ".join("".join(np.random.default_rng([seed, n]).choice(list("abcdefghijk"), 5)) for n in range(5))


@pytest.mark.parametrize("how", ["train", "audit"])
@pytest.mark.slow
def test_old_rows_keep_their_sides_when_renamed_and_moved_and_new_ones_make_up_the_shares(how):
    image_folders(counts=(20, 20))
    before = earlier_run(how, *PHOTOS)
    image_folders("moved", (20, 20, 20), seed=1)  # these take the old names, and bring a new class
    for id in before:
        shutil.move(f"photos/{id}", f"moved/{id}.old.png")
    after = grown("--data.root", "moved")
    assert {id: after[f"{id}.old.png"] for id in before} == before
    assert Counter(after.values()) == {"train": 70, "val": 15, "test": 15}
    assert {side for id, side in after.items() if "owl" in id} == {"train", "val", "test"}


def test_one_new_row_changes_nothing_else():
    image_folders()
    before = earlier_run("audit", *PHOTOS)
    save("photos/owl/0.png", pixels(99))
    assert grown() == before | {"owl/0.png": "train"}


@pytest.mark.slow
def test_a_relative_goes_to_the_old_rows_side_even_when_that_row_is_gone():
    for n in range(20):
        save(f"photos/{n % 2}/{n}.png", photo(n))
    train()
    before = sides("run")
    for n, id in enumerate(before):
        save(f"photos/{id}.small.jpg", Image.open(f"photos/{id}").resize((100, 80)))
        if n % 2:
            Path("photos", id).unlink()
    after = grown()
    assert {id: after[f"{id}.small.jpg"] for id in before} == before


@pytest.mark.parametrize("how", ["train", "audit"])
@pytest.mark.slow
def test_new_rows_that_link_two_sides_are_skipped_and_no_old_row_moves(how):
    header, rows = ["text", "label", "group"], [[text(n), n % 2, f"g{n // 4}"] for n in range(120)]
    write_table("t.csv", [header, *rows])
    before = list(earlier_run(how, *TEXTS).values())
    trained, tested = (rows[before.index(side)] for side in ("train", "test"))
    new = [
        ([tested[0].upper(), tested[1], trained[2]], "skipped"),
        ([trained[0], trained[1], tested[2]], "skipped"),
        ([text(500), 0, tested[2]], "test"),
        ([rows[before.index("val")][0], 0, "fresh"], "val"),
        ([text(501), 1, "fresh"], "val"),
    ]
    both = [*new, *zip(rows, before, strict=True)]  # every id shifts, which only a checkpoint can see through
    both = both if how == "train" else both[len(new) :] + new
    write_table("t.csv", [header, *(row for row, _ in both)])
    assert list(grown(data=TEXTS).values()) == [side for _, side in both]
    pairs = {(line["family"], line["split"]) for line in read_csv("grown/split.csv")}
    assert len(pairs) == len(dict(pairs))


def test_an_audit_knows_groups_by_name_in_a_table_that_was_sorted_anew():
    header, rows = ["text", "label", "group"], [[text(n), n % 2, f"g{n // 4}"] for n in range(120)]
    write_table("t.csv", [header, *rows])
    before = list(earlier_run("audit", *TEXTS).values())
    write_table("t.csv", [header, *rows[::-1]])
    assert list(grown(data=TEXTS).values()) == before[::-1]


@pytest.mark.slow
def test_as_a_table_grows_at_random_no_old_row_moves_and_nothing_crosses():
    random, rows, before = np.random.default_rng(0), [], {}
    for step in range(2):
        for _ in range(80):
            said, group = random.integers(400), random.integers(40 * (step + 1))
            rows.append((text(said), said % 3, f"g{group}" if group % 5 else "", len(rows)))
        rows = [rows[n] for n in random.permutation(len(rows))]
        write_table("t.csv", [["text", "label", "group", "serial"], *rows])
        earlier = ["--data.split_from", f"run{step - 1}"] if step else []
        command("train", *TEXTS, *QUICK, "--trainer.max_steps", 1, *earlier, "--out", f"run{step}")
        now = {row: side for row, side in zip(rows, sides(f"run{step}").values(), strict=True) if side != "skipped"}
        assert before.items() <= now.items() and len(now) > len(before) + 30
        for cell in (0, 2):
            pairs = {(row[cell], side) for row, side in now.items() if row[cell]}
            assert len(pairs) == len(dict(pairs))
        before = now


@pytest.mark.slow
def test_a_window_that_overlaps_old_ones_of_two_sides_is_skipped():
    for n in range(20):
        Path(f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"set/{n % 2}/{n}.npy", np.random.default_rng(n).normal(size=(128, 3)))
    data = ["--data", "SequenceDataModule", "--data.root", "set"]
    before = earlier_run("audit", *data)
    np.save("set/0/both.npy", np.concatenate([np.load(f"set/{first_on(side)}")[:64] for side in ("train", "test")]))
    np.save("set/0/one.npy", np.load(f"set/{first_on('val')}")[32:])
    assert grown(data=data) == before | {"0/both.npy": "skipped", "0/one.npy": "val"}


def test_new_rows_obey_a_given_split_and_their_copies_of_old_rows_do_not_cross_it():
    root = split_folders(splits=("train", "test"), counts=(20, 5))
    before = earlier_run("audit", *PHOTOS)
    save(root / "test/cat/new.png", pixels(100))
    Image.open(root / first_on("train")).save(root / "test/cat/of-train.bmp")
    Image.open(root / first_on("test")).save(root / "train/cat/of-test.bmp")
    skipped = dict.fromkeys(["test/cat/of-train.bmp", "train/cat/of-test.bmp"], "skipped")
    assert grown() == before | {"test/cat/new.png": "test"} | skipped


def test_by_time_a_new_row_goes_to_its_period():
    header, rows = ["text", "label", "day"], [[text(n), n % 2, n] for n in range(100)]
    write_table("t.csv", [header, *rows])
    before = list(earlier_run("audit", *TEXTS, "--data.time_column", "day").values())
    write_table("t.csv", [header, *rows, *([text(200 + day), 0, day] for day in (5, 75, 300)), [text(0), 0, 301]])
    after = list(grown("--data.time_column", "day", data=TEXTS).values())
    assert after == [*before, "train", "val", "test", "skipped"]


@pytest.mark.slow
def test_folds_leave_out_the_earlier_test_rows():
    image_folders()
    before = earlier_run("audit", *PHOTOS)
    after = grown("--data.fold", "[0, 2]")
    assert all((after[id] == "skipped") == (side == "test") for id, side in before.items())


@pytest.mark.slow
def test_stock_replies_of_old_rows_cross_no_fold():
    rows = [["ok" if n % 4 == 0 else text(n), n % 2, f"g{n // 4}"] for n in range(120)]
    write_table("t.csv", [["text", "label", "group"], *rows])
    earlier_run("audit", *TEXTS)
    after = list(grown("--data.fold", "[0, 3]", data=TEXTS).values())
    assert set(after[::4]) == {"train", "skipped"} and {"val", "test"} < set(after)


@needs_released
def test_a_released_run_gives_its_split_with_its_checkpoints_or_without():
    shutil.unpack_archive(PROJECT / "tests/released/format-1/images.zip")
    before = sides("whole")
    image_folders("extra", seed=9)
    for path in Path("extra").glob("*/*"):
        path.rename(f"data/{path.parent.name}/new-{path.name}")
    assert before.items() <= grown("--data.root", "data", earlier="whole").items()
    shutil.rmtree("whole/checkpoints")
    assert before.items() <= grown("--data.root", "data", earlier="whole", out="by-id").items()


@pytest.mark.slow
def test_the_run_outlives_the_folder_that_its_split_came_from():
    image_folders()
    earlier_run("audit", *PHOTOS, "--data.split_seed", 3)
    save("photos/cat/new.png", pixels(100))
    train("--data.split_from", "run", out="later")
    shutil.rmtree("run")
    command("train", "--resume", "later", "--trainer.max_epochs", 2)
    command("evaluate", "later/checkpoints/best.ckpt", "--out", "scored")
    command("predict", "later/checkpoints/best.ckpt", "photos")
    assert metrics("scored")["test"] == metrics("later")["test"] and len(read_csv("predictions.csv")) == 29


@pytest.mark.slow
def test_a_folder_that_cannot_give_the_split_is_refused():
    image_folders(), split_folders("other"), earlier_run("audit", *PHOTOS)
    for arguments, message in [
        (["--data.split_from", "photos"], "has no split.csv"),
        (["--data.root", "other/val", "--data.pattern", r"(?P<group>\w+)/"], "None of the rows"),
        (["--data.pattern", r"(?P<group>\w+)/"], "group 'cat' in both.*Leave out split_from"),
    ]:
        for path in Path("other").rglob("?.png"):
            path.rename(path.with_stem(f"x{path.stem}"))
        with pytest.raises(SystemExit, match=message):
            grown(*arguments)


@pytest.mark.slow
def test_a_run_on_another_modality_is_refused_though_its_sketches_have_another_size():
    write_table("t.csv", [["text", "label"], *([text(n), n % 2] for n in range(40))])
    earlier_run("train", *TEXTS)
    for n in range(8):
        save(f"photos/{n % 2}/{n}.png", photo(n))
    with pytest.raises(SystemExit, match="None of the rows"):
        grown()


def test_a_stored_split_stays_where_todays_families_would_deal_otherwise():
    module = ImageDataModule(image_folders(), size=16)
    module.setup("fit")
    then = module.for_training()
    one_family = replace(then.decoded, copies=np.zeros(28, np.int64))  # which cannot be split at all
    assert np.array_equal(resumed(one_family, then.run, module).split, then.split)
    scored = unseen(one_family, then.run, module)
    assert np.array_equal(scored.rows_in("test"), then.rows_in("test")) and "related" in scored.findings[0].text

    # A new run keeps the test rows, and gives up the training row that turned out to be a copy of one.
    command("audit", *PHOTOS, "--out", "run")
    module.split_from, copies, expected = Path("run"), np.arange(28), then.split.copy()
    trained, tested = (np.flatnonzero(then.split == side)[0] for side in (TRAIN, TEST))
    copies[trained], expected[trained] = tested, SKIPPED
    module.serve_prepared(replace(then, decoded=replace(then.decoded, copies=copies)))
    assert np.array_equal(review(module.split_and_fit(), module).split, expected)


@pytest.mark.slow
def test_the_docs():
    image_folders()
    follow_docs("docs/splits.md", "Keeping a split as the data grows")
    assert sides("runs/june") == sides("runs/may")
