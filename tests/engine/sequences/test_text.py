from pathlib import Path

import numpy as np
import pytest
import torch
from makers import (
    QUICK,
    command,
    follow_docs,
    needs,
    notes,
    read_csv,
    ready,
    round_trips,
    runs_and_predicts,
    same_batches,
    sides,
    write_table,
)

from feedline import TextDataModule
from feedline.engine.digests import digest_each
from feedline.engine.duplicates.families import ALL_ALIKE
from feedline.engine.sequences.texts import PADDING, UNKNOWN
from feedline.engine.sequences.words import sketch, tokenize, word_digests
from feedline.testing import check_datamodule


def table(path, count=40, extra=(), word="thing"):
    Path(path).parent.mkdir(exist_ok=True)
    rows = [[f"{['bad', 'good'][n % 2]} {word} {n}" + " very" * (n % 5), n % 2] for n in range(count)]
    return write_table(path, [["text", "label"], *rows, *extra])


def texts(root, **options):
    return ready(TextDataModule(root, batch_size=8, **options))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Where's my CARD?", ["where", "'", "s", "my", "card", "?"]),
        ("我的卡 ok。", ["我", "的", "卡", "ok", "。"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("Привет, мир", ["привет", ",", "мир"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("cafe\u0301 👍🏽", ["café", "👍🏽"]),
    ],
)
def test_any_script_is_tokenised(text, words):
    assert tokenize(text) == words


def test_remembered_pieces_give_the_words_of_the_whole_text():
    random = np.random.default_rng(0)
    signs = [*"aB7_ .'\t\n\xa0\u3000¨ßﬁ我のก한👍🏽\u200d\u0301\u0600\u06dd\u0d4e\ud800🇩🇪", " ", " "]
    for _ in range(3000):
        text = "".join(random.choice(signs, random.integers(0, 12)))
        assert word_digests(text).tolist() == digest_each(tokenize(text)).view(np.int64).tolist(), ascii(text)


def test_the_vocabulary_comes_from_training_rows_alone():
    table("set/train.csv"), table("set/val.csv", 6, word="item"), table("set/test.csv", 6, word="piece")
    before = texts("set")
    assert before.vocab_size == 2 + 44
    batch = next(iter(before.test_dataloader()))
    assert batch["input"][:, 1].tolist() == [UNKNOWN] * 6
    assert torch.equal((batch["input"] != PADDING).sum(dim=1), batch["length"])
    table("set/val.csv", 6, word="many new words"), table("set/test.csv", 6, word="and more")
    after = texts("set")
    assert torch.equal(after.for_training().statistics["vocabulary"], before.for_training().statistics["vocabulary"])
    assert same_batches(before.train_dataloader(), after.train_dataloader())


def test_texts_equal_but_for_case_and_spacing_never_cross():
    (table("set/train.csv", extra=[["Is it  HERE ?\n", 1]]), table("set/test.csv", 4, [["is it here?", 1]], word="x"))
    assert notes(texts("set"))["train.csv:41"] == "a copy across the given split: test.csv:5 stays in test"


@pytest.mark.parametrize(
    ("one", "other", "related"),
    [
        ("You have won a prize, call 0800 123!", "you have won a prize - call 55", True),
        ("Don't miss our new offer http://a.example/1?x=y", "Dont miss our new offer: www.b.example", True),
        ("Track your parcel A17B here today bit.ly/ab", "Track your parcel 99X here today me@shop.example", True),
        ("您的验证码是1234，请不要告诉别人。", "您的验证码是 98 请不要告诉别人", True),
        ("You have won a prize today", "You have not won a prize today", False),
        ("see you at 5", "see you at 6", False),
        ("ha ha ha ha ha ha 1", "ha ha ha ha ha ha 2", False),
        ("12 + 30 = 42, 7 + 1 = 8", "5 + 5 = 10, 1 + 1 = 2", False),
    ],
)
def test_texts_are_related_if_equal_but_for_digits_links_and_signs(one, other, related):
    assert (sketch(one).any() and np.array_equal(sketch(one), sketch(other))) == related


def letters(path, forms, first=0):
    rows = [[f"dear friend your {'x' * (1 + n % forms)} is ready, call {first + n}", n % 2] for n in range(60)]
    return write_table(path, [["text", "label"], *rows])


def test_form_letters_stay_on_one_side_unless_the_whole_set_is_one_form():
    prepared = texts(letters("many.csv", 20)).for_training()
    assert len(set(zip(np.arange(60) % 20, prepared.split, strict=True))) == len(set(prepared.groups)) == 20
    prepared = texts(letters("one.csv", 1)).for_training()
    assert len(set(prepared.groups)) == len(prepared.samples.reasons[ALL_ALIKE]) == 60


@pytest.mark.slow
def test_evaluate_knows_the_runs_form_letters_under_a_new_root():
    command("train", "--data", "TextDataModule", "--data.root", letters("old.csv", 20), *QUICK, "--out", "run")
    command("evaluate", "run/checkpoints/best.ckpt", "--data.root", letters("new.csv", 20, 500), "--out", "new")
    then, now = ([line["split"] == "test" for line in read_csv(f"{run}/split.csv")] for run in ("run", "new"))
    assert then == now


def test_ids_count_data_rows_and_empty_or_long_texts_are_listed():
    module = texts(table("set/t.csv", extra=[[], [" ", 1], ["word " * 100_000, 0]]))
    assert notes(module) == {
        "t.csv:41": "unreadable: the text is empty",
        "t.csv:42": "longer than max_length: 100,000 steps, in windows of 512",
    }


def test_an_edited_text_is_never_served_stale():
    before = texts(table("set/t.csv"))
    assert texts(table("set/t.csv", word="two words")).vocab_size == before.vocab_size + 1


def test_text_files_in_class_folders():
    for n in range(30):
        Path(f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"set/{n % 2}/{n}.txt").write_bytes(f"café {n}".encode("utf-8-sig" if n else "cp1252"))
    module = texts("set")
    assert "encoding" in notes(module)["0/0.txt"]
    assert list(sides(module).values()).count("skipped") == 1


def test_prediction_needs_no_labels_and_gives_each_input_a_line():
    command("train", "--data", "TextDataModule", "--data.root", table("set/t.csv"), *QUICK, "--out", "run")
    write_table("new.csv", [["Text", "who"], ["good thing", "a"], ["", "b"], ["unheard of", "c"]])
    Path("one.txt").write_text("bad thing")
    command("predict", "run/checkpoints/best.ckpt", "new.csv", "one.txt")
    lines = [(line["id"], bool(line["prediction"]), bool(line["note"])) for line in read_csv("predictions.csv")]
    assert lines == [
        ("new.csv:1", True, False),
        ("new.csv:2", False, True),
        ("new.csv:3", True, False),
        ("one.txt", True, False),
    ]


def test_it_passes_the_checks_and_shows_tokens_as_text():
    check_datamodule(TextDataModule(table("set/t.csv", word="<b>")))
    shown = texts("set/t.csv").show_batch("val")._repr_html_()
    assert "&lt; · b · &gt; · ⟨" in shown and "<b>" not in shown


@pytest.mark.slow
@needs("shards")
def test_it_round_trips_through_shards():
    round_trips("text", "--data.root", table("set/t.csv"))


@pytest.mark.slow
def test_the_docs():
    table("tickets.csv")
    follow_docs("docs/data.md", "Text")
    assert len(read_csv(next(Path("runs").glob("*/split.csv")))) == 40


@pytest.mark.slow
def test_config_runs():
    runs_and_predicts("text", table("set/t.csv"), "--data.root", "set/t.csv")
