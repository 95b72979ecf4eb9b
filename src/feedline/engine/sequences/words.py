"""Tokenise text in any script, hash the tokens, and hash whole texts for near-duplicate detection."""

import unicodedata
from collections.abc import Callable

import numpy as np
import regex
import xxhash

from feedline.engine.digests import Array, digest

# Scripts that put no spaces between words, and Korean, which joins endings on, go character by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
TOKEN = regex.compile(rf"[\w--[{_UNSPACED}]]+|(?=\S)\X", regex.VERSION1)
_TAKES_A_SPACE = regex.compile(r"\p{Grapheme_Cluster_Break=Prepend}")  # signs that join a following space to themselves
_LINK = regex.compile(r"(?:[a-z]{2,9}://|www\.|(?<![\w.+-])[a-z0-9.+-]{1,64}(?:@[a-z]|\.[a-z]{2,6}/))[!-~]*")
# In scripts without spaces, two characters count as one word.
_WORD = regex.compile(rf"[\w--[_{_UNSPACED}]]+|(?:(?=\p{{L}})[{_UNSPACED}]\p{{M}}*){{1,2}}", regex.VERSION1)
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]*")
MAX_MEMO_ENTRIES = 200_000  # entries in each memo table
MAX_MEMO_KEY = 40  # characters
MIN_SKETCH_WORDS = 5  # distinct words in a sketch. Two people could well write the same shorter text.
SKETCH = 16  # bytes
_NO_SKETCH = np.zeros(SKETCH, np.int8)
_END_OF_WORD = b"\xff"  # never occurs in UTF-8

Text = str | list[str]  # a list is words that are already split, and each of them is one token


def tokenize(text: Text) -> list[str]:
    """Split a text into case-folded words and punctuation marks, after NFKC normalisation."""
    if isinstance(text, list):
        return [unicodedata.normalize("NFKC", word).casefold() for word in text]
    return TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())


def to_string(text: Text) -> str:
    return " ".join(text) if isinstance(text, list) else text


def to_bytes(text: Text) -> Array:
    if isinstance(text, list):
        return np.frombuffer(b"".join(word.encode(errors="replace") + _END_OF_WORD for word in text), np.uint8)
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


def from_bytes(stored: Array) -> Text:
    *split, rest = stored.tobytes().split(_END_OF_WORD)
    return [word.decode() for word in split] or rest.decode()


def word_digests(text: Text) -> Array:
    """The `int64` hash of each token of `tokenize(text)`. Pieces between spaces mostly recur, so they are memoised."""
    if isinstance(text, list):
        return np.frombuffer(_hashes(tokenize(text)), "<i8")
    pieces = text.split(" ") if text.isascii() or not _TAKES_A_SPACE.search(text) else [text]
    return np.frombuffer(b"".join(map(_token_hash_memo.__getitem__, pieces)), "<i8")


def sketch(text: str) -> Array:
    """A 128-bit hash that ignores case, digits, links and punctuation. All zero if too few words remain."""
    words = b"".join(map(_plain_words_memo.__getitem__, text.split())).split()
    if len(set(words)) < MIN_SKETCH_WORDS:
        return _NO_SKETCH
    return np.frombuffer(xxhash.xxh3_128_digest(b"".join(words)), np.int8)


def _hashes(tokens: list[str]) -> bytes:
    return b"".join([digest(token).to_bytes(8, "little") for token in tokens])


def _plain_words(piece: str) -> bytes:
    """The alphabetic words of a piece of text, without links, each followed by a space."""
    plain = _LINK.sub(" ", unicodedata.normalize("NFKC", piece).casefold())
    return "".join([f"{word} " for word in _WORD.findall(plain) if _LETTERS.fullmatch(word)]).encode()


class _Memo(dict[str, bytes]):
    """Memoises a function of a string, up to a limit on the number and the length of the keys."""

    def __init__(self, compute: Callable[[str], bytes]) -> None:
        self.compute = compute

    def __missing__(self, piece: str) -> bytes:
        result = self.compute(piece)
        if len(piece) <= MAX_MEMO_KEY and len(self) < MAX_MEMO_ENTRIES:
            self[piece] = result
        return result


_token_hash_memo = _Memo(lambda piece: _hashes(tokenize(piece)))
_plain_words_memo = _Memo(_plain_words)
