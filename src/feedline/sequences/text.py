"""The DataModule for text in any script."""

import unicodedata
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import regex
import torch

from feedline.core.batch import Batch, Batcher
from feedline.core.digests import Array, digest_each
from feedline.core.errors import DataError
from feedline.core.samples.cells import read_text
from feedline.core.store import Decoded
from feedline.sequences.datamodule import SequenceDataModule
from feedline.sequences.pad import Tokens

PADDING, UNKNOWN, FIRST_WORD = range(3)
SHOWN = 240  # characters of each text that the store keeps for the report

# Scripts that put no spaces between words, and Korean, which joins endings on, go character by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_TOKEN = regex.compile(rf"[\w--[{_UNSPACED}]]+|(?=\S)\X", regex.VERSION1)


def tokenize(text: str) -> list[str]:
    """Words and signs, without case."""
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


@dataclass(frozen=True)
class Words(Tokens):
    """The store holds a digest of each word, so it needs no vocabulary and serves any split."""

    vocabulary: Array  # sorted digests

    def ids(self, values: Array) -> Array:
        nearest = np.minimum(np.searchsorted(self.vocabulary, values), len(self.vocabulary) - 1)
        return np.where(self.vocabulary[nearest] == values, nearest + FIRST_WORD, UNKNOWN)


@dataclass(eq=False)
class TextDataModule(SequenceDataModule):
    """Texts in a table, or .txt files in class folders. Your own `read` returns a string."""

    _: KW_ONLY
    max_length: int = 512
    """Longer texts are cut to their first so many words, and reported."""
    max_vocab: int = 50_000
    """The most frequent so many words of the training rows get ids. The rest are unknown."""
    tokens: bool = True
    """Always true for text."""

    extensions: ClassVar[tuple[str, ...]] = (".txt",)
    max_file_bytes: ClassVar[int] = 64 << 20
    inline: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        self.require("max_vocab", self.max_vocab >= 1, "at least 1")
        self.require("tokens", self.tokens, "true for text")

    def read_file(self, path: Path) -> Any:
        return read_text(path, self.encoding)

    def decode(self, sample: Any) -> Decoded:
        if not isinstance(sample, str):
            raise DataError(f"read must return a string, not {type(sample).__name__}")
        if len(sample) > self.max_file_bytes:
            raise DataError(f"past the limit of {self.max_file_bytes:,} characters")
        if not (words := tokenize(sample)):
            raise DataError("the text is empty")
        opening = np.frombuffer(sample[:SHOWN].encode(errors="replace"), np.uint8)
        return Decoded(digest_each(words[: self.max_length]).view(np.int64), opening, {"length": len(words)})

    def recipe(self) -> object:
        return self.max_length, self.encoding, regex.__version__, unicodedata.unidata_version

    def fit(self, rows: Array) -> dict[str, Any]:
        uses: Counter[int] = Counter()
        for values in self.stretches(rows):
            uses.update(values[:, 0].tolist())
        words = sorted(sorted(uses, key=lambda word: (-uses[word], word))[: self.max_vocab])
        return {"vocab_size": FIRST_WORD + len(words), "vocabulary": torch.tensor(words)}

    def batcher(self, training: bool) -> Batcher:
        return Words(self.fitted["vocab_size"], self.fitted["vocabulary"].cpu().numpy())

    def depict(self, sample: Batch) -> str:
        ids, opening = sample["input"].tolist(), self.store[int(sample["row"])].extra.tobytes().decode()
        words = [f"⟨{word}?⟩" if id == UNKNOWN else word for word, id in zip(tokenize(opening), ids, strict=False)]
        return " · ".join(words) + " …" * (len(words) < len(ids))
