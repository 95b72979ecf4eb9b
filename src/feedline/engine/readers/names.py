"""Which names of folders, tables and cells mean which split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from feedline.engine.samples import SPLITS, TEST, TRAIN, VAL
from feedline.engine.samples.columns import text, tidy

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
_FILLERS = r"sets?|data|dataset|split|images?|imgs?|labels?|list|audio|files"  # as in test_set or TrainImages
_FOLD = re.compile(r"(fold|split|cv)[ _-]?\d+", re.IGNORECASE)


def split_names(own: Mapping[str, object] | None) -> dict[str, int]:
    """Which split each name means, in lower case, with the user's own names added."""
    listed = {split: names if isinstance(names, list | tuple) else [names] for split, names in (own or {}).items()}
    return SPLIT_NAMES | {key(text(name)): SPLITS.index(split) for split, names in listed.items() for name in names}


def key(name: str) -> str:
    return tidy(name).casefold()


def words_of(name: str) -> list[str]:
    """`seg_trainImages2` has seg, train, images and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    spaced = re.sub(rf"\b({'|'.join(SPLIT_NAMES)})({_FILLERS})\b", r"\1 \2", spaced, flags=re.IGNORECASE)
    return re.findall(r"[^\W\d_]+|\d+", key(spaced))


def split_in(name: str, meanings: Mapping[str, int]) -> int | None:
    """The split that a name is, or holds as one of its words."""
    splits = {meanings[word] for word in words_of(name) if word in SPLIT_NAMES and word in meanings}
    return meanings.get(key(name), splits.pop() if len(splits) == 1 else None)


def name_splits(names: Iterable[str], meanings: Mapping[str, int]) -> dict[str, int]:
    """The split of those among sibling names that have one.

    Where a split has no name of its own, a longer one will do: `test_set`, or `mnist_test` beside `mnist_train`.
    """
    names = list(names)
    exact = {name: meanings[key(name)] for name in names if key(name) in meanings}
    families: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for name in names:
        if (split := split_in(name, meanings)) is not None and split not in exact.values():
            rest = [word for word in words_of(name) if word not in SPLIT_NAMES and not re.fullmatch(_FILLERS, word)]
            families[tuple(rest)][name] = split
    longer = families.pop((), {})
    whole = [family for family in families.values() if TRAIN in family.values() and len(set(family.values())) > 1]
    longer = whole[0] if len(whole) == 1 and not longer else longer
    splits = list(longer.values())
    return exact | {name: split for name, split in longer.items() if splits.count(split) == 1}


def are_parts(names: Iterable[str]) -> bool:
    """Whether these would-be classes are plainly splits or folds."""
    names = list(names)
    splits = [split_in(name, SPLIT_NAMES) for name in names]
    folds = [name for name in names if _FOLD.fullmatch(name.strip())]
    parts = len(folds) + len(splits) - splits.count(None)
    return (len(folds) > 1 or (TRAIN in splits and len(set(splits) - {None}) > 1)) and 2 * parts > len(names)
