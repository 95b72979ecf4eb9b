import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from makers import PHOTOS, column, command, image_folders, images, read_csv, ready, save, write_table

from feedline import Samples, SequenceDataModule, TextDataModule
from feedline.engine.sequences import arrays as datamodule
from feedline.engine.split.findings import FIRST

SERIES = ["--data", "SequenceDataModule", "--data.root", "set"]
PEOPLE = ["anna", "ben", "cleo", "dan", "eve", "finn", "gus", "hana"]


def recordings(name, personal=1.0):
    """Returns the person of each file. Each person's sensors sit at levels of their own."""
    random, people = np.random.default_rng(0), {}
    for number, person in enumerate(PEOPLE):
        levels = personal * random.normal(size=6)
        for take in range(12):
            part, label = ("train", "test")[take > 8], ("calm", "busy")[take % 2]
            id = name.format(label=label, person=person, number=number, take=take, part=part, odd="x_" * (take % 3))
            Path("set", id).parent.mkdir(parents=True, exist_ok=True)
            np.save(f"set/{id}", levels + random.normal(size=(20, 6)) * (1 + take % 2))
            people[id] = person
    return people


def suggestions(module):
    return [finding for finding in ready(module).for_training().findings if finding.urgency == FIRST]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("{label}/{person}/{take}.npy", "^(?P<label>[^/]+)/"),
        ("{part}/{label}/{person}_{take}.npy", None),
        ("{label}/{take} - {person}.npy", None),
        ("{label}/{odd}{take}_{person}.npy", None),
        ("{label}/s{number}t{take}.npy", None),
        ("{person}/{take}'s.{label}.npy", r"'s\.(?P<label>\w+)\.npy$"),
        ("{label}_{person}_{take}.npy", r"(?i)(?P<label>CALM|BUSY)_(?!\w+_11)|^(none)\2"),
        ("{label}_{person}_{take}.npy", r"^(?P<group>(?P<label>[a-z]+)_[a-z]+_\d+)"),
    ],
)
def test_the_suggested_pattern_finds_the_people_and_keeps_what_the_users_own_did(name, pattern):
    people, before = recordings(name), SequenceDataModule("set", pattern=pattern)
    (found,) = suggestions(before)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {found.paste}"], text=True).splitlines()
    assert words[0] == "--data.pattern" and words[2:] == ["--data.resplit", "true"] * ("part" in name)
    after = SequenceDataModule("set", pattern=words[1], resplit=len(words) > 2)
    assert not suggestions(after) and column(after, "label") == column(before, "label")
    rows = after.for_training().samples.used
    assert np.array_equal(rows, before.for_training().samples.used)
    groups = {(people[column(after, "id")[row]], column(after, "group")[row]) for row in rows}
    assert len(groups) == len({group for _, group in groups}) == 8


@pytest.mark.slow
def test_the_suggestion_comes_first_in_the_summary_and_leads_to_a_run(capsys):
    people, own = recordings("{label}_{person}_{take}.npy"), ["--data.pattern", "(?P<label>calm|busy)"]
    Path("set/calm_broken.npy").write_text("x")
    command("audit", *SERIES, *own, "--out", "before")
    paste = re.search(r"Attention +Rows that share .* add: (--data.*)", capsys.readouterr().out)[1]
    command("audit", *SERIES, *own, *shlex.split(paste), "--out", "after")
    assert {line["id"]: line["group"] for line in read_csv("after/split.csv") if line["family"]} == people


def test_nothing_is_suggested_where_names_mean_nothing_or_are_on_one_side_already():
    people = recordings("{label}/{person}_{take}.npy", personal=0)
    assert not suggestions(SequenceDataModule("set"))
    recordings("{label}/{person}_{take}.npy")
    assert suggestions(SequenceDataModule("set"))
    side = {"anna": "val", "ben": "test"}
    rows = [[id, id[:4], side.get(person, "train")] for id, person in people.items()]
    assert not suggestions(SequenceDataModule(write_table("set/t.csv", [["path", "label", "split"], *rows])))


def test_the_pattern_is_for_the_files_where_a_table_has_only_their_stems():
    people = recordings("{person}/{take}{person}.npy")
    rows = [[Path(id).stem, n % 2] for n, id in enumerate(people)]
    table = write_table("set/t.csv", [["path", "label"], *rows])
    (found,) = suggestions(SequenceDataModule(table))
    assert column(ready(SequenceDataModule(table, pattern=shlex.split(found.paste)[1])), "group") == [*people.values()]


def test_a_value_that_would_make_whole_classes_one_group_is_not_suggested():
    people = recordings("{person}/{take}.npy")
    rows = [[id, "both" if person in PEOPLE[:3] else person] for id, person in people.items()]
    assert not suggestions(SequenceDataModule(write_table("set/t.csv", [["path", "label"], *rows])))


def test_photos_of_one_place_are_noticed_and_shown_first_in_the_report():
    image_folders()
    assert not [finding for finding in images().for_training().findings if finding.urgency == FIRST]
    random = np.random.default_rng(0)
    for place in range(8):
        light = random.integers(0, 120, 3)
        for n in range(10):
            save(f"places/{n % 2}/<b>{place}/{n}.png", (light + random.integers(0, 130, (20, 20, 3))).astype(np.uint8))
    Path("places/0/broken.png").write_text("x")
    command("audit", *PHOTOS, "--data.root", "places", "--data.pattern", "^(?P<label>.)", "--out", "audit")
    page = Path("audit/report.html").read_text()
    assert page.index("folder level 2 (&lt;b&gt;0") < page.index("<code>--data.pattern") < page.index("unreadable")


def test_an_unused_column_is_suggested_and_others_are_not():
    random, rows = np.random.default_rng(0), []
    words = ["".join(random.choice(list("abcdefghij"), 5)) for _ in range(300)]
    for n in range(240):
        habits = words[n // 20 * 8 :][:8]
        rows.append([" ".join([*random.choice(habits, 3), *random.choice(words, 6)]), n % 2, n // 20, n % 7, n])
    table = write_table("t.csv", [["text", "label", "written by", "weekday", "serial"], *rows])
    (found,) = suggestions(TextDataModule(table))
    assert shlex.split(found.paste) == ["--data.group_column", "written by"]
    assert not suggestions(TextDataModule(table, group_column="written by"))


def test_a_module_that_lists_its_own_samples_is_told_to_return_the_groups():
    people = recordings("{label}/{person}_{take}.npy")

    class Own(SequenceDataModule):
        def find_samples(self):
            return Samples(people, [id[:4] for id in people])

    (found,) = suggestions(Own("set"))
    assert "find_samples" in found.text and "--data" not in found.text


def test_a_warm_start_reads_no_more_than_one_profile_and_a_rename_is_noticed(monkeypatch):
    recordings("{label}/{person}_{take}.npy")
    (cold,), asked, profile = suggestions(SequenceDataModule("set")), [], datamodule.sequence_features
    monkeypatch.setattr(datamodule, "sequence_features", lambda *given: asked.append(len(given[1])) or profile(*given))
    assert [found.text for found in suggestions(SequenceDataModule("set"))] == [cold.text] and sum(asked) <= 1
    for n, path in enumerate(np.random.default_rng(0).permutation(sorted(Path("set").glob("*/*")))):
        path.rename(path.with_stem(f"{n % 8}_{n}"))
    assert not suggestions(SequenceDataModule("set"))
