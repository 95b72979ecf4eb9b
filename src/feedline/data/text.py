"""The DataModule for text in any script: its options, its vocabulary, and how words become ids."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import torch

from feedline.data.sequences import SequenceDataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import FittedSplit, Statistics
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Collate
from feedline.engine.options import pick
from feedline.engine.sequences.hub import load_tokenizer
from feedline.engine.sequences.pretrained_inputs import Padded, Pieces
from feedline.engine.sequences.texts import FIRST_WORD, PART_MARK_HASH, Texts, Words, count_words


@dataclass(eq=False)
class TextDataModule(SequenceDataModule):
    """Texts in a table, or .txt files in class folders. Your own `read` returns a string."""

    _: KW_ONLY
    max_length: int = 512
    """The most words that the model gets at a time. Longer texts are read in windows."""
    max_vocab: int = 50_000
    """The most frequent so many words of the training rows get ids. The rest are unknown."""
    tokens: bool = True
    """Always true for text."""
    tokenizer: str | None = None
    """A model on the Hugging Face hub, or its folder, whose pieces take the place of words. PretrainedText sets it."""

    extensions: ClassVar[tuple[str, ...]] = (".txt",)

    def make_modality(self) -> Texts:
        """Each text is tokenised once. The cache holds a hash of each word, so it serves any vocabulary."""
        return pick(Pieces if self.tokenizer else Texts, self)

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """The vocabulary: the `max_vocab` most frequent words of the training rows."""
        counts = count_words(store, train_rows)
        by_frequency = sorted(counts, key=lambda word: (-counts[word], word))
        vocabulary = sorted(by_frequency[: self.max_vocab])
        # A Good-Turing estimate of a new text's share of unknown words: those that are dropped or come only once.
        known_uses = sum(counts[word] for word in vocabulary if counts[word] > 1)
        statistics = {
            "vocab_size": FIRST_WORD + len(vocabulary),
            "vocabulary": torch.tensor(vocabulary),
            "unknown_share": 1 - known_uses / counts.total(),
        }
        if PART_MARK_HASH in vocabulary:  # it stands between the texts of several columns
            statistics["part_mark"] = FIRST_WORD + vocabulary.index(PART_MARK_HASH)
        if self.tokenizer:
            statistics |= load_tokenizer(self.tokenizer)
        return statistics

    def make_padder(self, statistics: Statistics) -> Collate:
        """Words become ids, and are padded with zeros. Training and evaluation do so alike: text is not augmented."""
        return Padded() if self.tokenizer else Words.of(statistics)

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        """The options that would have no effect in this run, with the reason. Setting one is an error."""
        yield Idle(("time_axis",), "a text has one axis")
        if self.tokenizer:
            yield Idle(("max_vocab",), "the tokenizer has its own vocabulary")

    def check_options(self) -> None:
        super().check_options()
        self.require("max_vocab", self.max_vocab >= 1, "at least 1")
        self.require("tokens", self.tokens, "true for text")
