"""Text in any script to words, and words to digests."""

import unicodedata

import numpy as np
import regex

from feedline.digests import Array, digest

# Scripts that put no spaces between words, and Korean, which joins endings on, go character by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_TOKEN = regex.compile(rf"[\w--[{_UNSPACED}]]+|(?=\S)\X", regex.VERSION1)
_TAKES_A_SPACE = regex.compile(r"\p{Grapheme_Cluster_Break=Prepend}")  # the few signs that join one to themselves
MOST_KNOWN, LONGEST_KNOWN = 200_000, 40


def tokenize(text: str) -> list[str]:
    """Words and signs, without case."""
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def word_digests(text: str) -> Array:
    """The digest of each of `tokenize(text)`. What stands between two spaces mostly recurs, so it is remembered."""
    pieces = text.split(" ") if text.isascii() or not _TAKES_A_SPACE.search(text) else [text]
    return np.frombuffer(b"".join(map(_known.__getitem__, pieces)), "<i8")


class _Known(dict[str, bytes]):
    def __missing__(self, piece: str) -> bytes:
        digests = b"".join([digest(word).to_bytes(8, "little") for word in tokenize(piece)])
        if len(piece) <= LONGEST_KNOWN and len(self) < MOST_KNOWN:
            self[piece] = digests
        return digests


_known = _Known()
