"""Text in any script to words, and words to digests."""

import unicodedata
from collections.abc import Callable

import numpy as np
import regex
import xxhash

from feedline.engine.digests import Array, digest

# Scripts that put no spaces between words, and Korean, which joins endings on, go character by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
TOKEN = regex.compile(rf"[\w--[{_UNSPACED}]]+|(?=\S)\X", regex.VERSION1)
_TAKES_A_SPACE = regex.compile(r"\p{Grapheme_Cluster_Break=Prepend}")  # the few signs that join one to themselves
_LINK = regex.compile(r"(?:[a-z]{2,9}://|www\.|(?<![\w.+-])[a-z0-9.+-]{1,64}(?:@[a-z]|\.[a-z]{2,6}/))[!-~]*")
# Where no spaces part the words, two characters count as one.
_WORD = regex.compile(rf"[\w--[_{_UNSPACED}]]+|(?:(?=\p{{L}})[{_UNSPACED}]\p{{M}}*){{1,2}}", regex.VERSION1)
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")
MOST_KNOWN, LONGEST_KNOWN = 200_000, 40
FEWEST_WORDS = 5  # different ones. Two people could well write a shorter text alike.
SKETCH = 16
_NO_SKETCH = np.zeros(SKETCH, np.int8)


def tokenize(text: str) -> list[str]:
    """Words and signs, without case."""
    return TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def word_digests(text: str) -> Array:
    """The digest of each of `tokenize(text)`. What stands between two spaces mostly recurs, so it is remembered."""
    pieces = text.split(" ") if text.isascii() or not _TAKES_A_SPACE.search(text) else [text]
    return np.frombuffer(b"".join(map(_known.__getitem__, pieces)), "<i8")


def sketch(text: str) -> Array:
    """A digest that texts share if they are equal but for digits, links and signs. Zeros if too few words remain."""
    words = b"".join(map(_known_words.__getitem__, text.split())).split()
    if len(set(words)) < FEWEST_WORDS:
        return _NO_SKETCH
    return np.frombuffer(xxhash.xxh3_128_digest(b"".join(words)), np.int8)


def _digests(piece: str) -> bytes:
    return b"".join([digest(word).to_bytes(8, "little") for word in tokenize(piece)])


def _words(piece: str) -> bytes:
    plain = _LINK.sub(" ", unicodedata.normalize("NFKC", piece).casefold())
    return "".join([f"{word} " for word in _WORD.findall(plain) if _LETTERS.fullmatch(word)]).encode()


class _Known(dict[str, bytes]):
    def __init__(self, work_out: Callable[[str], bytes]) -> None:
        self.work_out = work_out

    def __missing__(self, piece: str) -> bytes:
        result = self.work_out(piece)
        if len(piece) <= LONGEST_KNOWN and len(self) < MOST_KNOWN:
            self[piece] = result
        return result


_known = _Known(_digests)
_known_words = _Known(_words)
