"""The text modality: words are cached as hashes, which the collate maps to vocabulary ids."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import regex
from scipy import stats

from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.core import Statistics
from feedline.engine.digests import Array, digest_code
from feedline.engine.duplicates.nearby import equal_pairs
from feedline.engine.duplicates.similarity import Search, SearchRows, Similarity
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch
from feedline.engine.npy import refuse_large
from feedline.engine.readers.separated import read_lines
from feedline.engine.samples import Note, Samples
from feedline.engine.samples.columns import PART_MARK
from feedline.engine.samples.usual import UNUSUAL
from feedline.engine.sequences import words
from feedline.engine.sequences.arrays import Arrays
from feedline.engine.sequences.pad import Tokens
from feedline.engine.sequences.steps import in_blocks

PADDING, UNKNOWN, FIRST_WORD = range(3)
PART_MARK_HASH = int(words.word_digests(PART_MARK)[0])
SHOWN = 240  # characters of each text, or words of a list, that the store keeps for the report
CODE = digest_code(__file__, words.__file__)


@dataclass(frozen=True)
class Texts(Arrays):
    """Stores a text as the hashes of its words, `[T]`, so the cache needs no vocabulary and serves any split."""

    encoding: str

    parts = ("input", "opening")
    facts: ClassVar[Fields] = [*Arrays.facts, ("sketch", "i1", words.SKETCH)]  # a checkpoint keeps it too
    max_file_bytes = 64 << 20
    inline = True

    def read_file(self, path: Path) -> Any:
        return "".join(read_lines(path, self.encoding))

    def decode(self, sample: Any) -> Decoded:
        is_split = isinstance(sample, list) and all(isinstance(word, str) for word in sample)
        if not (isinstance(sample, str) or is_split):
            raise DataError(f"read must return a string or a list of words, not {type(sample).__name__}")
        text = words.to_string(sample)
        if len(text) > self.max_file_bytes:
            raise DataError(f"past the limit of {self.max_file_bytes:,} characters")
        if not len(digests := words.word_digests(sample)):
            raise DataError("the text is empty")
        refuse_large(digests.shape)
        parts, facts = self.stored(digests)
        opening = words.to_bytes(sample[:SHOWN])
        return Decoded(parts | {"opening": opening}, facts | {"sketch": words.sketch(text)})

    def recipe(self) -> object:
        return self.max_length, self.encoding, CODE, regex.__version__, unicodedata.unidata_version

    def similarity(self) -> Similarity:
        return FormLetters()

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        """Also flag texts with far more unknown words than is usual, by a binomial test."""
        notes = super().inspect(samples, store, statistics)
        if "unknown_share" not in statistics:
            return notes
        usual_share = statistics["unknown_share"]
        vocabulary = Words.of(statistics)
        for rows, starts, lengths, hashes in in_blocks(store, samples.used):
            unknown = np.add.reduceat(vocabulary.ids(hashes[:, 0]) == UNKNOWN, starts)
            is_unlikely = stats.binom.sf(unknown - 1, lengths, usual_share) < 1e-4
            flagged = rows[is_unlikely & (unknown > lengths * (1 + usual_share) / 2) & (unknown > 2)]
            notes.append(UNUSUAL.at(flagged, ["most of its words are unknown"] * len(flagged)))
        return notes

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> str:
        """Show the first words, with unknown ones marked, even if the model got a later window."""
        ids = Words.of(statistics).ids(stored["input"][: SHOWN + 1]).tolist()
        opening = words.tokenize(words.from_bytes(stored["opening"]))
        shown = [f"⟨{word}?⟩" if id == UNKNOWN else word for word, id in zip(opening, ids, strict=False)]
        return " · ".join(shown).replace(PART_MARK, "‖") + (" …" if len(shown) < len(ids) else "")


@dataclass(frozen=True)
class FormLetters(Similarity):
    """Finds near-duplicate texts, such as form letters, by equal sketches (see `words.sketch`)."""

    code = CODE

    def searches(self) -> list[Search]:
        return [Search(_equal_sketches)]


def _equal_sketches(searched: SearchRows) -> Array:
    return equal_pairs(searched.store.index["sketch"][searched.rows, :8].view(np.uint64)[:, 0])


@dataclass(frozen=True)
class Words(Tokens):
    """A collate that maps word hashes to vocabulary ids, and pads them into `input` `[B,T]` and `length` `[B]`."""

    vocabulary: Array  # sorted hashes

    @classmethod
    def of(cls, statistics: Statistics) -> "Words":
        return cls(statistics["vocab_size"], statistics["vocabulary"].cpu().numpy())

    def ids(self, values: Array) -> Array:
        positions = self._index.get_indexer(pd.Index(values, copy=False))
        return np.where(positions >= 0, positions + FIRST_WORD, UNKNOWN)

    @cached_property
    def _index(self) -> "pd.Index[Any]":
        """A hash table, which is several times as fast as a binary search."""
        return pd.Index(self.vocabulary)


def count_words(store: Store, rows: Array) -> Counter[int]:
    """How often each word's hash occurs in these rows."""
    uses: Counter[int] = Counter()
    for block in in_blocks(store, rows):
        distinct, counts = np.unique(block.steps, return_counts=True)
        uses.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
    return uses
