import itertools

import numpy as np
import pytest
from makers import column, fold, image_folders, images, pixels, same_batches, save, sides, split_folders, write_table

from feedline import DataError
from feedline.engine.digests import digest_each
from feedline.engine.split.seeded_hash import split_groups

SHARES = (0.7, 0.15, 0.15)


def grouped(seed, groups, largest, classes=4, mixed=False, first=0):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, largest + 1, groups)
    keys = np.repeat(digest_each(f"{seed}-{n}" for n in range(first, first + groups)), sizes)
    shares = 0.6 ** np.arange(classes) / np.sum(0.6 ** np.arange(classes))
    labels = random.choice(classes, len(keys) if mixed else groups, p=shares)
    return keys, labels if mixed else np.repeat(labels, sizes)


def worst_share(part):
    return np.abs(np.bincount(part, minlength=3) / len(part) - SHARES).max()


@pytest.mark.parametrize("seed", range(30))
def test_no_group_crosses_and_order_changes_nothing(seed):
    keys, labels = grouped(seed, 3 + seed * 5, 1 + seed % 7 * 5, mixed=seed % 2)
    part = split_groups(keys, labels, SHARES, seed)
    assert len(set(zip(keys, part, strict=True))) == len(set(keys))
    assert set(part) == {0, 1, 2}
    order = np.random.default_rng(seed).permutation(len(keys))
    assert np.array_equal(split_groups(keys[order], labels[order], SHARES, seed), part[order])


@pytest.mark.parametrize("seed", range(20))
def test_shares_are_within_two_points_and_every_class_is_in_every_split(seed):
    keys, labels = grouped(seed, 60, 30, classes=5, mixed=seed % 2)
    part = split_groups(keys, labels, SHARES, 0)
    assert worst_share(part) <= 0.02
    for label in set(labels):
        if len(set(keys[labels == label])) >= 3:
            assert set(part[labels == label]) == {0, 1, 2}
        assert 0 in part[labels == label]


def test_few_uneven_groups_are_split_as_well_as_any_split_could():
    splits = np.array(list(itertools.product(range(3), repeat=8)))
    possible = 0
    for seed in range(25):
        keys, labels = grouped(seed, 8, 60, classes=1)
        sizes = np.unique(keys, return_counts=True)[1]
        shares = np.stack([(splits == part) @ sizes / sizes.sum() for part in range(3)], axis=1)
        if np.abs(shares - SHARES).max(axis=1).min() < 0.0199:
            possible += 1
            assert worst_share(split_groups(keys, labels, SHARES, 0)) <= 0.02
    assert possible > 10


def test_classes_are_stratified_and_the_seed_matters():
    keys, labels = digest_each(range(2012)), np.repeat([0, 1], [2000, 12])
    part = split_groups(keys, labels, SHARES, 0)
    assert np.abs(np.bincount(part[labels == 0]) - [1400, 300, 300]).max() <= 2
    assert np.bincount(part[labels == 1])[0] >= 8
    assert np.mean(part != split_groups(keys, labels, SHARES, 1)) > 0.3


@pytest.mark.parametrize(("groups", "largest"), [(400, 1), (3000, 1), (400, 8)])
@pytest.mark.parametrize("seed", range(5))
def test_a_tenth_more_data_moves_at_most_a_twentieth_of_the_old_rows(seed, groups, largest):
    old, new = grouped(seed, groups, largest), grouped(seed + 100, groups // 10, largest)
    before = split_groups(*old, SHARES, 0)
    after = split_groups(*map(np.concatenate, zip(old, new, strict=True)), SHARES, 0)
    assert np.mean(before != after[: len(before)]) <= 0.05


def test_renaming_files_and_changing_options_moves_no_row():
    root = image_folders()
    before = sides(images())
    assert sides(images(seed=5, size=8)) == before
    for path in list(root.glob("*/*.png")):
        path.rename(path.with_name(f"x{99 - int(path.stem)}.png"))
    after = sides(images())
    assert all(after[f"{id[:4]}x{99 - int(id[4:-4])}.png"] == side for id, side in before.items())


def test_a_given_split_is_kept_and_validation_is_carved_from_its_training_rows():
    split_folders(splits=("train", "test"), counts=(20, 5))
    found = sides(images())
    assert all((side == "test") == id.startswith("test/") for id, side in found.items())
    assert list(found.values()).count("val") == 6


def patients(split_of):
    image_folders()
    rows = [[f"{c}/{n}.png", c, f"Patient {n // 2}", split_of(c, n)] for c in ("cat", "dog") for n in range(14)]
    return write_table("photos/labels.csv", [["path", "label", "group", "split"], *rows])


def test_a_given_split_with_a_group_on_two_sides_is_refused():
    table = patients(lambda label, n: "test" if n > 10 else "train")
    with pytest.raises(DataError, match=r"'Patient 5'.*train and test.*resplit"):
        images(table)
    module = images(table, resplit=True)
    assert len(set(zip(column(module, "group"), module.for_training().split, strict=True))) == 7


def test_a_group_is_one_group_however_it_is_typed():
    table = patients(lambda label, n: "test" if n > 10 else "train")
    table.write_text(table.read_text().replace("Patient 5,test", " patient\xa0 5 ,test"))
    with pytest.raises(DataError, match="two splits"):
        images(table)


def test_three_splits_of_two_groups_are_refused():
    image_folders()
    with pytest.raises(DataError, match=r"train, val, test.*2 groups"):
        images(pattern="(?P<group>cat|dog)")


def test_shares_that_the_groups_do_not_allow_are_reported():
    image_folders(counts=(4, 4))
    assert any("not 15%" in finding.text for finding in images(pattern=r"/(?P<group>\d)").for_training().findings)


def test_a_test_split_of_few_groups_is_reported_unless_it_is_a_fold():
    image_folders()
    for options, reported in (({}, True), ({"fold": (0, 3)}, False), ({"pattern": None}, False)):
        findings = images(**{"pattern": r"/(?P<group>\d+)"} | options).for_training().findings
        assert any("test has only" in finding.text for finding in findings) == reported


def test_validation_and_test_samples_leave_statistics_and_training_batches_alone():
    root = split_folders()
    before = images(jitter=0.3, balance="sampler")
    for n, path in enumerate([*root.glob("val/*/*"), *root.glob("test/*/*")]):
        save(path, pixels(1000 + n, size=(30, 21)) // 4)
    after = images(jitter=0.3, balance="sampler")
    assert after.for_training().statistics == before.for_training().statistics
    assert same_batches(before.train_dataloader(), after.train_dataloader())
    assert not same_batches(before.val_dataloader(), after.val_dataloader())


@pytest.mark.parametrize("count", [2, 5])
def test_folds_test_each_row_once_with_their_own_statistics_and_one_store(count):
    module = images(patients(lambda label, n: ""))
    folds, groups = [fold(module, number, count) for number in range(count)], column(module, "group")
    assert sorted(np.concatenate([one.rows_in("test") for one in folds])) == list(range(28))
    assert all(len(set(zip(groups, one.split, strict=True))) == 7 for one in folds)
    assert all(
        len(one.rows_in("val")) and one.decoded is module.decode_samples() and not one.samples.notes for one in folds
    )
    assert len({tuple(one.statistics["mean"]) for one in folds}) == count
