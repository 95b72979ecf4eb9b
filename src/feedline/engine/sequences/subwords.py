"""Tokenise stored texts into subwords, for a pretrained backbone. This needs the `pretrained` extra."""

import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from feedline.engine.digests import Array
from feedline.engine.samples.columns import PART_MARK
from feedline.engine.sequences.words import TOKEN, from_bytes, to_string, tokenize

WORD_PIECES = 4  # the subword tokens that are kept of each word, where each word has a label


@lru_cache(maxsize=1)
def load_tokenizer(serialized: str) -> Any:
    return Tokenizer.from_str(serialized)


def token_ids(tokenizer: str, stored: Array) -> Array:
    """Tokenise UTF-8 bytes into ids `[T]`, with no special tokens."""
    text = to_string(from_bytes(stored))
    if PART_MARK in text:  # the tokeniser's own separator is what ends any text
        text = text.replace(f" {PART_MARK} ", "".join(load_tokenizer(tokenizer).encode("").tokens[-1:]) or "\n")
    return np.array(load_tokenizer(tokenizer).encode(text, add_special_tokens=False).ids or [0], np.int64)


def token_ids_by_word(tokenizer: str, stored: Array) -> Array:
    """Tokenise UTF-8 bytes word by word, into ids `[words,WORD_PIECES]` padded with -1."""
    text = from_bytes(stored)
    plain = tokenize(text)
    cased = text if isinstance(text, list) else TOKEN.findall(unicodedata.normalize("NFKC", text))
    rows = np.full((len(plain), WORD_PIECES), -1)
    for row, word in zip(rows, cased if len(cased) == len(plain) else plain, strict=True):
        ids = load_tokenizer(tokenizer).encode(f" {word}", add_special_tokens=False).ids[:WORD_PIECES] or [0]
        row[: len(ids)] = ids
    return rows
