"""A text's `read` may return words that are already split."""

from pathlib import Path

import pytest
from makers import QUICK, command, metrics, ready

from feedline import DataError
from feedline.engine.sequences import words

TAGGED = """
import numpy as np
from feedline import Samples, TextDataModule

WORDS = ["Oslo", "@kit", "n't", "3.5", "well-made", "New York", "rain", "..."]

class Tagged(TextDataModule):
    def find_samples(self):
        return Samples(id=[str(n) for n in range(60)], label=None)

    def words(self, id):
        return np.random.default_rng(int(id)).choice(WORDS, 5).tolist()

    def read(self, id):
        return self.words(id)

    def read_target(self, id):
        return ["place" if word[0].isupper() else "O" for word in self.words(id)]

class Joined(Tagged):
    def read(self, id):
        return " ".join(self.words(id))
"""


@pytest.fixture
def tagged(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("split_words.py").write_text(TAGGED)
    return __import__("split_words")


def test_each_word_is_one_step_and_no_row_is_lost(tagged):
    module = ready(tagged.Tagged(".", target="steps"))
    loaders = module.train_dataloader(), module.val_dataloader(), module.test_dataloader()
    assert [length for loader in loaders for batch in loader for length in batch["length"].tolist()] == [5] * 60
    line = "--data", "split_words.Tagged", "--data.root", ".", "--data.target", "steps"
    command("train", *line, *QUICK, "--out", "run")
    assert metrics("run")["test"]["rows"] == sum(len(batch["row"]) for batch in loaders[2])
    assert "well-made" in Path("run/report.html").read_text()


def test_a_run_that_would_skip_most_rows_stops(tagged):
    with pytest.raises(DataError, match=r"of 60 rows would be skipped(.|\n)*5 steps, for an input of"):
        ready(tagged.Joined(".", target="steps"))


@pytest.mark.parametrize("text", ["", "naïve 雨", ["New York", "", "ÿ"]])
def test_a_text_is_stored_whole(text):
    assert words.from_bytes(words.to_bytes(text)) == text


def test_a_word_has_one_hash_however_it_came():
    assert words.word_digests(["Rain", "ﬁne"]).tolist() == words.word_digests("rain fine").tolist()
