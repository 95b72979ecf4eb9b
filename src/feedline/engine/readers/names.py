"""Recognise split names, such as `train`, `valid` or `test_set`, in folder names, file names and cells."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from feedline.engine.options import listed
from feedline.engine.samples import SPLITS, TEST, TRAIN, VAL
from feedline.engine.samples.columns import text, tidy

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
_FILLERS = r"sets?|data|dataset|split|images?|imgs?|labels?|list|audio|files"  # as in test_set or TrainImages
_FOLD = re.compile(r"\s*(fold|split|cv)[ _-]?\d+\s*", re.IGNORECASE)


def split_names(own: Mapping[str, Any] | None) -> dict[str, int]:
    """Map each lower-case name to its split index: `SPLIT_NAMES` plus `own`, the user's `split_folders` option."""
    own = own or {}
    return SPLIT_NAMES | {key(text(name)): SPLITS.index(split) for split in own for name in listed(own[split])}


def key(name: str) -> str:
    """Normalise a name for case-insensitive comparison."""
    return tidy(name).casefold()


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words and numbers: `seg_trainImages2` gives seg, train, images and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    spaced = re.sub(rf"\b({'|'.join(SPLIT_NAMES)})({_FILLERS})\b", r"\1 \2", spaced, flags=re.IGNORECASE)
    return re.findall(r"[^\W\d_]+|\d+", key(spaced))


def split_in(name: str, meanings: Mapping[str, int]) -> int | None:
    """Return the split that a name means, as a whole or by one of its words. None if it names none, or several."""
    splits = {meanings[word] for word in words_of(name) if word in SPLIT_NAMES and word in meanings}
    return meanings.get(key(name), splits.pop() if len(splits) == 1 else None)


def name_splits(names: Collection[str], meanings: Mapping[str, int]) -> dict[str, int]:
    """Decide which of some sibling folders or files are splits.

    Exact names come first. For a split that has none, a longer name counts: `test_set`, or `mnist_test` beside
    `mnist_train`.

    Args:
        names: The siblings' names.
        meanings: From a lower-case name to its split, as `split_names` returns.

    Returns:
        The split index of each name that has one.
    """
    exact = {name: meanings[key(name)] for name in names if key(name) in meanings}
    # Group the longer names by their other words, such as ("mnist",).
    by_other_words: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for name in names:
        split = split_in(name, meanings)
        if split is not None and split not in exact.values():
            other_words = [
                word for word in words_of(name) if word not in SPLIT_NAMES and not re.fullmatch(_FILLERS, word)
            ]
            by_other_words[tuple(other_words)][name] = split
    longer = by_other_words.pop((), {})
    complete = [group for group in by_other_words.values() if set(group.values()) > {TRAIN}]
    longer = complete[0] if len(complete) == 1 and not longer else longer
    splits = list(longer.values())
    return exact | {name: split for name, split in longer.items() if splits.count(split) == 1}


def are_parts(names: list[str]) -> bool:
    """Whether these would-be class names are mostly the names of splits or folds."""
    splits = [split for name in names if (split := split_in(name, SPLIT_NAMES)) is not None]
    folds = list(filter(_FOLD.fullmatch, names))
    return (len(folds) > 1 or set(splits) > {TRAIN}) and 2 * (len(folds) + len(splits)) > len(names)
